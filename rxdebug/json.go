package rxdebug

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/printable"
)

// A jsonEntry is one hold or waiter. Its first four fields are as in rxlock ls --json.
type jsonEntry struct {
	Path       string    `json:"path"`
	State      string    `json:"state"`
	Since      time.Time `json:"since"`
	AgeSeconds float64   `json:"age_seconds"`
	Token      int64     `json:"token,omitzero,string"`
	Caller     string    `json:"caller"`
	Class      string    `json:"class"`
	Reentrant  bool      `json:"reentrant"`
	Election   bool      `json:"election"`
}

// writeJSON encodes one entry at a time, so that a large response is never in memory as a whole.
func writeJSON(w http.ResponseWriter, r report) error {
	identity, err := printable.MarshalJSON(r.Identity)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"identity":%s,"connected":%t,"time":%q,"acquisitions":[`, identity, r.IsConnected, r.Time.UTC().Format(time.RFC3339Nano))
	separator := ""
	for _, entry := range listEntries(r) {
		encoded, err := printable.MarshalJSON(entry)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(w, "%s\n%s", separator, encoded); err != nil {
			return err
		}
		separator = ","
	}
	_, err = fmt.Fprintln(w, "]}")
	return err
}

// listEntries returns every hold and waiter of r, oldest first.
func listEntries(r report) (entries []*jsonEntry) {
	appendEntries := func(path, state string, acquisitions []rxlock.Acquisition) {
		for _, a := range acquisitions {
			entries = append(entries, &jsonEntry{
				Path: path, State: state, Since: a.Since.UTC(), AgeSeconds: r.Time.Sub(a.Since).Round(time.Millisecond).Seconds(),
				Token: a.Token, Caller: a.Caller, Class: a.Class, Reentrant: a.Reentrant, Election: a.Election,
			})
		}
	}
	for _, lock := range r.locks {
		appendEntries(lock.Path, "held", lock.Holds)
		appendEntries(lock.Path, "waiting", lock.Waiters)
	}
	slices.SortStableFunc(entries, func(a, b *jsonEntry) int { return a.Since.Compare(b.Since) })
	return entries
}

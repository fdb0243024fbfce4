package main

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/printable"
)

// A contenderEntry is one holder or waiter, as ls, watch and top print it.
type contenderEntry struct {
	Path       string    `json:"path"`
	State      string    `json:"state"`
	Mode       string    `json:"mode"`
	Permits    int       `json:"permits,omitzero"`
	Weight     int       `json:"weight,omitzero"`
	Identity   string    `json:"identity"`
	Revoked    bool      `json:"revoked"`
	Cached     bool      `json:"cached"`
	Since      time.Time `json:"since"`
	AgeSeconds float64   `json:"age_seconds"`
	Node       string    `json:"node"`
}

// buildEntries converts the contenders for path. It never returns nil, which JSON would
// encode as null.
func buildEntries(path string, contenders []rxlock.Contender) []contenderEntry {
	entries := make([]contenderEntry, len(contenders))
	for i, c := range contenders {
		entries[i] = buildEntry(path, c)
	}
	return entries
}

func buildEntry(path string, c rxlock.Contender) contenderEntry {
	e := contenderEntry{
		Path: path, State: "waiting", Mode: "exclusive", Permits: c.Permits, Weight: c.Weight,
		Identity: c.Identity, Revoked: c.Revoked, Cached: c.Cached, Since: c.Since.UTC(), Node: c.Node,
	}
	if c.Held {
		e.State = "held"
	}
	if c.Permits > 0 {
		e.Mode = "semaphore"
	} else if c.Shared {
		e.Mode = "shared"
	}
	if !c.Since.IsZero() {
		// The server's clock may be ahead of the local one.
		e.AgeSeconds = max(time.Since(c.Since), 0).Round(time.Millisecond).Seconds()
	}
	return e
}

// writeTable writes a header and a row for each entry, or nothing if entries is empty.
func writeTable(w io.Writer, entries []contenderEntry) error {
	if len(entries) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PATH\tSTATE\tMODE\tAGE\tIDENTITY")
	for _, e := range entries {
		mode := e.Mode
		if e.Weight > 1 {
			mode += fmt.Sprintf("(%d/%d)", e.Weight, e.Permits)
		} else if e.Permits > 0 {
			mode += fmt.Sprintf("(%d)", e.Permits)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", printable.Escape(e.Path), e.formatState(), mode, e.formatAge(), printable.Escape(getDisplayName(e.Identity, e.Node)))
	}
	return table.Flush()
}

func (e contenderEntry) formatState() string {
	state := e.State
	if e.Cached {
		state += ",cached"
	}
	if e.Revoked {
		state += ",revoked"
	}
	return state
}

func (e contenderEntry) formatAge() string {
	if e.Since.IsZero() {
		return "-"
	}
	return (time.Duration(e.AgeSeconds) * time.Second).String()
}

// getDisplayName returns identity, or node if identity is empty, truncated to maxRuneCount.
// Another client can write a megabyte of arbitrary data to its znode.
func getDisplayName(identity, node string) string {
	const maxRuneCount = 120
	runes := []rune(cmp.Or(identity, node))
	if len(runes) > maxRuneCount {
		return string(runes[:maxRuneCount]) + "..."
	}
	return cmp.Or(identity, node)
}

// formatHolders names the holders among contenders, or returns "" if there is none.
func formatHolders(contenders []rxlock.Contender) string {
	holderCount := 0
	for _, c := range contenders {
		if c.Held {
			holderCount++
		}
	}
	if holderCount == 0 {
		return ""
	}
	return describeHolders(contenders[0], holderCount)
}

// describeHolders names holderCount holders by the first of them.
func describeHolders(firstHolder rxlock.Contender, holderCount int) string {
	first := getDisplayName(firstHolder.Identity, firstHolder.Node)
	if holderCount == 1 {
		return first
	}
	return fmt.Sprintf("%s and %d more", first, holderCount-1)
}

// Package rxdebug serves the holds and waiters of an rxlock client over HTTP, with their ages and
// call sites.
//
//	http.Handle("/debug/rxlock", rxdebug.Handler(client))
//
// The page reveals paths, fencing tokens and the names of source files, and has no authentication.
// Serve it where you serve net/http/pprof.
package rxdebug

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/printable"
)

// maxFilterBytes exceeds the length of any path, even with escapes.
const maxFilterBytes = 4096

// Handler returns a read-only page that shows [rxlock.Client.Snapshot], oldest first. Its links
// are relative, so it works at any URL and behind a reverse proxy. It makes no request to
// ZooKeeper. The query parameters are:
//
//   - path=TEXT: only the locks whose path contains TEXT
//   - format=json: JSON, which a request that accepts application/json first also gets
//
// The page groups equal call sites, lists leader elections and shards last, and has a bounded
// size. The JSON is complete: an object with identity, connected, time and acquisitions. Each
// acquisition has path, state (held or waiting), since, age_seconds, caller, class, reentrant and
// election. A hold also has token, as a decimal string, because it can exceed 2^53.
func Handler(c *rxlock.Client) http.Handler {
	if c == nil {
		panic("rxdebug: Handler needs a client, got nil")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		filter := r.URL.Query().Get("path")
		switch format := selectFormat(r); {
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "the method must be GET or HEAD", http.StatusMethodNotAllowed)
		case len(filter) > maxFilterBytes:
			http.Error(w, fmt.Sprintf("the parameter path has %d bytes; expected at most %d", len(filter), maxFilterBytes), http.StatusBadRequest)
		case format == "html":
			_ = writePage(w, takeReport(c, filter)) // it fails only if the connection does
		case format == "json":
			_ = writeJSON(w, takeReport(c, filter)) // likewise
		default:
			http.Error(w, fmt.Sprintf("the parameter format is %.20q; expected html or json", format), http.StatusBadRequest)
		}
	})
}

func selectFormat(r *http.Request) string {
	if format := r.URL.Query().Get("format"); format != "" {
		return format
	}
	if strings.HasPrefix(r.Header.Get("Accept"), "application/json") {
		return "json"
	}
	return "html"
}

// A report is the content of one response, in either format.
type report struct {
	Identity    string
	IsConnected bool
	Time        time.Time // not before the Since of any acquisition
	Filter      string
	locks       []rxlock.LockState // those that match Filter
}

func takeReport(c *rxlock.Client, filter string) report {
	locks := c.Snapshot()
	if filter != "" {
		// Both sides are escaped, so that a path that is copied from the page matches.
		escapedFilter := printable.Escape(filter)
		locks = slices.DeleteFunc(locks, func(lock rxlock.LockState) bool {
			return !strings.Contains(printable.Escape(lock.Path), escapedFilter)
		})
	}
	return report{Identity: c.Identity(), IsConnected: c.Stats().Connected, Time: time.Now(), Filter: filter, locks: locks}
}

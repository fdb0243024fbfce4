package rxlock

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/engine"
)

// A LockState is the holds and waiters that one client has on one path, each oldest first.
type LockState struct {
	Path           string
	Holds, Waiters []Acquisition
}

// An Acquisition is one hold or one waiter.
type Acquisition struct {
	Token int64     // 0 for a waiter
	Since time.Time // when the hold or the wait began
	// Caller is the file:line of the call that acquires. For a call that is itself a go
	// statement, it is where the work is declared, or its name if that is a method value.
	Caller string
	Class  string // from WithClass
	// Reentrant is set if it reenters one of the path's other holds. That outer hold stays
	// listed until every level is released.
	Reentrant bool
	// Election is set for a leader or a candidate of [Lead] or of a [ShardGroup], whose hold or
	// wait lasts indefinitely by design.
	Election bool
}

// Snapshot returns the client's holds and waiters at one instant, sorted by path. It makes no
// request, so it omits those of other clients; see [Client.Locks]. Locks proceed while it is copied.
// A hold that is lost, as under [WithMaxHold], is omitted even while its work has yet to return.
func (c *Client) Snapshot() []LockState {
	entries := c.engine.TakeSnapshot()
	slices.SortFunc(entries, func(a, b engine.Entry) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Position.Sequence, b.Position.Sequence))
	})

	var states []LockState
	indexByDir := map[string]int{}
	callers := map[engine.CallSite]string{}
	for i := range entries {
		entry := &entries[i]
		index, isKnown := indexByDir[entry.Spec().Dir]
		if !isKnown {
			index = len(states)
			indexByDir[entry.Spec().Dir] = index
			states = append(states, LockState{Path: strings.TrimPrefix(entry.Spec().Dir, c.chroot)})
		}
		if callers[entry.CallSite()] == "" {
			callers[entry.CallSite()] = entry.CallSite().String()
		}
		acquisition := Acquisition{
			Token:     entry.Token,
			Since:     entry.Since,
			Caller:    callers[entry.CallSite()],
			Class:     entry.Spec().Class,
			Reentrant: entry.OuterID() != 0,
			Election:  entry.IsElection(),
		}
		if entry.Token == 0 {
			states[index].Waiters = append(states[index].Waiters, acquisition)
		} else {
			states[index].Holds = append(states[index].Holds, acquisition)
		}
	}
	slices.SortFunc(states, func(a, b LockState) int { return cmp.Compare(a.Path, b.Path) })
	return states
}

// Identity returns the name under which other clients see this client's holds and waiters; see
// [WithIdentity].
func (c *Client) Identity() string { return c.identity }

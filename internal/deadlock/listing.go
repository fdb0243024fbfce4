package deadlock

import (
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
)

// A listing is the znodes of one queue on the server. The zero value has none.
type listing struct {
	holderClientIDs []string       // of the rxlock clients that may hold
	indexByName     map[string]int // in queue order
	modes           []firstOfMode  // in queue order
}

// A firstOfMode is the first znode that has a mode and may have waiters.
type firstOfMode struct {
	mode  contender.Mode
	index int
}

func newListing(children []string) listing {
	nodes := contender.ParseQueue(children)
	for i := range nodes {
		if nodes[i].HasUnknownPermitCount() {
			nodes[i].Mode = contender.MaxPermits // which leaves the limit to the other counts
		}
	}
	holderCount := contender.CountHolders(nodes)
	l := listing{indexByName: make(map[string]int, len(nodes))}
	for i, n := range nodes {
		l.indexByName[n.Name] = i
		// Readers can hold behind the waiting exclusive znode of their batch.
		if i <= holderCount && !n.IsForeign() {
			l.holderClientIDs = append(l.holderClientIDs, n.ClientID())
		}
		// A permit that is held must not be counted again, as if it waited behind itself.
		isHeldPermit := i < holderCount && n.Mode.Permits() > 0
		if !isHeldPermit && !slices.ContainsFunc(l.modes, func(first firstOfMode) bool { return first.mode == n.Mode }) {
			l.modes = append(l.modes, firstOfMode{n.Mode, i})
		}
	}
	slices.Sort(l.holderClientIDs)
	l.holderClientIDs = slices.Compact(l.holderClientIDs)
	return l
}

// listModesAhead returns the distinct modes that wait ahead of the znode name, or none if that is
// not listed.
func (l listing) listModesAhead(name string) (modes []contender.Mode) {
	for _, first := range l.modes {
		if first.index < l.indexByName[name] {
			modes = append(modes, first.mode)
		}
	}
	return modes
}

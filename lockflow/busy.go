package lockflow

import (
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// This file decides whether a wait that times out has a holder or waiter ahead.

// ProbeTimeout is how long a probe may stay unanswered before the connection counts as silent.
const ProbeTimeout = 200 * time.Millisecond

// A busyState is the evidence, on the current connection, that a path is busy.
type busyState struct {
	lastBlockedSequence uint64 // the requests up to this sequence have been seen blocked

	isPrechecking          bool      // a precheck is in flight
	lastPrecheckedSequence uint64    // the requests up to this sequence precede an answered precheck
	precheckPzxid          int64     // the parent's Pzxid at that precheck
	lastProgressTime       time.Time // of the last precheck that showed another Pzxid
	nextPollTime           time.Time // of a recipe's next precheck
}

// isBlockedLocally reports whether the admitted nodes of p block a further node of that mode.
func (p *pathState) isBlockedLocally(mode contender.Mode) bool {
	return p.admittedLoad.Blocks(mode) && p.admitted.First().isNeeded()
}

// sendProbe does nothing while one is in flight.
func (m *Machine) sendProbe() {
	if m.connection.isUp && m.connection.probeTime.IsZero() {
		m.connection.probeTime = m.now
		m.sendRequest(&stream.Sync{Path: "/"}, pendingRequest{onResult: func(stream.Result) { m.connection.probeTime = time.Time{} }})
	}
}

// isResponsive reports whether the client is connected, and no probe is overdue.
func (c *connectionState) isResponsive(now time.Time) bool {
	return c.isUp && (c.probeTime.IsZero() || now.Sub(c.probeTime) < ProbeTimeout)
}

// isKnownBusy reports whether a holder or waiter is ahead of the waiting request r. The
// client's own holds are known at any time, and anything else only on a responsive connection.
func (m *Machine) isKnownBusy(r *LockRequest) bool {
	p := r.path
	switch {
	case r.Outer != nil:
		return true
	case r.isNext():
		return false
	case p.isBlockedLocally(r.Mode) && p.admitted.First().getHeldNode().requests.countOccupants() > 0:
		return true
	case !m.connection.isResponsive(m.now):
		return false
	case p.cache.blockedNode != nil, p.getRecipe().isBlocked(p):
		return true
	}
	// Between two of its own nodes, a contended path has no listing. Its first request then
	// waits for the network, and the others wait for that one.
	first := p.getFirstRequest()
	if first == nil || first == r {
		return false
	}
	return r.sequence <= p.busy.lastBlockedSequence && (r.Mode != contender.Shared || first.Mode != contender.Shared)
}

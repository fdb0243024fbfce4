package lockflow

import (
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/list"
)

// A LockSpec describes a lock. Any number of requests may share one.
type LockSpec struct {
	Dir         string // the lock's path on the server
	Mode        contender.Mode
	Dialect     contender.Dialect
	Priority    contender.Priority // 0 unless Mode is exclusive
	CacheTTL    time.Duration      // how long the znode may stay with no holder
	Data        string             // the node data; empty for Config.Identity
	MinInterval time.Duration      // the minimum time since the last grant with a MinInterval
	MaxHold     time.Duration      // from the grant until the hold is lost; 0 for no limit
}

// requiresDedicatedNode reports whether a request for s cannot share a znode.
func (s *LockSpec) requiresDedicatedNode() bool {
	return s.Data != "" || s.MinInterval > 0 || s.Priority != 0 || s.Dialect.ElectsByNode() || s.Dialect == contender.CuratorSemaphore
}

// A LockRequest is one acquisition: first its wait, and then its hold. The caller sets the
// exported fields, and must not change them after [Acquire].
type LockRequest struct {
	*LockSpec
	Outer    *LockRequest // the hold that this request reenters
	Listener Listener
	IsTry    bool // fail as soon as a holder or waiter is known to be ahead
	// ReportsBlocked has an outermost request notified with Blocked when a try would fail with
	// ErrBusy. It keeps its position. It has no effect on a try.
	ReportsBlocked bool
	// RunsWork keeps the request's position after a loss, until it is released or a session
	// timeout has passed, so that its work can return first.
	RunsWork bool
	// IsPreemptible has an outermost exclusive request notified with Preempted.
	IsPreemptible bool

	// A placeholder only has a znode for its linked request: at a guard, or as an announcement. It
	// is never granted, and has no Listener. It fails when the wait of that request ends; see failLinked.
	isPlaceholder bool
	state         requestState // changed only by Machine.setRequestState
	tokenIndex    int16        // the low bits of its token; set when it joins a batch
	linked        *LockRequest

	sequence uint64    // its number in the order of arrival
	since    time.Time // when it arrived; in stateLostRunning, when it was lost
	token    int64     // 0 until it is granted
	path     *pathState
	batch    *batch      // set while it waits for a node to take it
	node     *node       // the one that has taken it; for a reentrant request, that of the outermost
	inner    *localQueue // the requests that reenter it; nil until there is one

	recordWrite *recordWrite // its last write of the interval record, if it has sent one

	// inQueue is in path.pending or the waiters of a batch or a localQueue while the request waits,
	// in that localQueue's holders while it holds, and in Machine.lostRunning in stateLostRunning.
	inQueue list.Element[LockRequest]
	inTries *list.Element[LockRequest] // in path.tries while it waits as a try, or to be reported as blocked
}

// A requestState is a state of the diagram in docs/architecture.md.
type requestState uint8

const (
	stateNew requestState = iota
	stateWaiting
	stateHolding
	stateReleasePending // it has been released, and a request that reenters it still holds
	stateLostRunning    // it is lost, and its work has yet to return
	stateLossPending    // it is lost, and the work of a request that reenters it has yet to return
	stateFailed
	stateReleased
	stateLost
)

func (s requestState) holds() bool        { return s == stateHolding || s == stateReleasePending }
func (s requestState) isLostActive() bool { return s == stateLostRunning || s == stateLossPending }
func (s requestState) isActive() bool     { return s != stateNew && s < stateFailed }

// Token returns the fencing token of a request that has been granted.
func (r *LockRequest) Token() int64 { return r.token }

// Node returns the path, relative to Dir, of the znode of a request that has been granted.
func (r *LockRequest) Node() string { return r.node.GetRelativePath() }

// IsWaiting reports whether the request has yet to be granted or to fail.
func (r *LockRequest) IsWaiting() bool { return r.state == stateWaiting }

// isNext reports whether an admitted node has taken the outermost request r, which then waits
// only for the lease or for a reply.
func (r *LockRequest) isNext() bool { return r.node != nil }

func (r *LockRequest) summarizeState() NotificationKind {
	switch {
	case !r.state.holds():
		return Queued
	case r.node.isSeenOnConnection():
		return Granted
	}
	return Suspended
}

// setRequestState changes the state of r, and with it the lists and counts that r is in.
func (m *Machine) setRequestState(r *LockRequest, to requestState) {
	from := r.state
	r.state = to
	m.requestCount += getCountDelta(from.isActive(), to.isActive())
	if from == stateWaiting && r.inTries != nil {
		r.inTries.Remove()
	}
	if from.holds() && !to.holds() {
		m.holdTimers.cancel(r)
	}
	r.leaveBatch()
	if to == stateLostRunning {
		r.since = m.now
		m.lostRunning.PushBack(&r.inQueue)
	} else if to != stateWaiting && !to.holds() {
		r.inQueue.Remove()
	}
	if r.node == nil {
		return
	}

	q := &r.node.requests
	if r.Outer != nil {
		q = r.Outer.inner
	}
	q.lostCount += getCountDelta(from.isLostActive(), to.isLostActive())
	if to == stateHolding {
		q.mode = r.Mode
		q.holders.PushBack(&r.inQueue)
	}
	if r.Outer == nil {
		m.holderCount += getCountDelta(from.holds(), to.holds())
		if q.holders.Len() > 0 {
			r.path.held.PushBack(&r.node.inHeld)
		} else {
			r.node.inHeld.Remove()
		}
	}
}

// getCountDelta returns the change in a count when one item changes from wasCounted to isCounted.
func getCountDelta(wasCounted, isCounted bool) int {
	switch {
	case wasCounted == isCounted:
		return 0
	case isCounted:
		return 1
	}
	return -1
}

// A localQueue orders the requests that a node has taken, or that reenter one hold. Readers
// hold together, and any other request alone.
type localQueue struct {
	waiters, holders list.List[LockRequest] // each in order of insertion
	lostCount        int                    // the requests whose state isLostActive
	mode             contender.Mode         // of the occupants, if there are any
}

// countOccupants counts the holders, and the lost requests that still exclude others.
func (q *localQueue) countOccupants() int { return q.holders.Len() + q.lostCount }

// isEmpty is true for nil.
func (q *localQueue) isEmpty() bool { return q == nil || q.waiters.Len()+q.countOccupants() == 0 }

// allows reports whether a request of that mode is compatible with the occupants.
func (q *localQueue) allows(mode contender.Mode) bool {
	return q.countOccupants() == 0 || mode == contender.Shared && q.mode == contender.Shared
}

// getNext returns the first waiter if it is compatible with the occupants, and otherwise nil.
func (q *localQueue) getNext() *LockRequest {
	if r := q.waiters.First(); r != nil && q.allows(r.Mode) {
		return r
	}
	return nil
}

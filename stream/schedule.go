package stream

import "slices"

// This file selects the call that a connection sends next. Heartbeats go first, and then the
// calls that the server has throttled. The other calls wait in lanes for capacity in the
// window, and the lanes share that equally by bytes (fair queueing). So a small call waits for
// the large one in flight but not for a backlog of them, and no lane starves.

// A lane is a queue of calls. Its methods require Connection.mu.
type lane interface {
	// isReady reports whether peekCall may return a call.
	isReady() bool
	// peekCall returns the call to send next, or nil.
	peekCall() *call
	// popCall removes the call that peekCall has just returned.
	popCall()
}

// maxSmallCallBytes divides the calls of a lanesBySize.
const maxSmallCallBytes = 4 << 10

// A lanesBySize is a lane for small calls, and one for large calls.
type lanesBySize[Lane any] struct{ small, large Lane }

func (l *lanesBySize[Lane]) selectLane(byteCount int) *Lane {
	if byteCount <= maxSmallCallBytes {
		return &l.small
	}
	return &l.large
}

const laneCount = 6

// initLanes must precede any other use of conn.
func (conn *Connection) initLanes() {
	unsentReads := map[readKey]*sharedRead{}
	conn.locks.conn = conn
	conn.queries = queryLane{conn: conn, unsentReads: unsentReads, barrierLimit: initialBarrierLimit}
	conn.reads.small.unsentReads = unsentReads
	conn.reads.large.unsentReads = unsentReads
	conn.scheduler.lanes = [laneCount]lane{
		&conn.locks, &conn.multis.small, &conn.multis.large, &conn.reads.small, &conn.reads.large, &conn.queries,
	}
}

// A fairQueue merges lanes. While a call is first in its lane, it earns credit at the same rate
// as every other such call, and it is sent when its credit reaches its size.
type fairQueue struct {
	lanes       [laneCount]lane
	creditBytes [laneCount]int
}

func (q *fairQueue) isReady() bool { return slices.ContainsFunc(q.lanes[:], lane.isReady) }

// popCall removes and returns the next call, or nil if no lane has one ready.
func (q *fairQueue) popCall() *call {
	var heads [laneCount]*call
	getDeficit := func(index int) int { return heads[index].byteCount - q.creditBytes[index] }
	selected := -1
	for i, l := range q.lanes {
		heads[i] = l.peekCall()
		if heads[i] != nil && (selected < 0 || getDeficit(i) < getDeficit(selected)) {
			selected = i
		}
	}
	if selected < 0 {
		return nil
	}
	earnedBytes := max(getDeficit(selected), 0)
	for i, head := range heads {
		if head == nil || i == selected {
			q.creditBytes[i] = 0
		} else {
			q.creditBytes[i] += earnedBytes
		}
	}
	q.lanes[selected].popCall()
	return heads[selected]
}

// resumeLocked makes wire call NextCall again, if it is paused and a call may be ready.
func (conn *Connection) resumeLocked() {
	if conn.isPaused && conn.mayHaveNextCallLocked() {
		conn.isPaused = false
		conn.wire.Resume()
	}
}

func (conn *Connection) mayHaveNextCallLocked() bool {
	switch {
	case len(conn.priorityCalls) > 0:
		return true
	case conn.retries.isBackingOff:
		return false
	case len(conn.retries.calls) > 0: // the window admitted them when they were first sent
		return true
	}
	return conn.window.hasCapacity() && conn.scheduler.isReady()
}

// popCallLocked removes and returns the call to send next, or nil.
func (conn *Connection) popCallLocked() *call {
	switch {
	case !conn.mayHaveNextCallLocked():
		return nil
	case len(conn.priorityCalls) > 0:
		return popFirst(&conn.priorityCalls)
	case len(conn.retries.calls) > 0:
		return popFirst(&conn.retries.calls)
	}
	return conn.scheduler.popCall()
}

func popFirst[T any](queue *[]*T) *T {
	first := (*queue)[0]
	(*queue)[0] = nil
	*queue = (*queue)[1:]
	return first
}

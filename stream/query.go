package stream

import (
	"container/list"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// This file schedules the requests of [Client.Results].
//
// The window can bound the bytes ahead of a heartbeat only if it knows the size of each reply.
// That of a GetData or a GetChildren may be anything up to 1 MiB, and earlier replies do not
// predict it. So only one such read at a time is sent with an unknown size. Any other is first
// measured by an exists request. These are pipelined, so concurrent reads take two round trips.
//
// Equal reads share one measurement and one reply. So a znode that grows after it was measured
// adds one unexpected reply, however many callers read it.

// The limits on the Sync requests and the read barriers in flight. They are small, but each is
// work for the leader, behind which the writes of locks would wait. The limit starts low and
// rises by one with each reply, so that a stalled server accumulates few.
const (
	initialBarrierLimit = 8
	maxBarrierLimit     = 64
)

// A queryLane sends its tasks in order, except that it replaces a read with its measurement. It
// is guarded by Connection.mu.
type queryLane struct {
	conn        *Connection
	tasks       list.List
	measurement *call // sent before tasks, or nil

	unsentReads          map[readKey]*sharedRead
	hasUnmeasuredRead    bool // one is in flight
	inFlightBarrierCount int
	barrierLimit         int
}

// A readKey is equal for reads that can share a reply.
type readKey struct {
	path      string
	isListing bool
	setsWatch bool
}

// A sharedRead is a GetData or a GetChildren that serves several tasks. A task joins it only
// before it is sent, and after the task's earlier requests have been, so the reply is not stale.
type sharedRead struct {
	key       readKey
	call      *call
	tasks     list.List // until it is sent
	receivers []*task   // from then on
}

// enqueueQueries queues requests, and calls deliver with the index and the result of each. cancel
// drops those that have not been sent.
func (conn *Connection) enqueueQueries(requests []Request, deliver func(index int, r Result)) (cancel func()) {
	tasks := make([]*task, len(requests))
	for i, r := range requests {
		tasks[i] = conn.newTask(r, func(result Result) { deliver(i, result) })
	}
	conn.mu.Lock()
	defer conn.mu.Unlock()
	for _, t := range tasks {
		t.moveTo(&conn.queries.tasks)
	}
	conn.resumeLocked()
	return func() {
		conn.mu.Lock()
		defer conn.mu.Unlock()
		for _, t := range tasks {
			t.dequeue()
		}
		conn.resumeLocked() // a barrier among tasks may have blocked the lane
	}
}

func isBarrier(r Request) bool {
	switch r.(type) {
	case *Sync, *readBarrier:
		return true
	}
	return false
}

func (l *queryLane) isReady() bool {
	first := getFirstTask(&l.tasks)
	canSendFirst := first != nil && (!isBarrier(first.request) || l.inFlightBarrierCount < l.barrierLimit)
	return l.measurement != nil || canSendFirst
}

func (l *queryLane) peekCall() *call {
	for l.measurement == nil && l.isReady() {
		first := getFirstTask(&l.tasks)
		// A measured read that is not yet sent must not follow an unmeasured one into the window.
		canSkipMeasurement := !l.hasUnmeasuredRead && len(l.unsentReads) == 0
		if !first.call.mayHaveLargeReply() || canSkipMeasurement {
			return first.call
		}
		first.moveTo(&l.ensureSharedRead(first).tasks)
	}
	return l.measurement
}

func (l *queryLane) popCall() {
	if l.measurement != nil {
		l.measurement = nil
		return
	}
	first := getFirstTask(&l.tasks)
	first.dequeue()
	switch {
	case isBarrier(first.request):
		l.inFlightBarrierCount++
		l.updateOnResult(first.call, func() {
			l.inFlightBarrierCount--
			l.barrierLimit = min(l.barrierLimit+1, maxBarrierLimit)
		})
	case first.call.mayHaveLargeReply():
		l.hasUnmeasuredRead = true
		l.updateOnResult(first.call, func() { l.hasUnmeasuredRead = false })
	}
}

// updateOnResult makes c call update with Connection.mu locked, before it delivers its result.
func (l *queryLane) updateOnResult(c *call, update func()) {
	deliver := c.onResult
	c.onResult = func(reply wire.Reply) {
		l.conn.mu.Lock()
		update()
		l.conn.resumeLocked()
		l.conn.mu.Unlock()
		deliver(reply)
	}
}

// ensureSharedRead returns the unsent read that can serve t. If there is none, it starts one.
func (l *queryLane) ensureSharedRead(t *task) *sharedRead {
	key := readKey{path: t.call.Path, isListing: t.call.OpCode == wire.OpGetChildren, setsWatch: t.call.Watch}
	if read := l.unsentReads[key]; read != nil {
		return read
	}
	read := &sharedRead{key: key}
	read.call = l.conn.newCall(t.request, read.deliver)
	l.measurement = l.conn.newCall(&Exists{Path: key.path}, func(r Result) { l.conn.enqueueMeasuredRead(read, r.Stat) })
	l.unsentReads[key] = read
	return read
}

// enqueueMeasuredRead queues read, whose znode has the given stat. That is zero if the znode is
// missing or unreadable.
func (conn *Connection) enqueueMeasuredRead(read *sharedRead, stat Stat) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if read.key.isListing {
		read.call.byteCount += childBytes * int(stat.NumChildren)
	} else {
		read.call.byteCount += int(stat.DataLength)
	}
	lane := conn.reads.selectLane(read.call.byteCount)
	lane.reads = append(lane.reads, read)
	conn.resumeLocked()
}

func (read *sharedRead) deliver(result Result) {
	for _, t := range read.receivers {
		result.Request = t.request
		t.deliver(result)
	}
}

// A readLane sends measured reads in order. It is guarded by Connection.mu.
type readLane struct {
	unsentReads map[readKey]*sharedRead // that of the queryLane
	reads       []*sharedRead
}

func (l *readLane) isReady() bool { return len(l.reads) > 0 }

func (l *readLane) peekCall() *call {
	for l.isReady() {
		if first := l.reads[0]; first.tasks.Len() > 0 {
			return first.call
		}
		l.popCall() // each of its tasks has been canceled
	}
	return nil
}

func (l *readLane) popCall() {
	read := popFirst(&l.reads)
	delete(l.unsentReads, read.key)
	for read.tasks.Len() > 0 {
		t := getFirstTask(&read.tasks)
		t.dequeue()
		read.receivers = append(read.receivers, t)
	}
}

package lockflow

import (
	"container/heap"
	"time"
)

// minRetryDelay is the shortest delay before a request is retried.
const minRetryDelay = 250 * time.Millisecond

// A timer is set to the earliest time requested.
type timer[T any] struct {
	due    time.Time // zero while it is not scheduled
	index  int       // in the timerHeap
	target T
}

func (t *timer[T]) isScheduled() bool { return !t.due.IsZero() }

// isDue reports whether t, which must be scheduled, fires at or before now.
func (t *timer[T]) isDue(now time.Time) bool { return !now.Before(t.due) }

// A wakeTarget is the path or the node that a timer marks dirty. Each has one timer, and
// reconciliation requests any later time again.
type wakeTarget struct {
	path *pathState
	node *node // nil for the path's own timer
}

// wakeAt has p reconciled no later than due.
func (p *pathState) wakeAt(due time.Time) { p.machine.timers.schedule(&p.timer, due) }

// wakeAt has n reconciled no later than due.
func (n *node) wakeAt(due time.Time) { n.machine.timers.schedule(&n.timer, due) }

// A timerHeap is a heap.Interface of the scheduled timers, earliest first.
type timerHeap[T any] []*timer[T]

func (h timerHeap[T]) Len() int           { return len(h) }
func (h timerHeap[T]) Less(i, j int) bool { return h[i].due.Before(h[j].due) }
func (h timerHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index = i
	h[j].index = j
}

func (h *timerHeap[T]) Push(item any) {
	t := item.(*timer[T])
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap[T]) Pop() any {
	lastIndex := len(*h) - 1
	t := (*h)[lastIndex]
	(*h)[lastIndex] = nil
	*h = (*h)[:lastIndex]
	return t
}

func (h *timerHeap[T]) schedule(t *timer[T], due time.Time) {
	switch {
	case !t.isScheduled():
		t.due = due
		heap.Push(h, t)
	case due.Before(t.due):
		t.due = due
		heap.Fix(h, t.index)
	}
}

func (h *timerHeap[T]) cancel(t *timer[T]) {
	if t.isScheduled() {
		heap.Remove(h, t.index)
		t.due = time.Time{}
	}
}

func (h timerHeap[T]) hasDueTimer(now time.Time) bool { return len(h) > 0 && h[0].isDue(now) }

// fireTimers ends overdue holds, marks what is due as dirty, and releases lost work that has run
// for a session timeout.
func (m *Machine) fireTimers() {
	m.loseOverdueHolders()
	for m.timers.hasDueTimer(m.now) {
		t := m.timers[0]
		m.timers.cancel(t)
		if t.target.node != nil {
			t.target.node.markDirty()
		}
		t.target.path.markDirty()
	}
	for m.lostRunning.Len() > 0 && m.now.Sub(m.lostRunning.First().since) >= m.sessionTimeout {
		m.releaseRequest(m.lostRunning.First())
	}
}

// Deadline returns when the machine next needs a [Tick], or the zero time.
func (m *Machine) Deadline() time.Time {
	var earliest time.Time
	include := func(due time.Time) {
		if earliest.IsZero() || due.Before(earliest) {
			earliest = due
		}
	}
	if len(m.timers) > 0 {
		include(m.timers[0].due)
	}
	if len(m.holdTimers.heap) > 0 {
		include(m.holdTimers.heap[0].due)
	}
	if r := m.lostRunning.First(); r != nil {
		include(r.since.Add(m.sessionTimeout))
	}
	if m.holderCount > 0 {
		include(m.lease)
		include(m.now.Add(m.getHoldTickInterval()))
	}
	if m.isClosing && m.now.Before(m.closeDeadline) {
		include(m.closeDeadline)
	}
	return earliest
}

// getRetryTime is exponential backoff, up to a session timeout, for a fault that began at start.
func (m *Machine) getRetryTime(start time.Time) time.Time {
	return m.now.Add(max(min(m.now.Sub(start), m.sessionTimeout), minRetryDelay))
}

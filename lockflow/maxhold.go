package lockflow

import (
	"fmt"
	"time"
)

// This file ends a hold that has lasted its maximum time. That is a loss of one request and of
// those that reenter it, so the other requests of its node are not affected.

// A holdLimit is the maximum duration of one hold.
type holdLimit struct {
	request *LockRequest
	timeout time.Duration
}

// holdTimers has a timer for each request that holds and has a limit. They are not in the
// requests, so that those with no limit have no memory for one.
type holdTimers struct {
	heap      timerHeap[holdLimit]
	byRequest map[*LockRequest]*timer[holdLimit]
}

func (h *holdTimers) cancel(r *LockRequest) {
	if t := h.byRequest[r]; t != nil {
		h.heap.cancel(t)
		delete(h.byRequest, r)
	}
}

// limitHold has the hold of r end within timeout. It has no effect unless r holds.
func (m *Machine) limitHold(r *LockRequest, timeout time.Duration) {
	due := m.now.Add(timeout)
	if earlier := m.holdTimers.byRequest[r]; !r.state.holds() || earlier != nil && earlier.isDue(due) {
		return
	}
	m.holdTimers.cancel(r)
	t := &timer[holdLimit]{target: holdLimit{r, timeout}}
	m.holdTimers.byRequest[r] = t
	m.holdTimers.heap.schedule(t, due)
}

// HoldDeadline returns when the limit of r itself ends its hold. It returns the zero time if r has
// no limit or does not hold.
func (m *Machine) HoldDeadline(r *LockRequest) time.Time {
	if t := m.holdTimers.byRequest[r]; t != nil {
		return t.due
	}
	return time.Time{}
}

// loseOverdueHolders ends each hold whose limit has elapsed.
func (m *Machine) loseOverdueHolders() {
	for m.holdTimers.heap.hasDueTimer(m.now) {
		limit := m.holdTimers.heap[0].target
		// The outermost hold that is overdue ends first, or it could have a reentrant grant.
		for outer := limit.request.Outer; outer != nil; outer = outer.Outer {
			if t := m.holdTimers.byRequest[outer]; t != nil && t.isDue(m.now) {
				limit = t.target
			}
		}
		m.loseHolder(limit.request, fmt.Errorf("%w of %v", ErrMaxHoldExceeded, limit.timeout))
	}
}

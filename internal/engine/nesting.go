package engine

import (
	"iter"
	"time"

	"github.com/rxlock/rxlock/internal/latch"
)

// This file says which holds a wait keeps from being released, for deadlock detection.

// mayBeNested reports whether the caller of a may hold another lock while a waits.
func (a *acquisition) mayBeNested() bool { return a.member != nil || holdFromContext(a.ctx) != nil }

// GetOldestNestedWaitAge returns the age of the oldest wait whose caller may hold a lock, or 0.
func (e *Engine) GetOldestNestedWaitAge() time.Duration {
	s := e.state.Lock()
	defer e.state.Unlock()
	now := time.Now()
	age := s.counters.reentrant.nestedWaiters.getOldestAge(now)
	for _, class := range s.counters.classes {
		age = max(age, class.nestedWaiters.getOldestAge(now))
	}
	return age
}

// EnclosingIDs yields the ID of each live hold of the same engine that the acquiring context
// carries, and of each hold that those reenter. It may repeat some.
func (e *Entry) EnclosingIDs() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for h := range iterateHolds(e.acquisition.ctx) {
			for _, part := range h.parts {
				if part.engine != e.acquisition.engine || part.hold.Cause() != nil {
					continue
				}
				for r := &part.request; r != nil; r = r.Outer {
					if !yield(getAcquisition(r).id) {
						return
					}
				}
			}
		}
	}
}

// A Call identifies the acquisitions that one call has started. It is zero for a call with only one.
type Call struct {
	partLost     *latch.Latch // of a multi-lock, which keeps its holds while it waits
	alternatives *Alternatives
}

// Call returns the call that started the acquisition.
func (e *Entry) Call() Call {
	if member := e.acquisition.member; member != nil {
		return Call{partLost: member.partLost}
	}
	alternatives, _ := e.acquisition.recipient.(*Alternatives)
	return Call{alternatives: alternatives}
}

// IsMultiLock reports whether the call keeps the locks that it has while it waits for the next.
func (c Call) IsMultiLock() bool { return c.partLost != nil }

// HasAlternatives reports whether the call needs only one of its acquisitions.
func (c Call) HasAlternatives() bool { return c.alternatives != nil }

// CountAlternatives returns how many waits, of any client, could still end the call with a grant.
func (c Call) CountAlternatives() int {
	if !c.HasAlternatives() {
		return 1
	}
	return int(c.alternatives.remainingCount.Load())
}

// Waiter returns the wait of the acquisition, which may have ended.
func (e *Entry) Waiter() Waiter { return Waiter{e.acquisition} }

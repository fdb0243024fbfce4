package lockflow

import (
	"time"

	"github.com/rxlock/rxlock/internal/contender"
)

// curatorSemaphore is the recipe of Curator's semaphore: an ordinary semaphore at
// <path>/leases, composed with an ordinary mutex at <path>/locks, its guard.
//
// Curator counts every lease, waiting or not, so two waiting leases could wait for each other.
// A request therefore has a placeholder in the guard's queue, and has a lease only while that
// is first. The guard gives order and progress, and no permit rests on it. So the placeholder
// is never granted and needs no session lease, and it survives faults as any waiter does.
type curatorSemaphore struct{}

// guardStallTimeout is how long a try waits, on top of three round trips, at a guard that no
// contender passes although a permit is free. The guard's holder has then stopped.
const guardStallTimeout = time.Second

func (p *pathState) getRecipe() recipe {
	if p.dialect == contender.CuratorSemaphore {
		return curatorSemaphore{}
	}
	return singleQueue{}
}

// prepare enqueues the placeholder of r at the guard.
func (curatorSemaphore) prepare(p *pathState, r *LockRequest) error {
	placeholder := &LockRequest{
		LockSpec:      &LockSpec{Dir: r.Dir + "/" + contender.GuardName},
		isPlaceholder: true,
		linked:        r,
		sequence:      r.sequence,
		since:         r.since,
	}
	placeholder.inQueue.Init(placeholder)
	if err := p.machine.enqueueLocal(placeholder); err != nil {
		return err
	}
	r.linked = placeholder
	placeholder.path.dependent = p
	return nil
}

// isReady reports whether the placeholder of r is first at the guard.
func (curatorSemaphore) isReady(r *LockRequest) bool { return r.linked.isNext() }

// reconcile takes the node from a request whose placeholder has had to queue again.
func (s curatorSemaphore) reconcile(p *pathState) {
	for _, n := range [...]*node{p.creating.Last(), p.queued.Last()} {
		if n != nil && n.countWaiters() > 0 && !s.isReady(n.batch.waiters.First()) {
			p.returnToPending(n)
		}
	}
}

func (s curatorSemaphore) isBlocked(p *pathState) bool {
	return s.findBlockedGuardNode(p) != nil || p.isBlockedByOtherLevel()
}

// pollBlocked repeats the precheck of the leases while contenders pass the guard ahead of p.
// That fails the tries once every permit is taken.
func (s curatorSemaphore) pollBlocked(p *pathState) bool {
	if p.isBlockedByOtherLevel() {
		return true
	}
	n := s.findBlockedGuardNode(p)
	if n == nil {
		return false
	}
	now := p.machine.now
	if !now.Before(p.busy.nextPollTime) {
		p.busy.nextPollTime = now.Add(recallTimeout)
		p.sendPrecheck()
	}
	p.wakeAt(p.busy.nextPollTime)
	stallTime := min(now.Sub(n.since), now.Sub(p.busy.lastProgressTime))
	return stallTime >= guardStallTimeout+3*n.roundTrip
}

// findBlockedGuardNode returns the guard's node, if another client keeps p waiting there.
func (s curatorSemaphore) findBlockedGuardNode(p *pathState) *node {
	r := p.pending.First()
	if r == nil || s.isReady(r) || r.linked.path.admitted.Len() > 0 {
		return nil
	}
	return r.linked.path.cache.blockedNode
}

package lockflow

import (
	"fmt"
	"slices"

	"github.com/rxlock/rxlock/lockflow/internal/list"
)

// This file starts the wait of a request, and ends a wait that fails.

func (m *Machine) acquire(r *LockRequest) {
	m.lastRequestSequence++
	r.sequence = m.lastRequestSequence
	r.since = m.now
	r.inQueue.Init(r)
	var err error
	switch {
	case m.isClosing:
		err = ErrClosed
	case r.Outer != nil:
		err = m.enqueueReentrant(r)
	default:
		err = m.enqueueLocal(r)
	}
	if err != nil {
		m.setRequestState(r, stateFailed)
		m.commands.Rejection = err
	}
}

// enqueueLocal appends r to the pending requests of its path.
func (m *Machine) enqueueLocal(r *LockRequest) error {
	p := m.getOrCreatePath(r.Dialect.GetQueuePath(r.Dir))
	dialectErr := p.setDialect(r.Dialect)
	if dialectErr != nil {
		return dialectErr
	}
	if err := p.getRecipe().prepare(p, r); err != nil {
		return err
	}
	r.path = p
	m.setRequestState(r, stateWaiting)
	p.pending.PushBack(&r.inQueue)
	p.burst.RecordRequest()
	if r.IsTry || r.ReportsBlocked {
		p.addTry(r)
	}
	p.scheduleAnnouncement(r)
	m.notify(Queued, r, nil)
	return nil
}

// enqueueReentrant appends r to the requests that reenter r.Outer.
func (m *Machine) enqueueReentrant(r *LockRequest) error {
	outer := r.Outer
	if outer.inner == nil {
		outer.inner = new(localQueue)
	}
	mustWait := outer.inner.waiters.Len() > 0 || !outer.inner.allows(r.Mode)
	switch {
	case outer.state != stateHolding:
		return ErrNotHeld
	case !outer.Mode.Covers(r.Mode):
		return fmt.Errorf("%w as %v, and cannot reenter it as %v", ErrReentry, outer.Mode, r.Mode)
	case r.IsTry && mustWait:
		return ErrBusy
	}
	r.path = outer.path
	r.node = outer.node
	m.setRequestState(r, stateWaiting)
	outer.inner.waiters.PushBack(&r.inQueue)
	if mustWait {
		m.notify(Queued, r, nil)
	}
	m.grantReentrant(outer)
	return nil
}

func (m *Machine) withdraw(in Withdraw) {
	r := in.Request
	if r.state != stateWaiting {
		return
	}
	err := in.Err
	if in.BusyErr != nil && m.isKnownBusy(r) {
		err = in.BusyErr
		m.sendProbe() // for the next wait, which may be too short for a probe of its own
	}
	m.failRequest(r, err)
}

// failRequest ends the wait of r with err.
func (m *Machine) failRequest(r *LockRequest, err error) {
	m.setRequestState(r, stateFailed)
	m.notify(Failed, r, err)
	m.startRecordRestore(r, nil)
	m.wakeSuccessor(r)
	m.failLinked(r, err)
}

func (m *Machine) failRequests(waiters *list.List[LockRequest], err error) {
	for r := range waiters.All() {
		m.failRequest(r, err)
	}
}

// failLinked fails the request that is linked to r, whose own wait has ended. A request can
// wait without its announcement, for which the quota may have no space.
func (m *Machine) failLinked(r *LockRequest, err error) {
	linked := r.linked
	if linked == nil {
		return
	}
	r.linked = nil
	linked.linked = nil
	if !r.isAnnouncement() {
		m.failRequest(linked, err)
	}
}

// failWaiters fails every outermost request that waits on p.
func (p *pathState) failWaiters(err error) {
	for _, r := range slices.Collect(p.allRequests()) { // a failure also removes the linked request
		if r.state == stateWaiting {
			p.machine.failRequest(r, err)
		}
	}
}

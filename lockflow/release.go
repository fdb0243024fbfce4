package lockflow

// This file ends holds, by a release or by a loss.

func (m *Machine) release(in Release) {
	r := in.Request
	if in.IsUnused {
		m.startRecordRestore(r, in.RestoreListener)
	}
	if r.state == stateHolding || r.state == stateLostRunning {
		m.releasing = r
		m.releaseRequest(r)
	}
}

// releaseRequest records that the caller of r no longer uses the lock.
func (m *Machine) releaseRequest(r *LockRequest) {
	switch r.state {
	case stateHolding:
		m.setRequestState(r, stateReleasePending)
		m.notify(Unlocked, r, nil)
	case stateLostRunning:
		m.setRequestState(r, stateLossPending)
	default:
	}
	m.finishRequest(r)
}

func (m *Machine) loseAllHolders(err error) {
	for p := range m.pathsByAge.All() {
		p.loseHolders(err)
	}
}

func (p *pathState) loseHolders(err error) {
	for n := range p.held.All() {
		p.machine.loseHolders(&n.requests, err)
	}
}

// loseHolders ends each hold in q.
func (m *Machine) loseHolders(q *localQueue, err error) {
	m.reserveNotifications(q.holders.Len())
	for r := range q.holders.All() {
		m.loseHolder(r, err)
	}
}

// loseHolder ends the hold of r, and each request that reenters it.
func (m *Machine) loseHolder(r *LockRequest, err error) {
	if r.state == stateHolding && r.RunsWork {
		m.setRequestState(r, stateLostRunning)
	} else {
		m.setRequestState(r, stateLossPending)
	}
	m.notify(Lost, r, err)
	if r.inner != nil {
		m.loseHolders(r.inner, err)
		m.failRequests(&r.inner.waiters, err)
	}
	m.finishRequest(r)
}

// finishRequest moves r to its final state, if its caller and every request that reenters
// it are done.
func (m *Machine) finishRequest(r *LockRequest) {
	switch {
	case !r.inner.isEmpty():
	case r.state == stateReleasePending:
		m.setRequestState(r, stateReleased)
		if r.Outer == nil {
			m.notify(Released, r, nil)
		}
		m.wakeSuccessor(r)
	case r.state == stateLossPending:
		m.setRequestState(r, stateLost)
		m.wakeSuccessor(r)
	}
}

// wakeSuccessor lets the queue of r, which has reached a final state, proceed.
func (m *Machine) wakeSuccessor(r *LockRequest) {
	switch {
	case r.Outer != nil:
		m.grantReentrant(r.Outer)
		m.finishRequest(r.Outer)
	case r.node != nil:
		if r.token != 0 && r.node.requests.countOccupants() == 0 {
			r.node.resetData()
		}
		r.node.markDirty()
	default:
		r.path.markDirty()
	}
}

package lockflow

import (
	"fmt"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
	"github.com/rxlock/rxlock/stream"
)

// This file makes every grant, in two stages. A node is admitted when the queue shows that no
// predecessor blocks it. A request on an admitted node is granted when the requests before it
// are done, and the lease shows that the znode cannot expire.

const (
	tokensPerZxid = 1 << contender.TokenIndexBits

	// maxGrantsPerStep bounds the work for one node. A large batch of readers takes several steps.
	maxGrantsPerStep = 1024
)

// admitNodes admits the queued nodes that nothing blocks, and finds out what blocks the first
// of the others. The nodes behind that one cannot be next.
func (p *pathState) admitNodes() {
	q := &p.cache.queue
	p.cache.blockedNode = nil
	for n := range p.queued.All() {
		if !n.isNeeded() {
			return
		}
		isListed := q.AdvanceTo(n.Node)
		if !isListed {
			return
		}
		switch err := n.checkAdmissible(); {
		case err != nil:
			n.failWaiters(err)
			return
		case n.isBlocked(serverqueue.Recallable):
			n.admitLeadingReaders()
			n.onBlocked()
			return
		case n.isBlocked(serverqueue.Finishing):
			return
		case n.isBlocked(serverqueue.Deleting) && !n.IsMultiplexed():
			// A znode of ours that is being deleted has no holder, but n still waits for the
			// reply. That follows the event, if there is one, that n itself was deleted first.
			// A multiplexed node passes it, since its own grants follow each other with no reply.
			return
		}
		n.admitIfConfirmed()
		if n.state == nodeQueued {
			return
		}
	}
}

// admitLeadingReaders admits the partner of the blocked node n, if no writer is ahead of its
// readers. The writer that began their batch has then canceled.
func (n *node) admitLeadingReaders() {
	q := &n.path.cache.queue
	if !n.hasLeadingReader() || n.zxid == 0 || q.Ahead().Blocks(contender.Shared, serverqueue.Deleting) {
		return
	}
	if shared := n.partner; shared.followsPartner() && q.Contains(shared.Node) {
		shared.admitIfConfirmed()
	}
}

// admitIfConfirmed admits n, which no predecessor blocks, if its znode is known to exist and no
// foreign one can.
func (n *node) admitIfConfirmed() {
	switch p := n.path; {
	case n.zxid == 0, !n.isExistenceConfirmed():
	case p.cache.foreignQueryCount > 0, p.otherLevel.isOccupied:
	case !p.isCurrent():
		p.ensureListing(withoutWatch)
	default:
		n.setState(nodeAdmitted)
		n.takeWaiters()
		n.markDirty()
	}
}

// isBlocked reports whether predecessors with a status up to maxStatus keep n, the first queued
// node, waiting. Its partner does not, and that has no other blocker once it is admitted.
func (n *node) isBlocked(maxStatus serverqueue.Status) bool {
	return !n.followsPartner() && n.path.cache.queue.Ahead().Blocks(n.Mode, maxStatus)
}

// checkAdmissible returns why n, the first queued node, can never be admitted, or nil.
func (n *node) checkAdmissible() error {
	p := n.path
	switch blocker := p.commitBlocker; {
	case blocker != nil && blocker.state != nodeGone && blocker.commitCount > 0:
		return fmt.Errorf("%w: cannot delete the znode %q, whose commit may yet be applied", stream.ErrPermission, blocker.Name)
	case n.zxid == 0 && p.cache.watches[n.Name] == watchDenied:
		return fmt.Errorf("%w: the client may not read its own znode %q", stream.ErrPermission, n.Name)
	case n.zxid < 0 || n.zxid > contender.MaxZxid:
		return fmt.Errorf("%w: zxid %#x does not fit in a token", ErrLimit, n.zxid)
	default:
		return nil
	}
}

// isExistenceConfirmed reports whether n existed as of the latest event: either that event
// showed it, or a watch is set whose event would have come first. If n had been deleted, its
// successor would be granted as well.
func (n *node) isExistenceConfirmed() bool {
	c := &n.path.cache
	return n.seenStep == n.machine.step || c.watches[n.Name] == watchSet || c.isWatchingChildren && c.queue.Contains(n.Node)
}

// grantWaiters grants the waiters of the admitted node n that are compatible with its occupants.
func (n *node) grantWaiters() {
	m := n.machine
	if r := n.requests.getNext(); r == nil || r.isPlaceholder {
		return
	}
	// The first grant needs the existence of n confirmed. From then on its watch is set or
	// requested whenever another grant may follow, and a deletion is a loss like any other. But
	// a watch says nothing about the time before its connection began.
	if !n.isSeenOnConnection() || n.grantCount == 0 && !n.isExistenceConfirmed() {
		return
	}
	if !m.hasLease() {
		m.awaitingLease.PushBack(&n.inMachineList)
		return
	}
	if n.delaysNextGrant() || n.partner.delaysNextGrant() {
		return
	}
	for count := 0; n.requests.getNext() != nil; count++ {
		r := n.requests.getNext()
		if count == maxGrantsPerStep {
			n.wakeAt(m.now)
			break
		}
		if r.MinInterval > 0 && !n.hasPassedIntervalCheck() {
			n.ensureIntervalCheck(r)
			break
		}
		n.grantRequest(r)
	}
	n.deliverRevocation()
	if n.partner != nil {
		n.partner.deliverRevocation()
	}
}

// delaysNextGrant reports whether the last hold on n has ended, and n has a Commit in flight or
// its data and revocation have yet to be reset. It is false for nil.
func (n *node) delaysNextGrant() bool {
	if n == nil || n.state == nodeGone || !n.isBetweenHolds() {
		return false
	}
	return n.commitCount > 0 && n.excludesLaterGrants() || n.state.isAdmitted() && !n.data.IsSettled()
}

// excludesLaterGrants reports whether a hold on n must end before a later one of its batch begins.
func (n *node) excludesLaterGrants() bool { return n.Mode != contender.Shared || n.partner != nil }

func (n *node) grantRequest(r *LockRequest) {
	m := n.machine
	zxid := n.zxid
	if n.followsPartner() { // whose later writers need higher tokens
		zxid = n.partner.zxid
	}
	index := r.tokenIndex
	if n.TokenIndex != contender.UnknownTokenIndex {
		// That is higher only if n has taken the permit of a sibling whose create failed or was late.
		index = max(index, n.TokenIndex)
	}
	token := contender.ComposeToken(zxid, index)
	n.preemptBeforeGrant(r)
	n.grantCount++
	n.listingCost = 0
	m.grant(r, token)
	if n.Mode == contender.Exclusive {
		n.path.busy.lastBlockedSequence = m.lastRequestSequence
	}
	if r.IsTry {
		m.predictions.RecordTryGranted()
	}
}

// grantReentrant grants the waiters that reenter outer. They need only that outer holds, since
// they are lost in the same step as it is.
func (m *Machine) grantReentrant(outer *LockRequest) {
	for outer.state.holds() && outer.inner.getNext() != nil {
		m.grant(outer.inner.getNext(), outer.token)
	}
}

func (m *Machine) grant(r *LockRequest, token int64) {
	r.token = token
	m.setRequestState(r, stateHolding)
	if r.MaxHold > 0 {
		m.limitHold(r, r.MaxHold)
	}
	m.notify(Granted, r, nil)
	m.failLinked(r, nil)
}

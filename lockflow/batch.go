package lockflow

import (
	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/list"
)

// A batch is consecutive requests of one path that share nodes. Each admitted node takes the
// first waiter as soon as it can serve that one, so the requests are granted in order, and a
// handover between them needs no round trip.
//
//	Requests                       Nodes
//	writers                        one exclusive node
//	readers                        one shared node
//	permits of one mode            as many as can hold together
//	from a writer, with readers    an exclusive node, and a shared one directly behind it
//
// The two nodes of the last kind are partners. No other znode is between them, so the shared
// one is admitted with the exclusive one, and only one of them has requests at a time. The
// readers do not hold the exclusive znode. That is therefore deleted once no writer is left,
// also if the last one cancels, and the readers of other clients are admitted. If the first
// writer cancels, the shared node may be admitted before the exclusive one.
type batch struct {
	waiters     list.List[LockRequest] // no node has taken them yet; in order of arrival
	readerCount int                    // among the waiters

	nodes         list.List[node] // from nodeCreating to nodeIdle; the admitted ones come first
	requiredCount int             // the nodes that its plan has; one more may be an alternative
	spareCount    int             // the nodes that are not admitted

	tokenCount     int  // the token indexes in use, including those of batches created with this one
	endsWithReader bool // the last request that was added is a reader
}

// needsToken reports whether a request of that mode needs a token index of its own.
// Consecutive readers share one, however many there are.
func needsToken(mode contender.Mode, followsReader bool) bool {
	return mode != contender.Shared || !followsReader
}

// add appends the pending request r.
func (b *batch) add(r *LockRequest) {
	if needsToken(r.Mode, b.endsWithReader) {
		b.tokenCount++
	}
	b.endsWithReader = r.Mode == contender.Shared
	if r.Mode == contender.Shared {
		b.readerCount++
	}
	r.tokenIndex = int16(b.tokenCount - 1)
	r.batch = b
	b.waiters.PushBack(&r.inQueue)
}

// leaveBatch removes r from the waiters of its batch, if it has one.
func (r *LockRequest) leaveBatch() {
	b := r.batch
	if b == nil {
		return
	}
	r.batch = nil
	r.inQueue.Remove()
	if r.Mode == contender.Shared {
		b.readerCount--
	}
	b.markDirty()
}

// markDirty has the node reconciled that is the first to become surplus, and its partner.
func (b *batch) markDirty() {
	for n := range b.nodes.Backward() {
		if !n.state.isCreating() { // such a node is reconciled when its create is answered
			n.markDirty()
			return
		}
	}
}

// countWaiters counts the waiters that a node of that mode can serve.
func (b *batch) countWaiters(mode contender.Mode) int {
	if mode == contender.Shared {
		return b.readerCount
	}
	return b.waiters.Len() - b.readerCount
}

// addNode adds n, which is being created.
func (b *batch) addNode(n *node) {
	n.batch = b
	b.nodes.PushBack(&n.inBatch)
	b.spareCount++
}

// updateBatch follows a change in the state of n, which was previous.
func (n *node) updateBatch(previous nodeState) {
	b := n.batch
	if b == nil {
		return
	}
	b.spareCount += getCountDelta(previous.isSpare(), n.state.isSpare())
	switch {
	case n.state.isSpare():
	case !n.state.isAdmitted():
		n.inBatch.Remove()
		n.batch = nil
		b.markDirty()
	case previous.isSpare() && b.nodes.First() != n:
		b.nodes.InsertBefore(&n.inBatch, b.nodes.Front())
	}
}

// countWaiters counts the requests that n has taken or may take.
func (n *node) countWaiters() int {
	if n.batch == nil {
		return 0
	}
	return n.requests.waiters.Len() + n.batch.countWaiters(n.Mode)
}

// isNeeded reports whether n has a request, or its batch has one for it.
func (n *node) isNeeded() bool {
	if n.state.isSpare() && n.partner == nil && n == n.batch.nodes.Last() {
		return n.batch.waiters.Len() >= n.batch.spareCount
	}
	return n.countWaiters()+n.requests.countOccupants() > 0
}

// takeWaiters moves the first waiters of its batch to the admitted node n, as far as they are
// compatible with the requests that n and its partner have.
func (n *node) takeWaiters() {
	if n.partner != nil && !n.partner.requests.isEmpty() {
		return
	}
	for r := range n.batch.waiters.All() {
		if r.Mode != n.Mode || r.Mode != contender.Shared && !n.requests.isEmpty() {
			return
		}
		r.leaveBatch()
		r.node = n
		n.requests.waiters.PushBack(&r.inQueue)
	}
}

// failWaiters fails the requests that wait for the nodes of the batch of n.
func (n *node) failWaiters(err error) {
	n.machine.failRequests(&n.requests.waiters, err)
	if n.batch != nil {
		n.machine.failRequests(&n.batch.waiters, err)
	}
}

// hasAlternative reports whether the batch of n can do without n, which has not been created.
func (n *node) hasAlternative() bool { return n.batch.nodes.Len() > n.batch.requiredCount }

// followsPartner reports whether n is shared, and directly behind its partner in the server's queue.
func (n *node) followsPartner() bool {
	ahead := n.partner
	if ahead == nil || n.Mode != contender.Shared {
		return false
	}
	return (ahead.state == nodeQueued || ahead.state == nodeAdmitted) && ahead.Sequence+1 == n.Sequence
}

// hasLeadingReader reports whether the first waiter of the batch of n is for its queued partner.
func (n *node) hasLeadingReader() bool {
	first := n.batch.waiters.First()
	return n.partner != nil && n.partner.state == nodeQueued && first != nil && first.Mode == contender.Shared
}

// getHeldNode returns the node whose holds other clients attribute to n. That is n, unless n is
// exclusive and has readers on its partner.
func (n *node) getHeldNode() *node {
	if n.Mode == contender.Exclusive && n.partner != nil && n.partner.requests.countOccupants() > 0 {
		return n.partner
	}
	return n
}

// countGrants counts the grants that other clients attribute to n.
func (n *node) countGrants() int64 {
	if n.Mode == contender.Exclusive && n.partner != nil {
		return n.grantCount + n.partner.grantCount
	}
	return n.grantCount
}

package lockflow

import (
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
)

// This file lets a request join a node that is already admitted, with no round trip. That is
// fair only while no contender waits behind the node. A listing shows so, and its watch on the
// children shows that it stays so; the node is then open. A cached node is an open node that
// stays after its last request has ended.

// maxListingCost bounds what a cached reader spends on watching other readers come and go,
// between two of its own grants. Each listing costs baseListingCost, and 1 for each name.
const (
	maxListingCost  = 10_000
	baseListingCost = 32
)

// isShareable reports whether requests may join n while it is open.
func (n *node) isShareable() bool {
	return !n.isSealed && (n.Mode == contender.Shared || n.cacheTTL > 0)
}

// canAccept reports whether r may join n, or its reserve, while n is open.
func (n *node) canAccept(r *LockRequest) bool {
	return n.isShareable() && r.Mode == n.Mode && !r.requiresDedicatedNode() && (n.hasTokenLeft() || n.path.reserve != nil)
}

// isCreatingBatch reports whether p has a create in flight, other than that of its reserve.
func (p *pathState) isCreatingBatch() bool {
	return p.creating.Len() > 0 && p.creating.First() != p.reserve
}

// shareLastNode assigns pending requests to the open node, and discards an idle node that can
// serve no more.
func (p *pathState) shareLastNode() {
	m := p.machine
	n := p.admitted.Last()
	if n == nil || !n.isShareable() {
		p.dropReserve()
	}
	if n == nil {
		return
	}
	isLast := n == p.getLastNode() && !p.isCreatingBatch()
	if isLast && p.cache.openNode == n {
		n.acceptPending()
	}
	if n.state != nodeIdle || n.isNeeded() || p.awaitsOpening() {
		return
	}
	expiry := n.since.Add(n.cacheTTL)
	if isLast && n == p.getLastNode() && p.pending.Len() == 0 && !n.isSealed && !m.isClosing && m.now.Before(expiry) {
		p.wakeAt(expiry)
		return
	}
	n.discard()
	p.dropReserve()
}

// acceptPending moves pending requests to the batch of the open node n, and to that of the reserve
// once the tokens of n are used up.
func (n *node) acceptPending() {
	p := n.path
	for r := range p.pending.All() {
		if !n.canAccept(r) {
			return
		}
		if !n.hasTokenLeft() {
			n = p.openReserve()
		}
		if n == nil {
			return
		}
		n.cacheTTL = min(n.cacheTTL, r.CacheTTL)
		n.batch.add(r)
		n.markDirty()
	}
}

// awaitsOpening reports whether the pending requests wait for a listing that may open the last
// node. They start no such wait after their batchWindow, since it could still end in a create.
func (p *pathState) awaitsOpening() bool {
	m := p.machine
	n := p.getLastNode()
	first := p.pending.First()
	if n == nil || first == nil || p.isCreatingBatch() || p.cache.blockedNode != nil || !n.canAccept(first) {
		return false
	}
	canList := m.connection.isUp && !p.cache.isWatchingChildren && !p.scans.IsSuspended(m.now)
	return p.cache.listingCount > 0 || canList && m.now.Before(first.since.Add(batchWindow))
}

// updateOpenNode opens or seals the last node of p, given a new listing.
func (p *pathState) updateOpenNode(listing []serverqueue.Entry) {
	n := p.getLastNode()
	if n == nil || !n.isShareable() {
		return
	}
	waitsBehind := func(e serverqueue.Entry) bool {
		isReserve := p.reserve != nil && e.Name == p.reserve.Name
		return e.Sequence > n.Sequence && e.Status <= serverqueue.Recallable && n.Mode.Excludes(e.Mode) && !isReserve
	}
	if slices.ContainsFunc(listing, waitsBehind) {
		n.seal()
		n.markContended()
	}
	n.listingCost += baseListingCost + len(listing)
	if n.listingCost > maxListingCost+len(listing) {
		n.seal()
	}
	if p.cache.isWatchingChildren && !n.isSealed {
		p.cache.openNode = n
	}
}

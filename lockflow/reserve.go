package lockflow

import (
	"time"

	"github.com/rxlock/rxlock/internal/contender"
)

// A writer in a tight loop uses up the tokens of a cached node within a few round trips. This
// file creates the next node in advance, directly behind the open one. That reserve has no
// request, and lasts only while requests may join the open node.

// maxReserveRoundTrips is the lifetime, in round trips, up to which a node that uses up its
// tokens makes a reserve worthwhile.
const maxReserveRoundTrips = 64

// hasTokenLeft reports whether one more request may join the batch of n.
func (n *node) hasTokenLeft() bool {
	return n.Mode == contender.Shared || n.batch.tokenCount < n.machine.limits.tokenCount
}

// recordTokenUse follows the last grant on n.
func (n *node) recordTokenUse() {
	if n.Role == contender.RoleCached && n.grantCount > 0 {
		isShortLived := n.machine.now.Sub(n.createTime) <= maxReserveRoundTrips*max(n.roundTrip, time.Microsecond)
		n.path.predictions.RecordTokenUse(isShortLived && !n.hasTokenLeft())
	}
}

// createReserve does so if the open node is likely to use up its tokens soon.
func (p *pathState) createReserve() {
	open := p.cache.openNode
	if open == nil || open.Mode != contender.Exclusive || !p.predictions.ExpectsTokenExhaustion() || p.reserve != nil {
		return
	}
	isOnlyNode := open.state.isAdmitted() && p.queued.Len()+p.creating.Len() == 0
	if !isOnlyNode || !open.isShareable() || p.pending.Len() > 0 || p.machine.quota.OptionalBytes() < p.getPathLength(open.Mode, open.Dialect, open.Priority) {
		return
	}
	p.reserve = p.createNode(new(batch), contender.Node{Mode: open.Mode, Role: contender.RoleCached}, "", 0)
	p.reserve.cacheTTL = open.cacheTTL
	p.sendListing(withWatch) // the create closes the open node
}

// openReserve makes the reserve the open node, if it has been created, and returns it or nil.
func (p *pathState) openReserve() *node {
	n := p.reserve
	if n == nil || n.state != nodeQueued {
		return nil
	}
	p.cache.openNode.markDirty()
	p.cache.openNode = n
	p.reserve = nil
	return n
}

// dropReserve has the reserve deleted, if there is one.
func (p *pathState) dropReserve() {
	n := p.reserve
	p.reserve = nil
	if n != nil && n.state == nodeQueued {
		n.discard()
	}
}

package lockflow

import (
	"slices"

	"github.com/rxlock/rxlock/stream"
)

// This file saves a listing when a node's sequence number follows that of the path's last
// node. Each child takes the next number, so no contender has arrived in between. But the
// numbers restart under a new parent, so the parent must be proven the same: either no other
// client has written anything since the last node, or a read behind the create shows the same
// Czxid. A watch is no proof, since the server drops the event of an unreadable znode.

// expectsSuccessor reports whether the next node of p is likely to follow the known queue,
// once the replies in flight have extended that.
func (p *pathState) expectsSuccessor() bool {
	q := &p.cache.queue
	mayBeExtended := q.IsExtensible() && p.cache.listingCount > 0
	return p.predictions.ExpectsNextSequence() && (q.IsNextSequence(p.predictions.NextSequence()) || mayBeExtended)
}

// sendParentCheck reads the parent's Stat behind the creates in flight. Unlike a listing, that
// does not grow with the queue.
func (p *pathState) sendParentCheck() {
	nodes := slices.Collect(p.creating.All())
	p.cache.listingCount++
	p.sendRequest(&stream.Exists{Path: p.dir}, func(r stream.Result) {
		p.cache.listingCount--
		p.watchPlan.invalidate()
		for _, n := range nodes {
			n.onParentCheckResult(r)
		}
	})
}

func (n *node) onParentCheckResult(r stream.Result) {
	q := &n.path.cache.queue
	switch {
	case q.Contains(n.Node):
	case n.state == nodeQueued && q.IsNextSequence(n.Sequence) && q.HasParent(r.Stat.Czxid):
		if r.Stat.Pzxid == n.zxid { // no child has been deleted since
			n.markSeen()
		}
		n.appendAsSuccessor()
	default:
		q.RequireListing()
	}
}

// appendAsSuccessor adds n to the known queue, which it is proven to follow.
func (n *node) appendAsSuccessor() {
	p := n.path
	p.cache.queue.Append(n.Node, n.zxid)
	p.markCurrent()
	p.listOtherLevel()
}

package lockflow

import (
	"math"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/list"
)

// This file returns waiters to the pending requests of their path, when their nodes cannot
// serve them. They then queue again, at the back of the server's queue.

// requeueFrom returns the waiters of the batch of n to pending. Those of later batches go with
// them, so that the client keeps its order.
func (p *pathState) requeueFrom(n *node) {
	b := n.batch
	if b == nil || b.waiters.Len() == 0 && n.requests.waiters.Len() == 0 && !n.partner.hasTakenWaiter() {
		return
	}
	p.requeueAfter(b)
	p.returnToPending(n)
}

func (n *node) hasTakenWaiter() bool { return n != nil && n.requests.waiters.Len() > 0 }

// requeueAfter returns the waiters of the batches after b to pending.
func (p *pathState) requeueAfter(b *batch) {
	for _, nodes := range [...]*list.List[node]{&p.creating, &p.queued} {
		for later := range nodes.Backward() {
			if later.batch == b {
				return
			}
			p.returnToPending(later)
		}
	}
}

// requeueIfMisplaced checks the position of n, whose create has just been answered. Creates
// that are sent together can be applied in several transactions, of which one may be retried.
func (n *node) requeueIfMisplaced() {
	p := n.path
	switch {
	case p.creating.First().batch != n.batch: // it has overtaken an earlier batch
		p.requeueFrom(n)
	case n.Mode == contender.Shared && n.partner != nil && n.partner.batch != nil && !n.followsPartner():
		// A writer between the partners would wait for readers that wait for it.
		first := n.batch.waiters.Front()
		for first != nil && first.Item().Mode != contender.Shared {
			first = first.Next()
		}
		if first != nil {
			p.requeueAfter(n.batch)
			p.returnRequests(first)
		}
	}
}

// returnToPending returns the waiters of n, of its partner and of its batch. If it is called
// for the last node first, it finds each position in constant time.
func (p *pathState) returnToPending(n *node) {
	p.returnRequests(n.batch.waiters.Front())
	p.returnRequests(n.requests.waiters.Front())
	if n.partner != nil {
		p.returnRequests(n.partner.requests.waiters.Front())
	}
	n.markDirty()
}

// returnRequests moves the requests from e to the end of its list to p.pending, in order of arrival.
func (p *pathState) returnRequests(e *list.Element[LockRequest]) {
	var next *list.Element[LockRequest]
	previousSequence := uint64(math.MaxUint64)
	for e != nil {
		r := e.Item()
		e = e.Next()
		if r.sequence < previousSequence { // the first, or a requeued reader that joined behind later ones
			next = p.pending.Front()
		}
		previousSequence = r.sequence
		for next != nil && next.Item().sequence < r.sequence {
			next = next.Next()
		}
		r.leaveBatch()
		r.node = nil
		p.pending.InsertBefore(&r.inQueue, next)
	}
}

package lockflow

import (
	"errors"
	"fmt"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
	"github.com/rxlock/rxlock/stream"
)

// A connectionCache is what the server has shown of one path on the current connection.
type connectionCache struct {
	queue       serverqueue.Queue
	blockedNode *node // the first queued node, if a predecessor is known to block it
	openNode    *node // the last node, while the watch on the children shows no waiter behind it

	watches            map[string]watchState // by the name of the child
	isWatchingChildren bool
	currentUntil       time.Time // without that watch, the children count as known until then

	hasOtherClient bool // the last listing showed a contender of another client

	listingCount      int // listings and parent checks in flight
	foreignQueryCount int // reads in flight that may show a foreign znode; no node is created or admitted meanwhile
}

// forgetNode records that n is no longer queued or admitted.
func (c *connectionCache) forgetNode(n *node) {
	if c.blockedNode == n {
		c.blockedNode = nil
	}
	if c.openNode == n {
		c.openNode = nil
	}
}

// setChildWatch records whether the watch on the children is set. Either way, only a listing
// can open a node again.
func (c *connectionCache) setChildWatch(isSet bool) {
	c.isWatchingChildren = isSet
	c.openNode = nil
}

func (p *pathState) setQueue(q serverqueue.Queue) {
	p.cache.queue = q
	p.watchPlan.invalidate()
}

func (p *pathState) raiseStatus(n contender.Node, status serverqueue.Status) {
	p.cache.queue.RaiseStatus(n, status)
	p.watchPlan.invalidate()
}

// The arguments that say whether a listing sets a watch on the children.
const (
	withWatch    = true
	withoutWatch = false
)

// ensureListing sends a listing, unless one is in flight.
func (p *pathState) ensureListing(setsWatch bool) {
	if p.cache.listingCount == 0 {
		p.sendListing(setsWatch)
	}
}

func (p *pathState) sendListing(setsWatch bool) {
	p.cache.listingCount++
	p.sendRequest(&stream.GetChildren{Dir: p.dir, Watch: setsWatch}, p.onListingResult)
}

func (p *pathState) onListingResult(r stream.Result) {
	p.cache.listingCount--
	if r.Err != nil && !errors.Is(r.Err, stream.ErrNoNode) {
		p.onListingDenied(r.Err)
		return
	}
	if p.hasCreateInDoubt() {
		p.findProtectedNodes(r.Children)
	}
	p.applyListing(r.Children, r.Stat.Czxid, r.Request.(*stream.GetChildren).Watch && r.Err == nil)
	p.expireAbandonedNodes()
	p.otherLevel.onListingApplied()
}

func (p *pathState) onListingDenied(err error) {
	p.scans.Suspend(p.machine.now.Add(p.machine.sessionTimeout))
	p.cache.setChildWatch(false)
	p.failWaiters(fmt.Errorf("cannot list the queue: %w", err))
	p.markUnlistable()
	if n := p.getLastNode(); n != nil {
		n.seal()
	}
}

// applyListing replaces the known queue, given all children of the parent with that Czxid.
// Results arrive in wire order, so the listing is later than the create of each named node.
func (p *pathState) applyListing(children []string, parentZxid int64, hasSetWatch bool) {
	m := p.machine
	p.cache.setChildWatch(hasSetWatch) // an earlier watch does not count: the server may have dropped its event
	entries, otherNames := p.parseChildren(children)
	var tail serverqueue.Tail
	p.cache.hasOtherClient = false
	for i := range entries {
		e := &entries[i]
		if !m.names.Owns(e.Name) {
			p.cache.hasOtherClient = true
			continue
		}
		n := p.onOwnNodeListed(e.Node)
		e.Status = n.getQueueStatus()
		if e.Sequence+1 > tail.NextSequence {
			tail = serverqueue.Tail{NextSequence: e.Sequence + 1, Zxid: n.zxid}
		}
	}
	for n := range p.allNodes() {
		if !n.state.isCreating() && n.seenStep != m.step {
			n.onGone(errNodeDeleted)
		}
	}
	p.scans.SetInterval(len(entries), func() int { return countScanningClients(entries) }, m.sessionTimeout)
	p.markCurrent()
	p.scanOtherNames(otherNames)
	conflicts := p.findConflicts(entries)
	p.failOnConflicts(conflicts)
	p.updateOpenNode(entries)
	p.updatePreemptors(entries)

	p.setQueue(serverqueue.New(entries, tail, parentZxid))
	if len(conflicts) > 0 {
		p.cache.queue.RequireListing()
	}
}

// parseChildren separates contenders from other children. Each entry has the status of
// another client's znode.
func (p *pathState) parseChildren(children []string) (entries []serverqueue.Entry, otherNames []string) {
	entries = make([]serverqueue.Entry, 0, len(children))
	for _, name := range children {
		switch n, ok := contender.Parse(name); {
		case !ok:
			otherNames = append(otherNames, name)
		case n.MayBeRecalled():
			entries = append(entries, serverqueue.Entry{Node: n, Status: serverqueue.Recallable})
		default:
			if n.HasUnknownPermitCount() {
				n.Mode = contender.MaxPermits // which leaves the limit to the other counts
			}
			entries = append(entries, serverqueue.Entry{Node: n, Status: serverqueue.Active})
		}
	}
	return entries, otherNames
}

func (p *pathState) onOwnNodeListed(listed contender.Node) *node {
	n := p.nodesByName[listed.Name]
	if n == nil {
		n = p.deleteLateNode(listed)
	}
	if !n.isSeenOnConnection() || n.countWaiters() > 0 {
		n.markDirty()
	}
	n.markSeen()
	return n
}

// getQueueStatus returns the status of n in a listing.
func (n *node) getQueueStatus() serverqueue.Status {
	switch {
	case n.state == nodeUndeletable:
		return serverqueue.Deleted
	case n.state == nodeDeleting && n.commitCount == 0:
		return serverqueue.Deleting
	case n.state == nodeDeleting, n.state == nodeRenewing, n.state == nodeRestoring:
		return serverqueue.Finishing
	default:
		return serverqueue.Active
	}
}

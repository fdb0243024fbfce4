package lockflow

import (
	"path"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
	"github.com/rxlock/rxlock/stream"
)

// This file chooses the predecessors that a waiting path watches, so that it is notified when
// it can be admitted, and a release causes no thundering herd.

// Behind at most maxBulkWatchBlockers znodes, most waits end within bulkWatchTimeout.
const (
	maxBulkWatchBlockers = 256
	bulkWatchTimeout     = time.Second
)

// onBlocked records that a predecessor blocks n, the first queued node. If only a listing from
// before the create of n says so, it sends another.
func (n *node) onBlocked() {
	p := n.path
	if !p.cache.queue.WasListed(n.Node) && !p.isBlockedLocally(n.Mode) {
		if n.machine.connection.isUp {
			p.ensureListing(withoutWatch)
		}
		return
	}
	p.cache.blockedNode = n
	p.busy.lastBlockedSequence = n.machine.lastRequestSequence
	if p.admitted.Len() == 0 {
		n.markContended()
		p.predictions.RecordContention()
	}
}

// watchPredecessors makes sure that the client is notified when the first queued node can be admitted.
func (p *pathState) watchPredecessors() {
	n := p.queued.First()
	switch {
	case n == nil, n == p.reserve, p.watchPlan.coveredNode == n:
	case !p.cache.queue.Contains(n.Node):
		p.ensureListing(withoutWatch)
	case p.cache.blockedNode != nil:
		n.watchBlockers()
	case p.cache.listingCount == 0:
		n.watchWithSiblings()
	}
}

// watchBlockers watches the blocked node n, its siblings and its nearest blockers. If the known
// queue is too old to choose those, it lists the queue instead.
func (n *node) watchBlockers() {
	p := n.path
	p.watchPlan.coveredNode = n
	nearest, blockerCount := n.selectBlockers()
	hasMoreBlockers := len(nearest) < blockerCount
	if hasMoreBlockers && p.cache.queue.HasShrunk() { // the unwatched ones may be gone too
		n.watchWithSiblings()
		p.ensureListing(withoutWatch) // whose result has the blockers chosen again
		return
	}

	var names []string // of other clients' znodes; each node of p has its own watch
	for _, e := range nearest {
		if p.nodesByName[e.Name] == nil {
			names = append(names, e.Name)
		}
	}
	isBusy := hasMoreBlockers || n.getSibling() != nil
	if isBusy && blockerCount <= maxBulkWatchBlockers {
		n.sendBulkWatch(slices.Concat([]string{n.Name}, n.listUnwatchedSiblings(), names))
	}
	// These send nothing for a watch that has been requested.
	n.watchWithSiblings()
	for _, name := range names {
		p.watchChild(name)
	}
}

// selectBlockers returns, in queue order, the predecessors that the blocked node n should watch,
// and the number from which it has chosen them.
func (n *node) selectBlockers() (nearest []serverqueue.Entry, blockerCount int) {
	q := &n.path.cache.queue
	if n.hasReadersBeforeWriter() {
		// The writer is next as soon as the readers are done, with no time for a read. So the
		// blockers of both are watched.
		nearest = append(q.ListBlockers(contender.Exclusive), q.ListBlockers(contender.Shared)...)
		slices.SortFunc(nearest, func(a, b serverqueue.Entry) int { return contender.CompareSequence(a.Node, b.Node) })
		return slices.Compact(nearest), q.CountBlockers(contender.Exclusive)
	}
	blockerCount = q.CountBlockers(n.Mode)
	if permitCount := n.Mode.Permits(); permitCount > 0 && blockerCount > permitCount+1 && q.HasShrunk() {
		return nil, blockerCount // the list would be long, and watchBlockers would not use it
	}
	return q.ListBlockers(n.Mode), blockerCount
}

// hasReadersBeforeWriter reports whether the first waiters of n and its siblings are readers, with
// a writer of this client behind them.
func (n *node) hasReadersBeforeWriter() bool {
	next := n.getSibling()
	return n.hasLeadingReader() || n.Mode == contender.Shared && next != nil && next.Mode == contender.Exclusive
}

// getSibling returns the queued node after n, if one transaction created both, or nil.
func (n *node) getSibling() *node {
	if next := n.inPath.Next().Item(); next != nil && next.zxid == n.zxid && n.zxid != 0 {
		return next
	}
	return nil
}

// listUnwatchedSiblings stops at a node whose data has changed, which must be read.
func (n *node) listUnwatchedSiblings() (names []string) {
	for next := n.getSibling(); next != nil; next = next.getSibling() {
		if n.path.cache.watches[next.Name] != watchNone || !next.data.IsSettled() {
			break
		}
		names = append(names, next.Name)
	}
	return names
}

// watchWithSiblings watches n and the nodes that were created with it, which are admitted soon
// after it. They have the ACL of n, whose read therefore shows whether they are readable.
func (n *node) watchWithSiblings() {
	p := n.path
	p.watchChild(n.Name)
	if n.hasLeadingReader() {
		p.watchChild(n.partner.Name)
	}
	names := n.listUnwatchedSiblings()
	if len(names) > 0 && !n.machine.predictions.ExpectsUnreadable() {
		p.sendSetWatches(names, n.zxid)
	}
}

// sendBulkWatch sets the missing watches of a wait with one request, since a busy queue moves
// only as fast as the server answers. That request does not report an unreadable znode. So only
// a client that has met none uses it, and a long wait sets its watches again, one by one.
func (n *node) sendBulkWatch(names []string) {
	m := n.machine
	p := n.path
	refreshTime := n.since.Add(bulkWatchTimeout)
	hasWatch := func(name string) bool { return p.cache.watches[name] != watchNone }
	if m.predictions.ExpectsUnreadable() || n.zxid == 0 || p.admitted.Len() > 0 || !m.now.Before(refreshTime) {
		return
	}
	names = slices.DeleteFunc(names, hasWatch)
	if len(names) < 2 {
		return
	}
	p.watchPlan.refreshTime = refreshTime
	p.sendSetWatches(names, n.zxid)
}

// sendSetWatches watches the named children, and reports changes after the zxid since.
func (p *pathState) sendSetWatches(names []string, since int64) {
	request := &stream.SetWatches{Since: since}
	for _, name := range names {
		p.cache.setWatchState(name, watchRequested)
		request.Paths = append(request.Paths, p.getChildPath(name))
	}
	p.sendRequest(request, p.onSetWatchesResult)
}

// onSetWatchesResult marks the watches as set that no event has consumed already. If the
// client's own znode has changed, it is read before the next grant on it.
func (p *pathState) onSetWatchesResult(r stream.Result) {
	if r.Err != nil {
		p.machine.predictions.RecordUnreadable()
	}
	isReliable := !p.machine.predictions.ExpectsUnreadable()
	if !isReliable {
		p.watchPlan.invalidate()
	}
	for _, watchedPath := range r.Request.(*stream.SetWatches).Paths {
		name := path.Base(watchedPath)
		if !isReliable {
			p.cache.forgetWatch(name)
		} else if p.cache.watches[name] == watchRequested {
			p.cache.setWatchState(name, watchSet)
		}
		if n := p.nodesByName[name]; n != nil && n.state.isAdmitted() {
			n.markDirty()
		}
	}
}

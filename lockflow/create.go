package lockflow

import (
	"cmp"
	"fmt"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/nodedata"
	"github.com/rxlock/rxlock/stream"
)

// This file creates the nodes for pending requests. A path sends the creates of several batches
// together, and no more until all are answered. Only those can therefore share a transaction,
// and so a zxid, and they divide its token indexes among them.

const (
	// batchWindow is how long pending requests accumulate behind a node of their own client. It
	// bounds how far a request can fall behind those of other clients.
	batchWindow = 20 * time.Millisecond

	// maxCreateCount is how many creates a path sends together. It sends none while it has as
	// many queued nodes, so it has fewer than twice as many that wait.
	maxCreateCount = 100

	// maxIdleRequestCount is how many requests may be in flight for the connection to count as
	// idle. A create that fails then aborts the transaction of few other writes.
	maxIdleRequestCount = 4
)

// createNextNodes sends the creates for the next pending requests, if they are due.
func (p *pathState) createNextNodes() {
	m := p.machine
	for p.creating.Len() == 0 && p.pending.Len() > 0 && !p.isAwaitingQuota() && p.cache.foreignQueryCount == 0 {
		first := p.pending.First()
		if due := p.getCreateTime(first); m.now.Before(due) {
			p.wakeAt(due)
			return
		}
		if p.awaitsOpening() || p.awaitsListing() || p.awaitsRenewal() || p.isBacklogged(first) {
			return
		}
		if p.needsPrecheck(first) {
			p.sendPrecheck()
			return
		}
		if !p.getRecipe().isReady(first) {
			return
		}
		switch verdict := p.claimQuota(p.getPathLength(first.Mode, first.Dialect, first.Priority)); verdict {
		case quotaAvailable:
			p.createBatches()
		case quotaExceeded:
			for range p.planBatch(m.limits).size {
				m.failRequest(p.pending.First(), errQuotaExceeded)
			}
		case quotaPending:
		}
	}
}

// getCreateTime returns the earliest time for the create of first. While a new node would
// only wait for those of p, a delay for batching costs nothing. Otherwise it is short, and only
// for requests that are expected.
func (p *pathState) getCreateTime(first *LockRequest) time.Time {
	last := p.getLastNode()
	wouldWait := last != nil && (first.Mode.Excludes(last.Mode) || p.isBlockedLocally(first.Mode) || p.cache.blockedNode != nil)
	canGrow := !first.requiresDedicatedNode() && p.pending.Len() < p.machine.limits.tokenCount
	window := batchWindow
	if !wouldWait {
		window = min(window, p.burst.GetDelay(first.since))
	}
	if windowEnd := first.since.Add(window); canGrow && windowEnd.After(p.parent.NextCreateTime()) {
		return windowEnd
	}
	return p.parent.NextCreateTime()
}

// awaitsListing reports whether the listing behind the last creates is unanswered. It arrives
// just after their results, and the reads that it may call for must not wait behind more creates.
func (p *pathState) awaitsListing() bool {
	last := p.queued.Last()
	return last != nil && p.cache.listingCount > 0 && !p.cache.queue.Contains(last.Node)
}

// isBacklogged reports whether first must wait until queued nodes of p have been admitted. A
// longer queue would slow every listing, and take quota that other paths need.
func (p *pathState) isBacklogged(first *LockRequest) bool {
	isWaiting := p.queued.Len() > 0 && p.queued.First() != p.reserve
	return isWaiting && (p.queued.Len() >= p.machine.limits.nodeCount || p.countOptionalNodes(first) == 0)
}

// createBatches creates the nodes for as many pending requests as the limits allow. The quota
// must have space for the first.
func (p *pathState) createBatches() {
	m := p.machine
	p.dropReserve()
	tokenCount := 0
	for p.pending.Len() > 0 {
		first := p.pending.First()
		limits := batchLimits{tokenCount: m.limits.tokenCount - tokenCount, nodeCount: p.countAllowedCreates(first)}
		// The znode of a try that is behind another request could only fail other tries.
		isReady := p.creating.Len() == 0 || !first.IsTry && p.getRecipe().isReady(first)
		if limits.tokenCount == 0 || limits.nodeCount == 0 || !isReady {
			break
		}
		b := &batch{tokenCount: tokenCount}
		p.createBatch(b, p.planBatch(limits))
		tokenCount = b.tokenCount
	}
	p.readBehindCreates()
}

// countAllowedCreates returns how many more creates may be sent together with those in flight.
func (p *pathState) countAllowedCreates(first *LockRequest) int {
	count := min(p.machine.limits.nodeCount-p.creating.Len(), p.countOptionalNodes(first))
	if p.parent.MissingLevels() > 0 || p.parent.IsRenewing() { // the first create may replace the parent
		count = 0
	}
	if p.creating.Len() == 0 {
		return max(count, 1)
	}
	return count
}

// createBatch fills b with pending requests, and creates its nodes. After this, only an open
// node accepts requests. Any other could put a request ahead of an earlier one of another client.
func (p *pathState) createBatch(b *batch, plan batchPlan) {
	first := p.pending.First()
	for range plan.size {
		b.add(p.pending.First())
	}
	b.requiredCount = len(plan.modes)
	isCached := plan.cacheTTL > 0 && p.pending.Len() == 0 && p.predictions.ShouldCache()
	createNode := func(planIndex, parentCount int) {
		description := contender.Node{Mode: plan.modes[planIndex], Priority: first.Priority, TokenIndex: first.tokenIndex + int16(planIndex)}
		switch {
		case first.isAnnouncement():
			description.Role = contender.RoleHolderless
		case isCached:
			description.Role = contender.RoleCached
		case plan.size > 1 && description.Mode != contender.Shared:
			description.Role = contender.RoleMultiplexed
		default:
			description.Role = contender.RolePlain
		}
		if plan.isMixed() && description.Mode == contender.Shared {
			description.TokenIndex = contender.UnknownTokenIndex
		}
		n := p.createNode(b, description, first.Data, parentCount)
		if isCached {
			n.cacheTTL = plan.cacheTTL
		}
		if first.requiresDedicatedNode() || plan.isMixed() {
			n.seal()
		}
	}
	if p.shouldCreateBothWays(first) {
		createNode(0, 0)
	}
	for planIndex := range plan.modes {
		createNode(planIndex, p.parent.MissingLevels())
	}
	if plan.isMixed() {
		b.nodes.First().partner = b.nodes.Last()
		b.nodes.Last().partner = b.nodes.First()
	}
}

// shouldCreateBothWays reports whether a create without the missing levels should precede the
// one with them. One of the two then fails, but no round trip is lost on a wrong prediction.
func (p *pathState) shouldCreateBothWays(first *LockRequest) bool {
	isIdle := len(p.machine.connection.pending) <= maxIdleRequestCount
	return p.parent.IsUncertain() && p.parent.MissingLevels() > 0 && isIdle && min(p.countOptionalNodes(first), p.machine.limits.nodeCount) >= 2
}

// createNode sends the create of a node of b, and of parentCount levels above it. It adds the
// dialect and the name to description. If data is empty, the node has the client's identity.
func (p *pathState) createNode(b *batch, description contender.Node, data string, parentCount int) *node {
	m := p.machine
	description.Dialect = p.dialect
	n := p.newNode(m.names.Next(description), nodeCreating)
	b.addNode(n)
	data = cmp.Or(data, m.cfg.Identity)
	n.data = nodedata.New(data)
	n.parentCount = parentCount
	p.lastCreateSequence = m.lastRequestSequence
	p.otherLevel.invalidate()
	create := &stream.Create{Dir: p.dir, Name: n.Name, Data: data, ParentCount: n.parentCount, Persistent: n.Dialect.NeedsPersistentParents()}
	p.sendRequest(create, n.onCreateResult)
	return n
}

// readBehindCreates pipelines the read that can admit the new nodes, if one is likely to be needed.
func (p *pathState) readBehindCreates() {
	switch last := p.creating.Last(); {
	case p.cache.blockedNode != nil: // they wait behind that node in any case
	case last.Role == contender.RoleCached, last.isShareable() && last.countWaiters() > 1:
		p.sendListing(withWatch) // which can open last
	case p.shouldListOtherLevelWithCreate():
		p.listBothLevels()
	case p.creating.First().parentCount > 0: // it will be the only child
	case !p.expectsSuccessor():
		p.sendListing(withoutWatch)
	case !p.predictions.ExpectsNoForeignWrite():
		p.sendParentCheck()
	}
}

func (n *node) onCreateResult(r stream.Result) {
	p := n.path
	if r.Err != nil {
		n.onCreateFailed(r)
		return
	}
	n.zxid = r.Zxid
	n.onCreated(r.Name)
	p.predictions.RecordZxid(r.Zxid, r.ForeignZxid)
	switch {
	case n.state != nodeQueued:
	case n.parentCount > 0:
		p.applyListing([]string{n.Name}, r.Zxid, withoutWatch) // a new parent has no other child
	case p.cache.queue.IsNextSequence(n.Sequence) && p.cache.queue.EndsAfter(r.ForeignZxid):
		n.appendAsSuccessor() // no other client has written since the last node, so the parent is the same
	}
}

// onCreateFailed returns the waiters of n to pending, or fails them if a retry cannot help.
func (n *node) onCreateFailed(r stream.Result) {
	p := n.path
	shouldRetry := p.parent.ApplyCreateError(r.Err, n.parentCount, countLevels(p.dir))
	switch {
	case n.hasAlternative():
	case shouldRetry:
		p.requeueFrom(n)
	default:
		failedParent := stream.Ancestor(p.dir, max(n.parentCount-r.FailedOpIndex, 0))
		n.failWaiters(fmt.Errorf("cannot create a znode under %q: %w", failedParent, r.Err))
	}
	n.setState(nodeGone)
}

// onCreated records that n, which was being created, exists under the given name.
func (n *node) onCreated(name string) {
	m := n.machine
	p := n.path
	named, ok := contender.Parse(name)
	if !ok {
		named = contender.Node{Name: name, Sequence: maxSequence}
	}
	n.setName(named)
	n.markSeen()
	n.roundTrip = min(m.now.Sub(n.createTime), m.sessionTimeout/8)
	p.parent.ApplyCreate()
	if n.Sequence >= maxSequence {
		p.requeueFrom(n)
		n.startParentRenewal()
		return
	}
	n.requeueIfMisplaced()

	m.createdNodeCount++
	followsGap := p.predictions.RecordCreate(n.Sequence, n.zxid, n.parentCount)
	if followsGap && n.Mode == contender.Exclusive && n.parentCount == 0 {
		n.markContended()
	}
	p.parent.EndRenewal()
	n.setState(nodeQueued)
	n.markDirty()
}

package lockflow

import (
	"cmp"
	"fmt"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/quota"
	"github.com/rxlock/rxlock/lockflow/internal/retention"
)

// MaxSequence is the lowest sequence number that the machine does not use.
const MaxSequence = maxSequence

// SetQuotaLimit replaces the limit of a machine that has no znode.
func (m *Machine) SetQuotaLimit(bytes int) { m.quota = quota.New(bytes) }

// SetBatchLimits replaces the number of tokens for one zxid, and of creates that are sent together.
func (m *Machine) SetBatchLimits(tokenCount, nodeCount int) {
	m.limits = batchLimits{tokenCount, nodeCount}
}

// HasDefaultLimits reports whether neither SetQuotaLimit nor SetBatchLimits has lowered a limit.
func (m *Machine) HasDefaultLimits() bool {
	return m.quota.Limit() == quota.DefaultLimit && m.limits.nodeCount == maxCreateCount
}

// ExpectMixedPaths makes the machine predict as after a mix of new and existing paths.
func (m *Machine) ExpectMixedPaths() {
	for i := range 4 {
		p := m.predictions.NewPath()
		p.RecordCreate(0, 0, i%2)
	}
}

// ForbidEmptyParents makes the machine delete every parent that it may.
func (m *Machine) ForbidEmptyParents() { m.retention = retention.New(retention.Limits{}) }

// GetQuota returns the bytes of paths that the machine counts, and their limit.
func (m *Machine) GetQuota() (used, limit int) {
	return m.quota.Bytes(quota.InUse) + m.quota.Bytes(quota.Freeing), m.quota.Limit()
}

// HasBatch reports whether r waits for a node of its batch to take it.
func (r *LockRequest) HasBatch() bool { return r.batch != nil }

// DescribeLeaks describes the state that the machine still has, or returns the empty string.
func (m *Machine) DescribeLeaks() string {
	used, _ := m.GetQuota()
	if len(m.paths)+len(m.timers)+len(m.connection.pending)+m.requestCount+used == 0 {
		return ""
	}
	return fmt.Sprintf("%d paths, %d timers, %d server requests, %d lock requests, %d bytes of quota",
		len(m.paths), len(m.timers), len(m.connection.pending), m.requestCount, used)
}

// An invariantChecker checks the invariants that the comments on the machine's fields state.
type invariantChecker struct {
	machine   *Machine
	violation string // the first

	holderCount, orphanedCount, idleCount, reservedBytes int
	bytesByUsage                                         [quota.Freeing + 1]int
}

func (c *invariantChecker) require(isSatisfied bool, invariant string) {
	if !isSatisfied && c.violation == "" {
		c.violation = invariant
	}
}

// FindViolatedInvariant names an invariant that does not hold between two steps, or returns
// the empty string.
func (m *Machine) FindViolatedInvariant() string {
	c := &invariantChecker{machine: m}
	for p := range m.pathsByAge.All() {
		c.checkPath(p)
	}
	c.require(m.pathsByAge.Len() == len(m.paths) && m.dirtyPaths.Len() == 0, "every path is listed once, and has been reconciled")
	c.require(c.holderCount == m.holderCount, "holderCount counts the outermost requests that hold")
	c.require(m.holderCount == 0 || m.hasLease(), "no request holds without a lease")
	c.require(len(m.holdTimers.heap) == len(m.holdTimers.byRequest), "each hold timer is scheduled")
	for _, t := range m.holdTimers.heap {
		c.require(t.target.request.state.holds(), "only a request that holds has a hold timer")
	}
	c.require(c.orphanedCount == m.orphanedNodeCount, "orphanedNodeCount counts the orphaned nodes")
	for _, usage := range [...]quota.Usage{quota.InUse, quota.Freeing} {
		c.require(c.bytesByUsage[usage] == m.quota.Bytes(usage), "the quota counts every node that is not gone")
	}
	c.require(c.idleCount == m.idleNodes.Len(), "idleNodes has the idle nodes")
	c.require(c.reservedBytes == m.quota.Reserved(), "the quota counts every reservation")
	return c.violation
}

func (c *invariantChecker) checkPath(p *pathState) {
	isConnected := c.machine.connection.isUp
	c.reservedBytes += p.reservedBytes
	c.require(p.dirtyNodes.Len() == 0, "every dirty node has been reconciled")
	for _, n := range p.nodesByName {
		c.checkNode(n)
	}
	for _, n := range p.abandoned {
		c.require(n.state.isAbandoned(), "abandoned has the abandoned creates")
		c.checkNode(n)
	}
	for n := range p.creating.All() {
		c.require(n.state == nodeCreating && isConnected || n.state == nodeCreateInDoubt, "a create is in flight or in doubt")
		c.checkNode(n)
	}

	c.require(p.creating.Len()+p.queued.Len() < 2*c.machine.limits.nodeCount, "a path has a bounded number of znodes that wait")
	c.require(p.admittedLoad.Len() == p.admitted.Len(), "admittedLoad counts the admitted nodes")
	c.require(p.reserve == nil || p.reserve == cmp.Or(p.creating.Last(), p.queued.Last()) && !p.reserve.isNeeded() && p.admitted.Len() > 0,
		"the reserve is the last node, behind an admitted one, and has no request")

	var previous *node
	for n := range p.allNodes() {
		isInOrder := previous == nil || previous == n.partner || n.state.isCreating() || previous.Sequence < n.Sequence || previous.zxid < n.zxid || n.zxid == 0
		c.require(isInOrder, "nodes are in queue order")
		isFirstOfBatch := previous != nil && previous.batch != n.batch
		c.require(!isFirstOfBatch || !n.state.isAdmitted() || previous.batch.waiters.Len() == 0, "no node is admitted while an earlier batch has waiters")
		previous = n
	}
	var previousSequence uint64
	for r := range p.pending.All() {
		c.require(r.sequence > previousSequence && r.state == stateWaiting && r.node == nil && r.batch == nil, "pending requests wait, with no batch, in order of arrival")
		previousSequence = r.sequence
	}

	cache := &p.cache
	isEmpty := cache.listingCount == 0 && len(cache.watches) == 0 && !cache.isWatchingChildren && !cache.queue.IsExtensible()
	c.require(isConnected || isEmpty, "a connectionCache ends with its connection")
	c.require(cache.blockedNode == nil || cache.blockedNode == p.queued.First(), "only the first queued node is blocked")
	c.require(cache.openNode == nil || cache.isWatchingChildren, "a node is open only while the children are watched")
}

func (c *invariantChecker) checkNode(n *node) {
	p := n.path
	c.bytesByUsage[n.state.getQuotaUsage()] += p.getPathLength(n.Mode, n.Dialect, n.Priority)
	c.holderCount += n.requests.holders.Len()
	c.orphanedCount += getCountDelta(false, n.state.isOrphaned())
	c.idleCount += getCountDelta(false, n.state == nodeIdle)

	c.require(n.state != nodeRestoring || n.awaitsRecordRestore(), "a node is kept for a restore only until that ends")
	c.require(n.state != nodeGone, "a node that is gone is in no list")
	c.require((n.inPath.List() == &p.queued) == (n.state == nodeQueued), "queued has the queued nodes")
	c.require((n.inPath.List() == &p.admitted) == n.state.isAdmitted(), "admitted has the admitted and the idle nodes")
	c.require((n.inHeld.List() != nil) == (n.requests.holders.Len() > 0), "held has the nodes with holders")
	c.require(!n.state.isAdmitted() || n.zxid > 0, "admitted nodes have a zxid")
	c.require(n.state != nodeIdle || n == p.getLastNode(), "only the last node is idle")
	c.require(n.cacheTTL == 0 || n.Role == contender.RoleCached, "only a node that is named as cached has a cacheTTL")
	c.require(n.state != nodeQueued && n.state != nodeAdmitted || n.isNeeded() || n == p.reserve, "a node that no request needs is idle or discarded")
	c.require(n.state == nodeAdmitted || n.requests.isEmpty(), "only an admitted node has requests")
	c.require(n.partner == nil || n.requests.isEmpty() || n.partner.requests.isEmpty(), "only one of two partners has requests")
	c.require((n.batch != nil) == (n.state.isSpare() || n.state.isAdmitted()), "a node has a batch from nodeCreating to nodeIdle")
	if b := n.batch; b != nil && b.nodes.First() == n {
		c.checkBatch(b)
	}
	c.checkLocalQueue(&n.requests, n)
}

func (c *invariantChecker) checkBatch(b *batch) {
	var spareCount, readerCount int
	for n := range b.nodes.All() {
		c.require(spareCount == 0 || n.state.isSpare(), "the admitted nodes of a batch come first")
		spareCount += getCountDelta(false, n.state.isSpare())
	}
	for r := range b.waiters.All() {
		c.require(r.state == stateWaiting && r.batch == b && r.node == nil, "the waiters of a batch wait, with no node")
		readerCount += getCountDelta(false, r.Mode == contender.Shared)
	}
	c.require(spareCount == b.spareCount && readerCount == b.readerCount, "a batch counts its spare nodes and its readers")
	c.require(b.tokenCount <= c.machine.limits.tokenCount, "a batch has a token for every request")
}

func (c *invariantChecker) checkLocalQueue(q *localQueue, n *node) {
	c.require(q.countOccupants() <= 1 || q.mode == contender.Shared, "only readers occupy a localQueue together")
	for r := range q.waiters.All() {
		c.require(r.state == stateWaiting && r.node == n && r.token == 0, "a localQueue's waiters wait")
	}
	for r := range q.holders.All() {
		c.require(r.state.holds() && r.node == n && r.token > 0, "a localQueue's holders hold")
		c.require(r.state != stateReleasePending || !r.inner.isEmpty(), "a release is pending only while a request reenters the hold")
		if r.inner != nil {
			c.checkLocalQueue(r.inner, n)
		}
	}
}

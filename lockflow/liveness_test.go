package lockflow_test

import (
	"cmp"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow"
)

// This file checks the liveness properties, at the end of a scenario or a schedule.

// runHealthy renews every session and advances the clock by d, with the network idle before
// and after.
func (env *testEnv) runHealthy(d time.Duration) {
	for _, c := range env.clients {
		env.sendHeartbeat(c)
	}
	env.runUntilIdle(env.clients...)
	env.advanceTime(d)
	env.runUntilIdle(env.clients...)
}

// checkLiveness clears every fault. Then each holder of a deleted znode must be notified, each
// waiter must be granted or fail, and no znode or machine state may leak.
func (env *testEnv) checkLiveness() {
	for _, c := range env.clients {
		c.isPaused = false
		c.isDeleteDenied = false
		env.deliverAllEvents(c)
		env.connect(c)
	}
	if env.mayDropEvents || slices.ContainsFunc(env.clients, func(c *client) bool { return c.usesObserver }) {
		env.runHealthyFor(4 * sessionTimeout) // a periodic recheck detects the changes whose events were dropped
	}
	env.checkAndDeletePeers()
	env.runHealthy(300 * time.Millisecond)
	env.checkSteadyState()
	env.checkHoldersArePreempted()
	for idleRounds := 0; len(env.requests) > 0; idleRounds++ {
		if idleRounds > 200 { // a request may wait for the quota of an abandoned create
			env.failf("%s starves: it is neither granted nor failed", env.requests[0].name)
		}
		for _, req := range slices.Backward(env.requests) {
			if req.state != lockflow.Queued {
				env.release(req)
				idleRounds = 0
				break
			}
		}
		env.reconnectAll()
		env.runHealthy(250 * time.Millisecond)
		if !env.mayDropEvents {
			env.checkSteadyState()
		}
	}
	for range 8 {
		env.runHealthyFor(2 * sessionTimeout)
		if !slices.ContainsFunc(env.clients, func(c *client) bool { return c.machine.DescribeLeaks() != "" }) {
			break
		}
	}
	for _, n := range env.listZnodes() {
		if n.owner != nil {
			env.failf("ephemeral znode %s leaked", abbreviateNames(n.path))
		}
		if writer := n.recordWriter; writer != nil && (!writer.wasGranted || writer.wasGrantUnused) {
			env.failf("%s is in the interval record, but no caller received its grant", abbreviateNames(writer.path))
		}
	}
	for _, c := range env.clients {
		if leaks := c.machine.DescribeLeaks(); leaks != "" {
			env.failf("the machine of client %s leaked %s", c.name, leaks)
		}
	}
}

// runHealthyFor calls runHealthy repeatedly, so that d may exceed the lease.
func (env *testEnv) runHealthyFor(d time.Duration) {
	for ; d > 0; d -= sessionTimeout / 4 {
		env.reconnectAll()
		env.runHealthy(sessionTimeout / 4)
	}
}

func (env *testEnv) reconnectAll() {
	for _, c := range env.clients {
		env.connect(c)
	}
}

// checkSteadyState checks what must hold once the network has been healthy and idle.
func (env *testEnv) checkSteadyState() {
	for _, c := range env.clients {
		env.checkReadersOfBatches(c)
	}
	for _, req := range env.requests {
		if req.state == lockflow.Granted && req.node.isDeleted {
			env.failf("%s was not notified that its znode is deleted", req.name)
		}
		if req.state == lockflow.Granted && req.outer == nil && !req.node.wasUnreadable {
			env.checkNodeData(req)
		}
		waitsInBatch := req.state == lockflow.Queued && req.HasBatch() && !req.client.session.isClosing && !req.client.session.hasEnded
		if waitsInBatch && req.Mode.Permits() > 0 {
			env.checkPermitsAreTaken(req)
		}
		if waitsInBatch && req.Mode == contender.Shared {
			env.checkReaderHasWriterAhead(req)
		}
		if waitsInBatch && req.ReportsBlocked {
			env.checkBlockIsReported(req)
		}
	}
	for _, parent := range env.listZnodes() {
		var predecessorModes []contender.Mode
		for _, n := range parent.children {
			if n.owner == nil {
				continue
			}
			isUsed := env.isPlaceholder(n) || env.waitsForOtherLevel(n) || env.keepsReadersAhead(n) ||
				slices.ContainsFunc(env.requests, func(req *request) bool { return req.node == n })
			mayBeIdle := n.Role == contender.RoleCached && !slices.ContainsFunc(parent.children, func(other *znode) bool {
				isReserve := other.owner == n.owner && other.IsMultiplexed() && other.Role == contender.RoleCached
				return other.owner != nil && other.czxid > n.czxid && !other.isDeleteIssued && n.Mode.Excludes(other.Mode) && !isReserve
			})
			if isCompatible(n.Mode, predecessorModes) && !isUsed && !mayBeIdle && !n.isDeleteIssued && !n.owner.isClosing && !parent.isUnreadable {
				env.failf("%s is not blocked, but no request was granted on it", abbreviateNames(n.path))
			}
			predecessorModes = append(predecessorModes, n.Mode)
		}
	}
}

// checkPermitsAreTaken fails if req waits in a batch while permits are free for it.
func (env *testEnv) checkPermitsAreTaken(req *request) {
	parent := env.nodes[req.getQueuePath()]
	if parent == nil || env.mayDropEvents || req.Dialect != contender.NoDialect {
		return
	}
	var modes []contender.Mode
	for _, n := range parent.children {
		if n.owner != nil {
			modes = append(modes, n.Mode)
		}
	}
	if isCompatible(req.Mode, modes) {
		env.failf("%s waits although the znodes of modes %v leave permits for it", req.name, modes)
	}
}

// checkReaderHasWriterAhead fails if the reader req waits in a batch, and only for later requests.
func (env *testEnv) checkReaderHasWriterAhead(req *request) {
	parent := env.nodes[req.getQueuePath()]
	hasEarlierRequest := slices.ContainsFunc(env.requests, func(other *request) bool {
		isEarlierWaiter := other.state == lockflow.Queued && slices.Index(env.requests, other) < slices.Index(env.requests, req)
		isWriter := other.node != nil && other.node.Mode != contender.Shared
		return other.client == req.client && other.Dir == req.Dir && (isEarlierWaiter || isWriter)
	})
	if parent == nil || env.mayDropEvents || hasEarlierRequest {
		return
	}
	for _, n := range parent.children {
		if n.owner != nil && n.Mode != contender.Shared && (n.owner.client != req.client || n.isDeleteIssued) {
			return
		}
	}
	env.failf("the reader %s waits, although no writer is ahead of it", req.name)
}

// checkBlockIsReported fails if req waits for a holder unreported. A multi-lock would then keep
// its later locks, and could deadlock. A cached znode is first given time to be recalled.
func (env *testEnv) checkBlockIsReported(req *request) {
	parent := env.nodes[req.getQueuePath()]
	if parent == nil || env.mayDropEvents || slices.ContainsFunc(parent.children, (*znode).MayBeRecalled) {
		return
	}
	for _, holder := range env.requests {
		isBlocker := holder.state == lockflow.Granted && holder.getQueuePath() == req.getQueuePath() && holder.node.Mode.Excludes(req.Mode)
		if isBlocker && !req.wasReportedBlocked {
			env.failf("%s waits for %s, but was not reported as blocked", req.name, holder.name)
		}
	}
}

// checkReadersOfBatches checks the readers of c that hold behind their partner, the exclusive
// znode that other clients see as the holder.
func (env *testEnv) checkReadersOfBatches(c *client) {
	for _, req := range env.requests {
		if req.client != c || req.state != lockflow.Granted || req.outer != nil || req.node.partner == nil {
			continue
		}
		switch partner := req.node.partner; {
		case partner.isDeleted, partner.isDeleteIssued, c.connection == nil || c.connection.isClosed:
		case !env.keepsReadersAhead(partner):
			env.failf("%s blocks other readers through %s, although no writer waits", req.name, abbreviateNames(partner.path))
		case contender.IsRevokedVersion(partner.version) && partner.data != contender.RevokeData && !req.isRevoked && !partner.wasUnreadable:
			env.failf("%s was not notified of the revocation of %s", req.name, abbreviateNames(partner.path))
		}
	}
}

// keepsReadersAhead reports whether readers hold on the partner of n, and a writer of their client waits.
func (env *testEnv) keepsReadersAhead(n *znode) bool {
	hasReader := slices.ContainsFunc(env.requests, func(req *request) bool { return req.node != nil && req.node.partner == n })
	return hasReader && slices.ContainsFunc(env.requests, func(req *request) bool {
		return req.client == n.owner.client && req.state == lockflow.Queued && req.Mode == contender.Exclusive
	})
}

// checkNodeData checks the data and version of a holder's znode in the steady state.
func (env *testEnv) checkNodeData(req *request) {
	n := req.node
	switch {
	case n.data != cmp.Or(req.requestedData, req.client.name) && n.Mode != contender.Shared:
		env.failf("the znode of %s has data %q, expected %q", req.name, n.data, cmp.Or(req.requestedData, req.client.name))
	case n.data == contender.RevokeData:
		env.failf("the znode of %s still has the revocation data %q", req.name, n.data)
	case n.partner != nil && n.partner.wasRevoked && req.isRevoked:
	case n.IsRevoked(n.data, n.version) != req.isRevoked:
		env.failf("isRevoked of %s is %v, which contradicts data %q and version %d of its znode", req.name, req.isRevoked, n.data, n.version)
	}
}

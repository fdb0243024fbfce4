package lockflow_test

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// This file checks the safety properties, after every step of a machine.

// checkNotification checks n against the contract, and records its effect on req.
func (env *testEnv) checkNotification(req *request, n lockflow.Notification) {
	env.checkHoldLimit(req, n)
	switch n.Kind {
	case lockflow.Granted, lockflow.Failed:
		if req.state != lockflow.Queued {
			env.failf("%s was granted or failed twice", req.name)
		}
		req.state = lockflow.Failed
		if n.Kind == lockflow.Granted {
			req.state = lockflow.Granted
			env.checkGrant(req)
		} else {
			env.checkFailure(req, n.Err)
		}
	case lockflow.Blocked:
		req.wasReportedBlocked = true
	case lockflow.Preempted:
		env.checkPreemption(req)
	case lockflow.Revoked:
		req.isRevoked = true
		if req.outer == nil && req.node.Mode != contender.Shared {
			req.node.pendingRevocationCount--
			if req.node.pendingRevocationCount < 0 {
				env.failf("%s was notified of a revocation of an earlier grant", req.name)
			}
		}
	case lockflow.DeleteEnded:
		if errors.Is(n.Err, lockflow.ErrLost) && !req.node.wasDeletedExternally && req.lossTime.IsZero() && !req.node.owner.hasEnded {
			env.failf("%s got ErrLost from its own delete", req.name)
		}
	case lockflow.Unlocked:
		if !env.now.Before(req.client.lease) {
			env.failf("%s was unlocked after its lease expired, with no Lost notification", req.name)
		}
		req.state = n.Kind
	case lockflow.Lost:
		isLocalCause := errors.Is(n.Err, lockflow.ErrClosed) || errors.Is(n.Err, lockflow.ErrMaxHoldExceeded)
		if env.now.Before(req.client.lease) && !req.node.isDeleted && !isLocalCause && !env.hasHadIncompatiblePeer(req) {
			env.failf("%s was lost with a valid lease and an existing znode: %v", req.name, n.Err)
		}
		req.state = n.Kind
		req.lossTime = env.now
	default:
	}
}

func (env *testEnv) checkFailure(req *request, err error) {
	used, limit := req.client.machine.GetQuota()
	switch {
	case errors.Is(err, lockflow.ErrTooSoon):
		if env.nodes[req.Dir+contender.RecordSuffix] == nil && !env.wasParentDeleted {
			env.failf("%s failed with ErrTooSoon, but no interval record exists", req.name)
		}
		if strings.Contains(err.Error(), "which was -") {
			env.failf("%s failed on an interval record that is still dated in the future: %v", req.name, err)
		}
	case errors.Is(err, lockflow.ErrIncompatible) && !env.hasMixedSpecs && !env.hasHadIncompatiblePeer(req):
		env.failf("%s failed with ErrIncompatible, but no contender is incompatible", req.name)
	case errors.Is(err, lockflow.ErrBusy) && !req.wasContended:
		env.failf("%s failed with ErrBusy on a free lock", req.name)
	case errors.Is(err, lockflow.ErrLimit) && strings.Contains(err.Error(), "paths") && used == 0 && limit > 100:
		env.failf("%s failed with ErrLimit while its client used 0 of %d quota bytes", req.name, limit)
	}
}

func (env *testEnv) checkGrant(req *request) {
	token := req.Token()
	if !env.now.Before(req.client.lease) && !env.now.Before(req.client.nextLease) {
		env.failf("%s was granted without a lease", req.name)
	}
	if req.outer != nil {
		req.node = req.outer.node
		if token != req.outer.Token() || !req.outer.Mode.Covers(req.Mode) {
			env.failf("%s (token %d, mode %d) reentered a hold with token %d and mode %d", req.name, token, req.Mode, req.outer.Token(), req.outer.Mode)
		}
		for _, other := range env.requests {
			if other != req && other.state == lockflow.Granted && other.reenters(req.outer) && (req.Mode != contender.Shared || other.Mode != contender.Shared) {
				env.failf("%s and %s reentered one hold concurrently", req.name, other.name)
			}
		}
		return
	}

	req.node = env.contenders[req.Dir+"/"+req.Node()]
	switch {
	case req.node == nil || req.node.owner.client != req.client || req.node.Mode != req.Mode:
		env.failf("%s was granted on no znode of its client and mode", req.name)
	case token>>10 != req.node.czxid && (req.node.partner == nil || token>>10 != req.node.partner.czxid):
		env.failf("token %d of %s does not have the zxid of its znode", token, req.name)
	case token < req.node.GetMinToken(req.node.czxid):
		env.failf("token %d of %s is below %d, which its znode shows", token, req.name, req.node.GetMinToken(req.node.czxid))
	case token != req.node.GetMinToken(req.node.czxid) && req.node.Role == contender.RolePlain && req.Mode != contender.Shared:
		env.failf("token %d of %s is not the one that its unshared znode shows", token, req.name)
	case req.node.Priority != req.Priority || req.node.Role == contender.RoleHolderless:
		env.failf("%s with priority %d was granted on %s", req.name, req.Priority, req.node.Name)
	// No watch reports the external deletion of a znode while it or its parent is unreadable.
	case !req.node.wasAdmissible && (!req.node.wasDeletedExternally || !req.node.wasUnreadable && !req.node.parent.wasUnreadable):
		env.failf("%s was granted on a znode that a predecessor always blocked", req.name)
	case env.bypassesWaiter(req):
		env.failf("%s bypassed a waiter by joining an older znode", req.name)
	case req.Data != "" && req.node.initialData != req.Data, req.Data == "" && req.node.initialData != req.client.name:
		env.failf("%s with Data %q was granted on a znode created with data %q", req.name, req.Data, req.node.initialData)
	case req.Data == "" && req.node.data != req.client.name && req.node.data != contender.RevokeData && !req.node.wasUnreadable && !req.client.usesObserver:
		env.failf("the znode of %s still has the data %q of an earlier grant", req.name, req.node.data)
	case req.node.isDeleted && req.node.deletedZxid <= req.client.connection.startZxid:
		env.failf("%s was granted on a znode deleted before its connection was established", req.name)
	}
	for _, earlier := range env.requests[:slices.Index(env.requests, req)] {
		isOnSameLock := earlier.client == req.client && earlier.Dir == req.Dir && earlier.outer == nil
		if isOnSameLock && earlier.state == lockflow.Queued && req.Mode.Excludes(earlier.Mode) {
			env.failf("%s was granted before the earlier request %s", req.name, earlier.name)
		}
	}
	if !req.node.wasDeletedExternally {
		env.checkToken(req)
	}
	req.node.lastToken = token
	if !req.node.wasGranted {
		req.node.wasGranted = true
		env.checkGrantAgainstPeers(req)
	}
	if req.Dialect == contender.Kazoo && req.node.wasCreatedWithParent && req.node.parent.isContainer {
		env.failf("%s created a container parent, but kazoo needs a persistent one", req.name)
	}
}

// bypassesWaiter reports whether req joined an existing znode although its client had already
// received the creation of a waiter behind that znode when req arrived.
func (env *testEnv) bypassesWaiter(req *request) bool {
	parent := env.nodes[req.getQueuePath()]
	return parent != nil && !parent.wasUnreadable && !req.node.isDeleted && slices.ContainsFunc(parent.children, func(n *znode) bool {
		isWaiter := n.owner != nil && n.owner.client != req.client && (n.Mode != contender.Shared || req.Mode != contender.Shared)
		return isWaiter && req.node.czxid < n.czxid && n.czxid <= req.seenZxidOnArrival
	})
}

func (env *testEnv) checkToken(req *request) {
	grants := env.grantsByPath[req.Dir]
	if grants == nil {
		grants = &grantHistory{}
		env.grantsByPath[req.Dir] = grants
	}
	token := req.Token()
	isExclusive := req.Mode == contender.Exclusive || req.Mode.Weight() == req.Mode.Permits() && !env.hasMixedSpecs
	if token <= grants.maxExclusiveToken || isExclusive && token <= grants.maxToken {
		env.failf("token %d of %s did not increase: the maximum is %d, and %d for exclusive grants", token, req.name, grants.maxToken, grants.maxExclusiveToken)
	}
	grants.maxToken = max(grants.maxToken, token)
	if isExclusive {
		grants.maxExclusiveToken = token
	}
	if req.MinInterval == 0 {
		return
	}
	grant := intervalGrant{recordTime: req.node.recordTime, minInterval: req.MinInterval}
	if grant.recordTime.IsZero() || slices.ContainsFunc(grants.intervalGrants, grant.conflictsWith) && !env.wasParentDeleted {
		env.failf("%s was granted within its MinInterval of %v, or without writing the interval record", req.name, req.MinInterval)
	}
	grants.intervalGrants = append(grants.intervalGrants, grant)
}

// An intervalGrant is a grant of a request with a MinInterval.
type intervalGrant struct {
	recordTime  time.Time
	minInterval time.Duration
}

// conflictsWith reports whether the grant that was recorded later violated its own minInterval.
// Readers can be notified in a different order than that of their recordTime.
func (g intervalGrant) conflictsWith(other intervalGrant) bool {
	if g.recordTime.Before(other.recordTime) {
		return other.conflictsWith(g)
	}
	return g.recordTime.Sub(other.recordTime.Truncate(time.Millisecond)) < g.minInterval // a restored record has milliseconds
}

// checkMulti checks a commit, or records a write of the interval record, as the server applies it.
func (env *testEnv) checkMulti(r *stream.Multi) {
	lastOp := r.Ops[len(r.Ops)-1]
	if strings.HasSuffix(lastOp.Path, contender.RecordSuffix) && r.Ops[0].Kind == stream.OpCheck {
		env.nodes[r.Ops[0].Path].recordTime = env.now
		env.nodes[lastOp.Path].recordWriter = env.nodes[r.Ops[0].Path]
	}
	if lastOp.Path != statePath {
		return
	}
	write := env.commits[slices.IndexFunc(env.commits, func(candidate *commit) bool { return candidate.name == string(lastOp.Data) })]
	switch req := write.request; {
	case write.isReportedFailed:
		env.failf("commit %s was applied after it was reported as failed", write.name)
	case req.node.isDeleted:
		env.failf("commit %s was applied after its znode was deleted", write.name)
	case req.node.Mode == contender.Exclusive && env.grantsByPath[req.Dir] != nil && env.grantsByPath[req.Dir].maxToken > req.Token():
		env.failf("commit %s was applied after a later grant", write.name)
	case req.node.Mode != contender.Shared && req.node.lastToken > req.Token():
		env.failf("commit %s was applied after a later grant on its znode", write.name)
	}
	write.isApplied = true
}

func (env *testEnv) checkCommitResult(write *commit, err error) {
	write.isReportedFailed = err != nil && !errors.Is(err, lockflow.ErrOutcomeUnknown)
	if err == nil && !write.isApplied || write.isReportedFailed && write.isApplied {
		env.failf("commit %s returned %v, but isApplied is %v", write.name, err, write.isApplied)
	}
}

// checkServerRequest fails on a create that could share a transaction, and so a zxid, with a
// create of an earlier step under the same parent.
func (env *testEnv) checkServerRequest(conn *connection, serverRequest stream.Request) {
	r, ok := serverRequest.(*stream.Create)
	hasSameParent := func(other stream.Request) bool {
		create, isCreate := other.(*stream.Create)
		return isCreate && create.Dir == r.Dir
	}
	if ok && slices.ContainsFunc(conn.requests, hasSameParent) {
		env.failf("the creates of two steps for %s are in flight", r.Dir)
	}
}

// checkQuota compares the path bytes of the session's znodes with its client's count and limit.
func (env *testEnv) checkQuota(s *session) {
	var bytes int
	for _, n := range env.nodes {
		if n.owner == s {
			bytes += n.pathBytes
		}
	}
	used, limit := s.client.machine.GetQuota()
	if bytes > limit || bytes > used && !s.client.isClosed {
		env.failf("client %s has %d bytes of paths, but counts %d with a limit of %d", s.client.name, bytes, used, limit)
	}
}

// reenters reports whether req reenters outer, directly or transitively.
func (req *request) reenters(outer *request) bool {
	return req.outer != nil && (req.outer == outer || req.outer.reenters(outer))
}

func (req *request) getOutermost() *request {
	if req.outer == nil {
		return req
	}
	return req.outer.getOutermost()
}

// mayStillRunWork reports whether the lost request req keeps its queue position for its work.
func (env *testEnv) mayStillRunWork(req *request) bool {
	return req.RunsWork && env.now.Sub(req.lossTime) < sessionTimeout
}

// checkExclusion checks mutual exclusion among the requests that hold with a valid lease, or
// that still run work after a loss. Only those whose znode was deleted externally are exempt.
func (env *testEnv) checkExclusion() {
	var occupants []*request
	for _, req := range env.requests {
		holdsWithLease := req.state == lockflow.Granted && env.now.Before(req.client.lease)
		if (holdsWithLease || req.state == lockflow.Lost && !req.node.isDeleted) && !req.node.wasDeletedExternally && !slices.Contains(occupants, req.getOutermost()) {
			if holdsWithLease && req.node.isDeleted {
				env.failf("%s holds although its znode is deleted", req.name)
			}
			if !holdsWithLease && req.node.isDeleteIssued {
				env.failf("the delete of the znode of %s was issued while its work still runs", req.name)
			}
			occupants = append(occupants, req.getOutermost())
		}
	}
	for i, req := range occupants {
		var others []contender.Mode
		for _, other := range occupants[:i] {
			if other.Dir == req.Dir && (other.getQueuePath() == req.getQueuePath() || !env.mayDropEvents) {
				others = append(others, other.Mode)
			}
		}
		if !isCompatible(req.Mode, others) {
			env.failf("%s holds %s in mode %d together with holds of modes %v", req.name, req.Dir, req.Mode, others)
		}
	}
}

// checkNoHoldSurvives checks that no earlier hold of client is left when it gets a lease after
// its previous one expired.
func (env *testEnv) checkNoHoldSurvives(client *client, commands lockflow.Commands) {
	for _, req := range env.requests {
		isNewGrant := slices.ContainsFunc(commands.Notifications, func(n lockflow.Notification) bool { return n.Listener == req && n.Kind == lockflow.Granted })
		if req.client == client && req.state == lockflow.Granted && !isNewGrant {
			env.failf("%s still holds after its lease expired", req.name)
		}
	}
}

// markContendedTries sets wasContended on each try that may fail with ErrBusy.
func (env *testEnv) markContendedTries() {
	for _, req := range env.requests {
		if !req.IsTry || req.wasContended {
			continue
		}
		req.wasContended = slices.ContainsFunc(env.requests, func(other *request) bool { return other != req && other.Dir == req.Dir })
		for _, parent := range []*znode{env.nodes[req.Dir], env.nodes[req.getQueuePath()], env.nodes[req.Dir+"/locks"]} {
			req.wasContended = req.wasContended || parent != nil && (uint32(parent.sequence) >= lockflow.MaxSequence ||
				slices.ContainsFunc(parent.children, func(n *znode) bool { return n.owner != nil && n.owner.client != req.client }))
		}
	}
}

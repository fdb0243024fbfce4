package lockflow

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/list"
	"github.com/rxlock/rxlock/lockflow/internal/nodedata"
	"github.com/rxlock/rxlock/lockflow/internal/quota"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
	"github.com/rxlock/rxlock/stream"
)

// A node is one of the client's znodes in the server's queue, and the requests that it has taken.
type node struct {
	contender.Node // until the create is answered, Name lacks the sequence number

	machine  *Machine
	path     *pathState
	state    nodeState  // changed only by setState
	since    time.Time  // when it entered that state
	requests localQueue // empty unless it is in nodeAdmitted
	batch    *batch     // set from nodeCreating to nodeIdle
	partner  *node      // the other node of a batch that has readers and writers, or nil

	createTime  time.Time     // when its create was sent
	roundTrip   time.Duration // how long that took
	parentCount int           // the levels that its transaction created
	zxid        int64         // its Czxid; 0 until that is known, and it is not admitted before
	seenStep    uint64        // the last step in which a reply showed that it exists
	grantCount  int64
	commitCount int // unanswered Commits, which may yet be applied
	deleteCount int // deletes that may have been applied

	cacheTTL    time.Duration // how long it may be idle; above 0 only for RoleCached
	listingCost int           // of watching the queue since its last grant
	isSealed    bool          // no request may join it; set only by seal
	isContended bool          // another client has queued around the same time; set only by markContended

	data          nodedata.State
	dataListeners []Listener     // of the SetData inputs that await their write
	intervalCheck *intervalCheck // for a request with a MinInterval
	releaser      *LockRequest   // awaits DeleteEnded
	preempted     *LockRequest   // the last holder that was notified with Preempted

	timer         timer[wakeTarget]
	inPath        list.Element[node] // in path.creating, path.queued or path.admitted
	inBatch       list.Element[node]
	inHeld        list.Element[node]
	inDirtyNodes  list.Element[node]
	inMachineList list.Element[node] // in Machine.idleNodes or Machine.awaitingLease
}

// A nodeState is a state of the diagram in docs/architecture.md.
type nodeState uint8

const (
	nodeGone            nodeState = iota // it does not exist, and never will
	nodeCreating                         // its create is in flight
	nodeCreateInDoubt                    // the connection ended before the reply
	nodeCreateAbandoned                  // a listing did not show it, but its create may yet be applied
	nodeUnlistable                       // it may exist, and the client may not list the queue
	nodeQueued                           // it exists, and a predecessor may block it
	nodeAdmitted                         // no predecessor blocks it, nor ever will
	nodeIdle                             // it is admitted and has no requests
	nodeRenewing                         // its sequence number is too high, and its parent is being read
	nodeRestoring                        // its delete waits for a recordRestore
	nodeDeleting                         // its delete is in flight, or waits for a connection
	nodeUndeletable                      // the server has denied its delete
)

func (s nodeState) isOrphaned() bool  { return s == nodeUnlistable || s == nodeUndeletable }
func (s nodeState) isAbandoned() bool { return s == nodeCreateAbandoned || s == nodeUnlistable }
func (s nodeState) isAdmitted() bool  { return s == nodeAdmitted || s == nodeIdle }
func (s nodeState) isCreating() bool  { return s == nodeCreating || s == nodeCreateInDoubt }
func (s nodeState) isSpare() bool     { return s.isCreating() || s == nodeQueued }

func (s nodeState) getQuotaUsage() quota.Usage {
	switch s {
	case nodeGone:
		return quota.Absent
	case nodeCreateAbandoned, nodeRenewing, nodeRestoring, nodeDeleting:
		return quota.Freeing
	default:
		return quota.InUse
	}
}

func (p *pathState) newNode(description contender.Node, state nodeState) *node {
	n := &node{Node: description, machine: p.machine, path: p, createTime: p.machine.now}
	n.timer.target = wakeTarget{path: p, node: n}
	n.inPath.Init(n)
	n.inBatch.Init(n)
	n.inHeld.Init(n)
	n.inDirtyNodes.Init(n)
	n.inMachineList.Init(n)
	n.setState(state)
	return n
}

// setState changes the state of n, and with it the lists and counts that n is in.
func (n *node) setState(to nodeState) {
	m := n.machine
	from := n.state
	if from == to {
		return
	}
	n.state = to
	n.since = m.now
	if from.getQuotaUsage() != to.getQuotaUsage() {
		m.quota.Move(n.path.getPathLength(n.Mode, n.Dialect, n.Priority), from.getQuotaUsage(), to.getQuotaUsage())
	}
	m.orphanedNodeCount += getCountDelta(from.isOrphaned(), to.isOrphaned())
	n.exitState(from)
	n.enterState()
	n.updateBatch(from)
}

// exitState removes n from the lists of its previous state.
func (n *node) exitState(previous nodeState) {
	p := n.path
	n.inMachineList.Remove()
	if p.reserve == n && !n.state.isSpare() {
		p.reserve = nil
	}
	if previous == nodeQueued && n.state.isAdmitted() {
		p.admittedLoad.Add(n.Mode)
	}
	if previous.isAdmitted() && !n.state.isAdmitted() {
		p.admittedLoad.Remove(n.Mode)
	}
	if p.renewing == n {
		p.renewing = nil
	}
	if previous.isAbandoned() {
		p.abandoned = slices.DeleteFunc(p.abandoned, func(other *node) bool { return other == n })
	}
	if !n.state.isAdmitted() && !n.state.isCreating() {
		n.inPath.Remove()
		p.cache.forgetNode(n)
	}
}

// enterState adds n to the lists of its state.
func (n *node) enterState() {
	p := n.path
	switch n.state {
	case nodeCreating, nodeCreateInDoubt:
		p.creating.PushBack(&n.inPath)
	case nodeCreateAbandoned, nodeUnlistable:
		p.abandoned = append(p.abandoned, n)
	case nodeQueued:
		p.queued.PushBack(&n.inPath)
	case nodeAdmitted:
		p.admitted.PushBack(&n.inPath)
	case nodeIdle:
		n.machine.idleNodes.PushBack(&n.inMachineList)
	case nodeRenewing:
		p.renewing = n
	case nodeRestoring, nodeDeleting:
		p.raiseStatus(n.Node, n.getQueueStatus())
	case nodeUndeletable:
		// No request will ever hold it, so later nodes of this client may pass it, unless a
		// Commit of its last holder can still be applied.
		p.raiseStatus(n.Node, serverqueue.Deleted)
		if n.commitCount > 0 && n.Mode == contender.Exclusive {
			p.commitBlocker = n
		}
	case nodeGone:
		p.raiseStatus(n.Node, serverqueue.Deleted)
		delete(p.nodesByName, n.Name)
		n.machine.timers.cancel(&n.timer)
		n.markDirty() // which leaves only its partner
	}
}

// setName records the name and the sequence number that the server has given n.
func (n *node) setName(named contender.Node) {
	p := n.path
	if p.nodesByName == nil {
		p.nodesByName = map[string]*node{}
	}
	n.Name = named.Name
	n.Sequence = named.Sequence
	p.nodesByName[n.Name] = n
}

// listNamedNodes returns the values of nodesByName in queue order.
func (p *pathState) listNamedNodes() []*node {
	return slices.SortedFunc(maps.Values(p.nodesByName), func(a, b *node) int {
		return cmp.Or(contender.CompareSequence(a.Node, b.Node), cmp.Compare(a.Name, b.Name))
	})
}

// seal keeps any further request from joining n.
func (n *node) seal() { n.isSealed = true }

// markContended records that another client has queued just before or after n.
func (n *node) markContended() { n.isContended = true }

// markDirty has n and its partner reconciled before the step ends.
func (n *node) markDirty() {
	n.markOnlyDirty()
	if n.partner != nil {
		n.partner.markOnlyDirty()
	}
}

func (n *node) markOnlyDirty() {
	if n.state != nodeGone && n.inDirtyNodes.List() == nil {
		n.path.dirtyNodes.PushBack(&n.inDirtyNodes)
		n.path.markDirty()
	}
}

// markSeen records a reply that shows n to exist.
func (n *node) markSeen() {
	if !n.isSeenOnConnection() {
		n.notifyHolders(Resumed)
	}
	n.seenStep = n.machine.step
}

// isSeenOnConnection reports whether a reply on the current connection has shown n.
func (n *node) isSeenOnConnection() bool { return n.machine.connection.includesStep(n.seenStep) }

// isBetweenHolds reports whether n has had a holder, and has no occupant.
func (n *node) isBetweenHolds() bool {
	return n.countGrants() > 0 && n.getHeldNode().requests.countOccupants() == 0
}

func (n *node) getPath() string { return n.path.getChildPath(n.Name) }

// newCheckOp returns the operation that fails a transaction unless n exists.
func (n *node) newCheckOp() stream.Op {
	return stream.Op{Kind: stream.OpCheck, Path: n.getPath(), Version: stream.AnyVersion}
}

func (n *node) notifyHolders(kind NotificationKind) {
	n.machine.reserveNotifications(n.requests.holders.Len())
	for r := range n.requests.holders.All() {
		n.machine.notify(kind, r, nil)
	}
}

// reconcile makes each transition and sends each request that the state of n calls for.
func (n *node) reconcile() {
	if n.state == nodeAdmitted && n.isBetweenHolds() && n.data.IsStuck() {
		// The first grant on a new node waits for no write.
		n.seal()
		n.path.requeueFrom(n)
	}
	switch n.state {
	case nodeQueued:
		if !n.isNeeded() && n != n.path.reserve {
			n.discard()
		} else if n.hasLeadingReader() {
			n.path.watchPlan.invalidate()
		}
	case nodeAdmitted, nodeIdle:
		n.reconcileAdmitted()
	case nodeUndeletable:
		if !n.timer.isScheduled() {
			n.path.sendRequest(&stream.Delete{Path: n.getPath()}, n.onDeleteResult)
		}
	default:
	}
}

func (n *node) reconcileAdmitted() {
	n.takeWaiters()
	switch {
	case n.isNeeded():
		n.setState(nodeAdmitted)
	case n == n.path.getLastNode() && n.isShareable():
		n.setState(nodeIdle) // shareLastNode decides whether it stays
	default:
		n.discard()
		return
	}
	if n.machine.connection.isUp {
		n.writeData()
		n.grantWaiters()
		n.watchSelf()
	}
}

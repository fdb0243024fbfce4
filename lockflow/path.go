package lockflow

import (
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/list"
	"github.com/rxlock/rxlock/lockflow/internal/parent"
	"github.com/rxlock/rxlock/lockflow/internal/predict"
	"github.com/rxlock/rxlock/lockflow/internal/scanlimit"
	"github.com/rxlock/rxlock/stream"
)

// pathIdleTimeout is how long the state of an unused path is kept.
const pathIdleTimeout = 500 * time.Millisecond

// A pathState is all that one client has in one of the server's queues. A request moves
// from pending to a batch, whose nodes are created, queued and admitted, and never overtakes another.
type pathState struct {
	machine   *Machine
	dir       string            // the parent of its znodes
	dialect   contender.Dialect // of all its requests
	dependent *pathState        // reconciled after this path, whose placeholders it has linked

	pending  list.List[LockRequest] // they have no batch yet; in order of arrival
	creating list.List[node]        // their creates were sent together, in this order
	queued   list.List[node]        // in queue order, behind the admitted ones
	admitted list.List[node]        // in queue order; only the last can be idle
	held     list.List[node]        // the admitted nodes that have holders
	tries    []*tryList             // one for each mode that is being tried

	unannounced []*LockRequest // they have a priority, and no announcement yet; in order of arrival

	admittedLoad contender.Load
	reserve      *node // the last of creating or queued, if it is kept for the requests to come

	nodesByName    map[string]*node // each node that has its full name and is not gone
	abandoned      []*node          // in nodeCreateAbandoned or nodeUnlistable, oldest first
	nextSearchTime time.Time        // for the abandoned nodes
	renewing       *node            // in nodeRenewing
	commitBlocker  *node            // the last node that became undeletable with a Commit unanswered
	recordRestores []*recordRestore

	connectionScope
	parent             parent.State
	predictions        predict.Path
	burst              predict.Burst
	lastCreateSequence uint64    // Machine.lastRequestSequence when the last create was sent
	idleSince          time.Time // zero while the path is in use
	reservedBytes      int       // of the quota, while the path is in Machine.awaitingQuota

	dirtyNodes                                  list.List[node]
	timer                                       timer[wakeTarget]
	inPathsByAge, inDirtyPaths, inAwaitingQuota list.Element[pathState]
}

// A connectionScope is the part of a pathState that a disconnect resets to the zero value.
type connectionScope struct {
	cache      connectionCache // the facts that grants rest on
	otherLevel otherLevelState // such facts about the second level of Curator's semaphore

	// These decide only when to send a request, or to report the lock as busy.
	watchPlan watchPlan
	scans     scanlimit.Limiter
	busy      busyState

	preemptors []preemptor // of the last listing; they decide only which holders are preempted
}

// getOrCreatePath returns the state of dir, and marks it dirty.
func (m *Machine) getOrCreatePath(dir string) *pathState {
	p := m.paths[dir]
	if p == nil {
		p = &pathState{machine: m, dir: dir, predictions: m.predictions.NewPath()}
		p.timer.target.path = p
		p.inPathsByAge.Init(p)
		p.inDirtyPaths.Init(p)
		p.inAwaitingQuota.Init(p)
		levelCount, mayExist := m.predictions.MissingLevels()
		p.parent.ExpectMissing(min(levelCount, countLevels(dir)))
		if mayExist {
			p.parent.ExpectEither()
		}
		m.paths[dir] = p
		m.pathsByAge.PushBack(&p.inPathsByAge)
	}
	p.markDirty()
	return p
}

func countLevels(dir string) int { return strings.Count(dir, "/") }

// markDirty has p reconciled before the step ends. It does nothing if p is nil or evicted.
func (p *pathState) markDirty() {
	if p != nil && p.inPathsByAge.List() != nil {
		p.machine.dirtyPaths.PushBack(&p.inDirtyPaths)
	}
}

// reconcile makes each transition and sends each request that the state of p calls for. It
// is idempotent.
func (p *pathState) reconcile() {
	isConnected := p.machine.connection.isUp
	if isConnected {
		p.refreshWatches()
	}
	p.getRecipe().reconcile(p)
	p.enqueueAnnouncements()
	for {
		p.reconcileDirtyNodes()
		p.shareLastNode()
		p.admitNodes()
		if p.dirtyNodes.Len() == 0 {
			p.failBlockedTries()
		}
		if p.dirtyNodes.Len() == 0 {
			break
		}
	}
	if isConnected {
		p.watchPredecessors()
		p.watchChildren()
		p.searchForProtectedNodes()
		p.createNextNodes()
		p.createReserve()
		p.scanForForeignNodes()
		p.preemptHolder()
	}
	if isConnected && p.getLastNode() != nil {
		p.wakeAt(p.watchPlan.refreshTime)
	}
	if p.pending.Len() == 0 {
		p.cancelQuotaWait()
	}
	p.evictIfIdle()
	p.dependent.markDirty()
}

func (p *pathState) reconcileDirtyNodes() {
	for p.dirtyNodes.Len() > 0 {
		n := p.dirtyNodes.First()
		n.reconcile()
		n.inDirtyNodes.Remove()
	}
}

// sendRequest has onResult called with the result of r, and p marked dirty then.
func (p *pathState) sendRequest(r stream.Request, onResult func(stream.Result)) {
	p.machine.sendRequest(r, pendingRequest{p, onResult})
}

// isUsedApartFrom reports whether p has a request, a record to restore, or a node other than
// n. If n is not nil, it must be in nodesByName.
func (p *pathState) isUsedApartFrom(n *node) bool {
	otherNodeCount := len(p.nodesByName)
	if n != nil {
		otherNodeCount--
	}
	return p.pending.Len() > 0 || p.creating.Len() > 0 || len(p.recordRestores) > 0 || otherNodeCount > 0
}

// evictIfIdle drops p from the machine once it has been unused for pathIdleTimeout.
func (p *pathState) evictIfIdle() {
	m := p.machine
	if p.pending.Len() == 0 && p.creating.Len() == 0 && p.renewing == nil {
		p.parent.EndRenewal()
	}
	if p.isUsedApartFrom(nil) {
		p.idleSince = time.Time{}
		return
	}
	if p.idleSince.IsZero() {
		p.idleSince = m.now
	}
	switch due := p.idleSince.Add(pathIdleTimeout); {
	case p.cache.listingCount > 0:
	case m.isClosing:
		for len(p.abandoned) > 0 {
			p.abandoned[0].setState(nodeGone) // the end of the session deletes it
		}
		p.evict()
	case m.now.Before(due):
		p.wakeAt(due)
	case len(p.abandoned) == 0:
		p.evict()
	}
}

func (p *pathState) evict() {
	p.machine.timers.cancel(&p.timer)
	delete(p.machine.paths, p.dir)
	p.inPathsByAge.Remove()
}

// setDialect fails if p has requests in another dialect.
func (p *pathState) setDialect(dialect contender.Dialect) error {
	if dialect == p.dialect {
		return nil
	}
	if p.getFirstRequest() != nil {
		return fmt.Errorf("%w: this client uses it with %v, not %v", ErrIncompatible, p.dialect, dialect)
	}
	p.dialect = dialect
	p.requireNewListing()
	return nil
}

// requireNewListing makes the next request wait for a node and a listing of its own.
func (p *pathState) requireNewListing() {
	p.cache.queue.RequireListing()
	if n := p.getLastNode(); n != nil {
		n.seal()
	}
}

func (p *pathState) getChildPath(name string) string { return p.dir + "/" + name }

// getLastNode returns the last node of p in the server's queue, apart from the reserve, or nil.
func (p *pathState) getLastNode() *node {
	if n := p.queued.Last(); n != nil && n != p.reserve {
		return n
	}
	return p.admitted.Last()
}

// allNodes yields the nodes that can have requests, in order. The current one may be removed.
func (p *pathState) allNodes() iter.Seq[*node] {
	return func(yield func(*node) bool) {
		for _, nodes := range [...]*list.List[node]{&p.admitted, &p.queued, &p.creating} {
			for n := range nodes.All() {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// allRequests yields the outermost requests that hold or wait, in order.
func (p *pathState) allRequests() iter.Seq[*LockRequest] {
	return func(yield func(*LockRequest) bool) {
		yieldAll := func(requests *list.List[LockRequest]) bool {
			for r := range requests.All() {
				if !yield(r) {
					return false
				}
			}
			return true
		}
		previous := &batch{}
		for n := range p.allNodes() {
			if n.batch != previous && !yieldAll(&previous.waiters) {
				return
			}
			previous = n.batch
			if !yieldAll(&n.requests.holders) || !yieldAll(&n.requests.waiters) {
				return
			}
		}
		if yieldAll(&previous.waiters) {
			yieldAll(&p.pending)
		}
	}
}

// getFirstRequest returns the first of allRequests, or nil.
func (p *pathState) getFirstRequest() *LockRequest {
	for r := range p.allRequests() {
		return r
	}
	return nil
}

// getOldestHolder returns nil if p is nil or has no holder.
func (p *pathState) getOldestHolder() *LockRequest {
	if p == nil || p.held.Len() == 0 {
		return nil
	}
	return p.held.First().requests.holders.First()
}

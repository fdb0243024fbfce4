// Package lockflow decides who holds what. [Machine] is a pure state machine: an input
// goes in and commands come out, with no I/O, clock, goroutine or randomness.
//
// The machine keeps a pathState for each path in use. That collects pending lock requests,
// gives each batch of them its nodes, which are znodes in the server's queue, admits a node
// when no predecessor blocks it, and grants the requests on the admitted nodes in order.
// Every grant is made in grant.go, on facts that the other files must keep true.
//
// A step has two stages. The input's handler updates the state that it concerns, sends what
// follows directly from it, and marks those paths and nodes dirty. Then each dirty path is
// reconciled. So the work of a step grows with what it changes, and not with what the
// client has.
//
// This package serves package rxlock, and its API may change with any release.
package lockflow

import (
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/list"
	"github.com/rxlock/rxlock/lockflow/internal/predict"
	"github.com/rxlock/rxlock/lockflow/internal/quota"
	"github.com/rxlock/rxlock/lockflow/internal/retention"
	"github.com/rxlock/rxlock/stream"
)

// closeTimeout is how long a closing client waits for its znodes to be deleted. The end of
// the session deletes any that are left.
const closeTimeout = time.Second

// Config describes the client that a machine serves.
type Config struct {
	UUID     string // znode names derive from it, so no other client may use it
	Identity string // the default node data
	Chroot   string // the levels of a path that are never deleted
}

// A Machine has the lock state of one client.
type Machine struct {
	cfg    Config
	names  contender.Generator
	limits batchLimits

	// The current step.
	now       time.Time
	step      uint64 // counts from 1
	commands  Commands
	releasing *LockRequest // the request of its Release input, if it has one

	paths       map[string]*pathState
	pathsByAge  list.List[pathState] // the same paths, oldest first
	dirtyPaths  list.List[pathState] // to reconcile before the step ends
	timers      timerHeap[wakeTarget]
	holdTimers  holdTimers
	lostRunning list.List[LockRequest] // the requests in stateLostRunning, oldest first

	connection     connectionState
	sessionTimeout time.Duration
	lease          time.Time
	longestStepGap time.Duration   // during a hold, since the lease was last extended
	awaitingLease  list.List[node] // admitted nodes with a waiter that needs only a lease
	isClosing      bool
	closeDeadline  time.Time // set once a closing machine has no requests

	lastRequestSequence uint64
	requestCount        int // that wait, hold or still run after a loss, reentrant ones included
	holderCount         int // outermost requests that hold
	orphanedNodeCount   int // nodes that only the end of the session is sure to delete
	createdNodeCount    int64

	quota         quota.Quota
	idleNodes     list.List[node]      // they are deleted to make space for a new node, oldest first
	awaitingQuota list.List[pathState] // they wait for space that is being freed

	retention   retention.Policy
	predictions predict.Client
}

// New returns a machine that is not connected.
func New(cfg Config) *Machine {
	return &Machine{
		cfg:         cfg,
		names:       contender.NewGenerator(cfg.UUID),
		limits:      batchLimits{tokenCount: tokensPerZxid, nodeCount: maxCreateCount},
		paths:       map[string]*pathState{},
		holdTimers:  holdTimers{byRequest: map[*LockRequest]*timer[holdLimit]{}},
		quota:       quota.New(quota.DefaultLimit),
		retention:   retention.New(retention.DefaultLimits),
		predictions: predict.NewClient(),
	}
}

// Step applies one input at time now, which must not decrease. The commands are valid until
// the next step. The notifications must be delivered before the requests are sent, so that
// a holder is notified before its znode is deleted.
func (m *Machine) Step(now time.Time, in Input) Commands {
	m.startStep(now)

	// Time is applied first, so that no input can revive a lease that has expired, or use an overdue hold.
	if m.holderCount > 0 && !m.hasLease() {
		m.loseAllHolders(m.explainLeaseExpiry())
	}
	m.fireTimers()
	m.applyInput(in)
	m.reconcileDirtyPaths()

	// An orphaned znode blocks every other client, so the session is closed as soon as no
	// request needs it.
	if m.requestCount == 0 && m.orphanedNodeCount > 0 && m.connection.isUp && !m.connection.isClosingSession {
		m.connection.isClosingSession = true
		m.commands.Requests = append(m.commands.Requests, &stream.CloseSession{})
	}
	if m.requestCount == 0 && m.isClosing && m.closeDeadline.IsZero() {
		m.closeDeadline = now.Add(closeTimeout)
	}
	return m.commands
}

func (m *Machine) startStep(now time.Time) {
	m.recordStepGap(now)
	m.now = now
	m.step++
	m.releasing = nil
	m.commands = Commands{Notifications: recycleSlice(m.commands.Notifications), Requests: recycleSlice(m.commands.Requests)}
}

// recycleSlice empties s for another step, unless a large step has grown it.
func recycleSlice[T any](s []T) []T {
	const maxCapacity = 4096
	if cap(s) > maxCapacity {
		return nil
	}
	clear(s)
	return s[:0]
}

func (m *Machine) applyInput(in Input) {
	switch in := in.(type) {
	case Acquire:
		m.acquire(in.Request)
	case Withdraw:
		m.withdraw(in)
	case Probe:
		m.sendProbe()
	case Release:
		m.release(in)
	case LimitHold:
		m.limitHold(in.Request, in.Timeout)
	case Commit:
		m.commit(in)
	case SetData:
		m.setData(in)
	case Observed:
		m.onEvent(in.Event)
	case Close:
		m.close()
	case Tick:
	}
}

func (m *Machine) reconcileDirtyPaths() {
	for {
		if m.dirtyPaths.Len() == 0 {
			m.resumePathAwaitingQuota()
		}
		p := m.dirtyPaths.First()
		if p == nil {
			return
		}
		p.reconcile()
		p.inDirtyPaths.Remove()
	}
}

func (m *Machine) close() {
	m.isClosing = true
	m.reserveNotifications(m.requestCount)
	m.updateAllPaths(func(p *pathState) { p.failWaiters(ErrClosed) })
	m.loseAllHolders(ErrClosed)
}

// updateAllPaths marks each path dirty and calls update on it.
func (m *Machine) updateAllPaths(update func(*pathState)) {
	for p := range m.pathsByAge.All() {
		p.markDirty()
		update(p)
	}
}

// notify reports to the listener of r, unless r is a placeholder.
func (m *Machine) notify(kind NotificationKind, r *LockRequest, err error) {
	if !r.isPlaceholder {
		m.emit(Notification{Listener: r.Listener, Kind: kind, Err: err, Holder: r.path.getOldestHolder()})
	}
}

// notifyWritten reports the outcome of a Commit, a SetData or a recordRestore.
func (m *Machine) notifyWritten(listener Listener, err error) {
	m.emit(Notification{Listener: listener, Kind: Written, Err: err})
}

func (m *Machine) emit(n Notification) {
	n.Time = m.now
	m.commands.Notifications = append(m.commands.Notifications, n)
}

// reserveNotifications saves reallocations in a step that emits count more.
func (m *Machine) reserveNotifications(count int) {
	m.commands.Notifications = slices.Grow(m.commands.Notifications, count)
}

// Owns reports whether this client created the znode of that name. Unlike the other
// methods, it may be called during a step.
func (m *Machine) Owns(name string) bool { return m.names.Owns(name) }

// NodesCreated returns how many znodes the client has created for lock requests.
func (m *Machine) NodesCreated() int64 { return m.createdNodeCount }

// IsClosed reports whether [Close] has completed.
func (m *Machine) IsClosed() bool {
	return !m.closeDeadline.IsZero() && (len(m.paths) == 0 || !m.now.Before(m.closeDeadline))
}

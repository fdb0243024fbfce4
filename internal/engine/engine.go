// Package engine runs one client's [lockflow.Machine]. It feeds the machine with the events of
// the stream and with the client's calls, and turns its notifications into results, holds,
// counters, events and the session snapshot.
//
// This is the only package that takes the client's mutex. The mutex guards a lockedState, which
// can be reached only by locking it. So the methods of lockedState are the code that runs under
// the mutex. They must not block or lock it again, and neither must what they call: a
// [Recipient], the [Constructors] and the listeners of a hold's latches.
//
// Callers step the machine on their own goroutines. That fixes their order, and saves two
// goroutine switches when a lock passes between local waiters.
package engine

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
	"uuid"

	"github.com/rxlock/rxlock/internal/asynclog"
	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/engine/internal/guarded"
	"github.com/rxlock/rxlock/internal/pubsub"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// Config describes the client that an engine serves.
type Config struct {
	Stream       *stream.Client // the engine starts it and closes it
	Ensemble     string         // the server list, for error messages
	Identity     string         // the default node data
	Chroot       string
	Logger       *slog.Logger // nil disables logging
	Constructors Constructors
}

// Constructors create values of the types that package rxlock declares, which this package cannot
// import. They must do nothing but allocate and convert.
type Constructors struct {
	// NewHold returns a Hold that is zero apart from its Wrapper.
	NewHold func() *Hold
	// ConvertPathError returns its argument as the public error type.
	ConvertPathError func(*PathError) error
}

// An Engine is the running state of one client. It is safe for concurrent use.
type Engine struct {
	cfg      Config
	log      *asynclog.Logger
	clientID string
	ownsNode func(name string) bool
	state    *guarded.Value[lockedState]

	// Only lockedState stores these. They are loaded without the mutex.
	lease   atomic.Pointer[time.Time]
	session atomic.Pointer[Session]

	speculativeCount atomic.Int64 // at most maxSpeculativeCount

	snapshotMu sync.Mutex // held while a snapshot is in progress

	machineClosed chan struct{} // closed when a lockflow.Close has completed
	stopped       chan struct{} // closed after that, when the session has ended
	spawnMu       sync.Mutex    // held to add to goroutines, and to close stopped
	goroutines    sync.WaitGroup
}

// A lockedState is all that the client's mutex guards.
type lockedState struct {
	engine  *Engine
	machine *lockflow.Machine

	connection    *stream.Connection // that of the latest stream.Connected
	timer         *time.Timer
	timerDeadline time.Time // when timer fires, or zero
	isLeaseNeeded bool      // as last passed to the stream
	isClosed      bool
	stepObserver  func(time.Duration) // may be nil

	lastAcquisitionID uint64
	counters          counters
	registry          registry
	feeds             pubsub.Topics[Event] // by server path, and under clientTopic

	// fullWindowWaiters has, by server path, the waiting acquisitions whose claim window has
	// not been shortened.
	fullWindowWaiters map[string]map[*acquisition]struct{}
}

// Start returns an engine that connects in the background, and runs until [Engine.Shutdown].
func Start(cfg Config) *Engine {
	e := &Engine{cfg: cfg, machineClosed: make(chan struct{}), stopped: make(chan struct{})}
	e.log = asynclog.Start(cfg.Logger, e.stopped)
	e.lease.Store(new(time.Time))
	e.session.Store(newSession())

	s := &lockedState{engine: e, fullWindowWaiters: map[string]map[*acquisition]struct{}{}}
	s.counters = counters{reentrant: s.newClass(), classes: map[string]*classState{"": s.newClass()}}
	s.feeds.MaxLag = maxSubscriberLag
	clientUUID := uuid.NewV4().String()
	e.clientID = contender.FormatClientID(clientUUID)
	s.machine = lockflow.New(lockflow.Config{UUID: clientUUID, Identity: cfg.Identity, Chroot: cfg.Chroot})
	e.ownsNode = s.machine.Owns // the one method that needs no mutex
	e.state = guarded.New(s)

	sessionLogEnded := e.startSessionLog()
	e.goroutines.Go(func() {
		e.runLoop()
		e.endSession()
		<-sessionLogEnded
		e.log.Flush()
		e.spawnMu.Lock()
		defer e.spawnMu.Unlock()
		close(e.stopped)
	})
	return e
}

// Stopped returns a channel that is closed when the engine has shut down and its session has ended.
func (e *Engine) Stopped() <-chan struct{} { return e.stopped }

// Spawn runs f in a goroutine that [Engine.Shutdown] waits for. If the engine has stopped, it
// calls f directly. So f must return promptly once [Engine.Stopped] is closed.
func (e *Engine) Spawn(f func()) {
	e.spawnMu.Lock()
	hasStopped := isClosed(e.stopped)
	if !hasStopped {
		e.goroutines.Go(f)
	}
	e.spawnMu.Unlock()
	if hasStopped {
		f()
	}
}

// Log queues a record for the client's logger, and never blocks.
func (e *Engine) Log(level slog.Level, message string, attrs ...slog.Attr) {
	e.log.Log(level, message, attrs...)
}

// GetClientID returns the [contender.Node.ClientID] of the client's znodes.
func (e *Engine) GetClientID() string { return e.clientID }

// OwnsNode reports whether this client created the znode of that name.
func (e *Engine) OwnsNode(name string) bool { return e.ownsNode(name) }

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

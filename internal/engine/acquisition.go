package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/rxlock/rxlock/internal/latch"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// A Spec describes a lock. Any number of requests may share one, and it must not change after
// the first.
type Spec struct {
	lockflow.LockSpec
	Path    string        // as the user gave it
	MaxWait time.Duration // 0 for no timeout
	Class   string        // the key of its counters

	SlowHoldThreshold time.Duration // a longer hold is logged; 0 for no warning
}

// A Request is the parameters of one acquisition.
type Request struct {
	Spec        *Spec
	CallSite    CallSite
	Deadline    time.Time // in a pipeline, it replaces Spec.MaxWait if it is set
	Hook        WaitHook  // may be nil
	IsTry       bool      // fail as soon as a holder or waiter is known to be ahead
	IsReentrant bool      // reenter a live hold that the context carries, instead of failing
	RunsWork    bool      // after a loss, keep the znode until the hold is released
	// Preempted, if set, fires when the hold should yield to a candidate of higher priority. If
	// one is waiting at the grant, it fires before that is delivered.
	Preempted *latch.Latch
}

// An acquisition is a request in progress: first its wait, and then its hold. It has no goroutine.
type acquisition struct {
	engine    *Engine
	ctx       context.Context
	spec      *Spec
	callSite  CallSite
	recipient Recipient
	hookCall  *hookCall    // nil if the request has no Hook
	preempted *latch.Latch // that of the Request
	request   lockflow.LockRequest
	member    *pipelineMember // nil unless it is part of a pipeline

	// After the request is enqueued, only lockedState writes these.
	id          uint64
	since       time.Time // when the wait, and then the hold, began
	wait        waitState
	claimWindow *claimWindow // nil unless it was shortened
	hold        *Hold
	deletion    *deletion // set by the release that frees a znode
	registration
	parity        bool // see registry.parity
	hasFullWindow bool // it is in lockedState.fullWindowWaiters
}

// A deletion is the outcome of the delete of a hold's znode.
type deletion struct {
	done chan struct{}
	err  error // valid once done is closed
}

// A waitState is the part of an acquisition that is needed only while it waits.
type waitState struct {
	stopContextCallback func() bool
	timer               *time.Timer // for the probe, and then for the deadline
}

func getAcquisition(r *lockflow.LockRequest) *acquisition { return r.Listener.(*acquisition) }

// Acquire blocks until the request is granted or fails. ctx bounds the wait.
func (e *Engine) Acquire(ctx context.Context, request Request) (*Hold, error) {
	call := new(blockingCall)
	call.pending.Add(1)
	e.startAcquisition(ctx, &call.acquisition, request, call)
	call.pending.Wait()
	return call.result.Hold, call.result.Err
}

// AcquireAsync enqueues the request and returns at once. recipient gets exactly one result.
func (e *Engine) AcquireAsync(ctx context.Context, request Request, recipient Recipient) Waiter {
	a := new(acquisition)
	e.startAcquisition(ctx, a, request, recipient)
	return Waiter{a}
}

// A Waiter refers to the wait of one call of [Engine.AcquireAsync].
type Waiter struct{ acquisition *acquisition }

// Withdraw fails the wait with err, unless it has ended.
func (w Waiter) Withdraw(err error) {
	a := w.acquisition
	a.engine.applyInput(lockflow.Withdraw{Request: &a.request, Err: err})
}

// startAcquisition initializes and enqueues a, which the caller has allocated.
func (e *Engine) startAcquisition(ctx context.Context, a *acquisition, request Request, recipient Recipient) {
	if request.Hook != nil {
		a.hookCall = startHook(ctx, request.Hook)
	}
	for {
		rejection := e.initializeAcquisition(ctx, a, request, recipient)
		if rejection == nil {
			rejection = e.enqueueRequest(&a.request)
		}
		if errors.Is(rejection, lockflow.ErrNotHeld) {
			continue // a.request.Outer has ended since it was found
		}
		if rejection != nil {
			a.fail(rejection)
		}
		return
	}
}

// initializeAcquisition prepares a for its enqueue, and returns why it must not be enqueued, or nil.
func (e *Engine) initializeAcquisition(ctx context.Context, a *acquisition, request Request, recipient Recipient) (rejection error) {
	a.engine = e
	a.ctx = ctx
	a.spec = request.Spec
	a.recipient = recipient
	a.preempted = request.Preempted
	a.callSite = request.CallSite
	a.request = lockflow.LockRequest{
		LockSpec:      &a.spec.LockSpec,
		Outer:         e.findOuterRequest(ctx, a.spec.Dir),
		Listener:      a,
		IsTry:         request.IsTry,
		RunsWork:      request.RunsWork,
		IsPreemptible: request.Preempted != nil,
	}
	if a.request.Outer != nil && !request.IsReentrant {
		return fmt.Errorf("%w; use WithReentry, or Detach for work that should queue", lockflow.ErrReentry)
	}
	return nil
}

func (e *Engine) enqueueRequest(r *lockflow.LockRequest) (rejection error) {
	s := e.state.Lock()
	defer e.state.Unlock()
	commands := s.step(lockflow.Acquire{Request: r})
	return commands.Rejection
}

// updateAcquisition applies a notification for the request of a.
func (s *lockedState) updateAcquisition(a *acquisition, n *lockflow.Notification) {
	switch n.Kind {
	case lockflow.Granted:
		s.createHold(a)
		a.scheduleSlowHoldWarning()
	case lockflow.Revoked:
		a.hold.revoked.Fire(lockerr.ErrRevoked)
	case lockflow.Preempted:
		a.preempted.Fire(a.wrapError(lockerr.ErrPreempted))
	case lockflow.Lost:
		s.endHold(a.hold, n.Err)
	case lockflow.Unlocked:
		s.endHold(a.hold, lockerr.ErrReleased)
	case lockflow.DeleteSent:
		a.deletion = &deletion{done: make(chan struct{})}
	case lockflow.DeleteEnded:
		s.onDeleteEnded(a, n.Err)
	default:
	}
	s.updateCounters(a, n)
	if a.request.Outer == nil {
		s.publishEvent(a, n)
	}
	if n.Kind == lockflow.Queued && a.request.IsWaiting() { // false if the same step has granted it
		s.startWait(a)
	}
	if a.member != nil {
		a.member.recordProgress(n)
	}
	if n.Kind == lockflow.Granted || n.Kind == lockflow.Failed {
		s.stopWait(a)
		a.finishWait(n.Err)
	}
}

func (s *lockedState) onDeleteEnded(a *acquisition, err error) {
	a.deletion.err = a.wrapError(err)
	close(a.deletion.done)
	switch {
	case err == nil:
	case !errors.Is(err, lockflow.ErrLost):
		s.engine.Log(slog.LevelError, "rxlock: node left behind", slog.String("path", a.spec.Path), slog.Any("error", err))
	case errors.Is(a.hold.ended.Cause(), lockerr.ErrReleased): // only the delete has revealed the loss
		s.recordLoss(a, err)
	}
}

// finishWait delivers the result of a wait that the machine has ended, with err or with a grant.
func (a *acquisition) finishWait(err error) {
	switch {
	case errors.Is(err, stream.ErrInvalidACL): // only the server can validate a scheme
		a.fail(fmt.Errorf("%w: %w", lockerr.ErrInvalidArgument, err))
	case err != nil:
		a.fail(err)
	case a.ctx.Err() != nil: // the context ended before the grant, and onContextDone has yet to run
		go func() {
			a.hold.UnlockUnused()
			a.fail(lockerr.CheckContext(a.ctx))
		}()
	default:
		a.deliverResult(Result{Hold: a.hold})
	}
}

func (a *acquisition) fail(err error) {
	a.deliverResult(Result{Err: lockerr.MarkNotAcquired(a.wrapError(err))})
}

func (a *acquisition) deliverResult(result Result) {
	if a.hookCall == nil {
		a.recipient.Deliver(a.ctx, result)
		return
	}
	a.hookCall.finish(a.engine, result, func() { a.recipient.Deliver(a.ctx, result) })
}

func (a *acquisition) wrapError(err error) error { return a.engine.wrapPathError(a.spec.Path, err) }

package rxlock

import (
	"context"
	"slices"

	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/latch"
	"github.com/rxlock/rxlock/internal/lockerr"
)

// Acquired is the result of a wait.
type Acquired struct {
	Hold *Hold // nil when Err is set
	Err  error // matches ErrNotAcquired and the cause
}

// A resultChannel is the channel of Acquire. It needs a capacity of 1.
type resultChannel = engine.ResultChannel[Hold, Acquired]

// Acquire joins the queue and returns at once. The channel yields exactly one
// value and is never closed. The context bounds the wait, not the hold.
//
// The receiver of the hold must release it. A grant that is still in the
// channel when ctx ends is released, and replaced by the context's error.
// So is one that stays there for a session timeout, with [ErrUnclaimed]; call
// Acquire before a select loop, not in one of its cases. A receive that comes
// right after a cancel can still get the hold, and then owns it.
//
// After an unclaimed grant, the client's other channels that are waiting on the path
// share a quarter of a session timeout in which to receive theirs. A caller that is
// blocked on its channel, in a receive or a select, always gets its grant.
func (l *Lock) Acquire(ctx context.Context) <-chan Acquired {
	if err := l.checkUsable(ctx); err != nil {
		return newFailedChannel(err)
	}
	result := make(resultChannel, 1)
	l.client.engine.AcquireAsync(ctx, l.newRequest(acquireOptions{callSite: engine.GetCallSite()}), result)
	return result
}

// newFailedChannel returns the channel of an acquisition that cannot start.
func newFailedChannel(err error) <-chan Acquired {
	result := make(chan Acquired, 1)
	result <- Acquired{Err: lockerr.MarkNotAcquired(err)}
	return result
}

// Lock waits for the lock. The context bounds the wait, not the hold. After an
// error, nothing is held or queued.
func (l *Lock) Lock(ctx context.Context) (*Hold, error) {
	return l.waitForHold(ctx, acquireOptions{callSite: engine.GetCallSite()})
}

// TryLock is Lock, but fails with [ErrBusy] as soon as a holder or waiter is known to
// be ahead. It still waits for ZooKeeper's response, for as long as ctx allows, and waits
// briefly for another client to release a cached znode. In the dialect [CuratorSemaphore]
// it also waits for contenders that are acquiring a free permit.
func (l *Lock) TryLock(ctx context.Context) (*Hold, error) {
	return l.waitForHold(ctx, acquireOptions{callSite: engine.GetCallSite(), isTry: true})
}

// Do runs work under the lock, and releases it when work has returned or
// panicked, never before. The work's context carries the hold, and ends with
// the hold or with ctx. Jobs that should drain after ctx has ended, and stop
// only on a loss, should use [Hold.Context].
//
// If the work did not run, the error matches [ErrNotAcquired]. Otherwise it never
// does, even if the work returns the error of a nested acquisition; that error still
// matches its cause, such as [ErrBusy].
//
// Do returns the work's error. If the hold ended while the work ran, the error
// also matches [ErrLost] or [ErrClosed]; the work may still have completed.
// Do waits for the znode's deletion only while the client is connected, and for a
// second at most.
func (l *Lock) Do(ctx context.Context, work func(context.Context, *Hold) error) error {
	return runWork(ctx, l, acquireOptions{callSite: engine.GetCallSite().WithFallback(work)}, maskNotAcquired(work))
}

// TryDo is Do, but fails with [ErrBusy] as soon as a holder or waiter is known to be ahead.
func (l *Lock) TryDo(ctx context.Context, work func(context.Context, *Hold) error) error {
	return runWork(ctx, l, acquireOptions{callSite: engine.GetCallSite().WithFallback(work), isTry: true}, maskNotAcquired(work))
}

// acquireOptions are the fields of an engine.Request that depend on the method called.
type acquireOptions struct {
	callSite  engine.CallSite
	isTry     bool
	runsWork  bool
	preempted *latch.Latch
}

// An acquirer is a Lock or a MultiLock.
type acquirer interface {
	checkUsable(ctx context.Context) error
	wrapError(err error) error
	waitForHold(ctx context.Context, options acquireOptions) (*Hold, error)
	// cancelOnRevoke applies WithCancelOnRevoke to h, which waitForHold has returned.
	cancelOnRevoke(h *Hold, cancel context.CancelCauseFunc)
}

func (l *Lock) waitForHold(ctx context.Context, options acquireOptions) (*Hold, error) {
	if err := l.checkUsable(ctx); err != nil {
		return nil, lockerr.MarkNotAcquired(err)
	}
	state, err := l.client.engine.Acquire(ctx, l.newRequest(options))
	if err != nil {
		return nil, err
	}
	return getPublicHold(state), nil
}

// newRequest returns a request that waits for l, which must be usable.
func (l *Lock) newRequest(options acquireOptions) engine.Request {
	request := engine.Request{
		Spec:        &l.cfg.Spec,
		CallSite:    options.callSite,
		IsTry:       options.isTry,
		IsReentrant: l.cfg.isReentrant,
		RunsWork:    options.runsWork,
		Preempted:   options.preempted,
	}
	if len(l.client.waitHooks) > 0 {
		request.Hook = l.callWaitHooks
	}
	return request
}

// callWaitHooks calls the client's wait hooks in order. The function that it returns calls
// their done functions in reverse order.
func (l *Lock) callWaitHooks(ctx context.Context) func(engine.Result) {
	var doneFuncs []func(Acquired)
	for _, hook := range l.client.waitHooks {
		if done := hook(ctx, l); done != nil {
			doneFuncs = append(doneFuncs, done)
		}
	}
	return func(result engine.Result) {
		acquired := Acquired{Err: result.Err}
		if result.Hold != nil {
			acquired.Hold = getPublicHold(result.Hold)
		}
		for _, done := range slices.Backward(doneFuncs) {
			done(acquired)
		}
	}
}

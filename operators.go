package rxlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"

	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/latch"
	"github.com/rxlock/rxlock/internal/lockerr"
)

// acquireInBackground calls acquire in a goroutine, and delivers its result as [Lock.Acquire] does.
func acquireInBackground(ctx context.Context, acquire func() (*engine.Hold, error)) <-chan Acquired {
	result := make(resultChannel, 1)
	go func() {
		h, err := acquire()
		result.Deliver(ctx, engine.Result{Hold: h, Err: err})
	}()
	return result
}

// checkLockList validates the locks of a MultiLock or of Any.
func checkLockList(ctx context.Context, locks []*Lock) error {
	if len(locks) == 0 {
		return fmt.Errorf("rxlock: %w", lockerr.NewInvalidArgument("the list of locks is empty"))
	}
	for _, l := range locks {
		if err := l.checkUsable(ctx); err != nil {
			return err
		}
		if l.cfg.MinInterval > 0 && len(locks) > 1 {
			return l.wrapError(lockerr.NewInvalidArgument("WithMinInterval cannot be used with a MultiLock, All or Any of several locks, where a grant that is released unused would restart the interval"))
		}
	}
	return nil
}

// All acquires every lock or none. It is short for NewMultiLock(locks...).Acquire(ctx);
// see [MultiLock].
func All(ctx context.Context, locks ...*Lock) <-chan Acquired {
	return NewMultiLock(locks...).acquireAsync(ctx, engine.GetCallSite())
}

// Any acquires exactly one of the locks, the first to be granted; [Hold.Path]
// identifies it. The others have been withdrawn or released by the time that
// the hold is delivered. It fails only when every one has failed.
func Any(ctx context.Context, locks ...*Lock) <-chan Acquired {
	if err := checkLockList(ctx, locks); err != nil {
		return newFailedChannel(err)
	}
	results := engine.NewAlternatives(len(locks))
	waiters := make([]engine.Waiter, len(locks))
	options := acquireOptions{callSite: engine.GetCallSite()}
	for i, l := range locks {
		waiters[i] = l.client.engine.AcquireAsync(ctx, l.newRequest(options), results)
	}
	return acquireInBackground(ctx, func() (*engine.Hold, error) { return waitForFirstGrant(waiters, results.ResultQueue) })
}

var errSuperseded = fmt.Errorf("%w: another lock of Any was granted first", context.Canceled)

// waitForFirstGrant receives the result of each of waiters, and keeps only the first hold.
func waitForFirstGrant(waiters []engine.Waiter, results engine.ResultQueue) (*engine.Hold, error) {
	var firstHold *engine.Hold
	var waitErrors []error
	for range waiters {
		result := <-results
		switch {
		case result.Err != nil:
			waitErrors = append(waitErrors, result.Err)
		case firstHold != nil:
			result.Hold.Unlock()
		default:
			firstHold = result.Hold
			for _, waiter := range waiters {
				waiter.Withdraw(errSuperseded)
			}
		}
	}
	if firstHold == nil {
		return nil, errors.Join(waitErrors...)
	}
	return firstHold, nil
}

// Lead is [Lock.Do], again after each loss, and after it has yielded under [WithPriority] or
// [WithCancelOnRevoke]. A term's work has returned before Lead queues for the next term. The
// error of such a work is logged, unless it only repeats the cancellation of its context.
//
// Lead returns the work's error when the work returns by itself, the context's when that ends, or
// the error of a failed acquisition. The error matches [ErrNotAcquired] if the wait for a term
// failed; earlier terms may have run. A Lead that reenters a hold cannot yield it, and returns
// after a revocation as Do does.
func Lead(ctx context.Context, l *Lock, work func(context.Context, *Hold) error) error {
	return runTerms(ctx, l, engine.GetCallSite().WithFallback(work), work)
}

// runTerms is Lead for a call at callSite.
func runTerms(ctx context.Context, l *Lock, callSite engine.CallSite, work func(context.Context, *Hold) error) error {
	work = maskNotAcquired(work)
	for {
		options := acquireOptions{callSite: callSite, preempted: new(latch.Latch)}
		h, err := waitForWorkHold(ctx, l, options, work)
		if err != nil {
			return err
		}
		if options.preempted.Cause() != nil {
			h.state.UnlockUnused() // with no wait, so that the candidates keep their order
			continue
		}
		outcome := runUnderHold(ctx, l, options, h, work)
		hasYielded := outcome.interruption != nil && !h.state.IsReentrant()
		if !hasYielded && !errors.Is(outcome.releaseErr, ErrLost) {
			return cmp.Or(outcome.joinErrors(), l.wrapError(lockerr.CheckContext(ctx)))
		}
		if outcome.workErr != nil && !outcome.isCancellation {
			l.client.engine.Log(slog.LevelError, "rxlock: the work failed at the end of its term", slog.String("path", l.cfg.Path), slog.Any("error", outcome.workErr))
		}
	}
}

// Ownership is [Lock.Events] with only the current state and each change of
// hold: [Granted], [Released] and [Lost], with [Idle] when nothing is held at
// the start or after [Lagged]. It observes, and does not acquire.
func Ownership(ctx context.Context, l *Lock) <-chan Event {
	return l.subscribe(ctx, engine.Filter{IsOwnershipOnly: true})
}

// WhileHeld yields the items of in until that is closed or the hold ends. It
// never receives an item that it does not yield, so the rest remain for the
// next holder.
func WhileHeld[T any](h *Hold, in <-chan T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for h.Check() == nil {
			select {
			case item, ok := <-in:
				if !ok || !yield(item) {
					return
				}
			case <-h.Done():
			}
		}
	}
}

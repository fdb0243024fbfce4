package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/lockflow"
)

// Shutdown fails every wait, ends every hold, and waits until the engine has stopped or ctx ends.
//
// If ctx carries a hold, the caller is work that keeps the engine from stopping. Shutdown then
// waits only until all other work has returned or has called Shutdown too.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.applyInput(lockflow.Close{})
	if ctx == nil {
		return lockerr.ErrNilContext
	}
	if holdFromContext(ctx) != nil {
		for h := range iterateHolds(ctx) {
			h.settleWork()
		}
		var cancel context.CancelFunc
		ctx, cancel = withoutHoldCancel(ctx)
		defer cancel()
		for _, h := range e.listRunningWork() {
			if err := e.waitUntilStopped(ctx, h.workSettled.Done()); err != nil {
				return err
			}
		}
		if len(e.listRunningWork()) > 0 {
			return nil
		}
	}
	if err := e.waitUntilStopped(ctx, nil); err != nil {
		return err
	}
	e.goroutines.Wait()
	return nil
}

// settleWork records that the work under h has called Shutdown. All parts of a combination have
// the same work.
func (h *Hold) settleWork() {
	for part := range cmp.Or(h.combination.Load(), h).Parts() {
		part.workSettled.Fire(nil)
	}
}

// listRunningWork returns the ended holds whose work keeps a closing engine from stopping.
func (e *Engine) listRunningWork() (holds []*Hold) {
	s := e.state.Lock()
	defer e.state.Unlock()
	s.advanceTime()
	for request := range s.machine.LostRequests() {
		if a := getAcquisition(request); !a.isSpeculative() {
			holds = append(holds, a.hold)
		}
	}
	return holds
}

// waitUntilStopped returns nil once the engine has stopped or interrupt, which may be nil, is
// closed. It returns the context's error if ctx ends before either.
func (e *Engine) waitUntilStopped(ctx context.Context, interrupt <-chan struct{}) error {
	select {
	case <-e.stopped:
	case <-interrupt:
	case <-ctx.Done():
	}
	if isClosed(e.stopped) || isClosed(interrupt) {
		return nil
	}
	return fmt.Errorf("the shutdown is still in progress: %w", lockerr.CheckContext(ctx))
}

// withoutHoldCancel returns a context that ends with ctx, unless the end of a hold that
// ctx carries is the cause. It keeps the deadline of ctx in either case.
func withoutHoldCancel(ctx context.Context) (context.Context, context.CancelFunc) {
	derived, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stopCallback := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) && !isCanceledByHold(ctx) {
			cancel(context.Cause(ctx))
		}
	})
	cancelDeadline := func() {}
	if deadline, ok := ctx.Deadline(); ok {
		derived, cancelDeadline = context.WithDeadline(derived, deadline)
	}
	return derived, func() {
		stopCallback()
		cancelDeadline()
		cancel(nil)
	}
}

// isCanceledByHold reports whether ctx was canceled by the end of a hold that it carries.
func isCanceledByHold(ctx context.Context) bool {
	for h := range iterateHolds(ctx) {
		if cause := h.Cause(); cause != nil && errors.Is(context.Cause(ctx), cause) {
			return true
		}
	}
	return false
}

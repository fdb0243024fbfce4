package rxlock

import (
	"context"
	"errors"
	"slices"

	"github.com/rxlock/rxlock/internal/lockerr"
)

// This file runs work under a hold, and combines the errors of the two.

// runWork is Do, except that the error of work may match ErrNotAcquired.
func runWork(ctx context.Context, l acquirer, options acquireOptions, work func(context.Context, *Hold) error) error {
	h, err := waitForWorkHold(ctx, l, options, work)
	if err != nil {
		return err
	}
	return runUnderHold(ctx, l, options, h, work).joinErrors()
}

// waitForWorkHold returns the hold under which work is to run.
func waitForWorkHold(ctx context.Context, l acquirer, options acquireOptions, work func(context.Context, *Hold) error) (*Hold, error) {
	if work == nil {
		if err := l.checkUsable(ctx); err != nil {
			return nil, lockerr.MarkNotAcquired(err)
		}
		return nil, lockerr.MarkNotAcquired(l.wrapError(lockerr.NewInvalidArgument("the work is nil")))
	}
	options.runsWork = true
	return l.waitForHold(ctx, options)
}

func (l *Lock) cancelOnRevoke(h *Hold, cancel context.CancelCauseFunc) {
	if l.cfg.cancelsOnRevoke {
		h.state.CancelOnRevoke(cancel)
	}
}

// A workOutcome is how a work and its hold have ended.
type workOutcome struct {
	workErr, releaseErr error
	isCancellation      bool  // workErr only says that the work's context had ended
	interruption        error // the revocation or preemption that canceled only the work's context, or nil
}

// runUnderHold calls work, and releases h when that has returned or panicked.
func runUnderHold(ctx context.Context, l acquirer, options acquireOptions, h *Hold, work func(context.Context, *Hold) error) (outcome workOutcome) {
	defer func() { outcome.releaseErr = h.state.ReleaseAfterWork(ctx) }()
	workCtx, cancel := h.state.DeriveContext(ctx)
	l.cancelOnRevoke(h, cancel)
	if options.preempted != nil {
		options.preempted.AddListener(cancel)
	}
	outcome.workErr = work(workCtx, h)
	if workCtx.Err() == nil {
		return outcome
	}
	outcome.isCancellation = isCancellation(workCtx, h, outcome.workErr)
	if cause := context.Cause(workCtx); ctx.Err() == nil && (errors.Is(cause, ErrRevoked) || errors.Is(cause, ErrPreempted)) {
		outcome.interruption = cause
	}
	return outcome
}

// joinErrors returns the error of Do.
func (o workOutcome) joinErrors() error {
	if o.workErr == nil {
		return joinCause(o.releaseErr, nil)
	}
	return joinCause(o.releaseErr, joinCause(o.interruption, o.workErr))
}

// joinCause returns an error that matches both cause and workErr, either of which may be nil.
func joinCause(cause, workErr error) error {
	if cause == nil || errors.Is(workErr, cause) {
		return workErr
	}
	return errors.Join(cause, workErr)
}

// A nestedWaitError is a failed wait that the work under another lock returned. It
// matches all that the wrapped error does, except ErrNotAcquired. It has no Unwrap
// method, because errors.Is would follow that.
type nestedWaitError struct{ error }

func (e nestedWaitError) As(target any) bool { return errors.As(e.error, target) }
func (e nestedWaitError) Is(target error) bool {
	return target != ErrNotAcquired && errors.Is(e.error, target)
}

// maskNotAcquired wraps work so that its error never matches ErrNotAcquired. It
// returns nil if work is nil.
func maskNotAcquired(work func(context.Context, *Hold) error) func(context.Context, *Hold) error {
	if work == nil {
		return nil
	}
	return func(ctx context.Context, h *Hold) error { return maskWorkError(work(ctx, h)) }
}

// maskWorkError returns err, the result of a work, so that it does not match ErrNotAcquired.
func maskWorkError(err error) error {
	if errors.Is(err, ErrNotAcquired) {
		return &nestedWaitError{err}
	}
	return err
}

// isCancellation reports whether err, the error of a work, only says that its ctx has ended. A
// write that h could still have made is a failure.
func isCancellation(ctx context.Context, h *Hold, err error) bool {
	cause := context.Cause(ctx)
	if pathErr, hasPath := errors.AsType[*PathError](err); hasPath && !errors.Is(cause, pathErr) && pathErr.Path == h.Path() && h.Check() == nil {
		return false
	}
	return cause != nil && !slices.ContainsFunc(listLeafErrors(err), func(leaf error) bool {
		return !errors.Is(leaf, ctx.Err()) && !errors.Is(leaf, cause) && !errors.Is(cause, leaf)
	})
}

// listLeafErrors returns the errors in the tree of err that wrap no other.
func listLeafErrors(err error) (leaves []error) {
	if wrapped := errors.Unwrap(err); wrapped != nil {
		return listLeafErrors(wrapped)
	}
	joined, isJoined := err.(interface{ Unwrap() []error })
	if !isJoined {
		return []error{err}
	}
	for _, wrapped := range joined.Unwrap() {
		leaves = append(leaves, listLeafErrors(wrapped)...)
	}
	return leaves
}

// Package lockerr has the errors that package rxlock shares with the packages that implement
// it. Package rxlock documents those that users see.
package lockerr

import (
	"context"
	"errors"
	"fmt"
)

// The errors that package rxlock exports.
var (
	ErrNotAcquired     = errors.New("the lock was not acquired")
	ErrReleased        = errors.New("the lock was released")
	ErrRevoked         = errors.New("revocation of the lock was requested")
	ErrPreempted       = errors.New("a candidate of higher priority is waiting")
	ErrUnclaimed       = errors.New("the grant was not received")
	ErrInvalidArgument = errors.New("invalid argument")
)

// ErrNilContext is the error of a call whose context is nil.
var ErrNilContext = NewInvalidArgument("the context is nil")

// NewInvalidArgument formats an error that matches ErrInvalidArgument.
func NewInvalidArgument(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidArgument, fmt.Sprintf(format, args...))
}

// A notAcquiredError is the error of a failed wait. It also matches ErrNotAcquired.
type notAcquiredError struct{ error }

func (e notAcquiredError) Unwrap() error        { return e.error }
func (e notAcquiredError) Is(target error) bool { return target == ErrNotAcquired }

// MarkNotAcquired returns err, which must not be nil, as the error of a failed wait.
func MarkNotAcquired(err error) error { return &notAcquiredError{err} }

// CheckContext returns an error if ctx is nil or has ended. The error of an ended context
// matches both ctx.Err() and the context's cause.
func CheckContext(ctx context.Context) error {
	if ctx == nil {
		return ErrNilContext
	}
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if !errors.Is(cause, err) {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return cause
}

package rxlock

import (
	"errors"
	"fmt"

	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/internal/shardgroup"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// Errors to test for with [errors.Is]. The ones returned also name the path
// and the cause.
var (
	// ErrNotAcquired means that a call acquired no lock. Every failed wait matches it
	// in addition to its cause. An error that work returns never does, so from
	// [Lock.Do] it means that the work did not run.
	ErrNotAcquired = lockerr.ErrNotAcquired
	// ErrBusy means that a holder or waiter is ahead. It never means a slow network.
	// If the context's deadline ended the wait, the error also matches
	// [context.DeadlineExceeded].
	ErrBusy = lockflow.ErrBusy
	// ErrTooSoon means that the last grant under [WithMinInterval] is too recent.
	// It also matches ErrBusy.
	ErrTooSoon = lockflow.ErrTooSoon
	// ErrLost means that a hold ended without being released.
	ErrLost = lockflow.ErrLost
	// ErrMaxHoldExceeded means that a hold ended at the timeout of [WithMaxHold]. It also
	// matches ErrLost.
	ErrMaxHoldExceeded = lockflow.ErrMaxHoldExceeded
	// ErrReleased is the cause of a released hold's context.
	ErrReleased = lockerr.ErrReleased
	// ErrRebalanced is the cause of a work's context when its shard has moved or was
	// removed; see [ShardGroup.Run].
	ErrRebalanced = shardgroup.ErrRebalanced
	// ErrRevoked is the cause of a work's context after a revocation request; see
	// [WithCancelOnRevoke].
	ErrRevoked = lockerr.ErrRevoked
	// ErrPreempted is the cause of a work's context when [Lead] yields to a candidate of
	// higher priority; see [WithPriority].
	ErrPreempted = lockerr.ErrPreempted
	// ErrUnclaimed means that a grant was not received in time; see [Lock.Acquire].
	ErrUnclaimed = lockerr.ErrUnclaimed
	// ErrReentry means that the context already holds the lock, and may not reenter it.
	ErrReentry = lockflow.ErrReentry
	// ErrClosed means that the client was closed.
	ErrClosed = lockflow.ErrClosed
	// ErrInvalidPath means that a path cannot name a lock.
	ErrInvalidPath = errors.New("invalid path")
	// ErrInvalidArgument means that some other argument or option is invalid.
	ErrInvalidArgument = lockerr.ErrInvalidArgument
	// ErrPermission means that an ACL or the server's authentication rejected the client.
	ErrPermission = stream.ErrPermission
	// ErrIncompatible means that another client uses the path in a way that would not
	// exclude this one, or that a holder does not support [Lock.RequestRevoke].
	ErrIncompatible = lockflow.ErrIncompatible
	// ErrLimit means that one of the stated limits was reached.
	ErrLimit = lockflow.ErrLimit
	// ErrUnreachable means that no server granted a session in time, or that a
	// certificate was rejected.
	ErrUnreachable = stream.ErrUnreachable
	// ErrNotFound means that a znode does not exist, or that the holder which was
	// passed to [Lock.Break] no longer holds.
	ErrNotFound = errors.New("not found")
	// ErrOutcomeUnknown means that a write was sent and got no response. It may have been applied.
	ErrOutcomeUnknown = lockflow.ErrOutcomeUnknown
)

// A PathError names the lock or znode that an error concerns. With [errors.As], the
// caller of [All] or [Any] can find which lock failed.
type PathError struct {
	Path string // as it was given
	Err  error
}

func (e *PathError) Error() string { return fmt.Sprintf("rxlock %.200q: %v", e.Path, e.Err) }
func (e *PathError) Unwrap() error { return e.Err }

// wrapPathError adds path to err. It returns nil if err is nil.
func wrapPathError(path string, err error) error {
	if err == nil {
		return nil
	}
	return &PathError{Path: path, Err: err}
}

func convertPathError(err *engine.PathError) error { return (*PathError)(err) }

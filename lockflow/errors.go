package lockflow

import (
	"errors"
	"fmt"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// The errors of notifications and rejections. Package rxlock documents those that users see.
var (
	ErrBusy            = errors.New("the lock is busy")
	ErrTooSoon         = fmt.Errorf("%w: it is too soon after the last grant", ErrBusy)
	ErrLost            = errors.New("the lock was lost")
	ErrMaxHoldExceeded = fmt.Errorf("%w: it was held for the maximum time", ErrLost)
	ErrReentry         = errors.New("the context already holds this lock")
	ErrOutcomeUnknown  = errors.New("the outcome is unknown")
	ErrIncompatible    = contender.ErrIncompatible
	ErrLimit           = stream.ErrLimit
	ErrClosed          = stream.ErrClosed

	// ErrNotHeld is the error of a reentrant request or a write whose hold has ended.
	ErrNotHeld = errors.New("the hold has ended")
	// ErrNotConnected is the error of a Commit that was not sent.
	ErrNotConnected = errors.New("the client is disconnected")
	// ErrSharedNode is the error of a SetData by a reader that shares its znode.
	ErrSharedNode = errors.New("other readers share the znode")

	errLeaseExpired   = fmt.Errorf("%w: ZooKeeper was unreachable until the lease expired", ErrLost)
	errSessionExpired = fmt.Errorf("%w: the session expired", ErrLost)
	errNodeDeleted    = fmt.Errorf("%w: its znode was deleted", ErrLost)
)

// A WriteError is the failure of one operation of a Commit.
type WriteError struct {
	Op  stream.Op
	Err error
}

func (e *WriteError) Error() string { return fmt.Sprintf("cannot write %q: %v", e.Op.Path, e.Err) }
func (e *WriteError) Unwrap() error { return e.Err }

package rxlock

import (
	"time"

	"github.com/rxlock/rxlock/internal/deadlock"
	"github.com/rxlock/rxlock/internal/lockerr"
)

// ErrDeadlock means that the wait was in a cycle; see [WithDeadlockDetection]. The error names the
// paths, identities and call sites of the cycle. The caller should release the locks that it
// holds, and may then try again.
var ErrDeadlock = deadlock.ErrDeadlock

// WithDeadlockDetection fails one waiter of each cycle of nested acquisitions with [ErrDeadlock],
// once every wait in the cycle has lasted timeout. A cycle may be within the client, or span
// clients that have this option. Shorter waits, and those that are not nested, make no request.
//
// A wait is nested under each live hold of the same client that its context carries, as the context
// of the work under [Lock.Do] and [Hold.Context] do, and under that client's earlier parts of a
// [MultiLock]. Those holds are assumed to last until the wait ends, so use [Detach] for background
// work that the holder does not wait for. Every waiter is assumed to stay in its queue, even one that
// a deadline or another lock of [Any] would withdraw later.
//
// While a nested wait lasts, and another client waits for its hold, the client keeps an ephemeral
// znode beside that lock. It needs the permissions to create and delete one there, and other
// clients must be able to read it.
func WithDeadlockDetection(timeout time.Duration) Option {
	return func(c *config) error {
		if timeout <= 0 {
			return lockerr.NewInvalidArgument("the timeout of WithDeadlockDetection is %v; it must be positive", timeout)
		}
		c.deadlockTimeout = timeout
		return nil
	}
}

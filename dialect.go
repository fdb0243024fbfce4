package rxlock

import (
	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/lockerr"
)

// A Dialect is the way in which another library's recipe names and reads its znodes.
// Curator's InterProcessMutex and zk.Lock need none.
type Dialect uint8

// The dialects.
const (
	// CuratorReadWrite is that of InterProcessReadWriteLock. It supports a mutex, which
	// is the write lock, and a read lock.
	CuratorReadWrite = Dialect(contender.CuratorReadWrite)
	// CuratorLatch is that of LeaderLatch, whose id is the node data. It supports a
	// mutex. A write to its znode would block the next LeaderLatch for ever, so it does not
	// support [Hold.SetNodeData] or [Lock.RequestRevoke]. Nor does it support [WithCaching].
	CuratorLatch = Dialect(contender.CuratorLatch)
	// CuratorSemaphore is that of InterProcessSemaphoreV2, and supports a semaphore with
	// the same count. A mutex counts as a semaphore of 1, as InterProcessSemaphoreMutex does.
	CuratorSemaphore = Dialect(contender.CuratorSemaphore)
	// Kazoo is that of kazoo's Lock, ReadLock, WriteLock and Election. It supports a mutex
	// and a read lock. A missing path is created persistent, since kazoo creates it only once.
	Kazoo = Dialect(contender.Kazoo)
)

// String returns the name of the constant.
func (d Dialect) String() string { return contender.Dialect(d).String() }

// WithDialect locks the path as another library's recipe does, so that the two exclude
// each other with no change to that recipe. Without the right dialect, an attempt on a path
// that such a recipe uses fails with [ErrIncompatible], and a hold ends when its znode appears.
func WithDialect(d Dialect) LockOption {
	return func(c *lockConfig) error {
		c.Dialect = contender.Dialect(d)
		if d < CuratorReadWrite || d > Kazoo {
			return lockerr.NewInvalidArgument("no dialect has the value %d", d)
		}
		return nil
	}
}

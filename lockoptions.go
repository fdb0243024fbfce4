package rxlock

import (
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/lockerr"
)

// A LockOption configures a [Lock] when that is created. An invalid one, or two that are
// incompatible, fail each use of that lock with [ErrInvalidArgument].
type LockOption func(*lockConfig) error

// WithMaxWait bounds the wait for a grant, but not the hold. The error matches
// [ErrBusy] if a holder or waiter is known to be ahead when it ends, and
// [context.DeadlineExceeded] if ZooKeeper did not respond in time. By default only the
// context bounds the wait.
func WithMaxWait(d time.Duration) LockOption {
	return func(c *lockConfig) error {
		c.MaxWait = d
		if d <= 0 {
			return lockerr.NewInvalidArgument("the timeout of WithMaxWait is %v; it must be positive, and TryLock does not wait", d)
		}
		return nil
	}
}

// WithMaxHold ends each hold that has lasted for timeout since its grant, as a loss does: its
// context ends with [ErrMaxHoldExceeded] before the lock is granted again. Work under [Lock.Do]
// keeps the lock until it has returned, for at most a session timeout; any other hold is released
// immediately. [Lead] and a [ShardGroup] then queue for another term. By default a hold has no
// timeout. The client enforces it, so a process that is paused keeps the lock until it resumes or
// its session expires.
//
// A reentrant hold ends with its outer hold, and its own timeout ends only itself and the holds
// within it. In a [MultiLock] the timeout starts when every lock has been acquired; use
// [WithMaxWait] to bound the time before that.
func WithMaxHold(timeout time.Duration) LockOption {
	return func(c *lockConfig) error {
		c.MaxHold = timeout
		if timeout <= 0 {
			return lockerr.NewInvalidArgument("the timeout of WithMaxHold is %v; it must be positive", timeout)
		}
		return nil
	}
}

// WithWeight makes each acquisition of a semaphore take permitCount permits, all or none. The
// default is 1, and the maximum is the semaphore's count. Waiters are granted in FIFO order,
// so lighter ones wait behind a heavy one and cannot starve it. A reentrant acquisition may
// have at most the weight of its outer hold. The dialect [CuratorSemaphore] supports only 1.
func WithWeight(permitCount int) LockOption {
	return func(c *lockConfig) error {
		switch {
		case !c.isSemaphore:
			return lockerr.NewInvalidArgument("WithWeight needs a semaphore, not %v", c.Mode)
		case permitCount < 1 || permitCount > c.Mode.Permits():
			return lockerr.NewInvalidArgument("the weight is %d; it must be from 1 to the semaphore's %d permits", permitCount, c.Mode.Permits())
		}
		c.Mode = c.Mode.WithWeight(permitCount)
		return nil
	}
}

// WithCancelOnRevoke cancels the context of the work under [Lock.Do], [Lock.TryDo] or [Lead] when
// revocation is requested, by [Lock.RequestRevoke] or Curator's Revoker. The cause matches
// [ErrRevoked]. It also applies to the work of a [MultiLock] with this lock as a part.
//
// The hold stays valid until the work returns, so a last [Hold.Commit] can use [Hold.Context].
// Lead then queues again, behind the other candidates. Do returns the work's error, which then
// matches ErrRevoked too unless it is nil.
func WithCancelOnRevoke() LockOption {
	return func(c *lockConfig) error {
		c.cancelsOnRevoke = true
		return nil
	}
}

// WithPriority ranks a candidate for a mutex, from -1,000,000 to 1,000,000. The default is 0, as
// for the candidates of other libraries and of earlier releases.
//
// Every [Lead] of a mutex yields to a candidate of higher priority that has waited for about five
// seconds. It cancels the work's context with the cause [ErrPreempted], keeps the hold until the
// work returns, and queues again. A Lead that is granted ahead of that candidate queues again
// without running its work. Any other waiter is never overtaken, and never yields: one of another
// library, or under [Lock.Do] or [Lock.Lock]. Equal priorities are FIFO.
//
// A candidate with a priority other than 0 proves that it is alive with a second znode, after three
// seconds of waiting, so one that keeps crashing sooner interrupts no leader. One with priority 0
// gives no such proof, and a negative priority yields to its znode after two seconds. So prefer to
// raise priorities. A priority other than 0 cannot be used with [WithCaching] or [CuratorSemaphore].
func WithPriority(priority int) LockOption {
	return func(c *lockConfig) error {
		if priority < -contender.MaxPriority || priority > contender.MaxPriority {
			return lockerr.NewInvalidArgument("the priority is %d; it must be from %d to %d", priority, -contender.MaxPriority, contender.MaxPriority)
		}
		c.Priority = contender.Priority(priority)
		return nil
	}
}

// WithReentry lets a context that derives from a live hold of the same
// client on the path acquire the lock again, with the same token and no network
// call. By default that fails with [ErrReentry].
func WithReentry() LockOption {
	return func(c *lockConfig) error {
		c.isReentrant = true
		return nil
	}
}

// WithCaching keeps the znode of a mutex or a read lock after a release, for up to
// idle, so that the client's next acquire makes no request. The znode is deleted as soon
// as another contender queues, and caching is suspended on a path where that keeps
// happening.
//
// It is not the default, because a process that crashes or is partitioned with an idle
// znode blocks others as a holder does: until its session expires. It cannot be used with
// [WithNodeData], [WithMinInterval], [WithPriority] or [CuratorLatch].
func WithCaching(idle time.Duration) LockOption {
	return func(c *lockConfig) error {
		c.CacheTTL = idle
		if idle <= 0 {
			return lockerr.NewInvalidArgument("the idle time of WithCaching is %v; it must be positive", idle)
		}
		return nil
	}
}

const maxNodeDataBytes = 64 << 10

// WithNodeData sets the data of the lock's znode, such as a leader's address, in up
// to 64 KiB of UTF-8. [Contender.Identity] reports it. The znode then serves only one
// attempt. By default the node data is the client's identity.
func WithNodeData(data string) LockOption {
	return func(c *lockConfig) error {
		c.Data = data
		return checkNodeData("the node data", data, maxNodeDataBytes)
	}
}

// WithMinInterval rejects a grant, with [ErrTooSoon], if the last one under this
// option was less than d ago by ZooKeeper's clock. That applies after its holder has
// exited too, and a rejection does not restart the interval. The time is stored in a
// persistent znode, whose path is the lock's with "%last-grant" appended. The option cannot
// be used in an [All] or [Any] of several locks.
//
// For a scheduled job, choose a third of the period, such as 8 hours for a daily job. A d near
// the period skips a tick after a late run, or on the 23-hour day when daylight saving time
// begins. If the work cannot start, [Hold.ReleaseUnused] keeps the grant from counting.
func WithMinInterval(d time.Duration) LockOption {
	return func(c *lockConfig) error {
		c.MinInterval = d
		if d <= 0 {
			return lockerr.NewInvalidArgument("the interval of WithMinInterval is %v; it must be positive", d)
		}
		return nil
	}
}

const maxClassLength = 64 // in characters

// WithClass names the lock's kind of work in [Stats], such as "order", in up to 64
// printable characters. A client tracks 64 classes separately, and counts any further
// ones as "other".
func WithClass(name string) LockOption {
	return func(c *lockConfig) error {
		c.Class = name
		isUnprintable := func(r rune) bool { return !unicode.IsPrint(r) }
		if name == "" || utf8.RuneCountInString(name) > maxClassLength || !utf8.ValidString(name) || strings.ContainsFunc(name, isUnprintable) {
			return lockerr.NewInvalidArgument("the class name is %.100q; it must be 1 to %d printable characters", name, maxClassLength)
		}
		return nil
	}
}

// WithSlowHoldWarning logs a warning, with the path, the token and the call site, when a hold has
// lasted threshold. It logs each hold once, and does not end it; see [WithMaxHold].
func WithSlowHoldWarning(threshold time.Duration) LockOption {
	return func(c *lockConfig) error {
		c.SlowHoldThreshold = threshold
		if threshold <= 0 {
			return lockerr.NewInvalidArgument("the threshold of WithSlowHoldWarning is %v; it must be positive", threshold)
		}
		return nil
	}
}

package rxlock

import (
	"context"
	"fmt"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/lockerr"
)

// A Lock describes a lock and owns nothing: each acquisition has its own
// [Hold]. It is safe to share, and cheap to create for each call. An invalid
// path or option is reported as the error of each use.
type Lock struct {
	client *Client
	err    *PathError // why the path or the options are invalid, or nil
	cfg    lockConfig
}

type lockConfig struct {
	engine.Spec
	isReentrant     bool
	cancelsOnRevoke bool
	isSemaphore     bool // created by Client.Semaphore; a dialect can give a mutex a permit count too
}

// Mutex describes an exclusive lock. It is also the writer for [Client.ReadLock]
// on the same path.
func (c *Client) Mutex(path string, opts ...LockOption) *Lock {
	return c.newLock(path, contender.Exclusive, opts)
}

// ReadLock describes a lock that readers hold together. Readers and writers
// wait in the same FIFO queue, so writers do not starve.
func (c *Client) ReadLock(path string, opts ...LockOption) *Lock {
	return c.newLock(path, contender.Shared, opts)
}

// Semaphore describes a lock that has up to permits holders, from 1 to 10,000.
//
// Users of the path may give different counts, as in a rolling deploy. A waiter obeys the
// smallest count among its own and those of the holders and waiters ahead of it, so no
// holder has more permits taken beside it than its own count allows.
func (c *Client) Semaphore(path string, permits int, opts ...LockOption) *Lock {
	l := c.newLock(path, contender.Mode(min(max(permits, 1), contender.MaxPermits)), opts)
	if permits < 1 {
		l.setError(lockerr.NewInvalidArgument("a semaphore needs at least 1 permit, not %d", permits))
	} else if permits > contender.MaxPermits {
		l.setError(fmt.Errorf("%w: a semaphore has at most %d permits, not %d", ErrLimit, contender.MaxPermits, permits))
	}
	return l
}

func (c *Client) newLock(path string, mode contender.Mode, opts []LockOption) *Lock {
	l := &Lock{client: c}
	l.cfg.Path = path
	l.cfg.Mode = mode
	l.cfg.isSemaphore = mode.Permits() > 0
	dir, err := resolvePath(c.chroot, path)
	l.cfg.Dir = dir
	l.setError(err)
	for _, opt := range opts {
		if opt == nil {
			l.setError(lockerr.NewInvalidArgument("an option is nil"))
		} else {
			l.setError(opt(&l.cfg))
		}
	}
	if l.err == nil {
		l.cfg.Mode = l.cfg.Dialect.ConvertMode(l.cfg.Mode)
		l.setError(l.cfg.validate())
	}
	return l
}

// setError makes l invalid, unless err is nil.
func (l *Lock) setError(err error) {
	if err != nil {
		l.err = &PathError{Path: l.cfg.Path, Err: err}
	}
}

// validate returns an error if the lock's path, mode and options are incompatible.
func (c *lockConfig) validate() error {
	if queuePath := c.Dialect.GetQueuePath(c.Dir); queuePath != c.Dir {
		if _, err := resolvePath("", queuePath); err != nil {
			return err
		}
	}
	switch {
	case !c.Dialect.Supports(c.Mode):
		return lockerr.NewInvalidArgument("the dialect %v does not support %v", c.Dialect, c.Mode)
	case c.Priority != 0 && c.Mode != contender.Exclusive:
		return lockerr.NewInvalidArgument("WithPriority cannot be used with %v", c.Mode)
	case c.CacheTTL == 0:
	case c.Priority != 0:
		return lockerr.NewInvalidArgument("WithCaching cannot be used with WithPriority, whose znode serves one attempt")
	case c.Dialect.ElectsByNode():
		return lockerr.NewInvalidArgument("WithCaching cannot be used with %v, since an idle znode would be reported as the leader", c.Dialect)
	case c.Mode.Permits() > 0:
		return lockerr.NewInvalidArgument("a semaphore cannot use WithCaching, since an idle znode would take a permit")
	case c.Data != "":
		return lockerr.NewInvalidArgument("WithCaching cannot be used with WithNodeData, whose znode serves one attempt")
	case c.MinInterval > 0:
		return lockerr.NewInvalidArgument("WithCaching cannot be used with WithMinInterval, which needs a request for each grant")
	}
	return nil
}

// Path returns the path as it was given.
func (l *Lock) Path() string { return l.cfg.Path }

// Class returns the name given to [WithClass], or the empty string.
func (l *Lock) Class() string { return l.cfg.Class }

func (l *Lock) wrapError(err error) error { return wrapPathError(l.cfg.Path, err) }

// checkUsable returns why l cannot be used with ctx, or nil.
func (l *Lock) checkUsable(ctx context.Context) error {
	switch {
	case l == nil || l.client == nil:
		return fmt.Errorf("rxlock: %w", lockerr.NewInvalidArgument("the lock is nil, or no client created it"))
	case l.err != nil:
		return l.wrapError(l.err.Err) // a copy, which the caller may modify
	}
	return l.wrapError(lockerr.CheckContext(ctx))
}

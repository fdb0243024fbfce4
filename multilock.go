package rxlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/lockerr"
)

// A MultiLock is several locks as one: it acquires every lock or none. Like a [Lock], it owns
// nothing and is safe to share. Its hold has token 0, and ends when any of its [Hold.Parts]
// does. The shortest [WithMaxWait] among the locks bounds the whole wait.
//
// It waits for one lock at a time, in the byte order of the paths, and meanwhile holds only
// earlier ones. So it cannot deadlock with another MultiLock, whatever their orders, or with
// Curator's InterProcessMultiLock if the list of that has this order. If it loses a lock
// while it waits, it releases the others and starts again.
//
// Locks of one client that are consecutive in that order are requested together, so free locks
// take a few round trips in all. If one is busy, the requests behind it are withdrawn. Events,
// wait hooks and the outcomes in [Stats] omit those requests, but their znodes exist for about a
// round trip, and can fail the TryLock of another caller.
//
// Locks on the same path of one ensemble are merged into the strongest. A semaphore
// that is listed twice fails with [ErrInvalidArgument], because it would be acquired only
// once. If several clients have the same path, a MultiLock asks ZooKeeper whether they share
// an ensemble. If they do not, it may release that path and queue again to avoid a
// deadlock; each such attempt appears in events, wait hooks and [Stats].
type MultiLock struct {
	locks []*Lock // in the caller's order
}

// NewMultiLock combines locks, which may be of any kinds and clients. An empty list or an
// invalid lock is reported as the error of each use.
func NewMultiLock(locks ...*Lock) *MultiLock { return &MultiLock{locks: slices.Clone(locks)} }

// Acquire is [Lock.Acquire] for all the locks.
func (m *MultiLock) Acquire(ctx context.Context) <-chan Acquired {
	return m.acquireAsync(ctx, engine.GetCallSite())
}

func (m *MultiLock) acquireAsync(ctx context.Context, callSite engine.CallSite) <-chan Acquired {
	acquisition, err := m.newAcquisition(ctx, acquireOptions{callSite: callSite})
	if err != nil {
		return newFailedChannel(err)
	}
	return acquireInBackground(ctx, acquisition.run)
}

// Lock is [Lock.Lock] for all the locks. After an error, none is held or queued.
func (m *MultiLock) Lock(ctx context.Context) (*Hold, error) {
	return m.waitForHold(ctx, acquireOptions{callSite: engine.GetCallSite()})
}

// TryLock is Lock, but fails with [ErrBusy] if [Lock.TryLock] would for any of the locks. Of
// several tries for the same free locks exactly one wins. Two whose first locks in path order
// differ can both fail, if they have several others in common.
func (m *MultiLock) TryLock(ctx context.Context) (*Hold, error) {
	return m.waitForHold(ctx, acquireOptions{callSite: engine.GetCallSite(), isTry: true})
}

// Do is [Lock.Do] for all the locks. If one is lost or its client is closed, the work's context
// ends, and no lock is released until the work has returned or a session timeout has passed.
func (m *MultiLock) Do(ctx context.Context, work func(context.Context, *Hold) error) error {
	return runWork(ctx, m, acquireOptions{callSite: engine.GetCallSite().WithFallback(work)}, maskNotAcquired(work))
}

// TryDo is Do, but fails with [ErrBusy] as [MultiLock.TryLock] does.
func (m *MultiLock) TryDo(ctx context.Context, work func(context.Context, *Hold) error) error {
	return runWork(ctx, m, acquireOptions{callSite: engine.GetCallSite().WithFallback(work), isTry: true}, maskNotAcquired(work))
}

func (*MultiLock) wrapError(err error) error { return fmt.Errorf("rxlock: %w", err) }

// checkUsable returns why m cannot be used with ctx, or nil.
func (m *MultiLock) checkUsable(ctx context.Context) error {
	if m == nil {
		return m.wrapError(lockerr.NewInvalidArgument("the multi-lock is nil"))
	}
	return checkLockList(ctx, m.locks)
}

func (m *MultiLock) waitForHold(ctx context.Context, options acquireOptions) (*Hold, error) {
	acquisition, err := m.newAcquisition(ctx, options)
	if err != nil {
		return nil, lockerr.MarkNotAcquired(err)
	}
	state, err := acquisition.run()
	if err != nil {
		return nil, err
	}
	return getPublicHold(state), nil
}

func (m *MultiLock) cancelOnRevoke(h *Hold, cancel context.CancelCauseFunc) {
	for i, l := range m.locks {
		l.cancelOnRevoke(getPublicHold(h.state.GetPart(i)), cancel)
	}
}

// newAcquisition validates m and ctx, and starts the timeout of WithMaxWait.
func (m *MultiLock) newAcquisition(ctx context.Context, options acquireOptions) (*multiAcquisition, error) {
	if err := m.checkUsable(ctx); err != nil {
		return nil, err
	}
	groups, err := groupByPath(m.locks)
	if err != nil {
		return nil, err
	}
	return &multiAcquisition{ctx: ctx, multiLock: m, options: options, groups: groups, deadline: getEarliestDeadline(m.locks)}, nil
}

// getEarliestDeadline returns when the shortest WithMaxWait of locks elapses, or the zero time.
func getEarliestDeadline(locks []*Lock) (earliest time.Time) {
	now := time.Now()
	for _, l := range locks {
		if deadline := now.Add(l.cfg.MaxWait); l.cfg.MaxWait > 0 && (earliest.IsZero() || deadline.Before(earliest)) {
			earliest = deadline
		}
	}
	return earliest
}

// A lockKey identifies one client's queue on one server path.
type lockKey struct {
	client *Client
	dir    string
}

func (l *Lock) getKey() lockKey { return lockKey{l.client, l.cfg.Dir} }

// compareLockOrder is the order in which every process starts to acquire locks. Only
// the order of paths is the same everywhere: a server list does not identify an ensemble.
func compareLockOrder(a, b *Lock) int {
	return cmp.Or(cmp.Compare(a.cfg.Dir, b.cfg.Dir), cmp.Compare(a.client.ensemble, b.client.ensemble))
}

// groupByPath returns a group for each server path, with one lock for each client, all
// in lock order.
func groupByPath(locks []*Lock) ([][]*Lock, error) {
	var groups [][]*Lock
	for _, l := range slices.SortedStableFunc(slices.Values(locks), compareLockOrder) {
		if len(groups) == 0 || groups[len(groups)-1][0].cfg.Dir != l.cfg.Dir {
			groups = append(groups, nil)
		}
		group := groups[len(groups)-1]
		index := slices.IndexFunc(group, func(member *Lock) bool { return member.client == l.client })
		if index < 0 {
			groups[len(groups)-1] = append(group, l)
			continue
		}
		strongest, err := mergeLocks(group[index], l)
		if err != nil {
			return nil, err
		}
		group[index] = strongest
	}
	return groups, nil
}

// mergeLocks returns the lock that covers both a and b, which are on the same
// path of one ensemble. That is a, unless b is stronger.
func mergeLocks(a, b *Lock) (*Lock, error) {
	switch {
	case a.cfg.Data != b.cfg.Data:
		return nil, b.wrapError(lockerr.NewInvalidArgument("it is listed twice, with different WithNodeData"))
	case a.cfg.Dialect != b.cfg.Dialect:
		return nil, b.wrapError(fmt.Errorf("%w: it is listed with %v and with %v", ErrIncompatible, a.cfg.Dialect, b.cfg.Dialect))
	case !a.cfg.Mode.Covers(b.cfg.Mode) && !b.cfg.Mode.Covers(a.cfg.Mode):
		return nil, b.wrapError(fmt.Errorf("%w: it is listed as %v and as %v", ErrIncompatible, a.cfg.Mode, b.cfg.Mode))
	case a.cfg.isSemaphore && b.cfg.isSemaphore:
		return nil, b.wrapError(lockerr.NewInvalidArgument("the semaphore is listed twice, but a multi-lock acquires a path only once"))
	case b.cfg.isSemaphore, !a.cfg.Mode.Covers(b.cfg.Mode): // a semaphore is kept, so that a second one is detected
		return b, nil
	}
	return a, nil
}

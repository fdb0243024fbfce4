package integration

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// testContention makes two rxlock clients, one of them with three workers, compete with writers and
// readers for a counter that only the lock protects.
func (env *testEnv) testContention(writers, readers []locker, opts ...rxlock.LockOption) {
	const roundCount = 25
	checker := &invariantChecker{t: env}
	newCheckedLocker := func(l *rxlock.Lock) locker {
		return func(work func()) error {
			return l.Do(env.ctx, func(_ context.Context, h *rxlock.Hold) error {
				checker.recordHold(h)
				work()
				return nil
			})
		}
	}
	a := newCheckedLocker(env.newClient("A").Mutex(env.path, opts...))
	b := newCheckedLocker(env.newClient("B").Mutex(env.path, opts...))
	writers = append([]locker{a, a, a, b}, writers...)
	lockers := slices.Concat(writers, readers)
	var counter, writerCount atomic.Int64
	write := func() {
		writerCount.Add(1)
		defer writerCount.Add(-1)
		count := counter.Load()
		time.Sleep(2 * time.Millisecond)
		counter.Store(count + 1)
	}
	read := func() {
		count := counter.Load()
		time.Sleep(2 * time.Millisecond)
		assert.Zero(env, writerCount.Load(), "a writer overlaps a reader")
		assert.Equal(env, count, counter.Load(), "a write during a read")
	}
	runConcurrently(env, len(lockers), func(i int) error {
		work := read
		if i < len(writers) {
			work = write
		}
		return repeatUntilError(roundCount, func(int) error { return lockers[i](work) })
	})
	require.EqualValues(env, roundCount*len(writers), counter.Load(), "the shared counter")
}

// testAcquireDuringTightLoop makes another library acquire paths that rxlock created and is locking
// in a tight loop. Each round uses a new path, since the other library may make it persistent.
func (env *testEnv) testAcquireDuringTightLoop(newOtherLocker func(*testEnv) locker, opts ...rxlock.LockOption) {
	a := env.newClient("A")
	base := env.path
	for round := range 15 {
		env.path = fmt.Sprint(base, "-", round)
		withLock := newOtherLocker(env)
		l := a.Mutex(env.path, opts...)
		checker := &invariantChecker{t: env}
		var hasAcquired atomic.Bool
		runConcurrently(env, 2, func(worker int) error {
			if worker == 0 {
				for !hasAcquired.Load() {
					if err := checker.runLockCycle(env.ctx, l, 0); err != nil {
						return err
					}
				}
				return nil
			}
			defer hasAcquired.Store(true)
			assert.True(env, pollUntil(func() bool { return checker.getGrantCount() >= 3 }), "the loop is not running")
			return withLock(func() { assert.Zero(env, a.Stats().Held, "two holders") })
		})
		require.False(env, env.Failed(), "round %d", round)
	}
}

// requireMutualExclusion checks that l and p's lock of that kind exclude each other.
func (env *testEnv) requireMutualExclusion(p *peers.Peer, kind peers.Kind, l *rxlock.Lock) {
	env.Helper()
	h := env.mustLock(l)
	require.ErrorIs(env, p.Lock(kind, env.path, observationPeriod), peers.ErrBusy)
	env.mustRelease(h)
	require.NoError(env, p.Lock(kind, env.path, testTimeout))
	attempt := env.enqueueWaiter(env.ctx, l)
	env.requirePending(attempt)
	require.NoError(env, p.Unlock(env.path))
	env.mustRelease(env.requireGranted(attempt))
}

// requirePeerListed checks Contenders while p holds the lock and rxlock waits.
func (env *testEnv) requirePeerListed(p *peers.Peer, identity string) {
	env.Helper()
	require.NoError(env, p.Lock(peers.Mutex, env.path, testTimeout))
	l := env.newMutex("A")
	attempt := env.enqueueWaiter(env.ctx, l)
	env.requireHolderAndWaiter(l, identity, "A")
	require.NoError(env, p.Unlock(env.path))
	env.mustRelease(env.requireGranted(attempt))
}

// requireHolderAndWaiter checks that l lists a foreign holder and then its own waiter.
func (env *testEnv) requireHolderAndWaiter(l *rxlock.Lock, holder, waiter string) {
	env.Helper()
	actual, err := l.Contenders(env.ctx)
	require.NoError(env, err)
	for i := range actual {
		require.WithinDuration(env, time.Now(), actual[i].Since, testTimeout)
		actual[i].Since = time.Time{}
	}
	nodes := env.listQueue()
	require.Equal(env, []rxlock.Contender{
		{Node: path.Base(nodes[0]), Identity: holder, Held: true},
		{Node: path.Base(nodes[1]), Identity: waiter, Own: true},
	}, actual)
}

func TestZkLockAcquiresDuringATightLoop(t *testing.T) {
	newTestEnv(t).testAcquireDuringTightLoop((*testEnv).newZkLocker)
}

func TestContendersListsZkLock(t *testing.T) {
	env := newTestEnv(t)
	l := env.newMutex("A")
	var attempt <-chan rxlock.Acquired
	require.NoError(t, env.newZkLocker()(func() {
		attempt = env.enqueueWaiter(env.ctx, l)
		env.requireHolderAndWaiter(l, "", "A")
	}))
	env.requireGranted(attempt)
}

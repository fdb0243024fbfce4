package integration

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

var withCaching = rxlock.WithCaching(time.Hour)

// testCachedNodeRecall checks that another library can acquire a lock whose znode rxlock has
// cached, for a mutex and a read lock. It must succeed whether that znode is idle or in a tight
// loop, and never during a hold.
func (env *testEnv) testCachedNodeRecall(newOtherLocker func(*testEnv) locker, opts ...rxlock.LockOption) {
	opts = append(opts, withCaching)
	env.runSubtest("an idle znode", func(env *testEnv) {
		a := env.newClient("A")
		withLock := newOtherLocker(env)
		for _, l := range []*rxlock.Lock{a.Mutex(env.path, opts...), a.ReadLock(env.path, opts...)} {
			env.mustLockAndRelease(l)
			env.waitForQueue("A")
			runConcurrently(env, 1, func(int) error {
				return withLock(func() { assert.ErrorIs(env, l.TryDo(env.ctx, noopWork), rxlock.ErrBusy) })
			})
		}
	})
	for _, newLock := range []func(*rxlock.Client, string, ...rxlock.LockOption) *rxlock.Lock{(*rxlock.Client).Mutex, (*rxlock.Client).ReadLock} {
		env.runSubtest("a tight loop", func(env *testEnv) {
			a := env.newClient("A")
			withLock := newOtherLocker(env)
			withCachedLock := env.newRxlockLocker(newLock(a, env.path, opts...))
			var isPeerHolding, isDone atomic.Bool
			runConcurrently(env, 2, func(worker int) error {
				for worker == 0 && !isDone.Load() {
					if err := withCachedLock(func() {
						assert.False(env, isPeerHolding.Load(), "two holders")
						time.Sleep(100 * time.Microsecond)
					}); err != nil {
						return err
					}
				}
				if worker == 0 {
					return nil
				}
				defer isDone.Store(true)
				return repeatUntilError(8, func(int) error {
					before := a.Stats().Grants
					assert.True(env, pollUntil(func() bool { return a.Stats().Grants > before+10 }), "the loop is not running")
					return withLock(func() {
						isPeerHolding.Store(true)
						defer isPeerHolding.Store(false)
						assert.Zero(env, a.Stats().Held, "two holders")
						time.Sleep(5 * time.Millisecond)
					})
				})
			})
		})
	}
}

func TestZkLockRecallsACachedZnode(t *testing.T) {
	newTestEnv(t).testCachedNodeRecall((*testEnv).newZkLocker)
}

func TestFirstReleaseInteropWithACachedZnode(t *testing.T) {
	env := newTestEnv(t)
	releasePeer := peers.BuildFirstRelease(t).Start(t, env.addr)
	env.testCachedNodeRecall(func(env *testEnv) locker { return env.newPeerLocker(releasePeer.Peer, peers.Mutex) })
	env.runSubtest("tokens increase", func(env *testEnv) {
		l := env.newClient("A").Mutex(env.path, withCaching)
		checker := &mixedHoldChecker{t: env, holderCounts: map[peers.Kind]int{}}
		for range 4 {
			for range 5 {
				checker.runCriticalSection(peers.Mutex, env.mustLockAndRelease(l))
			}
			token, release, err := env.newReleaseAcquirer(releasePeer)(peers.Mutex)
			require.NoError(env, err)
			checker.runCriticalSection(peers.Mutex, token)
			require.NoError(env, release())
		}
	})
	env.runSubtest("the release parses a cached reader's znode as a reader", func(env *testEnv) {
		env.mustLock(env.newClient("A").ReadLock(env.path, withCaching))
		require.NoError(env, releasePeer.Lock(peers.Read, env.path, testTimeout))
		require.NoError(env, releasePeer.Unlock(env.path))
	})
}

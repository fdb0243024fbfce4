package integration

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// An acquireFunc acquires env.path with one version of rxlock, as a lock of the given kind.
type acquireFunc func(kind peers.Kind) (token int64, release func() error, err error)

const permitCount = 2

var permitKind = peers.Permit(permitCount)

func (env *testEnv) newLockOfKind(c *rxlock.Client, kind peers.Kind) *rxlock.Lock {
	switch kind {
	case peers.Read:
		return c.ReadLock(env.path)
	case permitKind:
		return c.Semaphore(env.path, permitCount)
	}
	return c.Mutex(env.path)
}

func (env *testEnv) newCurrentAcquirer(c *rxlock.Client) acquireFunc {
	return func(kind peers.Kind) (int64, func() error, error) {
		h, err := env.newLockOfKind(c, kind).Lock(env.ctx)
		if err != nil {
			return 0, nil, err
		}
		return h.Token(), func() error { return h.Release(env.ctx) }, nil
	}
}

func (env *testEnv) newReleaseAcquirer(p peers.ReleaseClient) acquireFunc {
	return func(kind peers.Kind) (int64, func() error, error) {
		if err := p.Lock(kind, env.path, testTimeout); err != nil {
			return 0, nil, err
		}
		token, err := p.Token(env.path)
		return token, func() error { return p.Unlock(env.path) }, err
	}
}

// A mixedHoldChecker is shared by the holders of one path. It fails the test if incompatible holds
// overlap, or if their tokens are out of order.
type mixedHoldChecker struct {
	t       testing.TB
	counter atomic.Int64 // incremented by a read and a later write, so only the lock protects it

	mu                               sync.Mutex
	holderCounts                     map[peers.Kind]int
	highestToken, lastExclusiveToken int64
}

func (c *mixedHoldChecker) runCriticalSection(kind peers.Kind, token int64) {
	c.mu.Lock()
	c.holderCounts[kind]++
	if kind == peers.Mutex {
		assert.Greater(c.t, token, c.highestToken, "an exclusive hold's token")
		c.lastExclusiveToken = token
	} else {
		assert.Greater(c.t, token, c.lastExclusiveToken, "a shared hold's token")
	}
	c.highestToken = max(c.highestToken, token)
	writers := c.holderCounts[peers.Mutex]
	sharedCount := c.holderCounts[peers.Read] + c.holderCounts[permitKind]
	assert.True(c.t, writers == 0 || writers+sharedCount == 1, "holders: %v", c.holderCounts)
	assert.LessOrEqual(c.t, c.holderCounts[permitKind], permitCount, "permits in use")
	c.mu.Unlock()

	count := c.counter.Load()
	time.Sleep(2 * time.Millisecond)
	if kind == peers.Mutex {
		c.counter.Store(count + 1)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.holderCounts[kind]--
}

// testMixedVersions makes versions[0] create the missing path and hold it until another version has
// queued. Each version then cycles through kinds.
func (env *testEnv) testMixedVersions(versions []acquireFunc, kinds []peers.Kind) {
	const roundCount = 24
	checker := &mixedHoldChecker{t: env, holderCounts: map[peers.Kind]int{}}
	token, release, err := versions[0](kinds[0])
	require.NoError(env, err)
	checker.runCriticalSection(kinds[0], token)
	checker.counter.Store(0)
	var writes atomic.Int64
	runConcurrently(env, len(versions), func(i int) error {
		if i == 0 {
			assert.True(env, pollUntil(func() bool {
				_, parent, err := env.admin.Exists(env.path)
				return err == nil && parent.Cversion > 1
			}), "no other version queued on the new path")
			if err := release(); err != nil {
				return err
			}
		}
		return repeatUntilError(roundCount, func(round int) error {
			kind := kinds[(i+round)%len(kinds)]
			token, release, err := versions[i](kind)
			if err != nil {
				return err
			}
			checker.runCriticalSection(kind, token)
			if kind == peers.Mutex {
				writes.Add(1)
			}
			return release()
		})
	})
	require.Equal(env, writes.Load(), checker.counter.Load(), "the shared counter")
	env.waitForQueue()
}

func TestFirstReleaseInterop(t *testing.T) { testReleaseInterop(t, peers.Format1Release) }

func TestSecondReleaseInterop(t *testing.T) { testReleaseInterop(t, peers.Format2Release) }

func testReleaseInterop(t *testing.T, commit peers.ReleaseCommit) {
	env := newTestEnv(t)
	release := peers.BuildReleaseAt(t, commit)
	firstPeer := release.Start(t, env.addr)
	secondPeer := release.Start(t, env.addr)
	env.testMultiLockInterop(release.Start(t, env.addr).Peer, release.Start(t, env.addr).Peer)

	for name, kinds := range map[string][]peers.Kind{
		"mutexes":             {peers.Mutex},
		"readers and writers": {peers.Mutex, peers.Read, peers.Read},
		"semaphores":          {permitKind, permitKind, permitKind, peers.Mutex}, // the counter needs a writer
	} {
		for creator, first := range map[string]int{"this version": 0, "the release": 2} {
			env.runSubtest(fmt.Sprint(name, " on a path created by ", creator), func(env *testEnv) {
				a := env.newCurrentAcquirer(env.newClient("A"))
				versions := []acquireFunc{a, a, env.newReleaseAcquirer(firstPeer), env.newReleaseAcquirer(secondPeer), env.newCurrentAcquirer(env.newClient("B"))}
				versions[0], versions[first] = versions[first], versions[0]
				env.testMixedVersions(versions, kinds)
			})
		}
	}
	env.runSubtest("mutual exclusion", func(env *testEnv) {
		a := env.newClient("A")
		for _, pair := range [][2]peers.Kind{{peers.Mutex, peers.Mutex}, {peers.Mutex, peers.Read}, {peers.Read, peers.Mutex}} {
			env.requireMutualExclusion(firstPeer.Peer, pair[0], env.newLockOfKind(a, pair[1]))
		}
		require.NoError(env, secondPeer.Lock(permitKind, env.path, testTimeout))
		env.requireMutualExclusion(firstPeer.Peer, permitKind, env.newLockOfKind(a, permitKind))
		require.NoError(env, secondPeer.Unlock(env.path))
	})
	env.runSubtest("readers share the lock", func(env *testEnv) {
		require.NoError(env, firstPeer.Lock(peers.Read, env.path, testTimeout))
		env.mustLock(env.newClient("A").ReadLock(env.path))
		require.NoError(env, secondPeer.Lock(peers.Read, env.path, testTimeout))
		require.NoError(env, firstPeer.Unlock(env.path))
		require.NoError(env, secondPeer.Unlock(env.path))
	})
	// With no waiter between the holds, each version deletes and recreates the path.
	env.runSubtest("tokens increase when the versions alternate", func(env *testEnv) {
		versions := []acquireFunc{env.newCurrentAcquirer(env.newClient("A")), env.newReleaseAcquirer(firstPeer)}
		checker := &mixedHoldChecker{t: env, holderCounts: map[peers.Kind]int{}}
		for i := range 18 {
			token, release, err := versions[i/3%2](peers.Mutex)
			require.NoError(env, err)
			checker.runCriticalSection(peers.Mutex, token)
			require.NoError(env, release())
			if i%9 == 8 {
				env.deleteParent()
			}
		}
	})
	env.runSubtest("the release revokes", func(env *testEnv) {
		h := env.mustLock(env.newMutex("A"))
		require.NoError(env, firstPeer.Revoke(env.path))
		mustReceive(env, h.RevokeRequested(), "the revocation request")
		require.NoError(env, h.Check(), "a revocation request must not end the hold")
	})
	env.runSubtest("the release is revoked", func(env *testEnv) {
		require.NoError(env, firstPeer.Lock(peers.Mutex, env.path, testTimeout))
		a := env.newMutex("A")
		require.NoError(env, a.RequestRevoke(env.ctx))
		require.NoError(env, firstPeer.WaitForRevocation(env.path))
		require.NoError(env, firstPeer.Unlock(env.path))
		env.mustLockAndRelease(a)
	})
	t.Run("PathEscape", func(t *testing.T) {
		texts := []string{
			"", ".", "..", "zookeeper", "a/b", "100%", "%2F", "naïve 日本語", "😀", "\u009f\ue000\ufff0", "\xff\xc3",
			"_c_x-lock-0000000001", "x__lock__1", "__READ__1", "latch-1",
		}
		for b := range 256 {
			texts = append(texts, string([]byte{byte(b)}))
		}
		for _, n := range []int{85, 86, 127, 128, 255, 256, 5000} {
			texts = append(texts, strings.Repeat("x", n), strings.Repeat("/", n), strings.Repeat("é", n))
		}
		for _, text := range texts {
			expected, err := firstPeer.PathEscape(text)
			require.NoError(t, err)
			require.Equal(t, expected, rxlock.PathEscape(text), "%q", text)
		}
	})
}

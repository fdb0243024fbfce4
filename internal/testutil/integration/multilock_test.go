package integration

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// testMultiLockInterop runs a MultiLock against the multi-locks of peers, which acquire one lock at
// a time in path order. Each peer serves one subtest.
func (env *testEnv) testMultiLockInterop(queuedPeer, contendingPeer *peers.Peer) {
	env.runParallelSubtest("a multi-lock holds no later lock while it waits", func(env *testEnv) { env.testMultiLockBehindPeer(queuedPeer) })
	env.runParallelSubtest("multi-locks neither overlap nor deadlock", func(env *testEnv) { env.testMultiLockContention(contendingPeer) })
}

// newMultiLock lists its mutexes in the reverse order of paths.
func newMultiLock(c *rxlock.Client, paths []string) *rxlock.MultiLock {
	var locks []*rxlock.Lock
	for _, path := range slices.Backward(paths) {
		locks = append(locks, c.Mutex(path))
	}
	return rxlock.NewMultiLock(locks...)
}

// The peer is ahead at /y and then needs /z, which is free when the MultiLock requests it.
func (env *testEnv) testMultiLockBehindPeer(peer *peers.Peer) {
	paths := []string{env.path + "/x", env.path + "/y", env.path + "/z"}
	peerPaths := strings.Join(paths[1:], ",")
	env.path = paths[1]
	blockingHold := env.mustLock(env.newMutex("blocker"))
	peerResult := make(chan error, 1)
	go func() { peerResult <- peer.Lock(peers.Multi, peerPaths, testTimeout) }()
	env.waitUntil("the peer has queued", func() bool { return len(env.listQueue()) == 2 })
	result := newMultiLock(env.newClient("A"), paths).Acquire(env.ctx)
	env.waitUntil("the multi-lock has queued", func() bool { return len(env.listQueue()) == 3 })

	env.mustRelease(blockingHold)
	require.NoError(env, mustReceive(env, peerResult, "the peer's grant"))
	env.requirePending(result)
	require.NoError(env, peer.Unlock(peerPaths))
	env.mustRelease(env.requireGranted(result))
}

// Only a deadlock exceeds the timeouts of this test.
func (env *testEnv) testMultiLockContention(peer *peers.Peer) {
	const cycleCount = 25
	var allPaths []string
	isHeld := map[string]*atomic.Bool{}
	for _, name := range []string{"/a", "/b", "/c", "/d", "/e"} {
		allPaths = append(allPaths, env.path+name)
		isHeld[env.path+name] = new(atomic.Bool)
	}
	selectPaths := func() []string {
		paths := slices.Clone(allPaths)
		for range rand.IntN(4) {
			index := rand.IntN(len(paths))
			paths = slices.Delete(paths, index, index+1)
		}
		return paths
	}
	runCriticalSection := func(paths []string) {
		for _, path := range paths {
			assert.False(env, isHeld[path].Swap(true), "two holders of %s", path)
		}
		time.Sleep(2 * time.Millisecond)
		for _, path := range paths {
			isHeld[path].Store(false)
		}
	}
	runPeerCycle := func(int) error {
		paths := selectPaths()
		if err := peer.Lock(peers.Multi, strings.Join(paths, ","), testTimeout); err != nil {
			return err
		}
		runCriticalSection(paths)
		return peer.Unlock(strings.Join(paths, ","))
	}
	clients := []*rxlock.Client{env.newClient("A"), env.newClient("B")}
	runConcurrently(env, 4, func(worker int) error {
		if worker == 0 {
			return repeatUntilError(cycleCount, runPeerCycle)
		}
		return repeatUntilError(cycleCount, func(int) error {
			paths := selectPaths()
			return newMultiLock(clients[worker%2], paths).Do(env.ctx, func(context.Context, *rxlock.Hold) error {
				runCriticalSection(paths)
				return nil
			})
		})
	})
}

package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

func measureLiveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This test measures the whole process, so it is not parallel.
func TestTimedOutAttemptsLeakNothing(t *testing.T) {
	server := zkserver.Start(t)
	env := newTestEnvAt(t, server.Addr())
	h := env.mustLock(env.newMutex("A"))
	b := env.newClient("B")
	// A few workers create many znodes; many workers share them.
	attempt := func(workers, cycleCount int) {
		runConcurrently(t, workers, func(int) error {
			return repeatUntilError(cycleCount, func(int) error {
				ctx, cancel := context.WithTimeout(t.Context(), rand.N(4*time.Millisecond))
				defer cancel()
				if _, err := b.Mutex(env.path).Lock(ctx); !errors.Is(err, context.DeadlineExceeded) {
					return errors.Join(errors.New("the attempt did not time out"), err)
				}
				return nil
			})
		})
		env.waitForQueue("A")
		env.waitUntilIdle(b)
	}
	const workerCount = 50
	attempt(workerCount, 10)
	heap := measureLiveHeap()
	goroutines := runtime.NumGoroutine()
	nodes := b.Stats().NodesCreated

	total := testenv.ChooseSize(10_000, 100_000)
	attempt(1, total/20)
	attempt(workerCount, (total-total/20)/workerCount)

	require.Greater(t, b.Stats().NodesCreated, nodes+10, "too few attempts reached the server")
	assert.Less(t, measureLiveHeap()-heap, int64(256<<10), "bytes retained")
	assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines+5)
	assert.LessOrEqual(t, env.getMetrics(server).WatchCount, int64(4), "each client may watch the holder's znode, and the children")
	require.NoError(t, h.Check())
}

func TestDistinctPathsLeakNoZnodes(t *testing.T) {
	env, server := newTestEnvWithServer(t, zkserver.WithTick(250*time.Millisecond), zkserver.WithConfig("maxSessionTimeout=60000"),
		zkserver.WithJVMFlags("-Dznode.container.checkIntervalMs=500", "-Dznode.container.maxPerMinute=1000000"))
	const anchorCount = 2 // for the ACLs of znodes and of parents
	before := env.getMetrics(server).ZnodeCount + anchorCount
	path := func(owner string, i int) string { return fmt.Sprint("/orders/", i%7, "/", owner, i) }

	var killedPaths []string
	for i := range 20 {
		killedPaths = append(killedPaths, path("killed", i))
	}
	holder := env.startHolder(killedPaths...)
	require.Greater(t, env.getMetrics(server).ZnodeCount, before)
	holder.Kill()

	const workers = 50
	a := env.newClient("A")
	cycleCount := testenv.ChooseSize(500, 100_000) / workers
	runConcurrently(t, workers, func(worker int) error {
		return repeatUntilError(cycleCount, func(i int) error {
			return a.Mutex(path("a", worker*cycleCount+i), rxlock.WithMaxWait(testTimeout)).Do(t.Context(), noopWork)
		})
	})
	env.waitUntil("the znode and watch counts have their initial values", func() bool {
		m := env.getMetrics(server)
		return m.ZnodeCount == before && m.WatchCount == 0
	})
}

// The server sweeps at its default rate, which is far below the rate at which the clients create parents.
func TestSingleUsePathsLeaveBoundedEmptyParents(t *testing.T) {
	env, server := newTestEnvWithServer(t)
	const workersPerClient = 10
	clientCount := testenv.ChooseSize(2, 20)
	var clients []*rxlock.Client
	for i := range clientCount {
		clients = append(clients, env.newClient(fmt.Sprint(i)))
	}
	pathCount := testenv.ChooseSize(2000, 100_000)
	pathsPerWorker := pathCount / (clientCount * workersPerClient)
	runConcurrently(t, clientCount*workersPerClient, func(worker int) error {
		return repeatUntilError(pathsPerWorker, func(i int) error {
			return clients[worker%clientCount].Mutex(fmt.Sprint("/orders/", worker, "-", i)).Do(t.Context(), noopWork)
		})
	})
	emptyCount := env.getMetrics(server).ZnodeCount
	t.Logf("%d paths left %d znodes", pathCount, emptyCount)
	require.Less(t, emptyCount, int64(min(pathCount*9/10, 20_000)))
}

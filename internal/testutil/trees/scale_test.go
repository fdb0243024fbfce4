package trees_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

const holderName = testenv.ForeignPrefix + "lock-0000000000"

func mustApplyOps(env *testenv.Env, ops []any) {
	env.Helper()
	for batch := range slices.Chunk(ops, 1000) {
		require.NoError(env, testenv.GetError(env.GetRawConn().Multi(batch...)))
	}
}

// createHeldLocks creates count locks of another library, whose paths are prefix and an index. The
// returned function deletes them.
func createHeldLocks(env *testenv.Env, prefix string, count int) (deleteLocks func()) {
	var creates, deletes []any
	for i := range count {
		dir := fmt.Sprint(env.Chroot, prefix, i)
		holder := dir + "/" + holderName
		creates = append(creates,
			&zk.CreateRequest{Path: dir, Acl: zk.WorldACL(zk.PermAll)},
			&zk.CreateRequest{Path: holder, Data: []byte("peer"), Acl: zk.WorldACL(zk.PermAll), Flags: zk.FlagEphemeral})
		deletes = append(deletes, &zk.DeleteRequest{Path: holder, Version: -1}, &zk.DeleteRequest{Path: dir, Version: -1})
	}
	mustApplyOps(env, creates)
	return func() { mustApplyOps(env, deletes) }
}

func TestChangeCostsAConstantNumberOfRequests(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		const (
			changeCount    = 50
			heartbeatSlack = 10
		)
		lockCount := testenv.ChooseSize(1_200, 10_000)
		env.CreateZnode("/locks", "")
		createHeldLocks(env, "/locks/", lockCount)
		c, counter := env.MustConnectCounting("watcher")
		readers := []*treeReader{watchTree(env, c, "/"), watchTree(env, c, "/")}
		for _, r := range readers {
			r.waitForCount(lockCount)
		}
		env.Logf("the initial state of %d locks costs %d requests", lockCount, counter.RequestCount.Load())
		require.LessOrEqual(env, int(counter.RequestCount.Load()), 4*lockCount+50)

		requireRequestCount := func(description string, expected int, change func(dir string)) {
			before := counter.RequestCount.Load()
			for i := range changeCount {
				change(fmt.Sprint("/locks/", i))
			}
			env.Sleep(testenv.SettleTime)
			requestCount := int(counter.RequestCount.Load() - before)
			env.Logf("%s: %d requests for %d", description, requestCount, changeCount)
			require.LessOrEqual(env, requestCount, expected*changeCount+heartbeatSlack, description)
		}
		receiveChange := func(dir string) {
			for _, r := range readers {
				require.Equal(env, dir, r.mustReceive().Path)
			}
		}
		addContender := func(dir string) { env.CreateForeignContender(dir + "/" + testenv.ForeignPrefix + "lock-") }
		release := func(dir string) {
			env.DeleteFirstChild(dir)
			receiveChange(dir)
		}
		requireRequestCount("a waiter", 0, addContender)
		requireRequestCount("a handover", 2, release)
		requireRequestCount("a release", 1, release)
		requireRequestCount("an acquisition", 2, func(dir string) {
			addContender(dir)
			receiveChange(dir)
		})
	})
}

func TestIdleWatchScansLargeSubtreesLessOften(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const lockCount = 1_000
		env.CreateZnode("/locks", "")
		createHeldLocks(env, "/locks/", lockCount)
		c, conn := env.MustConnectFaulty("watcher", 0)
		r := watchTree(env, c, "/")
		r.waitForCount(lockCount)
		require.Less(env, env.CountRequests(conn, func() { env.Sleep(4 * testenv.SessionTimeout) }), 100)
		require.InDelta(env, 4*lockCount, env.CountRequests(conn, func() { env.Sleep(2 * testenv.SessionTimeout) }), 100)
		r.requireNoChange()
	})
}

func TestWatchTreeScansAgainAfterMoreEventsThanItCollects(t *testing.T) {
	if !testenv.IsFullSize() {
		t.Skip("requires RXLOCK_FULL_SIZE=1")
	}
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.CreateZnode("/locks", "")
		deleteFirstLock := createHeldLocks(env, "/locks/first", 1)
		c, conn := env.MustConnectFaulty("watcher", 0)
		r := watchTree(env, c, "/")
		r.waitForCount(1)
		resume := conn.Outbound.Stall() // so that a read is in progress
		createHeldLocks(env, "/locks/brief", 70_000)()
		deleteFirstLock()
		createHeldLocks(env, "/locks/last", 1)
		env.Sleep(0)
		require.Less(env, env.CountRequests(conn, func() {
			resume()
			r.waitForOwners(map[string]string{"/locks/last0": "peer"})
		}), 5_000)
	})
}

func measureLiveHeap() int {
	runtime.GC()
	runtime.GC() // the first collection only moves sync.Pool contents to the victim cache
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// The test measures the whole process, so it is not parallel, and its server is another process.
func TestMemoryFollowsTheHeldLocks(t *testing.T) {
	env := newEnvOn(t, zkserver.Start(t))
	lockCount := testenv.ChooseSize(2_000, 10_000)
	c := env.MustConnect("watcher")
	r := watchTree(env, c, "/")
	unread := watchTree(env, c, "/")
	// runRound holds count new locks and releases them. It returns the size of the live heap in between.
	runRound := func(round, count int) (heldBytes int) {
		deleteLocks := createHeldLocks(env, fmt.Sprint("/round", round, "-"), count)
		r.waitForCount(count)
		heldBytes = measureLiveHeap()
		deleteLocks()
		r.waitForCount(0)
		r.leaders = map[string]rxlock.Leader{} // an emptied map keeps its memory
		return heldBytes
	}
	initialBytes := runRound(0, 1)
	heldGrowthBytes := runRound(1, lockCount) - initialBytes
	env.Logf("the heap grows by %d KiB with %d held locks", heldGrowthBytes>>10, lockCount)
	for round := 2; round <= testenv.ChooseSize(2, 10); round++ {
		runRound(round, lockCount)
	}
	// The runtime keeps the descriptors of the goroutines that concurrent requests have used.
	maxGrowthBytes := heldGrowthBytes / testenv.ChooseSize(2, 4)
	env.WaitUntil("the heap to shrink", func() bool { return measureLiveHeap()-initialBytes < maxGrowthBytes })
	env.Logf("after all rounds, it has grown by %d KiB", (measureLiveHeap()-initialBytes)>>10)
	unread.requireNoChange()
}

func TestWatchTreeConvergesUnderRandomChanges(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		const pathCount = 12
		c, p := connectThroughProxy(env)
		r := watchTree(env, c, "/")
		getPath := func(index int) string { return fmt.Sprint("/", index%3, "/", index) }
		var workers sync.WaitGroup
		for worker := range 3 {
			client := env.MustConnect(fmt.Sprint("worker", worker))
			workers.Go(func() {
				for range testenv.ChooseSize(60, 2_000) {
					assert.NoError(env, client.Mutex(getPath(rand.N(pathCount))).Do(env.Ctx, testenv.DoNothing))
					if rand.N(50) == 0 {
						p.ResetConnections()
					}
				}
			})
		}
		done := testenv.RunAsync(func() error {
			workers.Wait()
			return nil
		})
		for len(done) == 0 {
			time.Sleep(time.Millisecond)
			select {
			case change := <-r.changes:
				r.applyChange(change)
			default:
			}
		}
		last := env.MustConnect("last")
		expected := map[string]string{}
		for index := 0; index < pathCount; index += 2 {
			env.MustHold(last.Mutex(getPath(index)))
			expected[getPath(index)] = "last"
		}
		r.waitForOwners(expected)
		r.requireNoChange()
	})
}

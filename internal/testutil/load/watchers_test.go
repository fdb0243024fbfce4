package load_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// eventDeliveryTime exceeds the delay with which package pubsub wakes several hundred readers.
const eventDeliveryTime = 10 * time.Millisecond

// runSeriallyInBubble is testenv.RunInBubble for a test that measures the whole process.
func runSeriallyInBubble(t *testing.T, test func(*testenv.Env)) {
	synctest.Test(t, func(t *testing.T) { test(testenv.NewEmbedded(t)) })
}

func readMemoryStats() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

func TestWatchersOfAnAbsentPathComeAndGoWithFewRequests(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const watcherCount = 200
		c, conn := env.MustConnectFaulty("watcher", 0)
		var cancelFuncs []context.CancelFunc
		joinRequestCount := env.CountRequests(conn, func() {
			for range watcherCount {
				ctx, cancel := env.NewCancelContext()
				cancelFuncs = append(cancelFuncs, cancel)
				testenv.MustReceive(env, c.Mutex("/x").WatchLeader(ctx))
			}
		})
		leaveRequestCount := env.CountRequests(conn, func() {
			for _, cancel := range cancelFuncs {
				cancel()
				env.Sleep(eventDeliveryTime)
			}
		})
		env.Logf("%d watchers join with %d requests, and leave with %d", watcherCount, joinRequestCount, leaveRequestCount)
		require.LessOrEqual(env, joinRequestCount, 3*watcherCount)
		require.Equal(env, 1, leaveRequestCount)
	})
}

func TestWatchersThatJoinTogetherShareTheirReads(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		c, conn := env.MustConnectFaulty("watcher", testenv.SettleTime)
		requestCount := env.CountRequests(conn, func() {
			var channels []<-chan rxlock.Leader
			for range 1000 {
				channels = append(channels, c.Mutex("/x").WatchLeader(env.Ctx))
			}
			for _, leaders := range channels {
				require.Equal(env, "a", testenv.MustReceive(env, leaders).Identity)
			}
		})
		require.LessOrEqual(env, requestCount, 7) // two reads of three requests, and a heartbeat
	})
}

func TestChangeCostsTheSameRequestsForAnyNumberOfWatchers(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		c, conn := env.MustConnectFaulty("watcher", 0)
		var leaderChannels []<-chan rxlock.Leader
		var queueChannels []<-chan []rxlock.Contender
		for range 50 {
			for _, l := range []*rxlock.Lock{c.Mutex("/x"), c.ReadLock("/x"), c.Semaphore("/x", 3)} {
				leaderChannels = append(leaderChannels, l.WatchLeader(env.Ctx))
				queueChannels = append(queueChannels, l.WatchContenders(env.Ctx))
			}
		}
		env.Sleep(eventDeliveryTime)
		requestCount := env.CountRequests(conn, func() {
			env.MustRelease(h)
			env.Sleep(eventDeliveryTime)
		})
		env.Logf("a change of the leader costs %d requests", requestCount)
		require.LessOrEqual(env, requestCount, 3) // a listing for each of two events, and the new leader
		env.RequireGranted(successor)
		for i := range leaderChannels {
			require.Equal(env, "b", testenv.MustReceive(env, leaderChannels[i]).Identity)
			require.Equal(env, []string{"b*"}, testenv.SummarizeQueue(testenv.MustReceive(env, queueChannels[i])))
		}
	})
}

func TestWatcherCostsNoGoroutineAndAtMostTwoKibibytes(t *testing.T) {
	runSeriallyInBubble(t, func(env *testenv.Env) {
		watcherCount := testenv.ChooseSize(2000, 10_000)
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		c := env.MustConnect("watcher")
		synctest.Wait()
		goroutineCount := runtime.NumGoroutine()
		heapBytes := measureLiveHeap()
		stackBytes := int(readMemoryStats().StackInuse)
		ctx, cancel := env.NewCancelContext()
		var channels []<-chan rxlock.Leader
		for range watcherCount {
			channels = append(channels, c.Mutex("/x").WatchLeader(ctx))
		}
		for _, leaders := range channels {
			require.True(env, (<-leaders).Found)
		}
		synctest.Wait()
		bytesPerWatcher := (measureLiveHeap() - heapBytes + int(readMemoryStats().StackInuse) - stackBytes) / watcherCount
		env.Logf("each of %d watchers costs %d bytes", watcherCount, bytesPerWatcher)
		require.LessOrEqual(env, bytesPerWatcher, 2<<10)
		require.Less(env, runtime.NumGoroutine()-goroutineCount, 10)

		cancel()
		for _, leaders := range channels {
			require.Empty(env, testenv.MustDrain(env, leaders))
		}
		env.WaitUntil("the watch's goroutines to exit", func() bool { return runtime.NumGoroutine() <= goroutineCount })
	})
}

func TestWatchEventCostsWorkOnlyForItsOwnPath(t *testing.T) {
	runSeriallyInBubble(t, func(env *testenv.Env) {
		pathCount := testenv.ChooseSize(500, 10_000)
		h := env.MustHold(env.MustConnect("a").Mutex("/x/changing"))
		c, counter := env.MustConnectCounting("watcher")
		leaders := c.Mutex("/x/changing").WatchLeader(env.Ctx)
		testenv.MustReceive(env, leaders)
		measureChanges := func() (requestCount int64, allocationCount uint64) {
			synctest.Wait()
			previousRequestCount := counter.RequestCount.Load()
			previousAllocationCount := readMemoryStats().Mallocs
			for i := range 20 {
				require.NoError(env, h.SetNodeData(env.Ctx, fmt.Sprint(i)))
				testenv.MustReceive(env, leaders)
				synctest.Wait()
			}
			return counter.RequestCount.Load() - previousRequestCount, readMemoryStats().Mallocs - previousAllocationCount
		}
		expectedRequestCount, baselineAllocationCount := measureChanges()

		memoryBytes := measureLiveHeap() + int(readMemoryStats().StackInuse)
		for i := range pathCount {
			testenv.MustReceive(env, c.Mutex(fmt.Sprint("/x/", i)).WatchLeader(env.Ctx))
		}
		synctest.Wait()
		bytesPerPath := (measureLiveHeap() + int(readMemoryStats().StackInuse) - memoryBytes) / pathCount
		requestCount, allocationCount := measureChanges()
		env.Logf("each of %d paths costs %d bytes; 20 changes cost %d requests and %d allocations, against %d allocations with one path",
			pathCount, bytesPerPath, requestCount, allocationCount, baselineAllocationCount)
		require.Less(env, bytesPerPath, 32<<10)
		require.Equal(env, expectedRequestCount, requestCount)
		require.Less(env, allocationCount, baselineAllocationCount*3/2)
	})
}

func TestWatchersThatComeAndGoNeverSeeAnEarlierValue(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x", rxlock.WithNodeData("0")))
		c := env.MustConnect("watcher")
		var writtenVersion atomic.Int64
		var watchers sync.WaitGroup
		defer watchers.Wait()
		defer c.Close() // with watchers that are joining and leaving
		for range 4 {
			watchers.Go(func() {
				for {
					ctx, cancel := env.NewCancelContext()
					minVersion := writtenVersion.Load()
					leader := <-c.Mutex("/x").WatchLeader(ctx)
					cancel()
					if leader.Err != nil {
						assert.ErrorIs(env, leader.Err, rxlock.ErrClosed)
						return
					}
					version, err := strconv.ParseInt(leader.Identity, 10, 64)
					assert.NoError(env, err)
					assert.GreaterOrEqual(env, version, minVersion)
				}
			})
		}
		for version := range int64(200) {
			require.NoError(env, h.SetNodeData(env.Ctx, strconv.FormatInt(version, 10)))
			writtenVersion.Store(version)
		}
	})
}

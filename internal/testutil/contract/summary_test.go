package contract_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestSummarizeQueuesAgreesWithContenders(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		client := env.MustConnect("inspector")
		for i := range 3 {
			other := env.MustConnect(fmt.Sprint("other", i))
			for _, lock := range []*rxlock.Lock{
				other.Mutex("/a"), other.ReadLock("/a/readers"), other.Semaphore("/b/permits", 4, rxlock.WithWeight(2)),
				other.Semaphore("/curator", 2, withCuratorSemaphore), other.Mutex("/kazoo", withKazoo),
			} {
				lock.Acquire(env.Ctx)
				env.WaitUntil("the contender's znode", func() bool { return len(env.GetContenders(lock)) == i+1 })
			}
		}
		env.WaitForChildCount("/curator/locks", 1)
		env.MustHoldAndRelease(client.Mutex("/cached", withCaching))
		env.MustHoldAndRelease(client.Mutex("/free"))
		revoked := env.MustHold(client.Mutex("/revoked"))
		require.NoError(env, client.Mutex("/revoked").RequestRevoke(env.Ctx))
		testenv.MustDrain(env, revoked.RevokeRequested())
		env.WaitUntil("the restored identity", func() bool { return env.GetData("/revoked/"+revoked.Node()) == "inspector" })
		env.CreateZnode("/foreign", "")
		env.CreateForeignContender("/foreign/_c_00000000-0000-0000-0000-000000000000-latch-")

		for _, root := range []string{"/", "/a", "/curator", "/curator/leases", "/free", "/missing"} {
			paths, err := client.Locks(env.Ctx, root)
			require.NoError(env, err)
			var expected []rxlock.QueueSummary
			for _, path := range paths {
				queue := env.GetContenders(client.Mutex(path))
				summary := rxlock.QueueSummary{Path: path, Holder: queue[0]}
				for _, contender := range queue {
					if contender.Held {
						summary.HolderCount++
					} else {
						summary.WaiterCount++
					}
				}
				expected = append(expected, summary)
			}
			summaries, err := client.SummarizeQueues(env.Ctx, root)
			require.NoError(env, err)
			require.Equal(env, expected, summaries.Queues, root)
		}
		require.ErrorIs(env, testenv.GetError(client.SummarizeQueues(env.Ctx, "relative")), rxlock.ErrInvalidPath)
	})
}

func TestSummarizeQueuesCostsNothingForWaiters(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const lockCount = 1100 // more than one batch
		holds, failures := env.AcquirePaths(env.MustConnect("holder"), "/locks/", lockCount)
		require.Empty(env, failures)
		for i := range 20 {
			env.MustEnqueue(env.MustConnect(fmt.Sprint("waiter", i)).Mutex(holds[0].Path()))
		}
		client, counter := env.MustConnectCounting("inspector")
		env.Sleep(testenv.SettleTime)
		counter.RequestCount.Store(0)

		summaries, err := client.SummarizeQueues(env.Ctx, "/locks")
		require.NoError(env, err)
		require.Len(env, summaries.Queues, lockCount)
		require.Equal(env, 1+lockCount, summaries.ListedCount)
		require.Equal(env, 20, summaries.Queues[0].WaiterCount)
		// A listing and a read for each lock, and an exists request that measures each of those.
		require.LessOrEqual(env, counter.RequestCount.Load(), int64(4*lockCount+2))
	})
}

func TestSummarizeQueuesKeepsAQueueWhoseHolderHasJustReleased(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		holder := env.MustConnect("holder")
		holds := []*rxlock.Hold{env.MustHold(holder.Mutex("/busy")), env.MustHold(holder.Mutex("/free"))}
		env.MustEnqueue(env.MustConnect("waiter").Mutex("/busy"))
		zkProxy := proxy.Start(env, env.Addr, proxy.WithFrames())
		client, err := rxlock.Connect(env.Ctx, zkProxy.Addr()+env.Chroot, rxlock.WithLogger(nil))
		require.NoError(env, err)
		defer client.Close()
		zkProxy.InterceptNth(1, proxy.MatchFrames(proxy.Requests, proxy.OpGetData), func(proxy.Frame) proxy.Action {
			for _, hold := range holds {
				assert.NoError(env, hold.Release(env.Ctx))
			}
			return proxy.Forward
		})

		summaries, err := client.SummarizeQueues(env.Ctx, "/")
		require.NoError(env, err)
		expectedHolder := rxlock.Contender{Node: holds[0].Node(), Held: true}
		require.Equal(env, []rxlock.QueueSummary{{Path: "/busy", Holder: expectedHolder, HolderCount: 1, WaiterCount: 1}}, summaries.Queues)
	})
}

package contract_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// runForCachedKinds runs test in a bubble for a mutex, and in another for a read lock.
func runForCachedKinds(t *testing.T, test func(env *testenv.Env, newCachedLock func(*rxlock.Client) *rxlock.Lock)) {
	t.Parallel()
	for name, newLock := range map[string]func(*rxlock.Client, string, ...rxlock.LockOption) *rxlock.Lock{
		"mutex": (*rxlock.Client).Mutex, "reader": (*rxlock.Client).ReadLock,
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				test(env, func(c *rxlock.Client) *rxlock.Lock { return newLock(c, "/x", withCaching) })
			})
		})
	}
}

func TestCachedLockMakesNoRequest(t *testing.T) {
	runForCachedKinds(t, func(env *testenv.Env, newCachedLock func(*rxlock.Client) *rxlock.Lock) {
		c, conn := env.MustConnectFaulty("a", 2*time.Millisecond)
		env.MustHoldAndRelease(newCachedLock(c))
		require.Zero(env, env.CountRequests(conn, func() {
			start := time.Now()
			for range 20 {
				env.MustHoldAndRelease(newCachedLock(c))
				require.NoError(env, newCachedLock(c).Do(env.Ctx, testenv.DoNothing))
				require.NoError(env, newCachedLock(c).TryDo(env.Ctx, testenv.DoNothing))
			}
			require.Zero(env, time.Since(start))
		}))
	})
}

func TestAcquireImmediatelyAfterTheFirstReleaseAddsNoRequest(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.MustHoldAndRelease(env.MustConnect("b").Mutex("/anchors")) // the first lock in a chroot creates the ACL anchors
		for _, roundTrip := range []time.Duration{0, 2 * time.Millisecond, 50 * time.Millisecond} {
			countRequests := func(cycleCount int) int {
				c, conn := env.MustConnectFaulty("a", roundTrip)
				defer c.Close()
				return env.CountRequests(conn, func() {
					for range cycleCount {
						env.MustHoldAndRelease(c.Mutex(fmt.Sprint("/", roundTrip, cycleCount), withCaching))
					}
					require.EqualValues(env, 1, c.Stats().NodesCreated, "at %v", roundTrip)
				})
			}
			require.Equal(env, countRequests(1), countRequests(3), "at %v", roundTrip)
		}
	})
}

func TestCachedZnodeSurvivesAReconnect(t *testing.T) {
	runForCachedKinds(t, func(env *testenv.Env, newCachedLock func(*rxlock.Client) *rxlock.Lock) {
		c, conn := env.MustConnectFaulty("a", 0)
		env.MustHoldAndRelease(newCachedLock(c))
		env.Server.Disconnect("a")
		env.Sleep(2 * time.Second)
		require.Zero(env, env.CountRequests(conn, func() { env.MustHoldAndRelease(newCachedLock(c)) }))
		require.EqualValues(env, 1, c.Stats().NodesCreated)
		env.RequireGranted(env.MustConnect("b").Mutex("/x").Acquire(env.NewTimeoutContext(time.Second)))
	})
}

func TestCachedLockYieldsToAWaiterThatQueuedDuringAnOutage(t *testing.T) {
	runForCachedKinds(t, func(env *testenv.Env, newCachedLock func(*rxlock.Client) *rxlock.Lock) {
		c, conn := env.MustConnectFaulty("a", 0)
		env.MustHoldAndRelease(newCachedLock(c))
		env.MakeUnreachable("a", conn)
		competitor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		env.Sleep(testenv.SettleTime)
		reacquire := newCachedLock(c).Acquire(env.Ctx)
		env.RequireWaiting(competitor, reacquire)
		conn.IsUnreachable.Store(false)
		env.RequireGrantOrder(env.RequireGranted(competitor), reacquire)
	})
}

func TestCachedZnodeIsDeletedAfterItsTTL(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", rxlock.WithCaching(time.Minute))
		for range 3 {
			env.MustHoldAndRelease(l)
			env.Sleep(time.Minute - time.Millisecond)
			require.Len(env, env.GetChildren("/x"), 1)
		}
		env.Sleep(time.Millisecond)
		require.Empty(env, env.GetChildren("/x"))
		env.Sleep(time.Second)
		require.Nil(env, env.GetStat("/x"))
	})
}

func TestCompetitorAcquiresAnIdleLockWithinThreeRoundTrips(t *testing.T) {
	runForCachedKinds(t, func(env *testenv.Env, newCachedLock func(*rxlock.Client) *rxlock.Lock) {
		const roundTrip = 10 * time.Millisecond
		env.CreateZnode("/x", "")
		a, _ := env.MustConnectFaulty("a", roundTrip)
		b, _ := env.MustConnectFaulty("b", roundTrip)
		env.MustHoldAndRelease(b.Mutex("/x")) // so that b has cached the state of the parent
		last := env.MustHoldAndRelease(newCachedLock(a))
		env.Sleep(testenv.SettleTime)
		start := time.Now()
		h := env.MustHold(b.Mutex("/x"))
		require.LessOrEqual(env, time.Since(start), 3*roundTrip)
		require.Greater(env, h.Token(), last)
		env.RequireBusy(newCachedLock(a))
	})
}

func TestTightLoopOnACachedLockDoesNotStarveOtherClients(t *testing.T) {
	runForCachedKinds(t, func(env *testenv.Env, newCachedLock func(*rxlock.Client) *rxlock.Lock) {
		var holderCount atomic.Int64
		a, _ := env.MustConnectFaulty("a", 2*time.Millisecond)
		startAcquireLoops(env, newCachedLock(a), 3, &holderCount)
		competitor := env.MustConnect("b").Mutex("/x")
		for range 5 {
			before := a.Stats().Grants
			env.Sleep(50 * time.Millisecond)
			require.Greater(env, a.Stats().Grants, before)
			h := env.RequireGranted(competitor.Acquire(env.NewTimeoutContext(50 * time.Millisecond)))
			env.Sleep(10 * time.Millisecond)
			require.Zero(env, holderCount.Load())
			env.MustRelease(h)
		}
	})
}

func TestTryLockAcquiresAnIdleCachedLock(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		// TryLock waits three of b's round trips for the recall, so roundTrip must exceed any scheduling delay.
		roundTrip := 400 * time.Millisecond
		a := env.MustConnect("a")
		b, _ := env.MustConnectFaulty("b", roundTrip)
		env.MustHoldAndRelease(a.Mutex("/x", withCaching))
		require.NoError(env, testenv.GetError(b.Mutex("/x").TryLock(env.Ctx)))
	})
}

func TestTryLockOnACachedLock(t *testing.T) {
	runForCachedKinds(t, func(env *testenv.Env, newCachedLock func(*rxlock.Client) *rxlock.Lock) {
		const roundTrip = 10 * time.Millisecond
		a, _ := env.MustConnectFaulty("a", roundTrip)
		b, _ := env.MustConnectFaulty("b", roundTrip)
		for range 6 { // after a failed TryLock, the client precedes the next one with a precheck
			env.MustHoldAndRelease(newCachedLock(a))
			env.Sleep(testenv.SettleTime)
			require.NoError(env, b.Mutex("/x").TryDo(env.Ctx, testenv.DoNothing), "the cached znode is idle")

			h := env.MustHold(newCachedLock(a))
			start := time.Now()
			env.RequireBusy(b.Mutex("/x"))
			require.LessOrEqual(env, time.Since(start), 250*time.Millisecond+5*roundTrip)
			require.NoError(env, h.Check())
			env.MustRelease(h)
			env.Sleep(testenv.SettleTime)
		}
	})
}

func TestCachedZnodeIsNotGrantedWithoutALease(t *testing.T) {
	runForCachedKinds(t, func(env *testenv.Env, newCachedLock func(*rxlock.Client) *rxlock.Lock) {
		l := newCachedLock(env.MustConnect("a"))
		env.MustHoldAndRelease(l)
		env.Sleep(testenv.SettleTime)
		heal := env.Server.Partition("a")
		competitor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		for len(competitor) == 0 {
			if h, err := l.Lock(env.NewTimeoutContext(100 * time.Millisecond)); err == nil {
				env.Sleep(100 * time.Millisecond)
				require.True(env, len(competitor) == 0 || h.Check() != nil, "two holders")
				h.Unlock()
			}
		}
		h := env.RequireGranted(competitor)
		reacquire := l.Acquire(env.Ctx)
		env.RequireWaiting(reacquire)
		heal()
		env.WaitForChildCount("/x", 2)
		env.RequireGrantOrder(h, reacquire)
	})
}

func TestCachedTokensIncreaseBeyondTheGrantLimitOfOneZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		last := int64(0)
		for range 2100 {
			token := env.MustHoldAndRelease(c.Mutex("/x", withCaching))
			require.Greater(env, token, last)
			last = token
		}
		env.Sleep(time.Second)
		require.EqualValues(env, 4, c.Stats().NodesCreated) // the last is the reserve
		require.Greater(env, env.MustHoldAndRelease(env.MustConnect("b").Mutex("/x")), last)
	})
}

func TestIdleZnodeIsNotReportedAsHeldOrLost(t *testing.T) {
	runForCachedKinds(t, func(env *testenv.Env, newCachedLock func(*rxlock.Client) *rxlock.Lock) {
		var log testenv.LogBuffer
		c := env.MustConnect("a", log.WithLogger())
		l := newCachedLock(c)
		events := l.Events(env.Ctx)
		env.RequireEvents(events, rxlock.Idle)
		for _, fault := range []func(){func() { env.DeleteFirstChild("/x") }, func() { env.Server.Expire("a") }} {
			env.MustHoldAndRelease(l)
			require.False(env, env.RequireEvents(events, rxlock.Queued, rxlock.Granted, rxlock.Released)[2].Held)
			env.RequireEvents(l.Events(env.Ctx), rxlock.Idle)
			env.Sleep(time.Second)
			require.Zero(env, c.Stats().Held)
			require.Empty(env, log.String())
			fault()
			env.Sleep(time.Second)
			h := env.MustHold(env.MustConnect("b").Mutex("/x"))
			require.Empty(env, events)
			env.RequireBusy(l)
			env.RequireEvents(events, rxlock.Queued, rxlock.Canceled)
			env.MustRelease(h)
		}
		require.Zero(env, c.Stats().Losses)
		require.Zero(env, c.Stats().HoldTotal)
		require.NotContains(env, log.String(), "lost")
	})
}

func TestContendersMarksACachedZnode(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.MustHoldAndRelease(env.MustConnect("a").ReadLock("/x", withCaching))
		reader := env.MustConnect("b").ReadLock("/x")
		env.MustHold(reader)
		queue := env.GetContenders(reader)
		require.Equal(env, []string{"a*", "b*"}, testenv.SummarizeQueue(queue), "a reader must not recall a cached reader")
		require.True(env, queue[0].Cached)
		require.False(env, queue[1].Cached)
	})
}

func TestIdleZnodesAreEvictedAtTheQuota(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		prefix := "/" + strings.Repeat("x", 990)
		for i := range 980 {
			env.MustHoldAndRelease(c.Mutex(fmt.Sprint(prefix, "a", i), withCaching))
		}
		holds, failures := env.AcquirePaths(c, prefix+"b", 300)
		require.Empty(env, failures)
		require.Len(env, holds, 300)
		require.Empty(env, env.GetChildren(prefix+"a0"), "the oldest idle znode must be evicted")
		require.Len(env, env.GetChildren(prefix+"a979"), 1, "the newest idle znode must remain")
	})
}

func TestCloseDeletesACachedZnode(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHoldAndRelease(c.Mutex("/x", withCaching))
		require.Len(env, env.GetChildren("/x"), 1)
		c.Close()
		require.Empty(env, env.GetChildren("/x"))
	})
}

func TestCachingStopsAfterRepeatedRecallsAndResumesLater(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		a := c.Mutex("/x", withCaching)
		b := env.MustConnect("b").Mutex("/x", withCaching)
		cachedZnodeCount := 0
		for round := range 60 {
			for _, l := range []*rxlock.Lock{a, b} {
				env.MustHoldAndRelease(l)
				env.Sleep(time.Millisecond)
				if round >= 20 {
					cachedZnodeCount += len(env.GetChildren("/x"))
				}
			}
		}
		require.Less(env, cachedZnodeCount, 20, "znodes that were cached after the last 80 grants")
		for range 20 {
			env.MustHoldAndRelease(a)
			env.Sleep(time.Millisecond)
		}
		require.Zero(env, env.CountRequests(conn, func() { env.MustHoldAndRelease(a) }))
	})
}

func TestCachedZnodeIsNotReusedForAnotherMode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		other := env.MustConnect("b").ReadLock("/x")
		env.MustHoldAndRelease(c.ReadLock("/x", withCaching))
		reader := env.MustHold(other)
		writer := c.Mutex("/x", withCaching).Acquire(env.Ctx)
		env.RequireWaiting(writer)
		env.RequireGrantOrder(reader, writer)
		env.MustHold(c.ReadLock("/x", withCaching))
		env.RequireGranted(other.Acquire(env.NewTimeoutContext(time.Second)))
	})
}

func TestCachedLoopDoesNotWaitForItsNextZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 10 * time.Millisecond
		c, _ := env.MustConnectFaulty("a", roundTrip)
		l := c.Mutex("/x", withCaching)
		waitCount := 0
		for range 8 * 1024 {
			start := time.Now()
			env.MustHoldAndRelease(l)
			if time.Since(start) > 0 {
				waitCount++
			}
			time.Sleep(roundTrip / 250)
		}
		require.Equal(env, 2, waitCount, "only the first two znodes are created on demand")
		require.NoError(env, env.MustConnect("b").Mutex("/x").TryDo(env.Ctx, testenv.DoNothing))
		env.WaitForChildCount("/x", 0)
	})
}

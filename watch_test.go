package rxlock_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// waitForLeader receives from leaders until the leader has the given identity. An empty identity means no leader.
func waitForLeader(env *testenv.Env, leaders <-chan rxlock.Leader, identity string) rxlock.Leader {
	env.Helper()
	for {
		leader := testenv.MustReceive(env, leaders)
		require.NoError(env, leader.Err)
		if leader.Identity == identity && leader.Found == (identity != "") {
			return leader
		}
	}
}

// setPermissions gives every identity those permissions on znode, and no others.
func setPermissions(env *testenv.Env, znode string, permissions int32) {
	env.Helper()
	_, err := env.GetRawConn().SetACL(env.Chroot+znode, zk.WorldACL(permissions), -1)
	require.NoError(env, err)
}

func TestWatchLeaderFollowsTheFirstHolder(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		ctx, cancel := env.NewCancelContext()
		l := env.MustConnect("watcher").Mutex("/x")
		leaders := l.WatchLeader(ctx)
		require.Equal(env, rxlock.Leader{}, testenv.MustReceive(env, leaders))
		require.Nil(env, env.GetStat("/"))
		h := env.MustHold(env.MustConnect("a").Mutex("/x", rxlock.WithNodeData("a:80")))
		require.Equal(env, rxlock.Leader{Contender: env.GetContenders(l)[0], Found: true, Token: h.Token()}, testenv.MustReceive(env, leaders))
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		require.NoError(env, h.SetNodeData(env.Ctx, "a:81"))
		require.Equal(env, "a:81", testenv.MustReceive(env, leaders).Identity)
		env.MustRelease(h)
		require.Equal(env, "b", testenv.MustReceive(env, leaders).Identity)
		env.MustRelease(env.RequireGranted(successor))
		require.Equal(env, rxlock.Leader{}, testenv.MustReceive(env, leaders))
		cancel()
		require.Empty(env, testenv.MustDrain(env, leaders))
	})
}

func TestWatchLeaderFollowsOtherLibraries(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/x/nested", "")
		leaders := env.MustConnect("watcher").Mutex("/x").WatchLeader(env.Ctx)
		waitForLeader(env, leaders, "")
		for _, name := range []string{testenv.ForeignPrefix + "lock-", testenv.ForeignPrefix + "latch-", testenv.ForeignPrefix + "__WRIT__", "0123abcd__lock__"} {
			env.CreateForeignContender("/x/" + name)
			leader := waitForLeader(env, leaders, "peer")
			require.Contains(env, leader.Node, name)
			require.NoError(env, env.GetRawConn().Delete(env.Chroot+"/x/"+leader.Node, -1))
			waitForLeader(env, leaders, "")
		}
	})
}

func TestWatchLeaderSendsNoRequestWhenWaitersChange(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("watcher", 0)
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		competitor := env.MustConnect("b").Mutex("/x")
		leaders := c.Mutex("/x").WatchLeader(env.Ctx)
		waitForLeader(env, leaders, "a")
		runWorkload := func() {
			for range 10 {
				env.RequireFailed(competitor.Acquire(env.NewTimeoutContext(30*time.Millisecond)), context.DeadlineExceeded)
				env.WaitForChildCount("/x", 1)
			}
		}
		require.Zero(env, env.CountRequests(conn, runWorkload))
		successor := env.MustEnqueue(env.MustConnect("c").Mutex("/x"))
		require.LessOrEqual(env, env.CountRequests(conn, func() { env.MustRelease(h) }), 3)
		env.RequireGranted(successor)
		waitForLeader(env, leaders, "c")
		require.Zero(env, env.CountRequests(conn, runWorkload))
		require.Empty(env, leaders)
	})
}

func TestWatchLeaderDoesNotPollAnAbsentPath(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("watcher", 0)
		sleepOneMinute := func() { env.Sleep(time.Minute) }
		heartbeatCount := env.CountRequests(conn, sleepOneMinute)
		leaders := c.Mutex("/x/y").WatchLeader(env.Ctx)
		waitForLeader(env, leaders, "")
		require.LessOrEqual(env, env.CountRequests(conn, sleepOneMinute), heartbeatCount+8) // two checks of two requests, and four writes
		env.MustHold(env.MustConnect("a").Mutex("/x/y"))
		env.Sleep(0)
		require.Len(env, leaders, 1)
	})
}

func TestCancelingOneWatcherOfAnAbsentPathKeepsTheOthers(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("watcher").Mutex("/x")
		ctx, cancel := env.NewCancelContext()
		leaving := l.WatchLeader(ctx)
		staying := l.WatchLeader(env.Ctx)
		waitForLeader(env, leaving, "")
		waitForLeader(env, staying, "")
		cancel()
		testenv.MustDrain(env, leaving)
		env.GetContenders(l) // its reply follows the reply to the removal of the watch
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		waitForLeader(env, staying, "a")
	})
}

func TestWatchLeaderSurvivesOutages(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("watcher", 0)
		a := env.MustConnect("a")
		leaders := c.Mutex("/x").WatchLeader(env.Ctx)
		h := env.MustHold(a.Mutex("/x"))
		waitForLeader(env, leaders, "a")
		for _, outage := range []time.Duration{time.Second, 3 * testenv.SessionTimeout} {
			env.MakeUnreachable("watcher", conn)
			require.True(env, testenv.MustReceive(env, leaders).Stale)
			env.MustRelease(h)
			h = env.MustHold(a.Mutex("/x", rxlock.WithNodeData(outage.String())))
			env.Sleep(outage)
			conn.IsUnreachable.Store(false)
			require.Equal(env, outage.String(), testenv.MustReceive(env, leaders).Identity)
		}
		env.Server.Expire("watcher")
		env.Sleep(5 * time.Second)
		require.False(env, testenv.MustReceive(env, leaders).Stale)
		c.Close()
		require.ErrorIs(env, testenv.MustReceive(env, leaders).Err, rxlock.ErrClosed)
		require.Empty(env, testenv.MustDrain(env, leaders))
	})
}

func TestSlowWatcherGetsTheLatestLeader(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		leaders := env.MustConnect("watcher").Mutex("/x").WatchLeader(env.Ctx)
		for _, name := range []string{"first", "second"} {
			h := env.MustHold(c.Mutex("/x", rxlock.WithNodeData(name)))
			env.Sleep(testenv.SettleTime)
			env.MustRelease(h)
		}
		env.MustHold(c.Mutex("/x"))
		env.Sleep(testenv.SettleTime)
		require.Equal(env, "a", testenv.MustReceive(env, leaders).Identity)
	})
}

func TestWatchLeaderNeverReportsTheRevokeMarkerAsIdentity(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		slow, _ := env.MustConnectFaulty("a", 20*time.Millisecond)
		env.MustHold(slow.Mutex("/x"))
		l := env.MustConnect("watcher").Mutex("/x")
		leaders := l.WatchLeader(env.Ctx)
		waitForLeader(env, leaders, "a")
		require.NoError(env, l.RequestRevoke(env.Ctx))
		leader := testenv.MustReceive(env, leaders)
		require.Equal(env, "a", leader.Identity)
		require.True(env, leader.Revoked)
	})
}

// The server drops the watch events of a znode that the watcher may no longer read.
func TestWatchLeaderSurvivesAChangeOfTheLeadersACL(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		leaders := env.MustConnect("watcher").Mutex("/x").WatchLeader(env.Ctx)
		waitForLeader(env, leaders, "a")
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		_, err := env.GetRawConn().SetACL(env.Chroot+"/x/"+h.Node(), zk.WorldACL(zk.PermAdmin), -1)
		require.NoError(env, err)
		h.Unlock()
		env.RequireGranted(successor)
		waitForLeader(env, leaders, "b")
	})
}

func TestWatchContendersFollowsEachChange(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		ctx, cancel := env.NewCancelContext()
		queues := env.MustConnect("observer").Mutex("/x").WatchContenders(ctx)
		requireNext := func(expected ...string) {
			env.Helper()
			require.Equal(env, expected, testenv.SummarizeQueue(testenv.MustReceive(env, queues)))
		}
		requireNext()
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		requireNext("a*")
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		requireNext("a*", "b")
		env.MustRelease(h)
		requireNext("b*")
		env.MustRelease(env.RequireGranted(successor))
		requireNext()
		cancel()
		require.Empty(env, testenv.MustDrain(env, queues))
	})
}

func TestWatchContendersSurvivesFaultsAndADeletedPath(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		observer := env.MustConnect("observer")
		l := env.MustConnect("a").Mutex("/x")
		queues := observer.Mutex("/x").WatchContenders(env.Ctx)
		require.Empty(env, testenv.MustReceive(env, queues))
		for _, fault := range []func(string){env.Server.Disconnect, env.Server.Expire} {
			h := env.MustHold(l)
			require.Equal(env, []string{"a*"}, testenv.SummarizeQueue(testenv.MustReceive(env, queues)))
			fault("observer")
			env.Sleep(testenv.SettleTime)
			env.MustRelease(h)
			require.Empty(env, testenv.MustReceive(env, queues))
			env.DeleteParent("/x")
		}
		observer.Close()
		require.Empty(env, testenv.MustDrain(env, queues))
	})
}

func TestSlowWatcherGetsTheLatestQueue(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		queues := env.MustConnect("observer").Mutex("/x").WatchContenders(env.Ctx)
		env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		env.MustRelease(h)
		env.Sleep(testenv.SettleTime)
		require.Equal(env, []string{"b*"}, testenv.SummarizeQueue(testenv.MustReceive(env, queues)))
	})
}

func TestPartitionedWatchersYieldStaleAndThenTheCurrentValue(t *testing.T) {
	// The second partition starts just before the periodic check, which then gets no reply.
	for _, delay := range []time.Duration{time.Second, testenv.SessionTimeout - time.Second} {
		t.Run(delay.String(), func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				env.MustHold(env.MustConnect("a").Mutex("/x"))
				l := env.MustConnect("watcher").Mutex("/x")
				leaders := l.WatchLeader(env.Ctx)
				queues := l.ContendersObservable().Observe(rxgo.WithContext(env.Ctx))
				lists := l.WatchContenders(env.Ctx)
				leader := testenv.MustReceive(env, leaders)
				queue := testenv.MustReceive(env, queues).V.(rxlock.Queue)
				testenv.MustReceive(env, lists)
				env.Sleep(delay)

				heal := env.Server.Partition("watcher")
				start := time.Now()
				require.Equal(env, rxlock.Leader{Contender: leader.Contender, Found: true, Stale: true, Token: leader.Token}, testenv.MustReceive(env, leaders))
				require.Equal(env, rxlock.Queue{Contenders: queue.Contenders, Stale: true}, testenv.MustReceive(env, queues).V)
				require.Less(env, time.Since(start), testenv.SessionTimeout)
				lateLeaders := l.WatchLeader(env.Ctx)
				env.Sleep(2 * testenv.SessionTimeout)
				require.Empty(env, leaders, "Stale is yielded once")
				require.Empty(env, lateLeaders)

				heal()
				require.Equal(env, leader, testenv.MustReceive(env, leaders))
				require.Equal(env, leader, testenv.MustReceive(env, lateLeaders))
				require.Equal(env, queue, testenv.MustReceive(env, queues).V)
				env.Sleep(testenv.SettleTime)
				require.Empty(env, lists, "the queue has not changed")
			})
		})
	}
}

func TestWatchersShareOneQuorumCheck(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		client, counter := env.MustConnectCounting("watcher")
		countWrites := func() int64 {
			before := counter.WriteCount.Load()
			env.Sleep(2 * testenv.SessionTimeout)
			return counter.WriteCount.Load() - before
		}
		ctx, cancel := context.WithCancel(env.Ctx)
		for range 1000 {
			testenv.MustReceive(env, client.Mutex("/x").WatchLeader(ctx))
		}
		require.EqualValues(env, 4, countWrites())
		cancel()
		require.Zero(env, countWrites())
	})
}

func TestWatcherOfAnAbsentPathDetectsAnUnreadableLeader(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.CreateZnode("/", "")
		follower := env.MustConnect("watcher")
		private := env.MustConnect("a", rxlock.WithDigestAuth("user", "secret"))
		startWatch := func(path string) <-chan rxlock.Leader {
			leaders := follower.Mutex(path).WatchLeader(env.Ctx)
			require.Equal(env, rxlock.Leader{}, testenv.MustReceive(env, leaders))
			return leaders
		}

		leaders := startWatch("/private")
		queues := follower.Mutex("/private").ContendersObservable().Observe(rxgo.WithContext(env.Ctx))
		require.Equal(env, rxlock.Queue{}, testenv.MustReceive(env, queues).V)
		start := time.Now()
		env.MustHold(private.Mutex("/private"))
		require.ErrorIs(env, testenv.MustReceive(env, leaders).Err, rxlock.ErrPermission)
		require.ErrorIs(env, testenv.MustReceive(env, queues).V.(rxlock.Queue).Err, rxlock.ErrPermission)
		require.LessOrEqual(env, time.Since(start), testenv.SessionTimeout)

		// The event of this path's creation is dropped too, but the path then becomes readable.
		leaders = startWatch("/opened")
		h := env.MustHold(private.Mutex("/opened"))
		require.NoError(env, env.GetRawConn().AddAuth("digest", []byte("user:secret")))
		_, err := env.GetRawConn().SetACL(env.Chroot+"/opened", zk.WorldACL(zk.PermAll), -1)
		require.NoError(env, err)
		require.Equal(env, h.Node(), testenv.MustReceive(env, leaders).Node)
	})
}

// No watch reports a change of a waiter's data or of an ACL, so a cached value would be false.
func TestLateWatcherStartsFromTheServersState(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		l := env.MustConnect("watcher").Mutex("/x")
		waitForLeader(env, l.WatchLeader(env.Ctx), "a")
		waiter := testenv.MustReceive(env, l.WatchContenders(env.Ctx))[1]
		for i := range 20 {
			data := strconv.Itoa(i)
			require.NoError(env, h.SetNodeData(env.Ctx, data))
			require.Equal(env, data, testenv.MustReceive(env, l.WatchLeader(env.Ctx)).Identity)
			_, err := env.GetRawConn().Set(env.Chroot+"/x/"+waiter.Node, []byte(data), -1)
			require.NoError(env, err)
			require.Equal(env, data, testenv.MustReceive(env, l.WatchContenders(env.Ctx))[1].Identity)
		}
	})
}

func TestLateWatcherGetsTheCurrentPermission(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/x", "")
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		l := env.MustConnect("watcher").Mutex("/x")
		early := l.WatchLeader(env.Ctx)
		waitForLeader(env, early, "a")
		setPermissions(env, "/x", zk.PermAll&^zk.PermRead)
		for _, leaders := range []<-chan rxlock.Leader{l.WatchLeader(env.Ctx), early} {
			require.ErrorIs(env, testenv.MustReceive(env, leaders).Err, rxlock.ErrPermission)
			require.Empty(env, testenv.MustDrain(env, leaders))
		}
		setPermissions(env, "/x", zk.PermAll)
		waitForLeader(env, l.WatchLeader(env.Ctx), "a")
	})
}

func TestWatcherGetsNoResultOfAReadThatPrecedesIt(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.CreateZnode("/x", "")
		c, conn := env.MustConnectFaulty("watcher", 0)
		setPermissions(env, "/x", zk.PermAdmin)
		resume := conn.Inbound.Stall()
		early := c.Mutex("/x").WatchLeader(env.Ctx)
		env.Sleep(0) // the server has rejected the listing
		setPermissions(env, "/x", zk.PermAll)
		late := c.Mutex("/x").WatchLeader(env.Ctx)
		resume()
		require.ErrorIs(env, testenv.MustReceive(env, early).Err, rxlock.ErrPermission)
		require.Equal(env, rxlock.Leader{}, testenv.MustReceive(env, late))
	})
}

func TestWatchersShareNoSliceAndDoNotWaitForEachOther(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		l := env.MustConnect("watcher").Mutex("/x")
		l.WatchContenders(env.Ctx) // never read
		l.ContendersObservable().Observe(rxgo.WithContext(env.Ctx))
		first := l.WatchContenders(env.Ctx)
		second := l.WatchContenders(env.Ctx)
		testenv.MustReceive(env, first)
		testenv.MustReceive(env, second)
		for _, identity := range []string{"b", "c", "d", "e"} {
			require.NoError(env, h.SetNodeData(env.Ctx, identity))
			for _, queues := range []<-chan []rxlock.Contender{first, second} {
				queue := testenv.MustReceive(env, queues)
				require.Equal(env, identity, queue[0].Identity)
				queue[0].Identity = "modified"
			}
		}
	})
}

func TestWatchLeaderReadsNoDataOfWaiters(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		addWaiters := func() {
			for range 20 {
				env.CreateForeignContender("/x/" + testenv.ForeignPrefix + "lock-")
			}
		}
		addWaiters()
		c, conn := env.MustConnectFaulty("watcher", 0)
		startLeaderWatch := func() { waitForLeader(env, c.Mutex("/x").WatchLeader(env.Ctx), "a") }
		require.Equal(env, 3, env.CountRequests(conn, startLeaderWatch))

		ctx, cancel := env.NewCancelContext()
		require.Len(env, testenv.MustReceive(env, c.Mutex("/x").WatchContenders(ctx)), 21)
		require.Equal(env, 3, env.CountRequests(conn, startLeaderWatch))
		cancel()
		require.LessOrEqual(env, env.CountRequests(conn, addWaiters), 1) // the watch on the children fires once more
	})
}

func TestJoiningWatchersDoNotPostponeThePeriodicCheck(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").ReadLock("/x"))
		h := env.MustHold(env.MustConnect("b").ReadLock("/x"))
		l := env.MustConnect("watcher").Mutex("/x")
		queues := l.WatchContenders(env.Ctx)
		testenv.MustReceive(env, queues)
		setPermissions(env, "/x/"+h.Node(), zk.PermAdmin)
		for range 5 {
			waitForLeader(env, l.WatchLeader(env.Ctx), "a")
			env.Sleep(testenv.SessionTimeout / 4)
		}
		require.Len(env, queues, 1)
		require.Empty(env, (<-queues)[1].Identity)
	})
}

// The server has one watch on the holder's znode for the watcher and the waiter.
func TestLeavingWatcherDoesNotDelayAWaiterOfItsClient(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		l := env.MustConnect("b").Mutex("/x")
		waiter := env.MustEnqueue(l)
		ctx, cancel := env.NewCancelContext()
		waitForLeader(env, l.WatchLeader(ctx), "a")
		env.Sleep(2 * time.Second)
		cancel()
		env.Sleep(0)
		start := time.Now()
		env.MustRelease(h)
		env.RequireGranted(waiter)
		require.Less(env, time.Since(start), testenv.SettleTime)
	})
}

// The names of Curator's leases show no permit count, so it is that of each watcher's Lock.
func TestWatchersOfOnePathKeepTheirOwnPermitCounts(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.CreateZnode("/x/leases", "")
		for range 3 {
			env.CreateForeignContender("/x/leases/" + testenv.ForeignPrefix + "lease-")
		}
		c := env.MustConnect("watcher")
		twoPermits := c.Semaphore("/x", 2).WatchContenders(env.Ctx)
		threePermits := c.Semaphore("/x", 3).WatchContenders(env.Ctx)
		require.Equal(env, []string{"peer*", "peer*", "peer"}, testenv.SummarizeQueue(testenv.MustReceive(env, twoPermits)))
		require.Equal(env, []string{"peer*", "peer*", "peer*"}, testenv.SummarizeQueue(testenv.MustReceive(env, threePermits)))
	})
}

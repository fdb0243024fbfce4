package shards_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestSetShardsChangesARunningGroup(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		f := newFixture(env)
		f.startThreeMembers()
		f.setShards(makeShardNames(0, 64))
		require.Equal(env, 52, f.waitUntilBalanced(64, 3))
		f.setShards(makeShardNames(0, 65))
		require.Equal(env, 1, f.waitUntilBalanced(65, 3))
		f.setShards(makeShardNames(0, 64))
		require.Zero(env, f.waitUntilBalanced(64, 3))
		f.setShards(nil)
		f.waitUntilBalanced(0, 3)
		f.setShards([]string{"", "..", "%group", "%shards", "\xff\n", strings.Repeat("x", 300)})
		f.waitUntilBalanced(6, 3)
		f.requireAssignmentMatches()
	})
}

func TestMembersIdleUntilTheListIsSet(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		f := newFixture(env)
		f.startMember("a")
		f.startMember("b")
		env.WaitForChildCount(queuePath, 2)
		f.setShards(nil)
		require.Nil(env, env.GetStat(listPath))
		f.setShards(makeShardNames(0, 4))
		f.waitUntilBalanced(4, 2)
	})
}

func TestSettingTheSameListWritesNothing(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		f := newFixture(env)
		var results []<-chan error
		for i := range 5 {
			group := env.MustConnect(fmt.Sprint(i)).ShardGroup(groupPath)
			results = append(results, testenv.RunAsync(func() error { return group.SetShards(env.Ctx, []string{"a", "b"}) }))
		}
		for _, result := range results {
			require.NoError(env, testenv.MustReceive(env, result))
		}
		require.Zero(env, env.GetStat(listPath).Version, "concurrent calls must write once")

		env.MustHold(env.MustConnect("blocker").Mutex(listPath + "-lock")) // so no call can write
		shards := []string{"b", "a", "b"}
		require.NoError(env, f.group.SetShards(env.NewTimeoutContext(testenv.TestTimeout), shards))
		require.Zero(env, env.GetStat(listPath).Version)
		require.Equal(env, []string{"b", "a", "b"}, shards)
	})
}

func TestLoadsFollowCapacities(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 60)
		f.startMember("a")
		f.startMember("b", rxlock.WithCapacity(2))
		env.Sleep(time.Second)
		shardCounts, _ := f.collectShardCounts()
		require.Equal(env, map[string]int{"a": 20, "b": 40}, shardCounts)
		f.startMember("c", rxlock.WithCapacity(3))
		env.Sleep(time.Second)
		shardCounts, moveCount := f.collectShardCounts()
		require.Equal(env, map[string]int{"a": 10, "b": 20, "c": 30}, shardCounts)
		require.Equal(env, 30, moveCount)
	})
}

func TestSlowShardDelaysOnlyItself(t *testing.T) {
	t.Parallel()
	shards := makeShardNames(0, 6)
	for name, start := range map[string]func(f *fixture, identity string) func(){
		"Run": func(f *fixture, identity string) func() { return f.startMember(identity) },
		"Spread": func(f *fixture, identity string) func() {
			return f.startSpread(identity, f.MustConnect(identity), shards)
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				f := newGroupFixture(env, len(shards))
				f.stopDelayByShard = map[string]time.Duration{shards[0]: 5 * time.Second}
				stopFuncs := map[string]func(){"a": start(f, "a"), "b": start(f, "b")}
				f.waitUntilBalanced(6, 2)
				slowMember := f.getOwners()[shards[0]]
				go stopFuncs[slowMember]()
				env.Sleep(time.Second)
				shardCounts, _ := f.collectShardCounts()
				require.Len(env, f.getOwners(), 6)
				require.Equal(env, 1, shardCounts[slowMember])
				env.Sleep(4 * time.Second)
				f.requireBalanced(6, 1)
			})
		})
	}
}

func TestShardThatReturnsWhileDrainingRunsOnce(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 1)
		f.stopDelay = 5 * time.Second
		f.startMember("a")
		f.requireBalanced(1, 1)
		for _, shardCount := range []int{0, 1, 0, 1} {
			f.setShards(makeShardNames(0, shardCount))
			env.Sleep(time.Second)
		}
		env.Sleep(f.stopDelay)
		_, moveCount := f.requireBalanced(1, 1)
		require.Equal(env, 1, moveCount)
	})
}

func TestContendersShowMembersByIdentity(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		newFixture(env).startThreeMembers(rxlock.WithMemberData("address"))
		queue := env.MustConnect("inspector").Mutex(queuePath)
		require.Equal(env, []string{"a*", "b", "c"}, testenv.SummarizeQueue(env.GetContenders(queue)))
		require.Equal(env, []string{"a*", "b", "c"}, testenv.SummarizeQueue(testenv.MustReceive(env, queue.WatchContenders(env.Ctx))))
	})
}

func TestRunLeavesOnlyTheList(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		f.stopDelay = time.Second
		for _, stop := range f.startThreeMembers(rxlock.WithRebalanceDelay(time.Hour)) {
			stop()
		}
		require.Empty(env, f.getOwners())
		env.Sleep(3 * testenv.ContainerCheckInterval)
		require.Equal(env, []string{"%shards"}, env.GetChildren(groupPath))
	})
}

func TestCloseEndsRunAfterItsWorks(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 6)
		f.stopDelay = 100 * time.Millisecond
		var failures failureRecorder
		var clients []*rxlock.Client
		var results []<-chan error
		for i, identity := range []string{"coordinator", "waiter"} {
			c := env.MustConnect(identity)
			clients = append(clients, c)
			results = append(results, testenv.RunAsync(func() error {
				return c.ShardGroup(groupPath, failures.withHandler()).Run(env.Ctx, f.newTrackedWork(identity))
			}))
			f.requireBalanced(6, i+1)
		}
		f.startMember("survivor")
		f.requireBalanced(6, 3)
		for _, i := range []int{1, 0} {
			clients[i].Close()
			err := testenv.MustReceive(env, results[i])
			require.ErrorIs(env, err, rxlock.ErrClosed)
			requireGroupPath(env, err)
			f.requireBalanced(6, i+1)
		}
		require.Empty(env, failures.list())
		closed := clients[0].ShardGroup(groupPath)
		require.ErrorIs(env, closed.Run(env.Ctx, waitForCancel), rxlock.ErrClosed)
		require.ErrorIs(env, closed.SetShards(env.Ctx, nil), rxlock.ErrClosed)
		require.ErrorIs(env, testenv.MustReceive(env, closed.WatchAssignment(env.Ctx)).Err, rxlock.ErrClosed)
	})
}

func TestGroupChecksItsInput(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		requireUnusable := func(ctx context.Context, g *rxlock.ShardGroup, expected error) {
			env.Helper()
			require.ErrorIs(env, g.SetShards(ctx, []string{"a"}), expected)
			err := g.Run(ctx, waitForCancel)
			require.ErrorIs(env, err, expected)
			require.ErrorIs(env, err, rxlock.ErrNotAcquired)
			values := testenv.MustDrain(env, g.WatchAssignment(ctx))
			require.Len(env, values, 1)
			require.ErrorIs(env, values[0].Err, expected)
		}
		for _, opt := range []rxlock.ShardGroupOption{
			nil, rxlock.WithCapacity(0), rxlock.WithCapacity(1_000_001), rxlock.WithErrorHandler(nil),
			rxlock.WithMemberData("\xff"), rxlock.WithMemberData(strings.Repeat("x", 1025)),
			rxlock.WithRebalanceDelay(-1), rxlock.WithRebalanceDelay(25 * time.Hour),
			rxlock.WithShardLockOptions(nil), rxlock.WithShardLockOptions(rxlock.WithMaxWait(0)),
		} {
			requireUnusable(env.Ctx, c.ShardGroup(groupPath, opt), rxlock.ErrInvalidArgument)
		}
		var nilCtx context.Context
		requireUnusable(nilCtx, c.ShardGroup(groupPath), rxlock.ErrInvalidArgument)
		requireUnusable(env.Ctx, nil, rxlock.ErrInvalidArgument)
		requireUnusable(env.Ctx, new(rxlock.ShardGroup), rxlock.ErrInvalidArgument)
		for _, path := range []string{"", "/", "x", "/x/"} {
			requireUnusable(env.Ctx, c.ShardGroup(path), rxlock.ErrInvalidPath)
		}
		require.ErrorIs(env, c.ShardGroup(groupPath).Run(env.Ctx, nil), rxlock.ErrInvalidArgument)
		require.Nil(env, env.GetStat(groupPath))
	})
}

func TestSetShardsRejectsAListOverTheLimits(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		require.ErrorIs(env, f.group.SetShards(env.Ctx, makeShardNames(0, 50_001)), rxlock.ErrLimit)
		var incompressible []string
		for range 8000 {
			incompressible = append(incompressible, rand.Text()+rand.Text()+rand.Text()+rand.Text()+rand.Text())
		}
		err := f.group.SetShards(env.Ctx, incompressible)
		require.ErrorIs(env, err, rxlock.ErrLimit)
		requireGroupPath(env, err)
		require.Nil(env, env.GetStat(listPath))
	})
}

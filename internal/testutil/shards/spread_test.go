package shards_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestSpreadBalancesShards(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		f := newFixture(env)
		shards := makeShardNames(0, 10)
		stop := f.startSpread("a", env.MustConnect("a"), shards)
		f.waitUntilBalanced(10, 1)
		shuffled := append(makeShardNames(5, 10), makeShardNames(0, 7)...)
		b := env.MustConnect("b")
		f.startSpread("b", b, shuffled)
		f.startSpread("also on b", b, shards)
		f.waitUntilBalanced(10, 3)
		stop()
		f.waitUntilBalanced(10, 2)
	})
}

func TestSpreadRebalancesManyShardsWithinASecond(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const memberCount = 20
		f := newFixture(env)
		shards := makeShardNames(0, testenv.ChooseSize(200, 1000))
		var stopFuncs []func()
		addMember := func(name string) {
			c, _ := env.MustConnectFaulty(name, 2*time.Millisecond)
			stopFuncs = append(stopFuncs, f.startSpread(name, c, shards))
		}
		clients := make([]*rxlock.Client, memberCount-1)
		for i := range clients {
			clients[i], _ = env.MustConnectFaulty(fmt.Sprint(i), 2*time.Millisecond)
		}
		for i, c := range clients {
			stopFuncs = append(stopFuncs, f.startSpread(fmt.Sprint(i), c, shards))
		}
		f.requireBalanced(len(shards), memberCount-1)
		addMember("new member")
		shardCounts, moveCount := f.requireBalanced(len(shards), memberCount)
		require.Equal(env, shardCounts["new member"], moveCount)

		env.Server.Expire("3")
		stopFuncs[3]()
		_, moveCount = f.requireBalanced(len(shards), memberCount-1)
		require.Equal(env, shardCounts["3"], moveCount)
	})
}

func TestSpreadMovesTheFewestShards(t *testing.T) {
	t.Parallel()
	for seed, count := range []int{3, 17, 40} {
		t.Run(fmt.Sprint(count, " shards"), func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				f := newFixture(env)
				shards := makeShardNames(0, count)
				random := rand.New(rand.NewPCG(uint64(seed), 1))
				f.stopDelay = 100 * time.Millisecond
				stopFuncs := map[string]func(){}
				shardCounts := map[string]int{}
				for step := range 16 {
					name := fmt.Sprint("m", step)
					minMoveCount := 0
					if len(stopFuncs) < 3 || len(stopFuncs) < 7 && random.IntN(2) == 0 {
						c, _ := env.MustConnectFaulty(name, time.Duration(random.IntN(20))*time.Millisecond)
						stopFuncs[name] = f.startSpread(name, c, shards)
						minMoveCount = count / len(stopFuncs)
					} else {
						name = slices.Sorted(maps.Keys(stopFuncs))[random.IntN(len(stopFuncs))]
						stopFuncs[name]()
						delete(stopFuncs, name)
						minMoveCount = shardCounts[name]
					}
					var moveCount int
					shardCounts, moveCount = f.requireBalanced(count, len(stopFuncs))
					require.Equal(env, minMoveCount, moveCount, "step %d", step)
				}
			})
		})
	}
}

func TestSpreadRebalancesAfterConcurrentMembershipChanges(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		shards := makeShardNames(0, 24)
		random := rand.New(rand.NewPCG(1, 2))
		f.stopDelay = 20 * time.Millisecond
		clients := make([]*rxlock.Client, 6)
		stopFuncs := make([]func(), 6)
		for i := range clients {
			clients[i], _ = env.MustConnectFaulty(fmt.Sprint(i), time.Duration(i)*6*time.Millisecond)
			stopFuncs[i] = f.startSpread(fmt.Sprint(i), clients[i], shards)
		}
		for range 4 {
			for range 6 {
				i := random.IntN(len(clients))
				env.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
				if random.IntN(3) == 0 {
					env.Server.Disconnect(fmt.Sprint(i))
				} else {
					stopFuncs[i]()
					stopFuncs[i] = f.startSpread(fmt.Sprint(i), clients[i], shards)
				}
			}
			env.Sleep(5 * time.Second)
			f.requireBalanced(len(shards), len(clients))
		}
	})
}

func TestSpreadRebalancesWhenAMemberIsPartitionedAndRejoins(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		shards := makeShardNames(0, 12)
		f.stopDelay = 100 * time.Millisecond
		for _, name := range []string{"a", "b", "c"} {
			f.startSpread(name, env.MustConnect(name), shards)
			env.Sleep(time.Second)
		}
		f.requireBalanced(12, 3)
		env.Server.Disconnect("a")
		_, moveCount := f.requireBalanced(12, 3)
		require.Zero(env, moveCount, "a short outage must not move a shard")

		heal := env.Server.Partition("a")
		env.Sleep(testenv.SessionTimeout)
		shardCounts, _ := f.requireBalanced(12, 2)
		require.NotContains(env, shardCounts, "a")
		heal()
		env.Sleep(testenv.SessionTimeout)
		f.requireBalanced(12, 3)
	})
}

func TestSpreadWithDifferingListsLeavesNoShardUnowned(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		before := makeShardNames(0, 12)
		after := makeShardNames(4, 19)
		var stopFuncs []func()
		for _, name := range []string{"a", "b", "c"} {
			stopFuncs = append(stopFuncs, f.startSpread(name, env.MustConnect(name), before))
		}
		f.requireBalanced(12, 3)
		for i, stop := range stopFuncs {
			name := fmt.Sprint("upgraded", i)
			f.startSpread(name, env.MustConnect(name), after)
			env.Sleep(time.Second)
			require.ElementsMatch(env, makeShardNames(0, 19), slices.Collect(maps.Keys(f.getOwners())))
			stop()
		}
		f.requireBalanced(15, 3)
	})
}

func TestSpreadReacquiresAShardAfterALoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		f.startSpread("a", env.MustConnect("a"), []string{"one", "two"})
		f.requireBalanced(2, 1)
		env.DeleteFirstChild("/x/one")
		_, moveCount := f.requireBalanced(2, 1)
		require.Equal(env, 1, moveCount)
	})
}

func TestSpreadEndsWhenAWorkFunctionReturns(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, expected := range []error{errors.New("broken"), nil} {
			var returned atomic.Int64
			err := rxlock.Spread(env.Ctx, c, "/x", []string{"a", "b", "c"}, func(ctx context.Context, shard string, _ *rxlock.Hold) error {
				defer returned.Add(1)
				if shard != "b" {
					<-ctx.Done()
				}
				time.Sleep(time.Second)
				return map[string]error{"b": expected}[shard]
			})
			require.ErrorIs(env, err, expected)
			require.EqualValues(env, 3, returned.Load())
			env.Sleep(3 * testenv.ContainerCheckInterval)
			require.Nil(env, env.GetStat("/x"))
		}
	})
}

func TestSpreadEndsOnCloseOrAnIncompatibleShard(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.CreateZnode("/y/b", "")
		env.CreateForeignContender("/y/b/" + testenv.ForeignPrefix + "latch-")
		require.ErrorIs(env, rxlock.Spread(env.Ctx, c, "/y", []string{"a", "b"}, waitForCancel), rxlock.ErrIncompatible)
		result := testenv.RunAsync(func() error { return rxlock.Spread(env.Ctx, c, "/x", []string{"", "..", "a/b"}, waitForCancel) })
		env.Sleep(time.Second)
		require.Empty(env, result)
		c.Close()
		err := testenv.MustReceive(env, result)
		require.ErrorIs(env, err, rxlock.ErrClosed)
		requireGroupPath(env, err)
	})
}

func TestSpreadChecksItsInput(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		one := []string{"a"}
		var nilCtx context.Context
		require.ErrorIs(env, rxlock.Spread(nilCtx, c, "/x", one, waitForCancel), rxlock.ErrInvalidArgument)
		require.ErrorIs(env, rxlock.Spread(env.Ctx, nil, "/x", one, waitForCancel), rxlock.ErrInvalidArgument)
		require.ErrorIs(env, rxlock.Spread(env.Ctx, c, "/x", nil, waitForCancel), rxlock.ErrInvalidArgument)
		require.ErrorIs(env, rxlock.Spread(env.Ctx, c, "/x", one, nil), rxlock.ErrInvalidArgument)
		require.ErrorIs(env, rxlock.Spread(env.Ctx, c, "/x/", one, waitForCancel), rxlock.ErrInvalidPath)
	})
}

func TestSpreadReturnsTheErrorsOfWorksAtShutdown(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		errs := map[string]error{"a": errors.New("flush a"), "b": errors.Join(context.Canceled, errors.New("flush b")), "c": nil}
		ctx, cancel := env.NewCancelContext()
		time.AfterFunc(time.Second, cancel)
		err := rxlock.Spread(ctx, env.MustConnect("a"), "/x", []string{"a", "b", "c"}, func(ctx context.Context, shard string, _ *rxlock.Hold) error {
			<-ctx.Done()
			return errs[shard]
		})
		require.ErrorIs(env, err, context.Canceled)
		require.ErrorIs(env, err, errs["a"])
		require.ErrorIs(env, err, errs["b"])
		require.NotErrorIs(env, err, rxlock.ErrNotAcquired)
		requireGroupPath(env, err)
	})
}

func TestSpreadInsideALostHoldReturnsTheErrorOfItsWork(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		outer := env.MustHold(c.Mutex("/outer"))
		result := testenv.RunAsync(func() error { return rxlock.Spread(outer.Context(), c, "/x", []string{"a"}, failOnCancel) })
		env.Sleep(time.Second)
		env.DeleteFirstChild("/outer")
		require.ErrorIs(env, testenv.MustReceive(env, result), errWork)
	})
}

func TestSpreadLogsTheErrorOfAWorkAfterARebalanceOrALoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		shards := []string{"a", "b"}
		c := env.MustConnect("a", log.WithLogger())
		result := testenv.RunAsync(func() error { return rxlock.Spread(env.Ctx, c, "/x", shards, failOnCancel) })
		env.Sleep(time.Second)
		env.DeleteFirstChild("/x/a")
		env.Sleep(time.Second)
		require.Contains(env, log.String(), `shard=a error="`+errWork.Error())
		newFixture(env).startSpread("b", env.MustConnect("b"), shards)
		env.Sleep(time.Second)
		require.Equal(env, 2, strings.Count(log.String(), errWork.Error()), log.String())
		require.Empty(env, result)
	})
}

func TestSpreadPanicsInItsCallerOnceEveryWorkHasReturned(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		c := env.MustConnect("a", log.WithLogger())
		var returnedCount atomic.Int64
		require.PanicsWithValue(env, "broken", func() {
			_ = rxlock.Spread(env.Ctx, c, "/x", []string{"a", "b"}, func(ctx context.Context, shard string, _ *rxlock.Hold) error {
				defer returnedCount.Add(1)
				time.Sleep(time.Second)
				if shard == "a" {
					panic("broken")
				}
				<-ctx.Done()
				time.Sleep(time.Second)
				return nil
			})
		})
		require.EqualValues(env, 2, returnedCount.Load())
		env.Sleep(3 * testenv.ContainerCheckInterval)
		require.Contains(env, log.String(), "spread_test.go", "the stack of the panic")
		require.Nil(env, env.GetStat("/x"))
	})
}

func TestSpreadEndsWhenAWorkCallsGoexit(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		err := rxlock.Spread(env.Ctx, env.MustConnect("a"), "/x", []string{"a"}, func(context.Context, string, *rxlock.Hold) error {
			runtime.Goexit()
			return nil
		})
		require.ErrorContains(env, err, "runtime.Goexit")
		require.ErrorContains(env, err, "/x/a")
	})
}

func TestSpreadEndsWhenAWorkUnlocksAndReturns(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, expected := range []error{errWork, nil} {
			err := rxlock.Spread(env.NewTimeoutContext(time.Minute), c, "/x", []string{"a"}, func(_ context.Context, _ string, h *rxlock.Hold) error {
				defer h.Unlock()
				return expected
			})
			require.Equal(env, expected, err)
		}
	})
}

func TestSpreadReturnsOneOfManyFailedAcquisitions(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		shards := makeShardNames(0, 20)
		for _, shard := range shards {
			env.CreateZnode(getLockPath(shard), "")
			env.CreateForeignContender(getLockPath(shard) + "/" + testenv.ForeignPrefix + "latch-")
		}
		err := rxlock.Spread(env.Ctx, env.MustConnect("a"), "/x", shards, waitForCancel)
		require.ErrorIs(env, err, rxlock.ErrIncompatible)
		require.ErrorIs(env, err, rxlock.ErrNotAcquired)
		require.NotContains(env, err.Error(), "\n")
	})
}

package contract_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

const maxHold = 500 * time.Millisecond

var withMaxHold = rxlock.WithMaxHold(maxHold)

// requireEndsAfter asserts that h ends with ErrMaxHoldExceeded after exactly remaining, and that
// ValidUntil has said so. It needs a bubble.
func requireEndsAfter(env *testenv.Env, h *rxlock.Hold, remaining time.Duration) {
	env.Helper()
	expected := time.Now().Add(remaining)
	require.WithinDuration(env, expected, h.ValidUntil(), 0)
	env.RequireEnded(h, rxlock.ErrMaxHoldExceeded)
	require.WithinDuration(env, expected, time.Now(), 0)
	require.Zero(env, h.ValidUntil())
}

// startBlockedWork calls do with a work that ignores its context, and returns when that has
// started. finish makes the work return, and returns the error of do.
func startBlockedWork(env *testenv.Env, do func(context.Context, func(context.Context, *rxlock.Hold) error) error) (_ *rxlock.Hold, finish func() error) {
	holds := make(chan *rxlock.Hold, 1)
	blockCtx, unblock := env.NewCancelContext()
	result := testenv.RunAsync(func() error {
		return do(env.Ctx, func(_ context.Context, h *rxlock.Hold) error {
			holds <- h
			<-blockCtx.Done()
			return nil
		})
	})
	return testenv.MustReceive(env, holds), func() error {
		unblock()
		return testenv.MustReceive(env, result)
	}
}

func TestMaxHoldEndsALeakedHoldOfEveryKindBeforeTheNextGrant(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		for _, pair := range [][2]*rxlock.Lock{
			{a.Mutex("/mutex", withMaxHold), b.Mutex("/mutex")},
			{a.Mutex("/cached", withMaxHold, withCaching), b.Mutex("/cached")},
			{a.ReadLock("/read", withMaxHold), b.Mutex("/read")},
			{a.Semaphore("/permit", 1, withMaxHold), b.Semaphore("/permit", 1)},
			{a.Semaphore("/curator", 1, withMaxHold, withCuratorSemaphore), b.Semaphore("/curator", 1, withCuratorSemaphore)},
		} {
			start := time.Now()
			leaked, err := pair[0].Lock(env.Ctx)
			require.NoError(env, err)
			ctx := leaked.Context()
			next := env.MustHold(pair[1])
			require.ErrorIs(env, context.Cause(ctx), rxlock.ErrMaxHoldExceeded, leaked.Path())
			require.GreaterOrEqual(env, time.Since(start), maxHold)
			require.Greater(env, next.Token(), leaked.Token())
			require.ErrorIs(env, leaked.Release(env.Ctx), rxlock.ErrLost)
			require.NoError(env, next.Check())
		}
	})
}

func TestMaxHoldLetsWorkReturnAndRejectsItsCommit(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/state", "initial")
		h, finish := startBlockedWork(env, env.MustConnect("a").Mutex("/x", withMaxHold).Do)
		next := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		env.RequireEnded(h, rxlock.ErrMaxHoldExceeded)
		require.ErrorIs(env, h.Commit(env.Ctx, rxlock.Put("/state", []byte("late"))), rxlock.ErrMaxHoldExceeded)
		env.RequireWaiting(next)
		err := finish()
		require.ErrorIs(env, err, rxlock.ErrMaxHoldExceeded)
		require.NotErrorIs(env, err, rxlock.ErrNotAcquired)
		env.RequireGranted(next)
		require.Equal(env, "initial", env.GetData("/state"))
	})
}

func TestMaxHoldIsDetectedWithoutItsTimer(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x", rxlock.WithMaxHold(5*time.Millisecond), withCaching)
		for i := range 40 {
			h, err := l.Lock(env.Ctx)
			require.NoError(env, err)
			until := h.ValidUntil()
			if inner, err := c.Mutex("/x", withReentry).Lock(h.Context()); i%4 < 2 && err == nil {
				h = inner
			}
			for time.Now().Before(until) { // unlike a sleep, this usually ends before the timer has run
			}
			if i%2 == 0 {
				require.ErrorIs(env, h.Check(), rxlock.ErrMaxHoldExceeded)
			} else {
				require.Zero(env, h.ValidUntil())
			}
		}
	})
}

func TestMaxHoldReleasesWorkThatNeverReturnsAfterASessionTimeout(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, do := range []func(context.Context, func(context.Context, *rxlock.Hold) error) error{
			c.Mutex("/x", withMaxHold).Do,
			rxlock.NewMultiLock(c.Mutex("/x"), c.Mutex("/y", withMaxHold)).Do,
		} {
			start := time.Now()
			_, finish := startBlockedWork(env, do)
			next := env.MustHold(env.MustConnect("b").Mutex("/x"))
			require.Equal(env, maxHold+testenv.SessionTimeout, time.Since(start))
			require.ErrorIs(env, finish(), rxlock.ErrMaxHoldExceeded)
			env.MustRelease(next)
		}
	})
}

func TestMaxHoldEndsOnlyOneHoldOfASharedZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		reader := env.MustHold(c.ReadLock("/read"))
		limited := env.MustHold(c.ReadLock("/read", withMaxHold))
		require.Equal(env, reader.Node(), limited.Node())
		requireEndsAfter(env, limited, maxHold)
		env.MustRelease(reader)

		first := env.MustHold(c.Mutex("/batch"))
		attempts := env.StartAttempts(c.Mutex("/batch", withMaxHold), 3)
		env.Sleep(4 * maxHold) // the wait does not count
		first.Unlock()
		nodes := map[string]bool{}
		for _, attempt := range attempts {
			h := env.RequireGranted(attempt)
			nodes[h.Node()] = true
			requireEndsAfter(env, h, maxHold)
		}
		require.Len(env, nodes, 1)

		cached := c.Mutex("/cached", withMaxHold, withCaching)
		released := env.MustHold(cached)
		env.Sleep(maxHold / 2)
		env.MustRelease(released)
		h := env.MustHold(cached)
		requireEndsAfter(env, h, maxHold)
		require.Equal(env, released.Node(), env.MustHold(cached).Node())
	})
}

func TestMaxHoldDelaysTheNextGrantForACommitInFlight(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		h := env.MustHold(c.Mutex("/x", withMaxHold, withCaching))
		require.NoError(env, h.Commit(env.Ctx, rxlock.Put("/state", nil)))
		next := c.Mutex("/x", withCaching).Acquire(env.Ctx)
		env.RequireWaiting(next)
		resume := conn.Outbound.Stall()
		commit := testenv.RunAsync(func() error { return h.Commit(env.Ctx, rxlock.Put("/state", []byte("delayed"))) })
		env.RequireEnded(h, rxlock.ErrMaxHoldExceeded)
		env.RequireWaiting(next)
		resume()
		require.Equal(env, h.Node(), env.RequireGranted(next).Node())
		require.NoError(env, testenv.MustReceive(env, commit))
		require.Equal(env, "delayed", env.GetData("/state"))
	})
}

func TestMaxHoldOfReentrantHolds(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		outer := env.MustHold(c.Mutex("/x", withMaxHold))
		reenter := func(timeout time.Duration) *rxlock.Hold {
			return env.RequireGranted(c.Mutex("/x", withReentry, rxlock.WithMaxHold(timeout)).Acquire(outer.Context()))
		}
		requireEndsAfter(env, reenter(maxHold/4), maxHold/4)
		require.NoError(env, outer.Check())

		inner := reenter(time.Hour)
		outer.Unlock()
		requireEndsAfter(env, inner, maxHold-maxHold/4)
		env.WaitForChildCount("/x", 0)
	})
}

func TestMaxHoldOfAMultiLockStartsWhenEveryLockIsAcquired(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		blocker := env.MustHold(env.MustConnect("b").Mutex("/z"))
		// The two locks on /x are merged into the mutex, which has the longer timeout.
		attempt := rxlock.All(env.Ctx, c.Mutex("/x", rxlock.WithMaxHold(2*maxHold)), c.ReadLock("/x", withMaxHold), c.Mutex("/z"))
		env.Sleep(10 * maxHold)
		require.EqualValues(env, 1, c.Stats().Outcomes.Granted, "the multi-lock has started again")
		blocker.Unlock()
		h := env.RequireGranted(attempt)
		requireEndsAfter(env, h, maxHold)
		require.ErrorContains(env, h.Check(), `"/x"`)
		env.WaitForChildCount("/x", 0)
		env.WaitForChildCount("/z", 0)
	})
}

func TestMaxHoldEndsATermOfLead(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		terms := make(chan string, 1)
		for _, identity := range []string{"a", "b"} {
			l := env.MustConnect(identity).Mutex("/x", withMaxHold)
			testenv.RunAsync(func() error {
				return rxlock.Lead(env.Ctx, l, func(ctx context.Context, _ *rxlock.Hold) error {
					terms <- identity
					<-ctx.Done()
					return ctx.Err()
				})
			})
			env.Sleep(time.Millisecond)
		}
		for _, expected := range []string{"a", "b", "a", "b"} {
			require.Equal(env, expected, testenv.MustReceive(env, terms))
		}
	})
}

func TestMaxHoldRestartsTheWorkOfAShard(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		group := env.MustConnect("a").ShardGroup("/group", rxlock.WithShardLockOptions(withMaxHold),
			rxlock.WithErrorHandler(func(_ string, err error) { assert.NoError(env, err) }))
		require.NoError(env, group.SetShards(env.Ctx, []string{"shard"}))
		holds := make(chan *rxlock.Hold, 1)
		ctx, cancel := env.NewCancelContext()
		result := testenv.RunAsync(func() error {
			return group.Run(ctx, func(ctx context.Context, _ string, h *rxlock.Hold) error {
				holds <- h
				<-ctx.Done()
				return context.Cause(ctx)
			})
		})
		for range 3 {
			requireEndsAfter(env, testenv.MustReceive(env, holds), maxHold)
		}
		cancel()
		require.ErrorIs(env, testenv.MustReceive(env, result), context.Canceled)
	})
}

func TestMaxHoldIsCountedPublishedAndLoggedAsALoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		c := env.MustConnect("a", log.WithLogger())
		l := c.Mutex("/x", withMaxHold)
		events := l.Events(env.Ctx)
		env.RequireEvents(events, rxlock.Idle)
		env.MustHold(l)
		lost := env.RequireEvents(events, rxlock.Queued, rxlock.Granted, rxlock.Lost)[2]
		require.ErrorIs(env, lost.Err, rxlock.ErrMaxHoldExceeded)
		env.Sleep(testenv.SettleTime)
		stats := c.Stats()
		require.EqualValues(env, 1, stats.Losses)
		require.Zero(env, stats.Held)
		require.Equal(env, maxHold, stats.HoldTotal)
		require.Equal(env, 1, strings.Count(log.String(), "it was held for the maximum time of 500ms"))
	})
}

func TestMaxHoldReplacesAGrantThatWasNotReceived(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		attempt := c.Mutex("/x", withMaxHold, withHourlyInterval).Acquire(env.Ctx)
		env.Sleep(2 * maxHold)
		env.RequireFailed(attempt, rxlock.ErrMaxHoldExceeded)
		env.MustHoldAndRelease(c.Mutex("/x", withHourlyInterval))
	})
}

func TestMaxHoldAcceptsEveryPositiveTimeout(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, timeout := range []time.Duration{0, -1} {
			env.RequireFailed(c.Mutex("/x", rxlock.WithMaxHold(timeout)).Acquire(env.Ctx), rxlock.ErrInvalidArgument, "WithMaxHold")
		}
		shortest := rxlock.NewMultiLock(c.Mutex("/x", rxlock.WithMaxHold(1)), c.Mutex("/y"))
		require.ErrorIs(env, shortest.Do(env.Ctx, testenv.DoNothing), rxlock.ErrMaxHoldExceeded)
		longest := env.MustHold(c.Mutex("/x", rxlock.WithMaxHold(math.MaxInt64)))
		require.WithinDuration(env, time.Now(), longest.ValidUntil(), testenv.SessionTimeout)
		env.MustRelease(longest)
	})
}

func TestMaxHoldEndsEachOfManyHoldsOnTime(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const timeoutCount = 100
		c := env.MustConnect("a")
		holds := make([]*rxlock.Hold, testenv.ChooseSize(5000, 100_000))
		for i := range holds {
			var err error
			holds[i], err = c.ReadLock("/x", rxlock.WithMaxHold(time.Duration(timeoutCount-i%timeoutCount)*time.Second)).Lock(env.Ctx)
			require.NoError(env, err)
		}
		for remainingCount := timeoutCount - 1; remainingCount >= 0; remainingCount-- {
			env.Sleep(time.Second)
			require.Equal(env, len(holds)/timeoutCount*remainingCount, c.Stats().Held)
		}
		require.EqualValues(env, 1, c.Stats().NodesCreated)
		env.WaitForChildCount("/x", 0)
	})
}

package rxlock_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestAnyAcquiresTheFirstFreeLockAndCancelsTheOthers(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		env.MustHold(b.Mutex("/x"))
		blockingHold := env.MustHold(b.Mutex("/y"))
		attempt := rxlock.Any(env.Ctx, a.Mutex("/x"), a.Mutex("/y"))
		env.RequireWaiting(attempt)
		env.MustRelease(blockingHold)
		require.Equal(env, "/y", env.RequireGranted(attempt).Path())
		require.Zero(env, a.Stats().Waiting)
		env.WaitForChildCount("/x", 1)
	})
}

func TestAnyReleasesConcurrentExtraGrants(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for range 20 {
			h := env.RequireGranted(rxlock.Any(env.Ctx, c.Mutex("/x"), c.Mutex("/y"), c.ReadLock("/z"), c.ReadLock("/z")))
			require.Equal(env, 1, c.Stats().Held)
			env.MustRelease(h)
		}
		for _, path := range []string{"/x", "/y", "/z"} {
			env.WaitForChildCount(path, 0)
		}
	})
}

func TestAnyFailsOnlyWhenEveryLockHas(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHold(c.Mutex("/x"))
		env.MustHold(c.Mutex("/y"))
		start := time.Now()
		env.RequireFailed(rxlock.Any(env.Ctx, c.Mutex("/x", rxlock.WithMaxWait(time.Second)), c.Mutex("/y", rxlock.WithMaxWait(3*time.Second))), rxlock.ErrBusy)
		require.Equal(env, 3*time.Second, time.Since(start))
	})
}

func TestOperatorsReleaseUnreceivedGrants(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, operator := range []func(context.Context, ...*rxlock.Lock) <-chan rxlock.Acquired{rxlock.All, rxlock.Any} {
			ctx, cancel := env.NewCancelContext()
			canceled := operator(ctx, c.Mutex("/w"), c.Mutex("/x"))
			unreceived := operator(env.Ctx, c.Mutex("/y"), c.Mutex("/z"))
			env.Sleep(testenv.SettleTime)
			cancel()
			env.Sleep(testenv.SessionTimeout)
			env.RequireFailed(canceled, context.Canceled)
			env.RequireFailed(unreceived, rxlock.ErrUnclaimed)
			require.Zero(env, c.Stats().Held)
		}
	})
}

func TestLeadRunsAgainAfterALossWithoutOverlap(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		work := newControlledWork(env)
		done := testenv.RunAsync(func() error { return rxlock.Lead(env.Ctx, l, work.run) })
		first := testenv.MustReceive(env, work.started)
		env.DeleteFirstChild("/x")
		testenv.MustDrain(env, first.ctx.Done())
		env.Sleep(testenv.SettleTime)
		require.Empty(env, work.started)
		work.finish <- first.ctx.Err()
		require.Greater(env, testenv.MustReceive(env, work.started).hold.Token(), first.hold.Token())
		work.finish <- errWork
		require.Same(env, errWork, testenv.MustReceive(env, done))
		require.Empty(env, env.GetChildren("/x"))
	})
}

func TestLeadEndsWithItsWorkItsContextOrItsClient(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		newStoppingWork := func(stop func()) func(context.Context, *rxlock.Hold) error {
			return func(ctx context.Context, _ *rxlock.Hold) error {
				go stop()
				<-ctx.Done()
				return nil
			}
		}
		require.NoError(env, rxlock.Lead(env.Ctx, c.Mutex("/x"), testenv.DoNothing))
		ctx, cancel := env.NewCancelContext()
		require.ErrorIs(env, rxlock.Lead(ctx, c.Mutex("/x"), newStoppingWork(cancel)), context.Canceled)
		require.ErrorIs(env, rxlock.Lead(env.Ctx, c.Mutex("/x"), newStoppingWork(func() { c.Close() })), rxlock.ErrClosed)
	})
}

func TestWhileHeldLeavesRemainingItemsForTheNextHolder(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		items := make(chan int, 20)
		var expected, actual []int
		for i := range cap(items) {
			items <- i
			expected = append(expected, i)
		}
		close(items)
		for range 10 {
			h := env.MustHold(l)
			before := len(actual)
			for item := range rxlock.WhileHeld(h, items) {
				actual = append(actual, item)
				h.Unlock()
			}
			require.Len(env, actual, before+1)
		}
		h := env.MustHold(l)
		for item := range rxlock.WhileHeld(h, items) {
			actual = append(actual, item)
			break
		}
		require.Equal(env, expected, slices.AppendSeq(actual, rxlock.WhileHeld(h, items)))
	})
}

func TestWhileHeldStopsWaitingOnALoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		env.Server.Partition("a")
		until := h.ValidUntil()
		require.Empty(env, slices.Collect(rxlock.WhileHeld(h, make(chan int))))
		require.WithinDuration(env, until, time.Now(), 0)
	})
}

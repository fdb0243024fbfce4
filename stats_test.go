package rxlock_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestStatsCountGrantsLossesAndSessionChanges(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x", withReentry)
		first := env.MustHold(l)
		second := l.Acquire(env.Ctx)
		require.NoError(env, l.Do(first.Context(), testenv.DoNothing))
		env.RequireBusy(l)
		env.Sleep(2 * time.Second)
		s := c.Stats()
		require.Equal(env, []int{1, 1}, []int{s.Held, s.Waiting})

		env.MustRelease(first)
		h := env.RequireGranted(second)
		env.Sleep(time.Second)
		env.DeleteFirstChild("/x")
		env.RequireEnded(h, rxlock.ErrLost)
		env.Server.Disconnect("a")
		env.Sleep(testenv.SettleTime)
		env.Server.Expire("a")
		env.Sleep(testenv.SettleTime)

		s = c.Stats()
		outcomes := rxlock.Outcomes{Granted: 2, Busy: 1}
		require.Equal(env, rxlock.Stats{
			NodesCreated: 2, Grants: 2, Losses: 1, Reconnects: 2, Expiries: 1,
			WaitTotal: 2 * time.Second, HoldTotal: 3 * time.Second, Waits: s.Waits, Holds: s.Holds,
			Connected: true, SessionTimeout: testenv.SessionTimeout, Outcomes: outcomes,
			Classes: map[string]rxlock.ClassStats{
				"": {Outcomes: outcomes, WaitTotal: s.WaitTotal, HoldTotal: s.HoldTotal, Waits: s.Waits, Holds: s.Holds},
			},
		}, s)
		requireHistogram(env, s.Waits, 0, 2*time.Second)
		requireHistogram(env, s.Holds, 2*time.Second, time.Second)
	})
}

func requireHistogram(env *testenv.Env, h rxlock.Histogram, samples ...time.Duration) {
	env.Helper()
	require.EqualValues(env, len(samples), h.Count)
	require.NotEmpty(env, h.Buckets)
	for _, b := range h.Buckets {
		within := slices.DeleteFunc(slices.Clone(samples), func(d time.Duration) bool { return d > b.UpTo })
		require.EqualValues(env, len(within), b.Count, "up to %v", b.UpTo)
	}
}

func TestStatsReportTheNegotiatedSessionTimeout(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		require.Equal(env, 40*time.Second, env.MustConnect("a", rxlock.WithSessionTimeout(time.Hour)).Stats().SessionTimeout)
	})
}

func TestStatsDoNotCountCloseAsALoss(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHold(c.Mutex("/x"))
		env.MustEnqueue(c.Mutex("/x"))
		c.Close()
		s := c.Stats()
		require.Zero(env, s.Losses)
		require.Zero(env, s.Held)
		require.Zero(env, s.Waiting)
		require.False(env, s.Connected)
	})
}

func TestStatsCountWaitsByOutcomeAndClass(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		order := rxlock.WithClass("order")
		l := c.Mutex("/x", order)
		h := env.MustHold(l)
		env.RequireBusy(l)
		env.RequireFailed(c.Mutex("/x", order, rxlock.WithMaxWait(time.Second)).Acquire(env.Ctx), rxlock.ErrBusy)
		env.RequireFailed(l.Acquire(env.NewTimeoutContext(time.Second)), context.DeadlineExceeded)
		ctx, cancel := context.WithCancelCause(env.Ctx)
		canceled := l.Acquire(ctx)
		cancel(rxlock.ErrBusy) // the cause must not change the counted outcome
		env.RequireFailed(canceled, context.Canceled)
		env.CreateZnode("/y", "")
		env.CreateForeignContender("/y/" + testenv.ForeignPrefix + "latch-")
		env.RequireFailed(c.Mutex("/y", order).Acquire(env.Ctx), rxlock.ErrIncompatible)
		unclassed := c.Mutex("/x").Acquire(env.Ctx)
		s := c.Stats()
		require.Equal(env, []int{1, 0, 0, 1}, []int{s.Classes["order"].Held, s.Classes["order"].Waiting, s.Classes[""].Held, s.Classes[""].Waiting})
		env.Sleep(time.Second)
		env.MustRelease(h)
		env.RequireGranted(unclassed)

		env.Server.Partition("a")
		env.RequireFailed(c.Mutex("/z", order).Acquire(env.NewTimeoutContext(time.Second)), context.DeadlineExceeded)

		s = c.Stats()
		require.Equal(env, rxlock.Outcomes{Granted: 1, Busy: 3, TimedOut: 1, Canceled: 1, Failed: 1}, s.Classes["order"].Outcomes)
		require.Equal(env, rxlock.Outcomes{Granted: 2, Busy: 3, TimedOut: 1, Canceled: 1, Failed: 1}, s.Outcomes)
		requireHistogram(env, s.Classes["order"].Holds, 3*time.Second)
		requireHistogram(env, s.Classes["order"].Waits, 0)
		requireHistogram(env, s.Classes[""].Waits, time.Second)
		requireHistogram(env, s.Waits, 0, time.Second)
	})
}

func TestStatsKeepABoundedNumberOfClasses(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for i := range 100 {
			env.MustHoldAndRelease(c.Mutex("/x", withCaching, rxlock.WithClass(fmt.Sprint("class", i%80))))
		}
		s := c.Stats()
		require.Len(env, s.Classes, 64+2)
		require.EqualValues(env, 2, s.Classes["class0"].Outcomes.Granted)
		require.EqualValues(env, 16, s.Classes["other"].Outcomes.Granted)
		require.EqualValues(env, 100, s.Grants)
		for _, name := range []string{"", "a\n", "\xff", strings.Repeat("x", 65)} {
			requireUnusable(env, c.Mutex("/x", rxlock.WithClass(name)), rxlock.ErrInvalidArgument, "class")
		}
	})
}

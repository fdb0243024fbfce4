package rxlock_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestEventsReportTheLifecycleOfAnAttempt(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x", withReentry)
		ctx, cancel := env.NewCancelContext()
		events := l.Events(ctx)
		require.Error(env, env.RequireEvents(events, rxlock.Idle)[0].Context().Err())

		env.MustHold(c.Mutex("/elsewhere"))
		h := env.MustHold(l)
		require.NoError(env, l.Do(h.Context(), testenv.DoNothing))
		lifecycle := env.RequireEvents(events, rxlock.Queued, rxlock.Granted)
		require.NoError(env, lifecycle[1].Context().Err())
		require.Equal(env, h.Token(), lifecycle[1].Token)
		env.MustRelease(h)
		lifecycle = append(lifecycle, env.RequireEvents(events, rxlock.Released)...)
		require.ErrorIs(env, context.Cause(lifecycle[1].Context()), rxlock.ErrReleased)
		for _, e := range lifecycle {
			require.Equal(env, "/x", e.Path)
			require.Equal(env, e.Kind == rxlock.Granted, e.Held)
			require.Equal(env, lifecycle[0].Attempt, e.Attempt)
			require.NotZero(env, e.Time)
			require.NoError(env, e.Err)
		}
		cancel()
		require.Empty(env, testenv.MustDrain(env, events))
	})
}

func TestEventsReportWhyAnAttemptFailed(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		env.MustHold(l)
		events := l.Events(env.Ctx)
		env.RequireBusy(l)
		env.DeleteFirstChild("/x")
		actual := env.RequireEvents(events, rxlock.Granted, rxlock.Queued, rxlock.Canceled, rxlock.Lost)
		require.ErrorIs(env, actual[2].Err, rxlock.ErrBusy)
		require.True(env, actual[2].Held)
		require.ErrorIs(env, actual[3].Err, rxlock.ErrLost)
		require.False(env, actual[3].Held)
	})
}

func TestEventsStartWithTheCurrentState(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x")
		h := env.MustHold(l)
		env.StartAttempts(l, 2)
		env.RequireEvents(c.Events(env.Ctx), rxlock.SessionConnected, rxlock.Granted, rxlock.Queued, rxlock.Queued)
		events := l.Events(env.Ctx)
		initialEvents := env.RequireEvents(events, rxlock.Granted, rxlock.Queued, rxlock.Queued)
		require.Equal(env, h.Token(), initialEvents[0].Token)
		env.MustRelease(h)
		require.Equal(env, initialEvents[1].Attempt, env.RequireEvents(events, rxlock.Released, rxlock.Granted)[1].Attempt)
	})
}

func TestEventsFollowTheSession(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHold(c.Mutex("/x"))
		events := c.Events(env.Ctx)
		env.RequireEvents(events, rxlock.SessionConnected, rxlock.Granted)

		heal := env.Server.Partition("a")
		require.True(env, env.RequireEvents(events, rxlock.SessionDisconnected, rxlock.Suspended)[1].Held)
		env.RequireEvents(c.Events(env.Ctx), rxlock.SessionDisconnected, rxlock.Suspended)
		heal()
		env.RequireEvents(events, rxlock.SessionConnected, rxlock.Resumed)

		env.Server.Expire("a")
		env.RequireEvents(events, rxlock.SessionDisconnected, rxlock.Suspended, rxlock.SessionExpired, rxlock.Lost, rxlock.SessionConnected)
	})
}

func TestCloseDeliversTheLastEvents(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHold(c.Mutex("/x"))
		env.MustEnqueue(c.Mutex("/x"))
		events := c.Events(env.Ctx)
		c.Close()
		env.RequireEvents(events, rxlock.SessionConnected, rxlock.Granted, rxlock.Queued)
		for _, e := range env.RequireEvents(events, rxlock.Canceled, rxlock.Lost, rxlock.SessionDisconnected) {
			require.ErrorIs(env, e.Err, rxlock.ErrClosed)
		}
		require.Empty(env, testenv.MustDrain(env, events))
	})
}

func TestSubscriberWithASmallBacklogMissesNoEvent(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		events := l.Events(env.Ctx)
		env.RequireGrantOrder(env.MustHold(l), env.StartAttempts(l, 500)...)
		env.RequireEvents(events, rxlock.Idle, rxlock.Queued, rxlock.Granted)
		for _, queued := range env.RequireEvents(events, slices.Repeat([]rxlock.EventKind{rxlock.Queued}, 500)...) {
			require.Equal(env, queued.Attempt, env.RequireEvents(events, rxlock.Released, rxlock.Granted)[1].Attempt)
		}
		env.RequireEvents(events, rxlock.Released)
	})
}

func TestStalledSubscriberDelaysNoGrantAndReceivesTheFinalState(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		stalled := []<-chan rxlock.Event{l.Events(env.Ctx), rxlock.Ownership(env.Ctx, l)}
		start := time.Now()
		env.RequireGrantOrder(env.MustHold(l), env.StartAttempts(l, 3072)...)
		require.Zero(env, time.Since(start))
		env.Sleep(testenv.SettleTime)
		for _, events := range stalled {
			var actual []rxlock.Event
			for ; len(events) > 0; env.Sleep(0) {
				actual = append(actual, <-events)
			}
			require.Contains(env, testenv.GetEventKinds(actual), rxlock.Lagged)
			require.False(env, actual[len(actual)-1].Held)
		}
	})
}

func TestLaggedReportsTheHoldOnItsPath(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").ReadLock("/x")
		h := env.MustHold(l)
		stalled := []<-chan rxlock.Event{l.Events(env.Ctx), rxlock.Ownership(env.Ctx, l)}
		for range 2000 {
			env.MustHoldAndRelease(l)
		}
		env.Sleep(testenv.SettleTime)
		var laggedEvents []rxlock.Event
		for _, events := range stalled {
			for ; len(events) > 0; env.Sleep(0) {
				e := <-events
				require.True(env, e.Held, "%v", e.Kind)
				if e.Kind == rxlock.Lagged {
					laggedEvents = append(laggedEvents, e)
				}
			}
		}
		require.Len(env, laggedEvents, len(stalled))
		for _, e := range laggedEvents {
			require.Equal(env, h.Token(), e.Token)
			require.NoError(env, e.Context().Err())
		}
		env.MustRelease(h)
		require.Error(env, laggedEvents[0].Context().Err())
	})
}

func TestStalledSubscriberIsNotifiedOfClose(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x")
		env.MustHold(l)
		events := l.Events(env.Ctx)
		env.StartAttempts(l, 200)
		c.Close()
		actual := testenv.MustDrain(env, events)
		require.False(env, actual[len(actual)-1].Held)
	})
}

func TestOwnershipReportsOnlyChangesOfHold(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		ctx, cancel := env.NewCancelContext()
		events := rxlock.Ownership(ctx, l)
		env.RequireEvents(events, rxlock.Idle)
		env.Sleep(testenv.SettleTime)
		require.Empty(env, env.GetChildren("/x"))

		env.MustRelease(env.MustHold(l))
		h := env.MustHold(l)
		env.RequireBusy(l)
		env.Server.Disconnect("a")
		env.Sleep(testenv.SettleTime)
		require.Equal(env, h.Token(), env.RequireEvents(rxlock.Ownership(ctx, l), rxlock.Granted)[0].Token)
		env.Server.Expire("a")
		env.RequireEvents(events, rxlock.Granted, rxlock.Released, rxlock.Granted, rxlock.Lost)
		cancel()
		require.Empty(env, testenv.MustDrain(env, events))
	})
}

func TestOwnershipThatStartsInAnOutageSeesTheHold(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		env.MustHold(l)
		defer env.Server.Partition("a")()
		env.RequireEvents(l.Events(env.Ctx), rxlock.Granted, rxlock.Suspended)
		env.RequireEvents(rxlock.Ownership(env.Ctx, l), rxlock.Granted)
	})
}

func TestEventKindsHaveNames(t *testing.T) {
	require.Equal(t, "[Idle Lagged SessionExpired EventKind(-1) EventKind(99)]",
		fmt.Sprint([]rxlock.EventKind{rxlock.Idle, rxlock.Lagged, rxlock.SessionExpired, -1, 99}))
}

func TestEventContextOfAWaiterCarriesNoHold(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", withReentry)
		h := env.MustHold(l)
		events := l.Events(env.Ctx)
		env.RequireEvents(events, rxlock.Granted)
		env.RequireBusy(l)
		seen := env.RequireEvents(events, rxlock.Queued, rxlock.Canceled)
		for _, e := range seen {
			require.ErrorIs(env, testenv.GetError(l.TryLock(e.Context())), rxlock.ErrBusy, "%v", e.Kind)
		}
		env.MustRelease(h)
		testenv.MustDrain(env, seen[0].Context().Done())
	})
}

// observeGrantCount is a typical RxGo pipeline. It emits the number of times that l has become held.
func observeGrantCount(ctx context.Context, l *rxlock.Lock) <-chan rxgo.Item {
	identityKey := func(_ context.Context, v any) (any, error) { return v, nil }
	return l.Observable().
		Map(func(_ context.Context, v any) (any, error) { return v.(rxlock.Event).Held, nil }).
		DistinctUntilChanged(identityKey).
		Filter(func(v any) bool { return v.(bool) }).
		Scan(func(_ context.Context, sum, _ any) (any, error) {
			count, _ := sum.(int)
			return count + 1, nil
		}).
		Observe(rxgo.WithContext(ctx))
}

func TestObservableOfANilOrZeroLockEmitsAnError(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		for _, l := range []*rxlock.Lock{nil, {}} {
			items := testenv.MustDrain(env, l.Observable().Observe())
			require.Len(env, items, 1)
			require.ErrorIs(env, items[0].V.(rxlock.Event).Err, rxlock.ErrInvalidArgument)
		}
	})
}

func TestPipelineFollowsOwnership(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		h := env.MustHold(l)
		counts := observeGrantCount(env.Ctx, l)
		for expected := 1; expected <= 3; expected++ {
			require.Equal(env, rxgo.Of(expected), testenv.MustReceive(env, counts))
			env.RequireBusy(l)
			env.MustRelease(h)
			h = env.MustHold(l)
		}
	})
}

func TestEachObserveCreatesASubscription(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		source := l.Observable()
		receiveKind := func(items <-chan rxgo.Item) rxlock.EventKind {
			return testenv.MustReceive(env, items).V.(rxlock.Event).Kind
		}
		early := source.Observe(rxgo.WithContext(env.Ctx))
		require.Equal(env, rxlock.Idle, receiveKind(early))
		env.MustHold(l)
		require.Equal(env, rxlock.Granted, receiveKind(source.Observe(rxgo.WithContext(env.Ctx))))
		require.Equal(env, rxlock.Queued, receiveKind(early))
	})
}

func TestClientObservableFollowsTheSessionAndEveryPath(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		observers := []<-chan rxgo.Item{c.Observable().Observe(), c.Observable().Observe(rxgo.WithContext(env.Ctx))}
		requireNext := func(path string, kinds ...rxlock.EventKind) {
			env.Helper()
			for _, items := range observers {
				for _, kind := range kinds {
					e := testenv.MustReceive(env, items).V.(rxlock.Event)
					require.Equal(env, []any{kind, path}, []any{e.Kind, e.Path})
				}
			}
		}
		requireNext("", rxlock.SessionConnected)
		env.MustHoldAndRelease(c.Mutex("/x"))
		requireNext("/x", rxlock.Queued, rxlock.Granted, rxlock.Released)
		env.Server.Expire("a")
		requireNext("", rxlock.SessionDisconnected, rxlock.SessionExpired, rxlock.SessionConnected)
		c.Close()
		for _, items := range observers {
			require.LessOrEqual(env, len(testenv.MustDrain(env, items)), 1)
		}
	})
}

func TestContendersObservableFollowsTheQueue(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		source := env.MustConnect("observer").Mutex("/x").ContendersObservable()
		receiveQueue := func(items <-chan rxgo.Item) []string {
			return testenv.SummarizeQueue(testenv.MustReceive(env, items).V.(rxlock.Queue).Contenders)
		}
		ctx, cancel := env.NewCancelContext()
		early := source.Observe(rxgo.WithContext(ctx))
		require.Empty(env, receiveQueue(early))
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		require.Equal(env, []string{"a*"}, receiveQueue(early))
		late := source.Observe()
		require.Equal(env, []string{"a*"}, receiveQueue(late))
		cancel()
		require.Empty(env, testenv.MustDrain(env, early))
		env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		require.Equal(env, []string{"a*", "b"}, receiveQueue(late))
	})
}

// This test checks the goroutines of the whole process, so it is not parallel.
func TestPipelineEndsWithItsContextEvenIfUnread(t *testing.T) {
	env := testenv.NewEmbedded(t)
	l := env.MustConnect("a").Mutex("/x")
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	ctx, cancel := env.NewCancelContext()
	defer cancel()
	observeGrantCount(ctx, l)
	h := env.MustHold(l)
	read := observeGrantCount(ctx, l)
	testenv.MustReceive(env, read)
	env.RequireGrantOrder(h, env.StartAttempts(l, 100)...)
}

// This test checks the goroutines of the whole process, so it is not parallel.
func TestPipelineEndsWithTheClient(t *testing.T) {
	env := testenv.NewEmbedded(t)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	c := env.MustConnect("a")
	l := c.Mutex("/x")
	env.MustHold(l)
	counts := observeGrantCount(context.Background(), l)
	l.Observable().Observe() // never read
	testenv.MustReceive(env, counts)
	c.Close()
	require.Empty(env, testenv.MustDrain(env, counts))
}

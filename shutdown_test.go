package rxlock_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestCloseEndsHoldsWaitersAndLaterCalls(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x")
		h := env.MustHold(l)
		waiter := env.MustEnqueue(l)
		require.NoError(env, c.Close())
		require.NoError(env, c.Close())

		require.ErrorIs(env, context.Cause(h.Context()), rxlock.ErrClosed)
		require.ErrorIs(env, h.Release(env.Ctx), rxlock.ErrClosed)
		env.RequireFailed(waiter, rxlock.ErrClosed)
		require.Empty(env, env.GetChildren("/x"))
		for name, call := range listClientCalls(env, c, l) {
			require.ErrorIs(env, call(env.Ctx), rxlock.ErrClosed, name)
		}
		require.Empty(env, testenv.MustDrain(env, l.WatchContenders(env.Ctx)))
		require.Equal(env, []rxlock.EventKind{rxlock.Idle}, testenv.GetEventKinds(testenv.MustDrain(env, l.Events(env.Ctx))))
	})
}

func TestCloseWaitsForRunningWork(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		work := newControlledWork(env)
		done := work.startDo(env.Ctx, c.Mutex("/x"))
		running := testenv.MustReceive(env, work.started)
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		closed := testenv.RunAsync(c.Close)
		testenv.MustDrain(env, running.ctx.Done())
		require.ErrorIs(env, context.Cause(running.ctx), rxlock.ErrClosed)
		env.RequireWaiting(successor)
		require.Empty(env, closed)

		work.finish <- nil
		require.ErrorIs(env, testenv.MustReceive(env, done), rxlock.ErrClosed)
		require.NoError(env, testenv.MustReceive(env, closed))
		env.RequireGranted(successor)
	})
}

func TestCloseWaitsOneSessionTimeoutForBlockedWork(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		work := newControlledWork(env)
		done := work.startDo(env.Ctx, c.Mutex("/x"))
		testenv.MustReceive(env, work.started)
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		start := time.Now()
		closed := testenv.RunAsync(c.Close)
		env.RequireGranted(successor)
		require.Equal(env, testenv.SessionTimeout, time.Since(start))
		require.NoError(env, testenv.MustReceive(env, closed))
		work.finish <- nil
		require.ErrorIs(env, testenv.MustReceive(env, done), rxlock.ErrClosed)
	})
}

func TestCloseDoesNotWaitForAnUnreachableServer(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		held := env.MustHold(c.Mutex("/x"))
		released := env.MustHold(c.Mutex("/y"))
		env.Server.Partition("a")
		releasing := testenv.RunAsync(func() error { return released.Release(env.Ctx) })
		env.Sleep(testenv.SettleTime)
		start := time.Now()
		c.Close()
		require.Less(env, time.Since(start), testenv.SessionTimeout/8)
		env.RequireEnded(held, rxlock.ErrClosed)
		require.ErrorIs(env, testenv.MustReceive(env, releasing), rxlock.ErrClosed)
	})
}

func TestShutdownFromWorkDoesNotWaitForItOrForEnclosingWork(t *testing.T) {
	for name, shutdown := range map[string]func(context.Context, *rxlock.Client, *rxlock.Hold) error{
		"context of the work": func(ctx context.Context, c *rxlock.Client, _ *rxlock.Hold) error { return c.Shutdown(ctx) },
		"context of the hold": func(_ context.Context, c *rxlock.Client, h *rxlock.Hold) error { return c.Shutdown(h.Context()) },
		"another goroutine, as in errgroup": func(ctx context.Context, c *rxlock.Client, _ *rxlock.Hold) error {
			ctx, cancel := context.WithCancelCause(ctx)
			defer cancel(nil)
			return <-testenv.RunAsync(func() error { return c.Shutdown(ctx) })
		},
		"canceled context": func(ctx context.Context, c *rxlock.Client, _ *rxlock.Hold) error {
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			return c.Shutdown(ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				client := env.MustConnect("a")
				competitor := env.MustConnect("b")
				start := time.Now()
				var outerSuccessor, innerSuccessor <-chan rxlock.Acquired
				err := client.Mutex("/outer").Do(env.Ctx, func(ctx context.Context, _ *rxlock.Hold) error {
					return client.Mutex("/inner").Do(ctx, func(ctx context.Context, h *rxlock.Hold) error {
						outerSuccessor = env.MustEnqueue(competitor.Mutex("/outer"))
						innerSuccessor = env.MustEnqueue(competitor.Mutex("/inner"))
						require.NoError(env, shutdown(ctx, client, h))
						require.ErrorIs(env, context.Cause(ctx), rxlock.ErrClosed)
						require.NoError(env, shutdown(ctx, client, h))
						env.RequireWaiting(outerSuccessor, innerSuccessor)
						return nil
					})
				})
				require.ErrorIs(env, err, rxlock.ErrClosed)
				env.RequireGranted(outerSuccessor)
				env.RequireGranted(innerSuccessor)
				require.Less(env, time.Since(start), time.Second)
			})
		})
	}
}

func TestShutdownFromWorkWaitsForOtherWork(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		client := env.MustConnect("a")
		caller := newControlledWork(env)
		other := newControlledWork(env)
		caller.startDo(env.Ctx, client.Mutex("/x"))
		other.startDo(env.Ctx, client.Mutex("/y"))
		workCtx := testenv.MustReceive(env, caller.started).ctx
		testenv.MustReceive(env, other.started)
		boundedCtx, cancel := context.WithTimeout(workCtx, time.Second)
		defer cancel()

		start := time.Now()
		unbounded := testenv.RunAsync(func() error { return client.Shutdown(workCtx) })
		require.ErrorIs(env, client.Shutdown(boundedCtx), context.DeadlineExceeded)
		require.Equal(env, time.Second, time.Since(start))
		require.Empty(env, unbounded)
		other.finish <- nil
		require.NoError(env, testenv.MustReceive(env, unbounded))
		require.Equal(env, time.Second, time.Since(start))
	})
}

func TestConcurrentShutdownsFromWorkDoNotDeadlock(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		c := env.MustConnect("c")
		for _, clients := range [][2]*rxlock.Client{{a, a}, {b, c}} {
			var started, returned sync.WaitGroup
			started.Add(2)
			returned.Add(2)
			start := time.Now()
			shutdownErrs := make(chan error, 2)
			var results []<-chan error
			for index, client := range clients {
				results = append(results, testenv.RunAsync(func() error {
					return client.ReadLock("/x").Do(env.Ctx, func(ctx context.Context, _ *rxlock.Hold) error {
						started.Done()
						started.Wait()
						shutdownErrs <- clients[1-index].Shutdown(ctx)
						returned.Done()
						returned.Wait()
						return nil
					})
				}))
			}
			for _, result := range results {
				require.NoError(env, testenv.MustReceive(env, shutdownErrs))
				require.ErrorIs(env, testenv.MustReceive(env, result), rxlock.ErrClosed)
			}
			require.Less(env, time.Since(start), time.Second)
		}
	})
}

func TestShutdownWithAHoldThatHasNoWorkWaitsForTheClientToStop(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		client, _ := env.MustConnectFaulty("a", 20*time.Millisecond)
		require.NoError(env, client.Shutdown(env.MustHold(client.Mutex("/x")).Context()))
		require.Empty(env, env.GetChildren("/x"))
		require.False(env, client.Stats().Connected)
	})
}

func TestShutdownContinuesAfterItsContextEnds(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		client := env.MustConnect("a")
		competitor := env.MustConnect("b")
		work := newControlledWork(env)
		work.startDo(env.Ctx, client.Mutex("/x"))
		testenv.MustReceive(env, work.started)
		successor := env.MustEnqueue(competitor.Mutex("/x"))

		start := time.Now()
		require.ErrorIs(env, client.Shutdown(env.NewTimeoutContext(time.Second)), context.DeadlineExceeded)
		require.Equal(env, time.Second, time.Since(start))
		ctx, cancel := context.WithCancel(env.MustHold(competitor.Mutex("/y")).Context())
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(env, client.Shutdown(ctx), context.Canceled)
		var nilCtx context.Context
		require.ErrorIs(env, client.Shutdown(nilCtx), rxlock.ErrInvalidArgument)

		env.RequireWaiting(successor)
		work.finish <- nil
		env.RequireGranted(successor)
		require.NoError(env, client.Shutdown(env.Ctx))
		require.NoError(env, client.Shutdown(ctx), "the client has already stopped")
	})
}

package contract_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestReentryKeepsTheTokenAndMakesNoNetworkCall(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, counter := env.MustConnectCounting("a")
		for _, l := range []*rxlock.Lock{c.Mutex("/m", withReentry), c.ReadLock("/r", withReentry), c.Semaphore("/s", 1, withReentry)} {
			outer := env.MustHold(l)
			env.Sleep(testenv.SettleTime)
			before := counter.RequestCount.Load()
			inner := env.RequireGranted(l.Acquire(outer.Context()))
			require.NoError(env, l.TryDo(inner.Context(), func(ctx context.Context, h *rxlock.Hold) error {
				require.Equal(env, outer.Token(), h.Token())
				return l.Do(ctx, testenv.DoNothing)
			}))
			env.MustRelease(inner)
			env.Sleep(testenv.SettleTime)
			require.Equal(env, before, counter.RequestCount.Load())
			require.NoError(env, outer.Check())
		}
	})
}

func TestReentryRequiresWithReentry(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		outer := env.MustHold(c.Mutex("/x", withReentry))
		nested := env.RequireGranted(c.Mutex("/y").Acquire(outer.Context()))
		for _, ctx := range []context.Context{outer.Context(), nested.Context(), context.WithoutCancel(nested.Context())} {
			env.RequireFailed(c.Mutex("/x").Acquire(ctx), rxlock.ErrReentry, "/x")
			env.RequireFailed(c.ReadLock("/x").Acquire(ctx), rxlock.ErrReentry)
			env.MustRelease(env.RequireGranted(c.Mutex("/x", withReentry).Acquire(ctx)))
		}
	})
}

func TestLockIsFreeWhenEveryLevelIsReleasedInAnyOrder(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", withReentry)
		for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			levels := []*rxlock.Hold{env.MustHold(l)}
			for i := range 2 {
				levels = append(levels, env.RequireGranted(l.Acquire(levels[i].Context())))
			}
			for _, i := range order {
				env.RequireBusy(l)
				require.Len(env, env.GetChildren("/x"), 1)
				require.NoError(env, levels[i].Check())
				env.MustRelease(levels[i])
				env.MustRelease(levels[i])
			}
			require.Empty(env, env.GetChildren("/x"), order)
		}
	})
}

func TestReentrantWritersAreSerialized(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x", withReentry)
		ctx := env.MustHold(l).Context()
		first := env.RequireGranted(l.Acquire(ctx))
		second := l.Acquire(ctx)
		third := l.Acquire(ctx)
		require.ErrorIs(env, testenv.GetError(l.TryLock(ctx)), rxlock.ErrBusy)
		env.RequireFailed(c.Mutex("/x", withReentry, rxlock.WithMaxWait(time.Millisecond)).Acquire(ctx), rxlock.ErrBusy)
		env.RequireWaiting(second, third)
		first.Unlock()
		h := env.RequireGranted(second)
		env.RequireWaiting(third)
		h.Unlock()
		env.RequireGranted(third)
	})
}

func TestWriterMayReenterAsAReaderButNotTheReverse(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		write := c.Mutex("/x", withReentry)
		read := c.ReadLock("/x", withReentry)
		writer := env.MustHold(write)
		reader := env.RequireGranted(read.Acquire(writer.Context()))
		require.Equal(env, writer.Token(), reader.Token())
		env.RequireFailed(write.Acquire(reader.Context()), rxlock.ErrReentry)
		env.MustRelease(reader)
		env.MustRelease(writer)
		env.RequireFailed(write.Acquire(env.MustHold(read).Context()), rxlock.ErrReentry)
	})
}

func TestLossEndsEveryLevel(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", withReentry)
		outer := env.MustHold(l)
		ctx := context.WithoutCancel(outer.Context())
		inner := env.RequireGranted(l.Acquire(ctx))
		waiter := l.Acquire(ctx)
		env.DeleteFirstChild("/x")
		env.RequireEnded(outer, rxlock.ErrLost)
		env.RequireEnded(inner, rxlock.ErrLost)
		env.RequireFailed(waiter, rxlock.ErrLost)
		require.Greater(env, env.RequireGranted(l.Acquire(ctx)).Token(), outer.Token(), "a hold that has ended was re-entered")
	})
}

func TestDetachedContextQueuesInsteadOfReentering(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		type key struct{}
		l := env.MustConnect("a").Mutex("/x", withReentry)
		h := env.RequireGranted(l.Acquire(context.WithValue(env.Ctx, key{}, "trace")))
		attempt := l.Acquire(rxlock.Detach(h.Context()))
		env.RequireWaiting(attempt)
		env.MustRelease(h)
		later := env.RequireGranted(attempt)
		require.Greater(env, later.Token(), h.Token())
		require.Equal(env, "trace", later.Context().Value(key{}))
	})
}

func TestReentrantReadersOfOneHoldRunConcurrently(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, outer := range []*rxlock.Lock{c.ReadLock("/r"), c.Mutex("/m")} {
			ctx := env.MustHold(outer).Context()
			reader := c.ReadLock(outer.Path(), withReentry)
			first := env.RequireGranted(reader.Acquire(ctx))
			second := env.RequireGranted(reader.Acquire(ctx))
			if outer.Path() == "/m" {
				writer := c.Mutex("/m", withReentry).Acquire(ctx)
				env.MustRelease(first)
				env.RequireWaiting(writer)
				env.MustRelease(second)
				env.RequireGranted(writer)
			}
		}
	})
}

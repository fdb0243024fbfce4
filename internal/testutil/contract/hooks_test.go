package contract_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// withEndHook calls ended with the hold of each attempt, when that ends.
func withEndHook(ended func(h *rxlock.Hold, cause error)) rxlock.Option {
	return rxlock.WithAcquireHook(func(context.Context, *rxlock.Lock) func(rxlock.Acquired) func(error) {
		return func(result rxlock.Acquired) func(error) {
			return func(cause error) { ended(result.Hold, cause) }
		}
	})
}

func TestEndHookIsCalledOnceForEachHoldAndMayUseTheClient(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		causes := make(chan error, 4)
		c := env.MustConnect("a", withEndHook(func(h *rxlock.Hold, cause error) {
			h.Unlock()
			causes <- cause
		}))
		l := c.Mutex("/x")
		env.MustHoldAndRelease(l)
		require.ErrorIs(env, testenv.MustReceive(env, causes), rxlock.ErrReleased)
		env.MustHold(l)
		env.RequireBusy(l)
		env.Server.Expire("a")
		require.ErrorIs(env, testenv.MustReceive(env, causes), rxlock.ErrLost)
		env.MustHold(l)
		require.NoError(env, c.Close())
		require.Len(env, causes, 1)
		require.ErrorIs(env, <-causes, rxlock.ErrClosed)
	})
}

func TestBlockedEndHookDelaysNoGrantAndCloseByASecond(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a", withEndHook(func(*rxlock.Hold, error) { <-env.Ctx.Done() }))
		start := time.Now()
		env.MustHoldAndRelease(c.Mutex("/x"))
		env.MustHoldAndRelease(c.Mutex("/x"))
		require.Less(env, time.Since(start), 50*time.Millisecond)
		require.NoError(env, c.Close())
		require.InDelta(env, 1, time.Since(start).Seconds(), 0.05)
	})
}

func TestCloseWaitsForTheHookOfAWaitThatItEnds(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		outcomes := make(chan error, 1)
		c := env.MustConnect("a", rxlock.WithWaitHook(func(context.Context, *rxlock.Lock) func(error) {
			return func(err error) {
				time.Sleep(100 * time.Millisecond)
				outcomes <- err
			}
		}))
		env.MustHold(env.MustConnect("b").Mutex("/x"))
		env.MustEnqueue(c.Mutex("/x"))
		require.NoError(env, c.Close())
		require.Len(env, outcomes, 1)
		require.ErrorIs(env, <-outcomes, rxlock.ErrClosed)
	})
}

package rxlock_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestOneHolderAtATimeWithIncreasingTokens(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		var isHeld atomic.Bool
		var lastToken atomic.Int64
		var workers errgroup.Group
		for i := range 3 {
			l := env.MustConnect(fmt.Sprint("client", i)).Mutex("/x")
			for range 60 {
				workers.Go(func() error {
					time.Sleep(rand.N(testenv.SettleTime)) // distributes the requests over many znodes
					return l.Do(env.Ctx, func(_ context.Context, h *rxlock.Hold) error {
						assert.False(env, isHeld.Swap(true), "two holders")
						assert.Greater(env, h.Token(), lastToken.Swap(h.Token()))
						runtime.Gosched()
						isHeld.Store(false)
						return nil
					})
				})
			}
		}
		require.NoError(env, workers.Wait())
		env.WaitForChildCount("/x", 0)
	})
}

func TestTokensIncreaseAfterTheParentIsDeleted(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		var last int64
		for range 3 {
			c := env.MustConnect("a")
			h := env.MustHold(c.Mutex("/x"))
			require.Greater(env, h.Token(), last)
			last = h.Token()
			c.Close()
			env.DeleteParent("/x")
		}
	})
}

func TestHoldInheritsContextValuesButNotCancellation(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		type key struct{}
		ctx, cancel := context.WithTimeout(context.WithValue(env.Ctx, key{}, "trace"), time.Second)
		defer cancel()
		h, err := env.MustConnect("a").Mutex("/x").Lock(ctx)
		require.NoError(env, err)
		env.Sleep(time.Minute)
		_, hasDeadline := h.Context().Deadline()
		require.False(env, hasDeadline)
		require.NoError(env, h.Context().Err())
		require.Equal(env, "trace", h.Context().Value(key{}))
		require.Equal(env, "/x", h.Path())
		require.Equal(env, []*rxlock.Hold{h}, h.Parts())
	})
}

func TestReleaseWaitsForTheDeleteAndIsIdempotent(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		h := env.MustHold(l)
		env.MustRelease(h)
		require.Empty(env, env.GetChildren("/x"))
		env.RequireEnded(h, rxlock.ErrReleased)
		require.Zero(env, h.ValidUntil())

		later := env.MustHold(l)
		env.MustRelease(h)
		h.Unlock()
		require.NoError(env, later.Check())
		later.Unlock()
		later.Unlock()
		env.MustRelease(later)
		require.Empty(env, env.GetChildren("/x"))
	})
}

func TestReleaseContextCancelsOnlyTheWait(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		heal := env.Server.Partition("a")
		ctx, cancel := context.WithTimeout(env.Ctx, testenv.SessionTimeout/2)
		defer cancel()
		require.ErrorIs(env, h.Release(ctx), context.DeadlineExceeded)
		env.RequireEnded(h, rxlock.ErrReleased)
		require.Len(env, env.GetChildren("/x"), 1)
		heal()
		env.Sleep(testenv.SessionTimeout / 4)
		require.Empty(env, env.GetChildren("/x"))
	})
}

func TestReleaseWithACanceledOrNilContextStillReleases(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		ended, cancel := env.NewCancelContext()
		cancel()
		l := env.MustConnect("a").Mutex("/x")
		for _, ctx := range []context.Context{ended, nil} {
			_ = env.MustHold(l).Release(ctx)
			env.WaitForChildCount("/x", 0)
		}
	})
}

func TestUnlockDoesNotWait(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		heal := env.Server.Partition("a")
		start := time.Now()
		h.Unlock()
		require.Zero(env, time.Since(start))
		require.ErrorIs(env, h.Check(), rxlock.ErrReleased)
		heal()
		env.Sleep(testenv.SettleTime)
		require.Empty(env, env.GetChildren("/x"))
	})
}

func TestReleaseAfterALossReturnsErrLost(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		env.DeleteFirstChild("/x")
		env.RequireEnded(h, rxlock.ErrLost)
		require.ErrorIs(env, h.Release(env.Ctx), rxlock.ErrLost)
		require.ErrorContains(env, h.Release(env.Ctx), "/x")
		env.RequireEnded(h, rxlock.ErrLost)
	})
}

func TestNodeDataAppliesToOneAttempt(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		longest := strings.Repeat("é", 32<<10)
		h := env.MustHold(c.Mutex("/x", rxlock.WithNodeData(longest)))
		sameDataLock := c.Mutex("/x", rxlock.WithNodeData("same"))
		attempts := append(env.StartAttempts(sameDataLock, 2), c.Mutex("/x").Acquire(env.Ctx))
		nodes := map[string]bool{}
		for i, expected := range []string{longest, "same", "same", "a"} {
			if i > 0 {
				env.MustRelease(h)
				h = env.RequireGranted(attempts[i-1])
			}
			first := env.GetContenders(sameDataLock)[0]
			require.Equal(env, expected, first.Identity)
			require.Equal(env, h.Node(), first.Node)
			nodes[h.Node()] = true
		}
		require.Len(env, nodes, 4)
	})
}

func TestManyConcurrentZnodesWithTheLongestData(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, attempt := range env.StartAttempts(c.ReadLock("/x", rxlock.WithNodeData(strings.Repeat("x", 64<<10))), 20) {
			env.RequireGranted(attempt)
		}
		require.Len(env, env.GetChildren("/x"), 20)
		require.Zero(env, c.Stats().Reconnects, "no request may exceed the server's size limit")
	})
}

func TestInvalidNodeDataIsRejected(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.MustHold(c.Mutex("/held"))
		for _, data := range []string{"", "\xff", "__REVOKE__", strings.Repeat("x", 64<<10+1)} {
			requireUnusable(env, c.Mutex("/x", rxlock.WithNodeData(data)), rxlock.ErrInvalidArgument, "node data")
			require.ErrorIs(env, h.SetNodeData(env.Ctx, data), rxlock.ErrInvalidArgument)
		}
		require.Equal(env, "a", env.GetData("/held/"+h.Node()))
	})
}

func TestSetNodeDataAppliesToOneHold(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", withReentry)
		first := env.MustHold(l)
		attempts := env.StartAttempts(l, 2)
		env.MustRelease(first)
		h := env.RequireGranted(attempts[0])
		for _, data := range []string{strings.Repeat("x", 64<<10), "one", "one", "two", "three", "four"} {
			require.NoError(env, h.SetNodeData(env.Ctx, data))
			contender := env.GetContenders(l)[0]
			require.Equal(env, data, contender.Identity)
			require.False(env, contender.Revoked)
		}
		require.NoError(env, l.Do(h.Context(), func(ctx context.Context, inner *rxlock.Hold) error {
			require.Equal(env, h.Node(), inner.Node())
			return inner.SetNodeData(ctx, "inner")
		}))
		require.False(env, isRevokeRequested(h))
		env.MustRelease(h)
		successor := env.RequireGranted(attempts[1])
		require.ErrorIs(env, h.SetNodeData(env.Ctx, "late"), rxlock.ErrReleased)
		require.Equal(env, "a", env.GetData("/x/"+successor.Node()))
	})
}

func TestNodeDataSurvivesARevoke(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x", rxlock.WithNodeData("first")))
		competitor := env.MustConnect("b").Mutex("/x")
		for _, data := range []string{"first", "second"} {
			require.NoError(env, competitor.RequestRevoke(env.Ctx))
			testenv.MustDrain(env, h.RevokeRequested())
			env.WaitUntil("the node data to be restored", func() bool { return env.GetData("/x/"+h.Node()) == data })
			require.NoError(env, h.SetNodeData(env.Ctx, "second"))
			contender := env.GetContenders(competitor)[0]
			require.Equal(env, "second", contender.Identity)
			require.True(env, contender.Revoked)
		}
	})
}

func TestSetNodeDataPreservesARevocationRequest(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		h := env.MustHold(c.Mutex("/x"))
		env.Sleep(time.Second)
		resume := conn.Outbound.Stall()
		set := testenv.RunAsync(func() error { return h.SetNodeData(env.Ctx, "new") })
		env.Sleep(testenv.SettleTime)
		require.NoError(env, env.MustConnect("b").Mutex("/x").RequestRevoke(env.Ctx))
		resume()
		require.NoError(env, testenv.MustReceive(env, set))
		testenv.MustDrain(env, h.RevokeRequested())
		env.Sleep(testenv.SettleTime)
		require.Equal(env, "new", env.GetData("/x/"+h.Node()))
	})
}

func TestSetNodeDataWaitsForAReconnectButFailsOnALoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		h := env.MustHold(c.Mutex("/x"))
		env.MakeUnreachable("a", conn)
		set := testenv.RunAsync(func() error { return h.SetNodeData(env.Ctx, "new") })
		env.Sleep(time.Second)
		conn.IsUnreachable.Store(false)
		require.NoError(env, testenv.MustReceive(env, set))
		require.Equal(env, "new", env.GetData("/x/"+h.Node()))
		env.MakeUnreachable("a", conn)
		require.ErrorIs(env, h.SetNodeData(env.Ctx, "newer"), rxlock.ErrLost)
	})
}

func TestSetNodeDataChangesEachPartOfAll(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.RequireGranted(rxlock.All(env.Ctx, env.MustConnect("a").Mutex("/x"), env.MustConnect("b").Mutex("/y")))
		require.Empty(env, h.Node())
		require.NoError(env, h.SetNodeData(env.Ctx, "both"))
		for _, part := range h.Parts() {
			require.Equal(env, "both", env.GetData(part.Path()+"/"+part.Node()))
		}
	})
}

func TestSetNodeDataRejectsASharedZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		require.ErrorIs(env, env.MustHold(c.Mutex("/cached", withCaching)).SetNodeData(env.Ctx, "new"), rxlock.ErrInvalidArgument)
		first := env.MustHold(c.ReadLock("/x"))
		second := env.MustHold(c.ReadLock("/x"))
		require.ErrorIs(env, first.SetNodeData(env.Ctx, "new"), rxlock.ErrInvalidArgument)
		env.MustRelease(second)
		require.NoError(env, first.SetNodeData(env.Ctx, "new"))
		require.Equal(env, "a", env.GetData("/x/"+env.MustHold(c.ReadLock("/x")).Node()))
	})
}

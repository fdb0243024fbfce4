package rxlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestRequestRevokeNotifiesEveryHolderAndNoWaiter(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a").ReadLock("/x", withReentry)
		b := env.MustConnect("b").ReadLock("/x")
		outer := env.MustHold(a)
		writer := env.MustConnect("c").Mutex("/x")
		holds := []*rxlock.Hold{outer, env.RequireGranted(a.Acquire(outer.Context())), env.MustHold(b)}
		waiter := env.MustEnqueue(writer)
		require.False(env, isRevokeRequested(outer))
		require.NoError(env, writer.RequestRevoke(env.Ctx))
		require.True(env, env.GetContenders(writer)[0].Revoked)
		for _, h := range holds {
			testenv.MustDrain(env, h.RevokeRequested())
			env.MustRelease(h)
		}
		h := env.RequireGranted(waiter)
		env.Sleep(testenv.SettleTime)
		require.False(env, isRevokeRequested(h))
	})
}

func TestRevocationAppliesToOneGrantOfAZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		competitor := env.MustConnect("b").Mutex("/x")
		h := env.MustHold(l)
		for _, attempt := range env.StartAttempts(l, 3) {
			env.MustRelease(h)
			h = env.RequireGranted(attempt)
			env.Sleep(testenv.SettleTime)
			require.False(env, isRevokeRequested(h))
			require.NoError(env, competitor.RequestRevoke(env.Ctx))
			testenv.MustDrain(env, h.RevokeRequested())
		}
	})
}

func TestWatchContendersShowsARevokeRequest(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		l := env.MustConnect("observer").Mutex("/x")
		queues := l.WatchContenders(env.Ctx)
		require.False(env, testenv.MustReceive(env, queues)[0].Revoked)
		require.NoError(env, l.RequestRevoke(env.Ctx))
		require.True(env, testenv.MustReceive(env, queues)[0].Revoked)
	})
}

// mustHoldSharedZnode returns a hold of l, and the attempt that is granted next on the same znode.
func mustHoldSharedZnode(env *testenv.Env, l *rxlock.Lock) (*rxlock.Hold, <-chan rxlock.Acquired) {
	env.Helper()
	first := env.MustHold(l)
	attempts := env.StartAttempts(l, 2)
	env.MustRelease(first)
	return env.RequireGranted(attempts[0]), attempts[1]
}

func TestRevocationKeepsTheIdentityAndEndsWithItsGrant(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		competitor := env.MustConnect("b").Mutex("/x")
		h, nextAttempt := mustHoldSharedZnode(env, env.MustConnect("a").Mutex("/x"))
		for _, revoked := range []bool{true, false} {
			if revoked {
				require.NoError(env, competitor.RequestRevoke(env.Ctx))
			} else {
				env.MustRelease(h)
				require.Equal(env, h.Node(), env.RequireGranted(nextAttempt).Node())
			}
			contender := env.GetContenders(competitor)[0]
			require.Equal(env, "a", contender.Identity)
			require.Equal(env, revoked, contender.Revoked)
		}
	})
}

func TestRevocationOfAnIdleCachedZnodeNotifiesNoLaterHolder(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", withCaching)
		env.MustHoldAndRelease(l)
		require.NoError(env, env.MustConnect("b").Mutex("/x").RequestRevoke(env.Ctx))
		env.Sleep(testenv.SettleTime)
		h := env.MustHold(l)
		env.Sleep(testenv.SettleTime)
		require.False(env, isRevokeRequested(h))
		require.False(env, env.GetContenders(l)[0].Revoked)
	})
}

func TestBreakDeletesOnlyTheGivenContender(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		l := env.MustConnect("b").Mutex("/x")
		successor := env.MustEnqueue(l)
		require.NoError(env, l.RequestRevoke(env.Ctx))
		contender := env.GetContenders(l)[0]
		require.NoError(env, l.Break(env.Ctx, contender))
		env.RequireEnded(h, rxlock.ErrLost)
		h = env.RequireGranted(successor)
		require.ErrorIs(env, l.Break(env.Ctx, contender), rxlock.ErrNotFound)
		require.Equal(env, []string{h.Node()}, env.GetChildren("/x"))
	})
}

func TestBreakDoesNotAffectTheNextGrantOfARevokedZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		competitor := env.MustConnect("b").Mutex("/x")
		h, nextAttempt := mustHoldSharedZnode(env, env.MustConnect("a").Mutex("/x"))
		require.NoError(env, competitor.RequestRevoke(env.Ctx))
		contender := env.GetContenders(competitor)[0]
		env.MustRelease(h)
		h = env.RequireGranted(nextAttempt)
		require.Equal(env, contender.Node, h.Node())
		require.ErrorIs(env, competitor.Break(env.Ctx, contender), rxlock.ErrNotFound)
		env.Sleep(testenv.SettleTime)
		require.NoError(env, h.Check())
	})
}

func TestBreakDeletesOnlyAContenderOfItsLock(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.MustHold(c.Mutex("/x/inner"))
		l := c.Mutex("/x")
		for _, node := range []string{"", "inner", "inner/" + h.Node(), "../x/inner/" + h.Node()} {
			require.ErrorIs(env, l.Break(env.Ctx, rxlock.Contender{Node: node}), rxlock.ErrInvalidArgument, node)
		}
		require.ErrorIs(env, l.Break(env.Ctx, env.GetContenders(c.Mutex("/x/inner"))[0]), rxlock.ErrNotFound)
		require.Len(env, env.GetChildren("/x/inner"), 1)
	})
}

func TestRepeatedRevocationsDoNotBlockGrants(t *testing.T) {
	for name, revoke := range map[string]func(*testenv.Env, *rxlock.Lock){
		"RequestRevoke": func(env *testenv.Env, l *rxlock.Lock) { require.NoError(env, l.RequestRevoke(env.Ctx)) },
		"Curator's Revoker": func(env *testenv.Env, l *rxlock.Lock) {
			if nodes := env.GetChildren(l.Path()); len(nodes) > 0 {
				_, _ = env.GetRawConn().Set(env.Chroot+l.Path()+"/"+nodes[0], []byte("__REVOKE__"), -1) // the znode may have been deleted
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				const workerCount, cycleCount = 8, 5
				slowClient, _ := env.MustConnectFaulty("a", 80*time.Millisecond)
				revoker := env.MustConnect("b").Mutex("/x")
				results := make(chan error, workerCount*cycleCount)
				for range workerCount {
					go func() {
						for range cycleCount {
							results <- slowClient.Mutex("/x").Do(env.Ctx, func(context.Context, *rxlock.Hold) error {
								time.Sleep(100 * time.Millisecond)
								return nil
							})
						}
					}()
				}
				for range time.Minute / (50 * time.Millisecond) {
					if len(results) < cap(results) {
						revoke(env, revoker)
						env.Sleep(50 * time.Millisecond)
					}
				}
				require.Len(env, results, cap(results))
				for range cap(results) {
					require.NoError(env, <-results)
				}
			})
		})
	}
}

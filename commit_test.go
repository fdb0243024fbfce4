package rxlock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func mustGet(env *testenv.Env, c *rxlock.Client, path string) string {
	env.Helper()
	data, err := c.Get(env.Ctx, path)
	require.NoError(env, err)
	return string(data)
}

func startCommit(env *testenv.Env, h *rxlock.Hold, writes ...rxlock.Write) <-chan error {
	result := testenv.RunAsync(func() error { return h.Commit(env.Ctx, writes...) })
	env.Sleep(testenv.SettleTime)
	return result
}

// mustHoldCachedLock holds a cached lock over a FaultyConn, commits /state, and waits until no request is pending.
func mustHoldCachedLock(env *testenv.Env) (*rxlock.Client, *rxlock.Lock, *rxlock.Hold, *testenv.FaultyConn) {
	env.Helper()
	c, conn := env.MustConnectFaulty("a", 0)
	l := c.Mutex("/x", withCaching)
	h := env.MustHold(l)
	require.NoError(env, h.Commit(env.Ctx, newPut("/state", "old")))
	env.Sleep(time.Second)
	return c, l, h, conn
}

func TestCommitCreatesReplacesAndDeletesPersistentZnodes(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		h := env.MustHold(a.Mutex("/job/lock"))
		require.ErrorIs(env, testenv.GetError(b.Get(env.Ctx, "/job/state")), rxlock.ErrNotFound)
		require.NoError(env, h.Commit(env.Ctx))
		data := []byte("1\x00\xff")
		write := rxlock.Put("/job/state", data)
		data[0] = '?'
		require.NoError(env, h.Commit(env.Ctx, write, newPut("/p/q/r", "deep"), rxlock.Put("/p/empty", nil), newPut("/old", "old")))
		require.Equal(env, "1\x00\xff", mustGet(env, b, "/job/state"))
		require.Empty(env, mustGet(env, b, "/p/empty"))
		require.NoError(env, h.Commit(env.Ctx, newPut("/job/state", "2"), rxlock.Delete("/old"), rxlock.Delete("/never/there")))
		a.Close()
		require.Equal(env, "2", mustGet(env, b, "/job/state"))
		require.Equal(env, "deep", mustGet(env, b, "/p/q/r"))
		require.ErrorIs(env, testenv.GetError(b.Get(env.Ctx, "/old")), rxlock.ErrNotFound)
		require.Nil(env, env.GetStat("/never"))
	})
}

func TestCommitAppliesItsWritesInOrder(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.MustHold(c.Mutex("/x"))
		for range 2 { // first with no znode, and then with those that the first commit left
			require.NoError(env, h.Commit(env.Ctx,
				newPut("/twice", "1"), newPut("/twice", "2"),
				rxlock.Delete("/recreated"), newPut("/recreated", "new"),
				newPut("/temporary/child", "1"), rxlock.Delete("/temporary/child"), rxlock.Delete("/temporary"), rxlock.Delete("/temporary"),
				newPut("/tree/leaf", "leaf"), newPut("/tree", "tree")))
			for path, expected := range map[string]string{"/twice": "2", "/recreated": "new", "/tree": "tree", "/tree/leaf": "leaf"} {
				require.Equal(env, expected, mustGet(env, c, path))
			}
			require.Nil(env, env.GetStat("/temporary"))
		}
	})
}

func TestCommitIsAtomic(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/full/child", "")
		env.CreateZnode("/state", "old")
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		err := h.Commit(env.Ctx, newPut("/state", "new"), newPut("/created", "new"), rxlock.Delete("/full"))
		require.ErrorContains(env, err, "/full")
		require.NotErrorIs(env, err, rxlock.ErrOutcomeUnknown)
		require.ErrorIs(env, h.Commit(env.Ctx, newPut("/state", "new"), newPut("/x", "on our own container")), rxlock.ErrPermission)
		require.Equal(env, "old", env.GetData("/state"))
		require.Nil(env, env.GetStat("/created"))
		require.NoError(env, h.Check())
	})
}

func TestHoldThatHasEndedCannotCommit(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x", withCaching)
		earlier := env.MustHold(l)
		env.MustRelease(earlier)
		h := env.MustHold(l)
		require.Equal(env, earlier.Node(), h.Node())
		require.ErrorIs(env, earlier.Commit(env.Ctx, newPut("/state", "earlier grant")), rxlock.ErrReleased)
		env.DeleteFirstChild("/x")
		require.ErrorIs(env, h.Commit(env.Ctx, newPut("/state", "lost")), rxlock.ErrLost)
		h = env.MustHold(l)
		c.Close()
		require.ErrorIs(env, h.Commit(env.Ctx, newPut("/state", "closed")), rxlock.ErrClosed)
		require.Nil(env, env.GetStat("/state"))
	})
}

func TestCommitInFlightFailsAfterAnExternalDelete(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		h := env.MustHold(c.Mutex("/x"))
		require.NoError(env, h.Commit(env.Ctx, newPut("/state", "old")))
		resume := conn.Outbound.Stall()
		late := startCommit(env, h, newPut("/state", "a"))
		env.DeleteFirstChild("/x")
		require.NoError(env, env.MustHold(env.MustConnect("b").Mutex("/x")).Commit(env.Ctx, newPut("/state", "b")))
		resume()
		require.ErrorIs(env, testenv.MustReceive(env, late), rxlock.ErrLost)
		require.Equal(env, "b", env.GetData("/state"))
	})
}

func TestCommitIsNeverAppliedAfterTheNextHoldersWrite(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		_, l, h, conn := mustHoldCachedLock(env)
		resume := conn.Outbound.Stall()
		require.ErrorIs(env, h.Commit(env.NewTimeoutContext(time.Second), newPut("/state", "first")), rxlock.ErrOutcomeUnknown)
		h.Unlock()
		attempt := l.Acquire(env.Ctx)
		env.RequireWaiting(attempt)
		resume()
		successor := env.RequireGranted(attempt)
		require.Equal(env, "first", env.GetData("/state"), "the write must be applied before the next grant")
		require.NoError(env, successor.Commit(env.Ctx, newPut("/state", "second")))
		require.Equal(env, "second", env.GetData("/state"))
	})
}

func TestCommitWithALostReplyReturnsErrOutcomeUnknown(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, l, h, conn := mustHoldCachedLock(env)
		conn.Inbound.Stall()
		result := startCommit(env, h, newPut("/state", "new"))
		conn.Inbound.Reset() // the next connection is not stalled
		require.ErrorIs(env, testenv.MustReceive(env, result), rxlock.ErrOutcomeUnknown)
		require.Equal(env, "new", mustGet(env, c, "/state"))
		require.EqualValues(env, 1, env.GetStat("/state").Version, "the commit must not be retried")
		h.Unlock()
		require.NotEqual(env, h.Node(), env.MustHold(l).Node(), "a znode must not be granted again after a commit with an unknown outcome")
	})
}

func TestCommitWaitsForAReconnect(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		h := env.MustHold(c.Mutex("/x"))
		env.MakeUnreachable("a", conn)
		err := h.Commit(env.NewTimeoutContext(time.Second), newPut("/unsent", "new"))
		require.ErrorIs(env, err, context.DeadlineExceeded)
		require.NotErrorIs(env, err, rxlock.ErrOutcomeUnknown)
		result := startCommit(env, h, newPut("/state", "new"))
		conn.IsUnreachable.Store(false)
		require.NoError(env, testenv.MustReceive(env, result))
		require.Equal(env, "new", env.GetData("/state"))
		env.MakeUnreachable("a", conn)
		require.ErrorIs(env, h.Commit(env.Ctx, newPut("/unsent", "new")), rxlock.ErrLost)
		require.Nil(env, env.GetStat("/unsent"))
	})
}

func TestCommitUnderAllNeedsEveryPart(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		h := env.RequireGranted(rxlock.All(env.Ctx, c.Mutex("/x"), c.Mutex("/y")))
		require.NoError(env, h.Commit(env.Ctx, newPut("/state", "both")))
		require.ErrorIs(env, h.Commit(env.Ctx, newPut("/y/child", "")), rxlock.ErrInvalidArgument)
		resume := conn.Outbound.Stall()
		late := startCommit(env, h, newPut("/state", "one"))
		env.DeleteFirstChild("/y")
		resume()
		require.ErrorIs(env, testenv.MustReceive(env, late), rxlock.ErrLost)
		require.Equal(env, "both", env.GetData("/state"))
	})
}

func TestCommitRequiresAWriterOnOneClient(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		writer := env.MustHold(a.Mutex("/x"))
		require.NoError(env, a.Mutex("/x", withReentry).Do(writer.Context(), func(ctx context.Context, inner *rxlock.Hold) error {
			return inner.Commit(ctx, newPut("/state", "inner"))
		}))
		for name, h := range map[string]*rxlock.Hold{
			"a reader":               env.MustHold(a.ReadLock("/r")),
			"a reader in a writer":   env.RequireGranted(a.ReadLock("/x", withReentry).Acquire(writer.Context())),
			"All of readers":         env.RequireGranted(rxlock.All(env.Ctx, a.ReadLock("/r"), a.ReadLock("/s"))),
			"All on several clients": env.RequireGranted(rxlock.All(env.Ctx, a.Mutex("/y"), b.Mutex("/z"))),
		} {
			require.ErrorIs(env, h.Commit(env.Ctx, newPut("/state", name)), rxlock.ErrInvalidArgument, name)
		}
		require.Equal(env, "inner", env.GetData("/state"))
	})
}

func TestCommitRejectsInvalidWritesWithoutARequest(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		h := env.MustHold(c.Mutex("/x"))
		half := strings.Repeat("x", 256<<10)
		require.Zero(env, env.CountRequests(conn, func() {
			for expected, writes := range map[error][]rxlock.Write{
				rxlock.ErrInvalidArgument: {newPut("/x/child", ""), newPut("/x/deep/child", "")},
				rxlock.ErrInvalidPath:     {{}, newPut("state", ""), newPut("/", ""), newPut("/y/lock-0000000001", ""), rxlock.Delete("/x/" + h.Node())},
				rxlock.ErrLimit:           {newPut("/other", half)},
			} {
				for _, write := range writes {
					require.ErrorIs(env, h.Commit(env.Ctx, newPut("/state", half), write), expected)
				}
			}
			var nilCtx context.Context
			require.ErrorIs(env, h.Commit(nilCtx, newPut("/state", "")), rxlock.ErrInvalidArgument)
			require.ErrorIs(env, testenv.GetError(c.Get(env.Ctx, "state")), rxlock.ErrInvalidPath)
		}))
		require.NoError(env, h.Commit(env.Ctx, newPut("/xylophone", "sibling of the lock path")))
	})
}

func TestLargestCommitsFitTheServer(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		data := strings.Repeat("x", 511<<10)
		h := env.MustHold(c.Mutex("/x"))
		var results []<-chan error
		for i := range 3 {
			results = append(results, testenv.RunAsync(func() error { return h.Commit(env.Ctx, newPut(fmt.Sprint("/state", i), data)) }))
		}
		for i, result := range results {
			require.NoError(env, testenv.MustReceive(env, result))
			require.Len(env, mustGet(env, c, fmt.Sprint("/state", i)), len(data))
		}
		require.Zero(env, c.Stats().Reconnects)
	})
}

func TestCommitKeepsACounterExact(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/count", "")
		var results []<-chan error
		for _, name := range []string{"a", "b", "c"} {
			c := env.MustConnect(name)
			for range 10 {
				results = append(results, testenv.RunAsync(func() error {
					return c.Mutex("/x").Do(env.Ctx, func(ctx context.Context, h *rxlock.Hold) error {
						count, err := c.Get(ctx, "/count")
						return errors.Join(err, h.Commit(ctx, rxlock.Put("/count", append(count, '|'))))
					})
				}))
			}
		}
		for _, result := range results {
			require.NoError(env, testenv.MustReceive(env, result))
		}
		require.Len(env, env.GetData("/count"), len(results))
	})
}

func TestCommitRoundTrips(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 10 * time.Millisecond
		c, conn := env.MustConnectFaulty("a", roundTrip)
		h := env.MustHold(c.Mutex("/x"))
		for i := range 4 {
			env.CreateZnode(fmt.Sprint("/existing", i), "old")
		}
		var manyNewKeys []rxlock.Write
		for i := range 1000 {
			manyNewKeys = append(manyNewKeys, newPut(fmt.Sprint("/many", i), "data"))
		}
		large := strings.Repeat("x", 100<<10)
		env.Sleep(4 * roundTrip) // the ACL anchors are written behind the first znode
		for _, step := range []struct {
			name                       string
			writes                     []rxlock.Write
			roundTripCount, multiCount int
		}{
			{"a new key", []rxlock.Write{newPut("/new", "1")}, 1, 1},
			{"a known key", []rxlock.Write{newPut("/new", "2")}, 1, 1},
			{"many new keys", manyNewKeys, 1, 1},
			{"a known key and a new one", []rxlock.Write{newPut("/new", "3"), newPut("/new/child", "1")}, 1, 1},
			{"a new key with a missing parent", []rxlock.Write{newPut("/parent/first", "1")}, 2, 2},
			{"its sibling", []rxlock.Write{newPut("/parent/second", "1")}, 1, 1},
			{"an existing key", []rxlock.Write{newPut("/existing0", "1")}, 2, 2},
			{"large data is sent once", []rxlock.Write{newPut("/existing1", large)}, 2, 1},
			{"after two existing keys, one is inspected first", []rxlock.Write{newPut("/existing2", "1")}, 2, 1},
			{"so is a new key", []rxlock.Write{newPut("/second", "1")}, 2, 1},
			{"but not the next", []rxlock.Write{newPut("/third", "1")}, 1, 1},
		} {
			start := time.Now()
			initialCount := conn.WriteCount.Load()
			require.NoError(env, h.Commit(env.Ctx, step.writes...), step.name)
			assert.EqualValues(env, step.roundTripCount, time.Since(start)/roundTrip, "round trips: %s", step.name)
			assert.EqualValues(env, step.multiCount, conn.WriteCount.Load()-initialCount, "transactions: %s", step.name)
		}
	})
}

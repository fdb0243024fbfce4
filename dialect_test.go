package rxlock_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// Other releases and other libraries read these names.
func TestDialectsZnodeFormatIsFixed(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		const uuid = `_c_[0-9a-f]{8}-[0-9a-f]{4}-8f10-[0-9a-f]{4}-[0-9a-f]{12}`
		c := env.MustConnect("a")
		for l, name := range map[*rxlock.Lock]string{
			c.Mutex("/w", withCuratorReadWrite):         uuid + "-__WRIT__",
			c.ReadLock("/r", withCuratorReadWrite):      uuid + "-__READ__",
			c.Mutex("/l", withCuratorLatch):             uuid + "-latch-",
			c.Mutex("/kw", withKazoo):                   uuid + "-__lock__",
			c.ReadLock("/kr", withKazoo):                uuid + "-__rlock__",
			c.Semaphore("/s", 12, withCuratorSemaphore): "leases/" + uuid + "-permits12-lease-",
			c.Mutex("/sm", withCuratorSemaphore):        "leases/" + uuid + "-permits1-lease-",
		} {
			h := env.MustHold(l)
			require.Regexp(env, "^"+name+"0000000000$", h.Node())
			require.Equal(env, "a", env.GetData(l.Path()+"/"+h.Node()))
			contenders := env.GetContenders(c.Mutex(l.Path()))
			require.Len(env, contenders, 1)
			require.Equal(env, []any{h.Node(), true, true}, []any{contenders[0].Node, contenders[0].Held, contenders[0].Own})
		}
	})
}

func TestUnsupportedDialectIsRejected(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for l, cause := range map[*rxlock.Lock]string{
			c.Semaphore("/x", 2, withCuratorReadWrite):                           "CuratorReadWrite does not support a semaphore",
			c.Semaphore("/x", 1, withKazoo):                                      "Kazoo does not support a semaphore",
			c.Semaphore("/x", 1, withCuratorLatch):                               "CuratorLatch does not support a semaphore",
			c.ReadLock("/x", withCuratorLatch):                                   "CuratorLatch does not support a read lock",
			c.ReadLock("/x", withCuratorSemaphore):                               "CuratorSemaphore does not support a read lock",
			c.Mutex("/x", withCuratorLatch, rxlock.WithCaching(time.Second)):     "reported as the leader",
			c.Mutex("/x", withCuratorSemaphore, rxlock.WithCaching(time.Second)): "would take a permit",
			c.Mutex("/x", rxlock.WithDialect(0)):                                 "no dialect",
			c.Mutex("/x", rxlock.WithDialect(rxlock.Kazoo+1)):                    "no dialect",
		} {
			requireUnusable(env, l, rxlock.ErrInvalidArgument, cause)
		}
		requireUnusable(env, c.Mutex("/"+strings.Repeat("x", 1023-len(env.Chroot)), withCuratorSemaphore), rxlock.ErrInvalidPath, "the limit is 1024")
	})
}

func TestClientUsesOneDialectOnAPathAtATime(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.MustHold(c.ReadLock("/x", withCuratorReadWrite, rxlock.WithCaching(time.Minute)))
		env.RequireFailed(c.ReadLock("/x").Acquire(env.Ctx), rxlock.ErrIncompatible, "CuratorReadWrite")
		env.RequireFailed(rxlock.All(env.Ctx, c.Mutex("/y", withCuratorLatch), c.Mutex("/y", withKazoo)), rxlock.ErrIncompatible, "CuratorLatch", "Kazoo")
		h.Unlock()
		require.Contains(env, env.MustHold(c.ReadLock("/x", withKazoo)).Node(), "__rlock__")
	})
}

func TestNothingIsWrittenToALatch(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", withCuratorLatch)
		h := env.MustHold(l)
		require.ErrorIs(env, h.SetNodeData(env.Ctx, "address"), rxlock.ErrInvalidArgument)
		require.ErrorIs(env, l.RequestRevoke(env.Ctx), rxlock.ErrIncompatible)
		require.Zero(env, env.GetStat("/x/"+h.Node()).Version)
	})
}

func TestOnlyKazooParentsArePersistent(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, l := range []*rxlock.Lock{c.Mutex("/k/x", withKazoo), c.Mutex("/w/x", withCuratorReadWrite), c.Semaphore("/s/x", 2, withCuratorSemaphore)} {
			for range 3 {
				require.NoError(env, l.Do(env.Ctx, testenv.DoNothing))
			}
		}
		env.Sleep(5 * testenv.ContainerCheckInterval)
		require.Equal(env, []string{"k"}, env.GetChildren(""))
		require.NotNil(env, env.GetStat("/k/x"))
	})
}

func TestCuratorSemaphoreGrantsEveryPermitToConcurrentTryLocks(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const clientCount, attemptsPerClient, permitCount = 20, 2, 30
		results := make(chan error, clientCount*attemptsPerClient)
		start := make(chan struct{})
		for i := range clientCount {
			c, _ := env.MustConnectFaulty(fmt.Sprint(i), 20*time.Millisecond)
			for range attemptsPerClient {
				go func() {
					<-start
					results <- testenv.GetError(c.Semaphore("/x", permitCount, withCuratorSemaphore).TryLock(env.Ctx))
				}()
			}
		}
		close(start)
		grantCount := 0
		for range clientCount * attemptsPerClient {
			if err := testenv.MustReceive(env, results); err == nil {
				grantCount++
			} else {
				require.ErrorIs(env, err, rxlock.ErrBusy)
			}
		}
		require.Equal(env, permitCount, grantCount)
		env.WaitForChildCount("/x/locks", 0)
		env.WaitForChildCount("/x/leases", permitCount)
	})
}

func TestCuratorSemaphoreTrafficPerPermitIsConstant(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		measureBatchBytes := func() int64 {
			before := conn.ByteCount.Load()
			for _, attempt := range env.StartAttempts(c.Semaphore("/x", 1000, withCuratorSemaphore), 100) {
				env.RequireGranted(attempt)
			}
			return conn.ByteCount.Load() - before
		}
		first := measureBatchBytes()
		measureBatchBytes()
		measureBatchBytes()
		last := measureBatchBytes()
		require.Less(env, last, first*5/4)
	})
}

func TestCuratorSemaphoreIsOneLockToItsUsers(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		l := b.Semaphore("/x", 1, withCuratorSemaphore, rxlock.WithReentry())
		first := env.MustHold(a.Mutex("/x", withCuratorSemaphore))
		second := l.Acquire(env.Ctx)
		third := l.Acquire(env.Ctx)
		env.RequireWaiting(second, third)
		events := b.Mutex("/x").Events(env.Ctx)
		env.RequireEvents(events, rxlock.Queued, rxlock.Queued)
		require.Equal(env, 2, b.Stats().Waiting)
		env.RequireFailed(a.Mutex("/x", withCuratorSemaphore, rxlock.WithMaxWait(time.Second)).Acquire(env.Ctx), rxlock.ErrBusy)

		env.Server.Expire("b")
		env.RequireWaiting(second, third)
		env.MustRelease(first)
		h := env.RequireGranted(second)
		require.Equal(env, "/x", env.RequireEvents(events, rxlock.Granted)[0].Path)
		require.Greater(env, h.Token(), first.Token())
		require.NoError(env, l.Do(h.Context(), func(ctx context.Context, inner *rxlock.Hold) error {
			return inner.Commit(ctx, rxlock.Put("/state", []byte("1")))
		}))
		env.RequireGrantOrder(h, third)
	})
}

func TestCuratorSemaphoreIsBusyWhileADeadProcessHoldsItsMutex(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.CreateZnode("/x/locks", "")
		env.CreateForeignContender("/x/locks/" + testenv.ForeignPrefix + "lock-")
		c := env.MustConnect("a")
		env.RequireBusy(c.Semaphore("/x", 2, withCuratorSemaphore))
		env.RequireFailed(c.Semaphore("/x", 2, withCuratorSemaphore, rxlock.WithMaxWait(time.Second)).Acquire(env.Ctx), rxlock.ErrBusy)
		require.Empty(env, env.GetChildren("/x/leases"))
	})
}

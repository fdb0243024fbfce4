package rxlock_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// mustConnectWithList returns a client whose server list is servers. It dials env.Addr for every address.
func mustConnectWithList(env *testenv.Env, servers, identity string, opts ...rxlock.Option) *rxlock.Client {
	env.Helper()
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return env.Dial(ctx, network, env.Addr)
	}
	opts = append(opts, rxlock.WithDialer(dial), rxlock.WithIdentity(identity), rxlock.WithSessionTimeout(testenv.SessionTimeout), rxlock.WithLogger(nil))
	client, err := rxlock.Connect(env.Ctx, servers+env.Chroot, opts...)
	require.NoError(env, err)
	env.Cleanup(func() { client.Close() })
	return client
}

func TestAllRejectsASemaphoreThatIsListedTwice(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		c := env.MustConnect("c")
		curator := rxlock.WithDialect(rxlock.CuratorSemaphore)
		semaphore := a.Semaphore("/x", 3)
		for _, locks := range [][]*rxlock.Lock{
			{semaphore, semaphore},
			{semaphore, b.Semaphore("/x", 3)},
			{a.Mutex("/y", curator), a.Semaphore("/y", 1, curator), a.Semaphore("/y", 1, curator)},
			{a.Mutex("/y", curator), b.Semaphore("/y", 1, curator), c.Semaphore("/y", 1, curator)},
		} {
			env.RequireFailed(rxlock.All(env.Ctx, locks...), rxlock.ErrInvalidArgument, "semaphore is listed twice")
			require.Zero(env, a.Stats().Held+b.Stats().Held+c.Stats().Held)
		}
		env.MustRelease(env.RequireGranted(rxlock.All(env.Ctx, a.Mutex("/y", curator), a.Mutex("/y", curator), b.Mutex("/y", curator))))
		env.RequireGranted(rxlock.All(env.Ctx, semaphore, env.StartSecondEnsemble().MustConnect("d").Semaphore("/x", 3)))
	})
}

func TestAllDeduplicatesOneEnsembleUnderDifferentServerLists(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/private", "")
		a := mustConnectWithList(env, "zk1", "a")
		b := mustConnectWithList(env, "zk1,zk2", "b")
		private := mustConnectWithList(env, "zk0", "private", rxlock.WithDigestAuth("user", "secret"))
		for _, locks := range [][]*rxlock.Lock{
			{a.Mutex("/x"), b.Mutex("/x")},
			{a.ReadLock("/x"), b.Mutex("/x")},
			{private.Mutex("/private"), b.Mutex("/private")}, // b may not read the znode
		} {
			h := env.RequireGranted(rxlock.All(env.Ctx, locks...))
			path := locks[0].Path()
			require.Same(env, h.Parts()[0], h.Parts()[1])
			require.Len(env, env.GetChildren(path), 1)
			env.RequireBusy(a.ReadLock(path))
			env.MustRelease(h)
		}
		env.RequireFailed(rxlock.All(env.Ctx, a.Mutex("/x"), b.Semaphore("/x", 2)), rxlock.ErrIncompatible)
		env.WaitForChildCount("/x", 0)
	})
}

func TestAllAcquiresEachEnsembleUnderEqualServerLists(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		second := env.StartSecondEnsemble()
		a := mustConnectWithList(env, "zk", "a")
		b := mustConnectWithList(second, "zk", "b")
		blockingHold := second.MustHold(second.MustConnect("competitor").Mutex("/x"))
		result := rxlock.All(env.Ctx, a.Mutex("/x"), b.Mutex("/x"), mustConnectWithList(second, "zk", "c").ReadLock("/x"))
		env.Sleep(time.Minute)
		require.Empty(env, result)
		require.Empty(env, env.GetChildren("/x"), "All must have no znode on the first ensemble while it waits")

		env.MustRelease(blockingHold)
		h := env.RequireGranted(result)
		require.Same(env, h.Parts()[1], h.Parts()[2])
		env.RequireBusy(a.Mutex("/x"))
		env.RequireBusy(b.ReadLock("/x"))
		env.MustRelease(h)
		require.Empty(env, append(env.GetChildren("/x"), second.GetChildren("/x")...))
	})
}

func TestAllDoesNotDeadlockWhenServerListsOrderEnsemblesDifferently(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		second := env.StartSecondEnsemble()
		for range 20 {
			// Each call gets its first lock at the same time, and then needs the lock that the other call holds.
			blockingHold := env.RequireGranted(rxlock.All(env.Ctx, env.MustConnect("competitor").Mutex("/x"), second.MustConnect("competitor").Mutex("/x")))
			forward := rxlock.All(env.Ctx, mustConnectWithList(env, "zk1", "a").Mutex("/x"), mustConnectWithList(second, "zk2", "a").Mutex("/x"))
			backward := rxlock.All(env.Ctx, mustConnectWithList(env, "zk2", "b").Mutex("/x"), mustConnectWithList(second, "zk1", "b").Mutex("/x"))
			results := []<-chan error{receiveAndUnlock(forward), receiveAndUnlock(backward)}
			env.RequireWaiting(forward, backward)
			env.MustRelease(blockingHold)
			for _, result := range results {
				require.NoError(env, testenv.MustReceive(env, result))
			}
		}
	})
}

func TestAllAcrossEnsemblesKeepsItsDeadline(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		second := env.StartSecondEnsemble()
		a := mustConnectWithList(env, "zk1", "a")
		b := mustConnectWithList(second, "zk2", "b")
		requireFailure := func(expected error) {
			for _, timeout := range []time.Duration{50 * time.Millisecond, 3 * time.Second} {
				start := time.Now()
				env.RequireFailed(rxlock.All(env.Ctx, a.Mutex("/x", rxlock.WithMaxWait(timeout)), b.Mutex("/x")), expected)
				env.RequireFailed(rxlock.All(env.NewTimeoutContext(timeout), a.Mutex("/x"), b.Mutex("/x")), expected)
				require.Equal(env, 2*timeout, time.Since(start))
				require.Zero(env, a.Stats().Held)
			}
		}
		second.MustHold(second.MustConnect("competitor").Mutex("/x"))
		requireFailure(rxlock.ErrBusy)
		second.Server.Partition("b") // so the existence check gets no reply
		requireFailure(context.DeadlineExceeded)
	})
}

func TestAllReturnsPartsInArgumentOrder(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.RequireGranted(rxlock.All(env.Ctx, c.Mutex("/z"), c.ReadLock("/y"), c.Mutex("/z"), c.Mutex("/y")))
		require.Zero(env, h.Token())
		require.Len(env, h.Parts(), 4)
		for i, path := range []string{"/z", "/y", "/z", "/y"} {
			require.Equal(env, path, h.Parts()[i].Path())
			require.Positive(env, h.Parts()[i].Token())
			require.Len(env, env.GetChildren(path), 1)
		}
		env.RequireBusy(c.ReadLock("/y"))
		inner := env.RequireGranted(c.Mutex("/z", withReentry).Acquire(h.Context()))
		require.Equal(env, h.Parts()[0].Token(), inner.Token())
		env.MustRelease(inner)
		require.NoError(env, c.Mutex("/z").RequestRevoke(env.Ctx))
		testenv.MustDrain(env, h.RevokeRequested())
		env.MustRelease(h)
		env.RequireEnded(h, rxlock.ErrReleased)
		require.Empty(env, append(env.GetChildren("/y"), env.GetChildren("/z")...))
	})
}

func TestAllEndsWhenAnyPartDoes(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.RequireGranted(rxlock.All(env.Ctx, c.Mutex("/x"), c.Mutex("/y")))
		env.DeleteFirstChild("/y")
		env.RequireEnded(h, rxlock.ErrLost)
		env.WaitForChildCount("/x", 0)
		require.ErrorIs(env, h.Release(env.Ctx), rxlock.ErrLost)

		h = env.RequireGranted(rxlock.All(env.Ctx, c.Mutex("/x"), c.Mutex("/y")))
		h.Parts()[0].Unlock()
		env.RequireEnded(h, rxlock.ErrReleased)
		env.WaitForChildCount("/y", 0)
	})
}

func TestAllHasOneDeadlineAndThenHoldsNothing(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		time.AfterFunc(2*time.Second, env.MustHold(b.Mutex("/x")).Unlock)
		env.MustHold(b.Mutex("/y"))
		start := time.Now()
		env.RequireFailed(rxlock.All(env.Ctx, a.Mutex("/x", rxlock.WithMaxWait(3*time.Second)), a.Mutex("/y")), rxlock.ErrBusy)
		require.Equal(env, 3*time.Second, time.Since(start))
		env.WaitForChildCount("/x", 0)
		env.WaitForChildCount("/y", 1)
	})
}

func TestAllRestartsIfItLosesAPartWhileWaiting(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		blockingHold := env.MustHold(env.MustConnect("b").Mutex("/y"))
		attempt := rxlock.All(env.Ctx, a.Mutex("/x"), a.Mutex("/y"))
		env.RequireWaiting(attempt)
		env.Server.Expire("a")
		env.RequireWaiting(attempt)
		env.MustRelease(blockingHold)
		require.NoError(env, env.RequireGranted(attempt).Check())
		require.Len(env, env.GetChildren("/x"), 1)
	})
}

func TestAllRejectsIncompatibleLocksOnOnePath(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.RequireFailed(rxlock.All(env.Ctx, c.Semaphore("/x", 2), c.Semaphore("/x", 3)), rxlock.ErrIncompatible)
	})
}

// newMutexes returns count mutexes under directory, in path order.
func newMutexes(c *rxlock.Client, directory string, count int) []*rxlock.Lock {
	locks := make([]*rxlock.Lock, count)
	for i := range locks {
		locks[i] = c.Mutex(fmt.Sprintf("%s/%04d", directory, i))
	}
	return locks
}

func startMultiLockDo(env *testenv.Env, work *controlledWork, locks ...*rxlock.Lock) <-chan error {
	return testenv.RunAsync(func() error { return rxlock.NewMultiLock(locks...).Do(env.Ctx, work.run) })
}

func TestMultiLockRejectsInvalidArguments(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		for _, m := range []*rxlock.MultiLock{nil, {}, rxlock.NewMultiLock(), rxlock.NewMultiLock(l, nil)} {
			env.RequireFailed(m.Acquire(env.Ctx), rxlock.ErrInvalidArgument)
			for _, err := range []error{testenv.GetError(m.TryLock(env.Ctx)), m.Do(env.Ctx, newForbiddenWork(env)), m.Do(env.Ctx, nil)} {
				require.ErrorIs(env, err, rxlock.ErrInvalidArgument)
				require.ErrorIs(env, err, rxlock.ErrNotAcquired)
			}
		}
		require.ErrorContains(env, rxlock.NewMultiLock(l).Do(env.Ctx, nil), "the work is nil")
	})
}

func TestTokenForFindsThePartByItsGivenPath(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		nested := *env
		nested.Chroot += "/z"
		h := env.RequireGranted(rxlock.All(env.Ctx, c.Mutex("/z/1"), c.Mutex("/a"), nested.MustConnect("b").ReadLock("/1")))
		first := h.Parts()[0]
		require.Equal(env, first.Token(), h.TokenFor("/z/1"))
		require.Equal(env, h.Parts()[1].Token(), h.TokenFor("/a"))
		require.Equal(env, first.Token(), h.TokenFor("/1"), "the merged lock has another chroot")
		require.Zero(env, h.TokenFor(h.Path()))
		require.Equal(env, first.Token(), first.TokenFor("/z/1"))
		require.Zero(env, first.TokenFor("/a"))
	})
}

func TestMultiLockDoReleasesNoPartUntilTheWorkReturns(t *testing.T) {
	for name, test := range map[string]struct {
		interrupt func(env *testenv.Env, first *rxlock.Client)
		expected  error
	}{
		"loss":  {func(env *testenv.Env, _ *rxlock.Client) { env.DeleteFirstChild("/x") }, rxlock.ErrLost},
		"Close": {func(_ *testenv.Env, first *rxlock.Client) { go first.Close() }, rxlock.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunOnBothServers(t, func(env *testenv.Env) {
				a := env.MustConnect("a")
				competitor := env.MustConnect("competitor")
				work := newControlledWork(env)
				done := startMultiLockDo(env, work, a.Mutex("/x"), a.Mutex("/y"), env.MustConnect("b").Mutex("/z"))
				running := testenv.MustReceive(env, work.started)
				successors := []<-chan rxlock.Acquired{env.MustEnqueue(competitor.Mutex("/y")), env.MustEnqueue(competitor.Mutex("/z"))}
				test.interrupt(env, a)
				testenv.MustDrain(env, running.ctx.Done())
				require.ErrorIs(env, context.Cause(running.ctx), test.expected)
				env.RequireWaiting(successors...)

				work.finish <- errWork
				err := testenv.MustReceive(env, done)
				require.ErrorIs(env, err, test.expected)
				require.ErrorIs(env, err, errWork)
				require.NotErrorIs(env, err, rxlock.ErrNotAcquired)
				for _, successor := range successors {
					env.RequireGranted(successor)
				}
			})
		})
	}
}

func TestMultiLockDoReleasesBlockedWorkAfterASessionTimeout(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		work := newControlledWork(env)
		done := startMultiLockDo(env, work, a.Mutex("/x"), a.Mutex("/y"))
		running := testenv.MustReceive(env, work.started)
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/y"))
		env.DeleteFirstChild("/x")
		testenv.MustDrain(env, running.ctx.Done())
		start := time.Now()
		env.RequireGranted(successor)
		require.Equal(env, testenv.SessionTimeout, time.Since(start))
		work.finish <- nil
		require.ErrorIs(env, testenv.MustReceive(env, done), rxlock.ErrLost)
	})
}

func TestShutdownFromMultiLockWorkDoesNotWaitForThatWork(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		for _, getContext := range []func(*rxlock.Hold) context.Context{
			(*rxlock.Hold).Context,
			func(h *rxlock.Hold) context.Context { return h.Parts()[0].Context() },
		} {
			c := env.MustConnect("a")
			err := rxlock.NewMultiLock(c.Mutex("/x"), c.Mutex("/y")).Do(env.Ctx, func(_ context.Context, h *rxlock.Hold) error {
				start := time.Now()
				require.NoError(env, c.Shutdown(getContext(h)))
				require.Zero(env, time.Since(start))
				require.Len(env, append(env.GetChildren("/x"), env.GetChildren("/y")...), 2)
				return nil
			})
			require.ErrorIs(env, err, rxlock.ErrClosed)
			require.NoError(env, c.Close())
		}
	})
}

func TestMultiLockDoReleasesAfterAPanicAndMasksNestedWaits(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		m := rxlock.NewMultiLock(c.Mutex("/x"), c.Mutex("/y"))
		require.PanicsWithValue(env, errWork, func() {
			_ = m.Do(env.Ctx, func(context.Context, *rxlock.Hold) error { panic(errWork) })
		})
		err := m.TryDo(env.Ctx, func(ctx context.Context, _ *rxlock.Hold) error { return m.Do(ctx, newForbiddenWork(env)) })
		require.ErrorIs(env, err, rxlock.ErrReentry)
		require.NotErrorIs(env, err, rxlock.ErrNotAcquired)
		env.WaitForChildCount("/x", 0)
		env.WaitForChildCount("/y", 0)
	})
}

func TestMultiLockReentersByContext(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		outer := env.RequireGranted(rxlock.All(env.Ctx, c.Mutex("/x"), c.Mutex("/y")))
		sibling := env.RequireGranted(c.Mutex("/y", withReentry).Acquire(outer.Context()))
		m := rxlock.NewMultiLock(c.Mutex("/x", withReentry), c.Mutex("/y", withReentry), c.Mutex("/z"))
		require.ErrorIs(env, testenv.GetError(m.TryLock(outer.Context())), rxlock.ErrBusy)
		attempt := m.Acquire(outer.Context())
		env.RequireWaiting(attempt)
		require.Empty(env, env.GetChildren("/z"))

		env.MustRelease(sibling)
		inner := env.RequireGranted(attempt)
		require.Equal(env, outer.TokenFor("/y"), inner.TokenFor("/y"))
		env.MustRelease(inner)
		require.NoError(env, outer.Check())
	})
}

func TestMultiLockTryNamesTheBusyLockAndHoldsNothing(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		locks := newMutexes(c, "/locks", 5)
		blockingHold := env.MustHold(env.MustConnect("b").Mutex(locks[2].Path()))
		m := rxlock.NewMultiLock(locks...)
		err := m.TryDo(env.Ctx, newForbiddenWork(env))
		require.ErrorIs(env, err, rxlock.ErrBusy)
		require.ErrorIs(env, err, rxlock.ErrNotAcquired)
		require.ErrorContains(env, err, locks[2].Path())
		require.Equal(env, rxlock.Outcomes{Granted: 2, Busy: 1}, c.Stats().Outcomes)

		env.MustRelease(blockingHold)
		for _, l := range locks {
			env.WaitForChildCount(l.Path(), 0)
		}
		require.NoError(env, m.TryDo(env.Ctx, testenv.DoNothing))
	})
}

func TestMultiLockTryAcrossEnsemblesDoesNotWait(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		second := env.StartSecondEnsemble()
		m := rxlock.NewMultiLock(mustConnectWithList(env, "zk1", "a").Mutex("/x"), mustConnectWithList(second, "zk2", "b").Mutex("/x"))
		require.NoError(env, m.TryDo(env.Ctx, testenv.DoNothing))
		second.MustHold(second.MustConnect("competitor").Mutex("/x"))
		start := time.Now()
		require.ErrorIs(env, m.TryDo(env.Ctx, newForbiddenWork(env)), rxlock.ErrBusy)
		require.Zero(env, time.Since(start))
		env.WaitForChildCount("/x", 0)
	})
}

func TestExactlyOneOfSeveralMultiLockTriesWins(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		var multiLocks []*rxlock.MultiLock
		for i := range 4 {
			multiLocks = append(multiLocks, rxlock.NewMultiLock(newMutexes(env.MustConnect(fmt.Sprint(i)), "/locks", 20)...))
		}
		var winnerCount atomic.Int64
		var callers sync.WaitGroup
		for _, m := range multiLocks {
			callers.Go(func() {
				if _, err := m.TryLock(env.Ctx); err == nil {
					winnerCount.Add(1)
				}
			})
		}
		callers.Wait()
		require.EqualValues(env, 1, winnerCount.Load())
	})
}

func TestMultiLockDoReleasesALostPartWhileItWaits(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		env.MustHold(env.MustConnect("competitor").Mutex("/y"))
		done := startMultiLockDo(env, newControlledWork(env), a.Mutex("/x"), env.MustConnect("b").Mutex("/y"))
		env.WaitForChildCount("/y", 2)
		start := time.Now()
		require.NoError(env, a.Close())
		require.Zero(env, time.Since(start), "Close must not wait for work that has not started")
		err := testenv.MustReceive(env, done)
		require.ErrorIs(env, err, rxlock.ErrClosed)
		require.ErrorIs(env, err, rxlock.ErrNotAcquired)
		env.WaitForChildCount("/y", 1)
	})
}

// The bubble's clock advances only by the connection's latency, so it counts round trips.
func TestAllOfFreeLocksTakesFewRoundTrips(t *testing.T) {
	const roundTrip = 2 * time.Millisecond
	for _, test := range []struct {
		name               string
		lockCount          int
		createParents      func(*testenv.Env, []*rxlock.Lock)
		maxFirstRoundTrips int
		maxLaterRoundTrips int
	}{
		{"existing paths", 100, createLockParents, 4, 2},
		{"existing paths", 1000, createLockParents, 8, 4},
		{"new paths", 1000, func(env *testenv.Env, _ []*rxlock.Lock) { env.CreateZnode("/locks", "") }, 9, 5},
		{"new directory", 1000, func(*testenv.Env, []*rxlock.Lock) {}, 15, 5},
	} {
		t.Run(fmt.Sprint(test.name, "/", test.lockCount), func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				c, _ := env.MustConnectFaulty("a", roundTrip)
				env.CreateZnode("/existing", "")
				env.MustHoldAndRelease(c.Mutex("/existing"))
				locks := newMutexes(c, "/locks", test.lockCount)
				test.createParents(env, locks)
				for _, maxRoundTrips := range []int{test.maxFirstRoundTrips, test.maxLaterRoundTrips} {
					start := time.Now()
					h := env.RequireGranted(rxlock.All(env.Ctx, locks...))
					require.LessOrEqual(env, int(time.Since(start)/roundTrip), maxRoundTrips, "round trips of the acquisition")
					start = time.Now()
					env.MustRelease(h)
					require.LessOrEqual(env, int(time.Since(start)/roundTrip), 2, "round trips of the release")
				}
			})
		})
	}
}

func createLockParents(env *testenv.Env, locks []*rxlock.Lock) {
	for _, l := range locks {
		env.CreateZnode(l.Path(), "")
	}
}

func TestWaitingMultiLockKeepsItsPositionAndLeavesLaterLocksAlone(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		locks := newMutexes(a, "/locks", 10)
		busy := b.Mutex(locks[4].Path())
		blockingHold := env.MustHold(busy)
		attempt := rxlock.All(env.Ctx, locks...)
		env.RequireWaiting(attempt)
		laterAttempt := env.MustEnqueue(busy)
		env.Sleep(2 * testenv.SessionTimeout)
		require.EqualValues(env, len(locks), a.Stats().NodesCreated, "each lock is requested once")
		for i, l := range locks {
			require.Equal(env, i <= 4, len(env.GetChildren(l.Path())) > 0, l.Path())
		}

		env.MustRelease(blockingHold)
		env.MustRelease(env.RequireGranted(attempt))
		env.RequireGranted(laterAttempt)
	})
}

func TestMultiLockRequestsAreLinearUnderContention(t *testing.T) {
	lockCount := testenv.ChooseSize(70, 200)
	for _, stride := range []int{1, 2, 11} {
		t.Run(fmt.Sprint("stride ", stride), func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				a, _ := env.MustConnectFaulty("a", 2*time.Millisecond)
				competingLocks := newMutexes(env.MustConnect("b"), "/locks", lockCount)
				var blockingHolds []*rxlock.Hold
				for i := 0; i < lockCount; i += stride {
					blockingHolds = append(blockingHolds, env.MustHold(competingLocks[i]))
				}
				attempt := rxlock.All(env.Ctx, newMutexes(a, "/locks", lockCount)...)
				for _, h := range blockingHolds {
					env.RequireWaiting(attempt)
					env.MustRelease(h)
				}
				env.RequireGranted(attempt)
				require.LessOrEqual(env, a.Stats().NodesCreated, int64(8*lockCount))
				require.Equal(env, rxlock.Outcomes{Granted: int64(lockCount)}, a.Stats().Outcomes)
			})
		})
	}
}

func TestConcurrentMultiLocksDoNotExhaustTheQuota(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a, _ := env.MustConnectFaulty("a", 2*time.Millisecond)
		blockingHold := env.MustHold(env.MustConnect("b").Mutex("/a"))
		ctx, cancel := env.NewCancelContext()
		var attempts []<-chan rxlock.Acquired
		for i := range 150 {
			attempts = append(attempts, rxlock.All(ctx, append(newMutexes(a, fmt.Sprint("/locks", i), 100), a.Mutex("/a"))...))
		}
		env.Sleep(time.Millisecond) // no reply has arrived
		env.MustHoldAndRelease(a.Mutex("/unrelated"))
		env.RequireWaiting(attempts...)
		cancel()
		env.MustRelease(blockingHold)
	})
}

func TestSpeculativeRequestsAreNotReported(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		hookOutcomes := make(chan error, 16)
		a := env.MustConnect("a", rxlock.WithWaitHook(func(context.Context, *rxlock.Lock) func(error) {
			return func(err error) { hookOutcomes <- err }
		}))
		b := env.MustConnect("b")
		blockingHolds := []*rxlock.Hold{env.MustHold(b.Mutex("/x")), env.MustHold(b.Mutex("/z"))}
		locks := []*rxlock.Lock{a.Mutex("/w"), a.Mutex("/x"), a.Mutex("/y"), a.Mutex("/z")}
		var subscriptions []<-chan rxlock.Event
		for _, l := range locks {
			subscriptions = append(subscriptions, l.Events(env.Ctx))
		}
		attempt := rxlock.All(env.Ctx, locks...)
		for _, h := range blockingHolds {
			env.RequireWaiting(attempt)
			require.Equal(env, 1, a.Stats().Waiting)
			env.MustRelease(h)
		}
		env.MustRelease(env.RequireGranted(attempt))

		require.Equal(env, rxlock.Outcomes{Granted: 4}, a.Stats().Outcomes)
		require.Len(env, hookOutcomes, len(locks))
		for _, events := range subscriptions {
			require.NoError(env, <-hookOutcomes)
			env.RequireEvents(events, rxlock.Idle, rxlock.Queued, rxlock.Granted, rxlock.Released)
		}
	})
}

func TestEventsIgnoreASpeculativeHolder(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a, conn := env.MustConnectFaulty("a", 2*time.Millisecond)
		cached := a.ReadLock("/y", withCaching)
		env.MustHoldAndRelease(cached)
		resume := conn.Outbound.Stall() // so /x is undecided, while /y needs no request
		attempt := rxlock.All(env.Ctx, a.Mutex("/x"), cached)
		env.RequireWaiting(attempt)
		events := cached.Events(env.Ctx)
		env.MustHold(cached).Unlock()
		var heldStates []bool
		for _, event := range env.RequireEvents(events, rxlock.Idle, rxlock.Queued, rxlock.Granted, rxlock.Released) {
			heldStates = append(heldStates, event.Held)
		}
		require.Equal(env, []bool{false, false, true, false}, heldStates)
		resume()
		env.RequireGranted(attempt)
	})
}

func TestMultiLocksOfEveryKindSurviveContentionAndFaults(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		newLocks := func(c *rxlock.Client) []*rxlock.Lock {
			locks := []*rxlock.Lock{
				c.Mutex("/a"), c.Mutex("/b", withCaching), c.ReadLock("/c"), c.Mutex("/c"),
				c.Semaphore("/d", 2), c.Semaphore("/e", 2, withCuratorSemaphore), c.Mutex("/f", rxlock.WithNodeData("data")), c.Mutex("/g"),
			}
			rand.Shuffle(len(locks), func(i, j int) { locks[i], locks[j] = locks[j], locks[i] })
			return locks[:2+rand.IntN(5)]
		}
		work := func(context.Context, *rxlock.Hold) error {
			time.Sleep(rand.N(5 * time.Millisecond))
			return nil
		}
		var workers sync.WaitGroup
		var clients []*rxlock.Client
		for i := range 3 {
			c, _ := env.MustConnectFaulty(fmt.Sprint(i), time.Duration(1+i)*time.Millisecond)
			clients = append(clients, c)
			for range 3 {
				workers.Go(func() {
					for range 20 {
						_ = rxlock.NewMultiLock(newLocks(c)...).Do(env.NewTimeoutContext(rand.N(20*time.Millisecond)), work)
						_ = rxlock.NewMultiLock(newLocks(c)...).TryDo(env.Ctx, work)
						// Only a deadlock or starvation exceeds this timeout.
						assert.NotErrorIs(env, rxlock.NewMultiLock(newLocks(c)...).Do(env.NewTimeoutContext(10*time.Minute), work), rxlock.ErrNotAcquired)
					}
				})
			}
		}
		for i := range 6 {
			env.Sleep(rand.N(500 * time.Millisecond))
			env.Server.Disconnect(fmt.Sprint(i % 3))
			env.Server.Expire(fmt.Sprint(rand.IntN(3)))
		}
		workers.Wait()
		for _, c := range clients {
			require.Zero(env, c.Stats().Held+c.Stats().Waiting)
		}
		for _, path := range []string{"/a", "/c", "/d", "/e/leases", "/e/locks", "/f", "/g"} {
			env.WaitForChildCount(path, 0)
		}
	})
}

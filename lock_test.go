package rxlock_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestReadersShareAndWritersDoNotStarve(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		before := env.MustHold(a.Mutex("/x"))
		attempts := []<-chan rxlock.Acquired{env.MustEnqueue(a.ReadLock("/x")), env.MustEnqueue(b.ReadLock("/x")), env.MustEnqueue(a.ReadLock("/x"))}
		writer := env.MustEnqueue(b.Mutex("/x"))
		lateReader := env.MustEnqueue(a.ReadLock("/x"))
		env.RequireWaiting(attempts...)
		env.MustRelease(before)

		readers := []*rxlock.Hold{env.RequireGranted(attempts[0]), env.RequireGranted(attempts[1]), env.RequireGranted(attempts[2])}
		env.RequireBusy(b.ReadLock("/x"))
		for _, reader := range slices.Backward(readers) {
			env.RequireWaiting(writer, lateReader)
			env.MustRelease(reader)
		}
		after := env.RequireGranted(writer)
		for _, reader := range readers {
			require.Greater(env, reader.Token(), before.Token())
			require.Less(env, reader.Token(), after.Token())
		}
		env.RequireGrantOrder(after, lateReader)
	})
}

func TestReadersShareAZnodeUntilTheLastRelease(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		writer := env.MustHold(c.Mutex("/x"))
		attempts := env.StartAttempts(c.ReadLock("/x"), 50)
		env.MustRelease(writer)
		var readers []*rxlock.Hold
		for _, attempt := range attempts {
			readers = append(readers, env.RequireGranted(attempt))
		}
		for _, reader := range readers {
			require.Len(env, env.GetChildren("/x"), 1)
			env.MustRelease(reader)
		}
		require.Empty(env, env.GetChildren("/x"))
	})
}

func TestCanceledWriterUnblocksReaders(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		env.MustHold(a.ReadLock("/x"))
		ctx, cancel := env.NewCancelContext()
		b.Mutex("/x").Acquire(ctx)
		env.WaitForChildCount("/x", 2)
		reader := env.MustEnqueue(a.ReadLock("/x"))
		env.RequireWaiting(reader)
		cancel()
		env.RequireGranted(reader)
	})
}

func TestSemaphoreAdmitsItsPermitsInOrder(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a").Semaphore("/x", 3)
		b := env.MustConnect("b").Semaphore("/x", 3)
		holds := []*rxlock.Hold{env.MustHold(a), env.MustHold(b), env.MustHold(a)}
		attempts := []<-chan rxlock.Acquired{env.MustEnqueue(b), env.MustEnqueue(a), env.MustEnqueue(b)}
		for i, freed := range []int{1, 2, 0} {
			env.RequireWaiting(attempts[i:]...)
			env.MustRelease(holds[freed])
			require.Positive(env, env.RequireGranted(attempts[i]).Token())
		}
		env.RequireBusy(a)
		env.RequireBusy(b)
	})
}

func TestWaiterObeysTheSmallestPermitCountAhead(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		smaller := env.MustHold(a.Semaphore("/x", 2))
		env.MustHold(a.Semaphore("/x", 3))
		env.RequireBusy(b.Semaphore("/x", 3))
		env.WaitForChildCount("/x", 2)
		third := env.MustEnqueue(b.Semaphore("/x", 3))
		env.RequireWaiting(third)

		env.MustRelease(smaller)
		env.RequireGranted(third)
		env.RequireBusy(a.Semaphore("/x", 2))
		env.MustHold(a.Semaphore("/x", 3))
	})
}

func TestHeavyWaiterIsNotOvertaken(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		first := env.MustHold(a.Semaphore("/x", 10, rxlock.WithWeight(3)))
		second := env.MustHold(b.Semaphore("/x", 10, rxlock.WithWeight(4)))
		env.RequireBusy(b.Semaphore("/x", 10, rxlock.WithWeight(4)))
		env.WaitForChildCount("/x", 2)
		heavy := env.MustEnqueue(a.Semaphore("/x", 10, rxlock.WithWeight(10)))
		light := env.MustEnqueue(b.Semaphore("/x", 10))
		queue, err := a.Semaphore("/x", 10).Contenders(env.Ctx)
		require.NoError(env, err)
		require.Len(env, queue, 4)
		for i, expectedWeight := range []int{3, 4, 10, 1} {
			require.Equal(env, expectedWeight, queue[i].Weight)
			require.Equal(env, i < 2, queue[i].Held)
		}

		env.MustRelease(first)
		env.RequireWaiting(heavy, light)
		env.MustRelease(second)
		h := env.RequireGranted(heavy)
		env.RequireWaiting(light)
		env.MustRelease(h)
		env.RequireGranted(light)
	})
}

func TestReentrantPermitsAreAtMostTheOuterWeight(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		newLock := func(weight int) *rxlock.Lock {
			return c.Semaphore("/x", 5, rxlock.WithWeight(weight), rxlock.WithReentry())
		}
		outer := env.MustHold(newLock(3))
		env.RequireFailed(newLock(4).Acquire(outer.Context()), rxlock.ErrReentry, "4 permits")
		require.Equal(env, outer.Token(), env.RequireGranted(newLock(2).Acquire(outer.Context())).Token())
	})
}

func TestPartitionedReaderAndPermitAreNotifiedBeforeTheNextGrant(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		reader := env.MustHold(a.ReadLock("/r"))
		permit := env.MustHold(a.Semaphore("/s", 1))
		writer := b.Mutex("/r").Acquire(env.Ctx)
		successor := b.Semaphore("/s", 1).Acquire(env.Ctx)
		env.Server.Partition("a")
		env.RequireEnded(reader, rxlock.ErrLost)
		env.RequireEnded(permit, rxlock.ErrLost)
		env.RequireWaiting(writer, successor)
		env.RequireGranted(writer)
		env.RequireGranted(successor)
	})
}

func TestInvalidArgumentFailsEveryUse(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		requireUnusable(env, c.Mutex("/x", rxlock.WithMaxWait(0)), rxlock.ErrInvalidArgument, "TryLock")
		requireUnusable(env, c.Mutex("/x", rxlock.WithMaxWait(-time.Second)), rxlock.ErrInvalidArgument, "positive")
		requireUnusable(env, c.Semaphore("/x", 3, rxlock.WithWeight(4)), rxlock.ErrInvalidArgument, "3 permits")
		requireUnusable(env, c.Semaphore("/x", 3, rxlock.WithWeight(0)), rxlock.ErrInvalidArgument, "weight is 0")
		requireUnusable(env, c.Mutex("/x", rxlock.WithWeight(1)), rxlock.ErrInvalidArgument, "needs a semaphore")
		requireUnusable(env, c.Semaphore("/x", 3, rxlock.WithWeight(2), rxlock.WithDialect(rxlock.CuratorSemaphore)), rxlock.ErrInvalidArgument, "2 permits")
		requireUnusable(env, c.ReadLock("/x", nil), rxlock.ErrInvalidArgument, "nil")
		requireUnusable(env, c.Semaphore("/x", 0), rxlock.ErrInvalidArgument, "permit")
		requireUnusable(env, c.Semaphore("/x", -1), rxlock.ErrInvalidArgument, "permit")
		requireUnusable(env, c.Semaphore("/x", math.MaxInt), rxlock.ErrLimit, "permits")
		requireUnusable(env, nil, rxlock.ErrInvalidArgument, "nil")
		requireUnusable(env, new(rxlock.Lock), rxlock.ErrInvalidArgument, "no client")

		env.RequireFailed(rxlock.All(env.Ctx), rxlock.ErrInvalidArgument)
		env.RequireFailed(rxlock.Any(env.Ctx), rxlock.ErrInvalidArgument)
		env.RequireFailed(rxlock.Any(env.Ctx, c.Mutex("/x"), c.Mutex("y")), rxlock.ErrInvalidPath)
		require.ErrorIs(env, c.Mutex("/x").Do(env.Ctx, nil), rxlock.ErrInvalidArgument)
		require.Zero(env, c.Stats().NodesCreated)
	})
}

func TestNilOrEndedContextFailsEvenOnAFreeLock(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		ended, cancel := env.NewCancelContext()
		cancel()
		var missing context.Context
		for name, call := range listClientCalls(env, c, c.Mutex("/x")) {
			require.ErrorIs(env, call(ended), context.Canceled, name)
			require.ErrorIs(env, call(missing), rxlock.ErrInvalidArgument, name)
			require.ErrorIs(env, call(rxlock.Detach(missing)), rxlock.ErrInvalidArgument, name)
		}
		require.Empty(env, testenv.MustDrain(env, c.Events(ended)))
		require.ErrorIs(env, testenv.MustReceive(env, c.Events(missing)).Err, rxlock.ErrInvalidArgument)
		env.Sleep(testenv.SettleTime)
		require.Zero(env, c.Stats().NodesCreated)
	})
}

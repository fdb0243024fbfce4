package load_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// runLoadTest runs test in a bubble, which checks the outcomes and their order. At
// full size it runs serially on the real clock, where slow steps also make it fail.
func runLoadTest(t *testing.T, test func(*testenv.Env)) {
	if testenv.IsFullSize() {
		test(testenv.NewEmbedded(t))
	} else {
		testenv.RunInBubble(t, test)
	}
}

var withShortSession = rxlock.WithSessionTimeout(6 * time.Second)

func TestManyReadersAreNotifiedBeforeAWriterIsGranted(t *testing.T) {
	runLoadTest(t, func(env *testenv.Env) {
		c := env.MustConnect("a", withShortSession)
		count := testenv.ChooseSize(1500, 100_000)
		started := make(chan context.Context, count)
		results := make(chan error, count)
		for range count {
			go func() {
				results <- c.ReadLock("/x").Do(env.Ctx, func(ctx context.Context, _ *rxlock.Hold) error {
					started <- ctx
					<-ctx.Done()
					return nil
				})
			}()
		}
		workContexts := make([]context.Context, count)
		for i := range workContexts {
			workContexts[i] = testenv.MustReceive(env, started)
		}
		writer := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		defer env.Server.Partition("a")()
		lastNotified := make(chan time.Time, 1)
		go func() {
			for _, ctx := range workContexts {
				<-ctx.Done()
			}
			lastNotified <- time.Now()
		}()
		env.RequireGranted(writer)
		require.Len(env, lastNotified, 1, "every reader must be notified before the writer is granted")
		env.Logf("%d readers were notified %v before the writer's grant", count, time.Since(<-lastNotified))
		for range count {
			require.ErrorIs(env, testenv.MustReceive(env, results), rxlock.ErrLost)
		}
	})
}

// tryLockConcurrently calls l.TryLock from count goroutines. It returns their errors, and the
// longest time by which a call overran timeout, which is negative if none did.
func tryLockConcurrently(env *testenv.Env, l *rxlock.Lock, count int, timeout time.Duration) (errs []error, maxOverrun time.Duration) {
	errs = make([]error, count)
	overruns := make([]time.Duration, count)
	var callers sync.WaitGroup
	for i := range count {
		callers.Go(func() {
			deadline := time.Now().Add(timeout)
			ctx, cancel := context.WithDeadline(env.Ctx, deadline)
			defer cancel()
			errs[i] = testenv.GetError(l.TryLock(ctx))
			overruns[i] = time.Since(deadline)
		})
	}
	callers.Wait()
	return errs, slices.Max(overruns)
}

func TestConcurrentTryLocksAcquireTheLastPermits(t *testing.T) {
	runLoadTest(t, func(env *testenv.Env) {
		permits := testenv.ChooseSize(200, 1000)
		count := testenv.ChooseSize(1000, 5000)
		c := env.MustConnect("a", withShortSession)
		l := c.Semaphore("/x", permits)
		for _, attempt := range env.StartAttempts(l, permits*9/10) {
			env.RequireGranted(attempt)
		}
		start := time.Now()
		errs, maxOverrun := tryLockConcurrently(env, l, count, 5*time.Second)
		env.Logf("%d TryLock calls took %v", count, time.Since(start))
		failures := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
		require.Equal(env, permits/10, count-len(failures), "grants")
		for _, err := range failures {
			require.ErrorIs(env, err, rxlock.ErrBusy)
		}
		require.Negative(env, maxOverrun)
		require.Equal(env, permits, c.Stats().Held)
	})
}

func TestConcurrentTryLocksKeepTheirDeadlinesDuringAStall(t *testing.T) {
	runLoadTest(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		count := testenv.ChooseSize(2000, 50_000)
		unrelatedHold := env.MustHold(c.Mutex("/y"))
		heal := env.Server.Partition("a")
		errs, maxOverrun := tryLockConcurrently(env, c.Mutex("/x"), count, 2*time.Second)
		heal()
		env.Logf("the slowest of %d TryLock calls overran its deadline by %v", count, maxOverrun)
		for _, err := range errs {
			require.ErrorIs(env, err, context.DeadlineExceeded)
		}
		require.Less(env, maxOverrun, time.Second)
		require.NoError(env, testenv.GetError(c.Mutex("/x").TryLock(env.Ctx)))
		require.NoError(env, unrelatedHold.Check())
	})
}

func TestOneOfConcurrentTryLocksSucceedsAfterAStall(t *testing.T) {
	runLoadTest(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		count := testenv.ChooseSize(2000, 50_000)
		time.AfterFunc(2*time.Second, env.Server.Partition("a"))
		start := time.Now()
		tryLockConcurrently(env, c.Mutex("/x"), count, 5*time.Second)
		env.Logf("%d TryLock calls took %v, with a stall of 2s", count, time.Since(start))
		require.Equal(env, rxlock.Outcomes{Granted: 1, Busy: int64(count - 1)}, c.Stats().Outcomes)
	})
}

func TestErrorOfAnyGrowsLinearlyWithItsLocks(t *testing.T) {
	runLoadTest(t, func(env *testenv.Env) {
		c := env.NewClient("a", env.WithFaultyConn(testenv.NewUnreachableConn()))
		locks := make([]*rxlock.Lock, testenv.ChooseSize(2000, 10_000))
		for i := range locks {
			locks[i] = c.Mutex(fmt.Sprint("/x/", i), rxlock.WithMaxWait(100*time.Millisecond))
		}
		err := testenv.MustReceive(env, rxlock.Any(env.Ctx, locks...)).Err
		require.ErrorIs(env, err, context.DeadlineExceeded)
		start := time.Now()
		text := err.Error()
		env.Logf("the error for %d locks has %d bytes, and took %v to print", len(locks), len(text), time.Since(start))
		require.Less(env, len(text), 150*len(locks))
		// An error that nests one level for each lock copies its text at each level.
		joined, flat := err.(interface{ Unwrap() []error })
		require.True(env, flat)
		require.Len(env, joined.Unwrap(), len(locks))
	})
}

func TestManyUnreceivedGrantsAreReleased(t *testing.T) {
	if !testenv.IsFullSize() {
		t.Parallel()
	}
	for name, expected := range map[string]error{"canceled": context.Canceled, "unclaimed": rxlock.ErrUnclaimed} {
		t.Run(name, func(t *testing.T) {
			runLoadTest(t, func(env *testenv.Env) {
				c := env.MustConnect("a", withShortSession)
				count := testenv.ChooseSize(1500, 100_000)
				unrelatedHold := env.MustHold(c.Mutex("/y"))
				ctx, cancel := env.NewCancelContext()
				defer cancel()
				attempts := make([]<-chan rxlock.Acquired, count)
				for i := range attempts {
					attempts[i] = c.ReadLock("/x").Acquire(ctx)
				}
				env.WaitUntil("the grants", func() bool { return c.Stats().Held == count+1 })
				start := time.Now()
				if name == "canceled" {
					cancel()
				}
				env.MustHold(env.MustConnect("b").Mutex("/x"))
				env.Logf("a writer behind %d readers was granted after %v", count, time.Since(start))
				for _, attempt := range attempts {
					env.RequireFailed(attempt, expected)
				}
				require.NoError(env, unrelatedHold.Check())
			})
		})
	}
}

package contract_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

const deadlockTimeout = 100 * time.Millisecond

var withDeadlockDetection = rxlock.WithDeadlockDetection(deadlockTimeout)

// listReports returns the deadlock detectors' znodes under /locks.
func listReports(env *testenv.Env) []string {
	children, _, err := env.GetRawConn().Children(env.Chroot + "/locks")
	if err != nil {
		require.ErrorIs(env, err, zk.ErrNoNode)
	}
	return slices.DeleteFunc(children, func(name string) bool { return !strings.HasSuffix(name, "-waits") })
}

func requireNoReports(env *testenv.Env) {
	env.WaitUntil("the reports to be deleted", func() bool { return len(listReports(env)) == 0 })
}

// waitNested acquires and releases inner under outer, and then releases outer.
func waitNested(outer *rxlock.Hold, inner *rxlock.Lock) <-chan error {
	return testenv.RunAsync(func() error {
		defer outer.Unlock()
		return inner.Do(outer.Context(), testenv.DoNothing)
	})
}

// requireOneVictim asserts that exactly one of results is an error, which it returns.
func requireOneVictim(env *testenv.Env, results ...<-chan error) error {
	var failures []error
	for _, result := range results {
		if err := testenv.MustReceive(env, result); err != nil {
			failures = append(failures, err)
		}
	}
	require.Len(env, failures, 1)
	require.ErrorIs(env, failures[0], rxlock.ErrDeadlock)
	require.ErrorIs(env, failures[0], rxlock.ErrNotAcquired)
	return failures[0]
}

func requireNoResult(env *testenv.Env, results ...<-chan error) {
	env.Sleep(100 * deadlockTimeout)
	for _, result := range results {
		require.Empty(env, result)
	}
}

func TestDeadlockFailsOneWaiterAndNamesTheCycle(t *testing.T) {
	for _, clientCount := range []int{1, 3} {
		t.Run(fmt.Sprint(clientCount, " clients"), func(t *testing.T) {
			testenv.RunOnBothServers(t, func(env *testenv.Env) {
				var clients []*rxlock.Client
				for i := range clientCount {
					clients = append(clients, env.MustConnect(fmt.Sprint("client\n", i), withDeadlockDetection))
				}
				paths := []string{"/locks/x", "/locks/y", "/locks/z"}
				var holds []*rxlock.Hold
				for i, path := range paths {
					h, err := clients[i%clientCount].Mutex(path).Lock(env.Ctx)
					require.NoError(env, err)
					holds = append(holds, h)
				}
				var results []<-chan error
				for i, h := range holds {
					results = append(results, waitNested(h, clients[i%clientCount].Mutex(paths[(i+1)%len(paths)])))
				}
				message := requireOneVictim(env, results...).Error()
				for i, path := range paths {
					const site = `"[^"]*/deadlock_test.go:\d+"`
					require.Regexp(env, fmt.Sprintf(`waits at %s for "%s", which "client\\n%d" acquired at %s`, site, path, i%clientCount, site), message)
					env.WaitForChildCount(path, 0)
				}
				requireNoReports(env)
			})
		})
	}
}

func TestDeadlockSpansChrootsAndDialects(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a", withDeadlockDetection)
		env.Chroot += "/app"
		b := env.MustConnect("b", withDeadlockDetection)
		heldByA := env.MustHold(a.Semaphore("/app/x", 1, withCuratorSemaphore))
		heldByB := env.MustHold(b.Mutex("/y", withKazoo))
		_ = requireOneVictim(env, waitNested(heldByA, a.Mutex("/app/y", withKazoo)), waitNested(heldByB, b.Semaphore("/x", 1, withCuratorSemaphore)))
	})
}

// The readers are compatible, but the writer of a client without the option is between them.
func TestDeadlockThroughAWaitingWriter(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a", withDeadlockDetection)
		b := env.MustConnect("b", withDeadlockDetection)
		reading := env.MustHold(a.ReadLock("/x"))
		writing := env.MustHold(b.Mutex("/y"))
		writer := env.MustConnect("c").Mutex("/x")
		written := testenv.RunAsync(func() error { return writer.Do(env.Ctx, testenv.DoNothing) })
		env.WaitForChildCount("/x", 2)
		_ = requireOneVictim(env, waitNested(reading, a.Mutex("/y")), waitNested(writing, b.ReadLock("/x")), written)
	})
}

// The writer and the second reader arrive together, so the listing does not show their order.
func TestDeadlockThroughAWriterOfTheSameBatch(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a", withDeadlockDetection)
		reading := env.MustHold(c.ReadLock("/x"))
		writing := env.MustHold(c.Mutex("/y"))
		written := testenv.RunAsync(func() error { return c.Mutex("/x").Do(env.Ctx, testenv.DoNothing) })
		env.Sleep(0)
		_ = requireOneVictim(env, waitNested(reading, c.Mutex("/y")), waitNested(writing, c.ReadLock("/x")), written)
	})
}

func TestMultiLockIsNestedUnderItsEarlierParts(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a", withDeadlockDetection)
		b := env.MustConnect("b", withDeadlockDetection)
		h := env.MustHold(b.Mutex("/y"))
		multi := testenv.RunAsync(func() error { return rxlock.NewMultiLock(a.Mutex("/x"), a.Mutex("/y")).Do(env.Ctx, testenv.DoNothing) })
		env.WaitUntil("the multi-lock to hold /x", func() bool { return a.Stats().Held == 1 })
		_ = requireOneVictim(env, multi, waitNested(h, b.Mutex("/x")))
	})
}

func TestAnyIsDeadlockedOnlyIfEveryAlternativeIs(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a", withDeadlockDetection)
		b := env.MustConnect("b", withDeadlockDetection)
		x := env.MustHold(a.Mutex("/x"))
		y := env.MustHold(b.Mutex("/y"))
		z := env.MustHold(b.Mutex("/z"))
		first := waitNested(y, b.Mutex("/x"))
		either := waitNestedForAny(x, a.Mutex("/y"), a.Mutex("/z"))
		requireNoResult(env, first, either)
		_ = requireOneVictim(env, first, either, waitNested(z, b.Mutex("/x")))
	})
}

func TestDeadlockAmongReentrantAcquisitions(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a", withDeadlockDetection)
		x := c.Mutex("/x", withReentry)
		outer := env.MustHold(x)
		inner := env.RequireGranted(x.Acquire(outer.Context()))
		y := env.RequireGranted(c.Mutex("/y").Acquire(outer.Context()))
		_ = requireOneVictim(env, waitNested(inner, c.Mutex("/y")), waitNested(y, x))
	})
}

func TestDetachedWaitIsInNoCycle(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a", withDeadlockDetection)
		x := env.MustHold(c.Mutex("/x"))
		y := env.MustHold(c.Mutex("/y"))
		detached := testenv.RunAsync(func() error { return c.Mutex("/y").Do(rxlock.Detach(x.Context()), testenv.DoNothing) })
		nested := waitNested(y, c.Mutex("/x"))
		requireNoResult(env, detached, nested)
		x.Unlock()
		require.NoError(env, testenv.MustReceive(env, nested))
		require.NoError(env, testenv.MustReceive(env, detached))
	})
}

// The wait of a has ended, but its report is still on the server when b closes the cycle.
func TestOutdatedReportFailsNoWaiter(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		conn := testenv.NewDelayedConn(0)
		a := env.MustConnect("a", withDeadlockDetection, env.WithFaultyConn(conn))
		b := env.MustConnect("b", withDeadlockDetection)
		x := env.MustHold(a.Mutex("/locks/x"))
		y := env.MustHold(b.Mutex("/locks/y"))
		bystanderCtx, cancelBystander := env.NewCancelContext()
		b.Mutex("/locks/x").Acquire(bystanderCtx)
		ctx, cancel := context.WithCancel(x.Context())
		attempt := a.Mutex("/locks/y").Acquire(ctx)
		env.WaitUntil("the report of a", func() bool { return len(listReports(env)) == 1 })

		resume := conn.Outbound.Stall()
		cancel()
		cancelBystander()
		env.RequireFailed(attempt, context.Canceled)
		result := waitNested(y, b.Mutex("/locks/x"))
		env.Sleep(30 * deadlockTimeout)
		require.Len(env, listReports(env), 2)
		resume()
		requireNoResult(env, result)
		x.Unlock()
		require.NoError(env, testenv.MustReceive(env, result))
		requireNoReports(env)
	})
}

func TestDeadlockIsFoundAfterAnOutage(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		conn := testenv.NewDelayedConn(time.Millisecond)
		a := env.MustConnect("a", withDeadlockDetection, env.WithFaultyConn(conn))
		b := env.MustConnect("b", withDeadlockDetection)
		x := env.MustHold(a.Mutex("/locks/x"))
		y := env.MustHold(b.Mutex("/locks/y"))
		first := waitNested(x, a.Mutex("/locks/y"))
		env.WaitForChildCount("/locks/y", 2)
		env.MakeUnreachable("a", conn)
		second := waitNested(y, b.Mutex("/locks/x"))
		requireNoResult(env, first, second)
		conn.IsUnreachable.Store(false)
		_ = requireOneVictim(env, first, second)
		requireNoReports(env)
	})
}

func TestDeadlockDetectionCostsOtherWaitsNoRequest(t *testing.T) {
	const timeout = time.Minute
	testenv.RunInBubble(t, func(env *testenv.Env) {
		countRequests := func(directory string, opts ...rxlock.Option) int64 {
			conn := testenv.NewDelayedConn(0)
			a := env.MustConnect("a", append(opts, env.WithFaultyConn(conn))...)
			b := env.MustConnect("b")
			env.MustHold(b.Mutex(directory + "/y"))
			y := a.Mutex(directory + "/y")
			env.MustEnqueue(y) // not nested
			uncontended := env.MustHold(a.Mutex(directory + "/w"))
			y.Acquire(uncontended.Context())
			contended := env.MustHold(a.Mutex(directory + "/x"))
			env.MustEnqueue(b.Mutex(directory + "/x"))
			env.Sleep(time.Second)
			initialCount := conn.RequestCount.Load()
			env.Sleep(3 * timeout)
			y.Acquire(contended.Context())
			env.Sleep(timeout - time.Second)
			return conn.RequestCount.Load() - initialCount
		}
		require.Equal(env, countRequests("/without"), countRequests("/with", rxlock.WithDeadlockDetection(timeout)))
	})
}

func TestDeadlockWithinAClientNeedsNoPermissionBesideTheLock(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/locks/x", "")
		env.CreateZnode("/locks/y", "")
		_, err := env.GetRawConn().SetACL(env.Chroot+"/locks", zk.WorldACL(zk.PermRead|zk.PermAdmin), -1)
		require.NoError(env, err)
		var log testenv.LogBuffer
		c := env.MustConnect("a", withDeadlockDetection, log.WithLogger())
		x := env.MustHold(c.Mutex("/locks/x"))
		y := env.MustHold(c.Mutex("/locks/y"))
		env.MustEnqueue(env.MustConnect("b").Mutex("/locks/x"))
		first := waitNested(x, c.Mutex("/locks/y"))
		env.WaitUntil("the warning", func() bool { return strings.Contains(log.String(), "needs the permission to create") })
		second := testenv.RunAsync(func() error {
			defer y.Unlock()
			return (<-c.Mutex("/locks/x").Acquire(y.Context())).Err
		})
		_ = requireOneVictim(env, first, second)
		require.Equal(env, 1, strings.Count(log.String(), "needs the permission to create"))
	})
}

func waitNestedForAny(outer *rxlock.Hold, locks ...*rxlock.Lock) <-chan error {
	return testenv.RunAsync(func() error {
		defer outer.Unlock()
		result := <-rxlock.Any(outer.Context(), locks...)
		if result.Err == nil {
			result.Hold.Unlock()
		}
		return result.Err
	})
}

func TestAnyWithAFailedAlternativeIsInACycle(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a", withDeadlockDetection)
		x := env.MustHold(c.Mutex("/x"))
		y := env.MustHold(c.Mutex("/y"))
		env.MustHold(c.Mutex("/z"))
		either := waitNestedForAny(x, c.Mutex("/y"), c.Mutex("/z", rxlock.WithMaxWait(time.Second)))
		_ = requireOneVictim(env, either, waitNested(y, c.Mutex("/x")))
	})
}

func TestOldestWriterIsTheOnlyVictim(t *testing.T) {
	for _, readerCount := range []int{2, 100} {
		t.Run(fmt.Sprint(readerCount), func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				a := env.MustConnect("a", withDeadlockDetection)
				b := env.MustConnect("b", withDeadlockDetection)
				x := env.MustHold(a.Mutex("/x"))
				var readings []*rxlock.Hold
				for range readerCount {
					readings = append(readings, env.MustHold(b.ReadLock("/y")))
				}
				results := []<-chan error{waitNested(x, a.Mutex("/y"))}
				env.Sleep(5 * time.Millisecond)
				for _, h := range readings {
					results = append(results, waitNested(h, b.Mutex("/x")))
				}
				start := time.Now()
				victimCount := 0
				for _, result := range results {
					if errors.Is(<-result, rxlock.ErrDeadlock) {
						victimCount++
					}
				}
				require.Equal(env, 1, victimCount, "resolved after %v", time.Since(start))
			})
		})
	}
}

// Two waits form a permanent cycle. Other goroutines of one holder retry with a timeout.
func TestCycleIsFoundBesideRetryingWaiters(t *testing.T) {
	for _, workerCount := range []int{5, 20} {
		t.Run(fmt.Sprint(workerCount), func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				a := env.MustConnect("a", withDeadlockDetection, env.WithFaultyConn(testenv.NewDelayedConn(5*time.Millisecond)))
				b := env.MustConnect("b", withDeadlockDetection, env.WithFaultyConn(testenv.NewDelayedConn(5*time.Millisecond)))
				x := env.MustHold(a.Mutex("/x"))
				y := env.MustHold(b.Mutex("/y"))
				var victimCount atomic.Int32
				for range workerCount {
					go func() {
						for x.Context().Err() == nil {
							if errors.Is(a.Mutex("/y", rxlock.WithMaxWait(2*time.Second)).Do(x.Context(), testenv.DoNothing), rxlock.ErrDeadlock) {
								victimCount.Add(1)
							}
							time.Sleep(time.Millisecond)
						}
					}()
					env.Sleep(2 * time.Second / time.Duration(workerCount))
				}
				first := waitNested(x, a.Mutex("/y"))
				second := waitNested(y, b.Mutex("/x"))
				env.Sleep(20 * time.Second)
				resultCount := len(first) + len(second)
				x.Unlock()
				y.Unlock()
				env.Sleep(time.Second)
				require.Equal(env, 2, resultCount, "victims among the workers: %d", victimCount.Load())
			})
		})
	}
}

// The cycle ends while the confirming round waits for the server.
func TestEndedLocalCycleFailsNoWaiter(t *testing.T) {
	for delay := time.Duration(0); delay < 5*time.Second; delay += 400 * time.Millisecond {
		runSubtestInBubble(t, delay.String(), func(env *testenv.Env) {
			c := env.MustConnect("a", withDeadlockDetection, env.WithFaultyConn(testenv.NewDelayedConn(300*time.Millisecond)))
			x := env.MustHold(c.Mutex("/x"))
			y := env.MustHold(c.Mutex("/y"))
			env.MustConnect("b").Mutex("/x").Acquire(env.Ctx)
			env.Sleep(3 * time.Second)
			ctx, cancel := context.WithCancel(x.Context())
			defer cancel()
			first := c.Mutex("/y").Acquire(ctx)
			env.Sleep(5 * time.Millisecond)
			second := c.Mutex("/x").Acquire(y.Context())
			env.Sleep(delay)
			if len(first)+len(second) > 0 {
				return
			}
			cancel()
			env.Sleep(100 * time.Millisecond)
			hadResult := len(second) > 0
			env.Sleep(5 * time.Second)
			if !hadResult && len(second) > 0 && errors.Is((<-second).Err, rxlock.ErrDeadlock) {
				env.Errorf("the wait failed over 100 ms after its cycle had ended")
			}
		})
	}
}

func runSubtestInBubble(t *testing.T, name string, test func(*testenv.Env)) {
	t.Run(name, func(t *testing.T) { testenv.RunInBubble(t, test) })
}

// No wait here can be in a cycle: the coordinator's hold encloses no wait.
func TestShardGroupMemberUnderAHoldPublishesNoReport(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a", withDeadlockDetection)
		b := env.MustConnect("b", withDeadlockDetection)
		work := func(ctx context.Context, _ string, _ *rxlock.Hold) error { <-ctx.Done(); return nil }
		go func() { _ = rxlock.Spread(env.Ctx, b, "/group", []string{"0", "1"}, work) }()
		env.Sleep(time.Second)
		x := env.MustHold(a.Mutex("/locks/x"))
		b.Mutex("/locks/x").Acquire(env.Ctx)
		result := testenv.RunAsync(func() error { return rxlock.Spread(x.Context(), a, "/group", []string{"0", "1"}, work) })
		env.Sleep(time.Minute)
		require.Empty(env, result)
		paths, err := a.Locks(env.Ctx, "/locks")
		require.NoError(env, err)
		require.Equal(env, []string{"/locks/x"}, paths)
		require.Empty(env, listReports(env))
	})
}

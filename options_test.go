package rxlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestInvalidOptionNamesTheCause(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		for cause, opts := range map[string][]rxlock.Option{
			"nil":     {nil, rxlock.WithDialer(nil), rxlock.WithTLS(nil)},
			"timeout": {rxlock.WithSessionTimeout(0), rxlock.WithSessionTimeout(-time.Second), rxlock.WithSessionTimeout(15), rxlock.WithSessionTimeout(math.MaxInt64)},
			"identity": {
				rxlock.WithIdentity(""), rxlock.WithIdentity("\xff"), rxlock.WithIdentity("__REVOKE__"), rxlock.WithIdentity(strings.Repeat("x", 1025)),
			},
			"digest": {rxlock.WithDigestAuth("", "p"), rxlock.WithDigestAuth("a:b", "p"), rxlock.WithDigestAuth("u", strings.Repeat("x", 1<<20))},
			"ACL":    {rxlock.WithACL(), rxlock.WithACL(rxlock.ACL{}), rxlock.WithACL(rxlock.ACL{Scheme: "world", ID: "anyone", Perms: 64})},
		} {
			for _, opt := range opts {
				addresses, err := recordDialedAddresses(env, "zk1", opt)
				require.ErrorIs(env, err, rxlock.ErrInvalidArgument, cause)
				require.ErrorContains(env, err, cause)
				require.Empty(env, addresses)
			}
		}
	})
}

func TestErrorNamesBothConflictingOptions(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for name, other := range map[string]rxlock.LockOption{"WithNodeData": rxlock.WithNodeData("data"), "WithMinInterval": withHourlyInterval} {
			requireUnusable(env, c.Mutex("/x", withCaching, other), rxlock.ErrInvalidArgument, name)
			requireUnusable(env, c.ReadLock("/x", other, withCaching), rxlock.ErrInvalidArgument, "WithCaching")
		}
		requireUnusable(env, c.Semaphore("/x", 1, withCaching), rxlock.ErrInvalidArgument, "semaphore cannot use WithCaching")
		requireUnusable(env, c.Mutex("/x", rxlock.WithCaching(0)), rxlock.ErrInvalidArgument, "WithCaching")
		requireUnusable(env, c.Mutex("/x", rxlock.WithMinInterval(-1)), rxlock.ErrInvalidArgument, "WithMinInterval")
	})
}

func TestOptionCannotBeAppliedToAConstructedLock(t *testing.T) {
	require.False(t, reflect.TypeFor[*rxlock.Lock]().ConvertibleTo(reflect.TypeFor[rxlock.LockOption]().In(0)))
}

func TestWaitHookIsCalledForEveryFormOfAcquire(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		type key struct{}
		var c *rxlock.Client
		calls := make(chan string, 16)
		c = env.MustConnect("a", rxlock.WithWaitHook(func(ctx context.Context, l *rxlock.Lock) func(error) {
			c.Stats() // deadlocks if the hook is called with the client's mutex held
			calls <- fmt.Sprintf("%v waits for %s", ctx.Value(key{}), l.Class())
			return func(err error) {
				c.Stats()
				calls <- fmt.Sprint("done: ", err)
			}
		}))
		ctx := context.WithValue(env.Ctx, key{}, "caller")
		checkHookDone := func(context.Context, *rxlock.Hold) error {
			if len(calls) < 2 {
				return errors.New("the work started before the hook was done")
			}
			return nil
		}
		for name, acquire := range map[string]func(*rxlock.Lock) error{
			"Acquire": func(l *rxlock.Lock) error { return testenv.MustReceive(env, l.Acquire(ctx)).Err },
			"Lock":    func(l *rxlock.Lock) error { return testenv.GetError(l.Lock(ctx)) },
			"TryLock": func(l *rxlock.Lock) error { return testenv.GetError(l.TryLock(ctx)) },
			"Do":      func(l *rxlock.Lock) error { return l.Do(ctx, checkHookDone) },
			"TryDo":   func(l *rxlock.Lock) error { return l.TryDo(ctx, checkHookDone) },
			"Lead":    func(l *rxlock.Lock) error { return rxlock.Lead(ctx, l, checkHookDone) },
			"All":     func(l *rxlock.Lock) error { return testenv.MustReceive(env, rxlock.All(ctx, l)).Err },
			"Any":     func(l *rxlock.Lock) error { return testenv.MustReceive(env, rxlock.Any(ctx, l)).Err },
		} {
			require.NoError(env, acquire(c.Mutex("/"+name, rxlock.WithClass(name))))
			require.Len(env, calls, 2, name)
			require.Equal(env, "caller waits for "+name, <-calls)
			require.Equal(env, "done: <nil>", <-calls)
		}
	})
}

func TestWaitHookGetsTheOutcomeOfEachAttempt(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		outcomes := make(chan error, 16)
		c := env.MustConnect("a", rxlock.WithWaitHook(func(context.Context, *rxlock.Lock) func(error) {
			return func(err error) { outcomes <- err }
		}))
		requireNext := func(expected ...error) {
			env.Helper()
			require.Len(env, outcomes, len(expected))
			for _, err := range expected {
				require.ErrorIs(env, <-outcomes, err)
			}
		}
		l := c.Mutex("/x")
		h := env.RequireGranted(rxlock.All(env.Ctx, l, c.Mutex("/y")))
		requireNext(nil, nil)
		env.RequireBusy(l)
		env.RequireFailed(l.Acquire(env.NewTimeoutContext(time.Second)), context.DeadlineExceeded)
		env.RequireFailed(l.Acquire(h.Context()), rxlock.ErrReentry)
		requireNext(rxlock.ErrBusy, context.DeadlineExceeded, rxlock.ErrReentry)
		env.RequireGranted(rxlock.Any(env.Ctx, l, c.Mutex("/z")))
		requireNext(nil, context.Canceled)
		waiter := l.Acquire(env.Ctx)
		c.Close()
		env.RequireFailed(waiter, rxlock.ErrClosed)
		requireNext(rxlock.ErrClosed)
	})
}

func TestSlowWaitHookNeitherKeepsTheLockNorOverrunsADeadline(t *testing.T) {
	const hookTime, hookTimeout = 5 * time.Second, 50 * time.Millisecond
	for name, delays := range map[string]struct{ hook, done time.Duration }{"hook": {hook: hookTime}, "done": {done: hookTime}} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				outcomes := make(chan error, 4)
				client := env.MustConnect("a", rxlock.WithWaitHook(func(context.Context, *rxlock.Lock) func(error) {
					time.Sleep(delays.hook)
					return func(err error) {
						time.Sleep(delays.done)
						outcomes <- err
					}
				}))
				competitor := env.MustConnect("b").Mutex("/x")

				start := time.Now()
				require.NoError(env, client.Mutex("/x").Do(env.NewTimeoutContext(time.Second), testenv.DoNothing))
				env.MustHold(competitor)
				require.Equal(env, hookTimeout, time.Since(start))
				require.NoError(env, testenv.MustReceive(env, outcomes))

				start = time.Now()
				results := []<-chan rxlock.Acquired{
					client.Mutex("/x").Acquire(env.NewTimeoutContext(time.Second)),
					client.Mutex("/x", rxlock.WithMaxWait(time.Second)).Acquire(env.Ctx),
				}
				require.Zero(env, time.Since(start), "Acquire must not block")
				for _, result := range results {
					env.RequireFailed(result, rxlock.ErrBusy)
				}
				require.Equal(env, time.Second+hookTimeout, time.Since(start))
				for range results {
					require.ErrorIs(env, testenv.MustReceive(env, outcomes), rxlock.ErrBusy)
				}
			})
		})
	}
}

func TestWaitHooksFinishInReverseOrderBeforeTheOutcome(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var calls []string
		newHook := func(name string) rxlock.Option {
			return rxlock.WithWaitHook(func(context.Context, *rxlock.Lock) func(error) {
				time.Sleep(time.Millisecond)
				calls = append(calls, name)
				return func(error) {
					time.Sleep(time.Millisecond)
					calls = append(calls, name+" done")
				}
			})
		}
		noDone := rxlock.WithWaitHook(func(context.Context, *rxlock.Lock) func(error) { return nil })
		env.MustHold(env.MustConnect("a", newHook("first"), noDone, newHook("second")).Mutex("/x"))
		require.Equal(env, []string{"first", "second", "second done", "first done"}, calls)
	})
}

func TestHappyPathLogsNothing(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		c := env.MustConnect("a", log.WithLogger())
		l := c.Mutex("/x")
		testenv.MustReceive(env, l.WatchContenders(env.Ctx))
		env.RequireGrantOrder(env.MustHold(l), env.StartAttempts(l, 5)...)
		env.MustHold(l)
		env.RequireBusy(l)
		c.Close()
		require.Empty(env, log.String())
	})
}

func TestDisconnectLossAndExpiryAreLogged(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		c := env.MustConnect("a", log.WithLogger(), rxlock.WithDigestAuth("user", "hunter2"))
		h := env.MustHold(c.Mutex("/x\u2028y"))
		heal := env.Server.Partition("a")
		env.Sleep(2 * testenv.SessionTimeout)
		heal()
		env.WaitUntil("a connection", func() bool { return c.Stats().Connected })
		c.Close()
		for _, expected := range []string{
			`level=WARN .*disconnected.* held=1`,
			`level=WARN .*no server is reachable`,
			fmt.Sprintf(`level=ERROR .*lock lost.* path="/x\\u2028y" token=%d`, h.Token()),
			`level=WARN .*session expired`,
			`level=INFO .*reconnected`,
		} {
			require.Regexp(env, expected, log.String())
		}
		require.NotContains(env, log.String(), "hunter2")
	})
}

// This test redirects the default logger, so it is not parallel.
func TestLossGoesToTheDefaultLoggerUnlessLoggingIsDisabled(t *testing.T) {
	env := testenv.NewEmbedded(t)
	captureLoss := func(opts ...rxlock.Option) string {
		var output testenv.LogBuffer
		defer log.SetOutput(log.Writer())
		log.SetOutput(&output) // where slog.Default writes
		client, err := rxlock.Connect(env.Ctx, env.Addr+env.Chroot, append(opts, rxlock.WithDialer(env.Dial))...)
		require.NoError(env, err)
		defer client.Close()
		h := env.MustHold(client.Mutex("/x"))
		env.DeleteFirstChild("/x")
		env.RequireEnded(h, rxlock.ErrLost)
		client.Close()
		return output.String()
	}
	require.Contains(env, captureLoss(), "ERROR rxlock: lock lost path=/x")
	require.Empty(env, captureLoss(rxlock.WithLogger(nil)))
}

func TestBlockedHandlerDoesNotDelayALoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		log := testenv.LogBuffer{Unblock: make(chan struct{})}
		defer close(log.Unblock)
		c := env.MustConnect("a", log.WithLogger())
		var holds []*rxlock.Hold
		for i := range 300 { // more records than the log queue holds
			holds = append(holds, env.MustHold(c.Mutex(fmt.Sprint("/x", i))))
		}
		env.Server.Partition("a")
		until := holds[0].ValidUntil()
		for _, h := range holds {
			env.RequireEnded(h, rxlock.ErrLost)
		}
		require.WithinDuration(env, until, time.Now(), 0)
	})
}

// This test uses the real clock, since a goroutine that blocks on a mutex behind the handler
// would stop a bubble's clock. It is not parallel, so that load cannot expire its short session.
func TestBlockedHandlerDoesNotDelayErrUnclaimed(t *testing.T) {
	env := testenv.NewEmbedded(t)
	log := testenv.LogBuffer{Unblock: make(chan struct{})}
	defer close(log.Unblock)
	c := env.MustConnect("a", log.WithLogger(), rxlock.WithSessionTimeout(3*time.Second))
	unreceived := c.Mutex("/x").Acquire(env.Ctx)
	env.WaitUntil("the release of the unreceived grant", func() bool { return c.Stats().Holds.Count == 1 })
	env.RequireFailed(unreceived, rxlock.ErrUnclaimed)
}

func TestBlockedHandlerDoesNotHangClose(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		log := testenv.LogBuffer{Unblock: make(chan struct{})}
		defer close(log.Unblock)
		c := env.MustConnect("a", log.WithLogger())
		env.Server.Expire("a")
		env.Sleep(testenv.SettleTime)
		require.NoError(env, testenv.MustReceive(env, testenv.RunAsync(c.Close)))
	})
}

func TestWatchContendersOnAnInvalidPathIsLogged(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		require.Empty(env, testenv.MustDrain(env, env.MustConnect("a", log.WithLogger()).Mutex("no/slash").WatchContenders(env.Ctx)))
		env.Sleep(testenv.SettleTime)
		require.Contains(env, log.String(), "no/slash")
		require.Contains(env, log.String(), "invalid path")
	})
}

package rxlock_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// listAcquireCalls returns each call that acquires l.
func listAcquireCalls(env *testenv.Env, l *rxlock.Lock) map[string]func(context.Context) error {
	calls := listLockCalls(env, l)
	for _, name := range []string{"Contenders", "RequestRevoke", "Break"} {
		delete(calls, name)
	}
	return calls
}

func TestEveryFailedWaitMatchesErrNotAcquired(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		client := env.MustConnect("a")
		closedClient := env.MustConnect("closed")
		closedClient.Close()
		env.MustHold(env.MustConnect("b").Mutex("/x"))
		events := client.Mutex("/x").Events(env.Ctx)
		for cause, l := range map[error]*rxlock.Lock{
			rxlock.ErrBusy:            client.Mutex("/x", rxlock.WithMaxWait(time.Second)),
			rxlock.ErrInvalidPath:     client.Mutex("x"),
			rxlock.ErrInvalidArgument: nil,
			rxlock.ErrClosed:          closedClient.Mutex("/x"),
		} {
			for name, call := range listAcquireCalls(env, l) {
				err := call(env.Ctx)
				require.ErrorIs(env, err, cause, name)
				require.ErrorIs(env, err, rxlock.ErrNotAcquired, name)
			}
		}
		require.ErrorIs(env, client.Mutex("/y").Do(env.Ctx, nil), rxlock.ErrNotAcquired)
		require.ErrorIs(env, env.RequireEvents(events, rxlock.Idle, rxlock.Queued, rxlock.Canceled)[2].Err, rxlock.ErrNotAcquired)
	})
}

func TestSpreadMatchesErrNotAcquiredIfAShardLockFails(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.CreateZnode("/x/shard", "")
		env.CreateForeignContender("/x/shard/" + testenv.ForeignPrefix + "latch-")
		err := rxlock.Spread(env.Ctx, env.MustConnect("a"), "/x", []string{"shard"}, func(context.Context, string, *rxlock.Hold) error { return nil })
		require.ErrorIs(env, err, rxlock.ErrIncompatible)
		require.ErrorIs(env, err, rxlock.ErrNotAcquired)
	})
}

func TestErrorOfWorkNeverMatchesErrNotAcquired(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		client := env.MustConnect("a")
		outer := client.Mutex("/outer")
		inner := client.Mutex("/inner")
		env.MustHold(inner)
		var innerErr error
		work := func(ctx context.Context, _ *rxlock.Hold) error {
			innerErr = inner.TryDo(ctx, newForbiddenWork(env))
			return fmt.Errorf("transfer: %w", innerErr)
		}
		for name, call := range map[string]func() error{
			"Do":    func() error { return outer.Do(env.Ctx, work) },
			"TryDo": func() error { return outer.TryDo(env.Ctx, work) },
			"Lead":  func() error { return rxlock.Lead(env.Ctx, outer, work) },
		} {
			err := call()
			require.ErrorIs(env, innerErr, rxlock.ErrNotAcquired, name)
			require.NotErrorIs(env, err, rxlock.ErrNotAcquired, name)
			require.ErrorIs(env, err, rxlock.ErrBusy, name)
			require.ErrorIs(env, err, innerErr, name)
			require.EqualError(env, err, "transfer: "+innerErr.Error(), name)
			pathErr, ok := errors.AsType[*rxlock.PathError](err)
			require.True(env, ok, name)
			require.Equal(env, "/inner", pathErr.Path, name)
		}

		err := outer.Do(env.NewTimeoutContext(time.Second), func(ctx context.Context, _ *rxlock.Hold) error {
			<-ctx.Done()
			return ctx.Err()
		})
		require.Equal(env, context.DeadlineExceeded, err)
	})
}

func TestContextDeadlineBehindAHolderMatchesErrBusy(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		holder := env.MustConnect("a")
		env.MustHold(holder.Mutex("/x"))
		for _, client := range []*rxlock.Client{holder, env.MustConnect("b")} {
			calls := listAcquireCalls(env, client.Mutex("/x", rxlock.WithMaxWait(time.Hour)))
			maps.DeleteFunc(calls, func(name string, _ func(context.Context) error) bool { return strings.Contains(name, "Try") })
			for name, call := range calls {
				for _, timeout := range []time.Duration{50 * time.Millisecond, 5 * time.Second} {
					start := time.Now()
					err := call(env.NewTimeoutContext(timeout))
					require.Equal(env, timeout, time.Since(start), name)
					require.ErrorIs(env, err, rxlock.ErrBusy, name)
					require.ErrorIs(env, err, context.DeadlineExceeded, name)
				}
			}
		}

		ctx, cancel := context.WithTimeout(env.Ctx, time.Hour)
		canceled := holder.Mutex("/x").Acquire(ctx)
		cancel()
		require.NotErrorIs(env, testenv.MustReceive(env, canceled).Err, rxlock.ErrBusy)
	})
}

func TestContextDeadlineOfAPartitionedWaiterDoesNotMatchErrBusy(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		for _, timeout := range []time.Duration{2 * time.Second, 25 * time.Second} { // before and after the disconnect
			for index, opts := range [][]rxlock.LockOption{nil, {rxlock.WithMaxWait(time.Hour)}} {
				identity := fmt.Sprint(timeout, index)
				result := env.MustConnect(identity).Mutex("/x", opts...).Acquire(env.NewTimeoutContext(timeout))
				env.RequireWaiting(result)
				heal := env.Server.Partition(identity)
				err := testenv.MustReceive(env, result).Err
				require.ErrorIs(env, err, context.DeadlineExceeded)
				require.NotErrorIs(env, err, rxlock.ErrBusy)
				heal()
			}
		}
	})
}

func TestDeadlineAddsNoRequestToAnUncontendedAcquisition(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.CreateZnode("/x", "")
		env.MustHoldAndRelease(env.MustConnect("first").Mutex("/x")) // creates the ACL anchors
		countRequests := func(identity string, newContext func() context.Context) int {
			client, conn := env.MustConnectFaulty(identity, 2*time.Millisecond)
			return env.CountRequests(conn, func() {
				require.NoError(env, client.Mutex("/x").Do(newContext(), testenv.DoNothing))
				env.Sleep(2 * time.Second)
			})
		}
		expected := countRequests("a", func() context.Context { return env.Ctx })
		require.Equal(env, expected, countRequests("b", func() context.Context { return env.NewTimeoutContext(time.Second) }))
	})
}

func TestPathErrorIdentifiesTheFailedLock(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHold(env.MustConnect("b").Mutex("/taken"))
		free := c.Mutex("/free")
		taken := c.Mutex("/taken", rxlock.WithMaxWait(time.Second))
		requirePathError := func(err error, path string, cause error) {
			env.Helper()
			var failed *rxlock.PathError
			require.ErrorAs(env, err, &failed)
			require.Equal(env, path, failed.Path)
			require.ErrorIs(env, failed.Err, cause)
		}
		requirePathError(testenv.MustReceive(env, rxlock.All(env.Ctx, free, taken)).Err, "/taken", rxlock.ErrBusy)
		requirePathError(testenv.MustReceive(env, rxlock.Any(env.Ctx, taken)).Err, "/taken", rxlock.ErrBusy)
		requirePathError(testenv.MustReceive(env, rxlock.Any(env.Ctx, free, c.Mutex("bad"))).Err, "bad", rxlock.ErrInvalidPath)
		h := env.RequireGranted(rxlock.All(env.Ctx, free, c.Mutex("/lost")))
		env.DeleteFirstChild("/lost")
		env.RequireEnded(h, rxlock.ErrLost)
		requirePathError(h.Check(), "/lost", rxlock.ErrLost)
		requirePathError(h.Release(env.Ctx), "/lost", rxlock.ErrLost)
	})
}

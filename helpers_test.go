package rxlock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.RunMain(m) }

var (
	withCaching          = rxlock.WithCaching(time.Hour)
	withReentry          = rxlock.WithReentry()
	withHourlyInterval   = rxlock.WithMinInterval(time.Hour)
	withCuratorReadWrite = rxlock.WithDialect(rxlock.CuratorReadWrite)
	withCuratorLatch     = rxlock.WithDialect(rxlock.CuratorLatch)
	withCuratorSemaphore = rxlock.WithDialect(rxlock.CuratorSemaphore)
	withKazoo            = rxlock.WithDialect(rxlock.Kazoo)
)

// maxStall bounds the total time for which the unreceived grants of one misuse of Acquire block a lock.
const maxStall = testenv.SessionTimeout * 4 / 3

// receiveAndUnlock receives from result in a goroutine, unlocks the hold if there is one, and yields the error.
func receiveAndUnlock(result <-chan rxlock.Acquired) <-chan error {
	return testenv.RunAsync(func() error {
		acquired := <-result
		if acquired.Err == nil {
			acquired.Hold.Unlock()
		}
		return acquired.Err
	})
}

var errWork = errors.New("the work failed")

func newPut(path, data string) rxlock.Write { return rxlock.Put(path, []byte(data)) }

// listLockCalls returns, by name, each call that takes l and a context and returns an error.
func listLockCalls(env *testenv.Env, l *rxlock.Lock) map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"Acquire":           func(ctx context.Context) error { return testenv.MustReceive(env, l.Acquire(ctx)).Err },
		"Lock":              func(ctx context.Context) error { return testenv.GetError(l.Lock(ctx)) },
		"TryLock":           func(ctx context.Context) error { return testenv.GetError(l.TryLock(ctx)) },
		"Do":                func(ctx context.Context) error { return l.Do(ctx, newForbiddenWork(env)) },
		"TryDo":             func(ctx context.Context) error { return l.TryDo(ctx, newForbiddenWork(env)) },
		"Lead":              func(ctx context.Context) error { return rxlock.Lead(ctx, l, newForbiddenWork(env)) },
		"All":               func(ctx context.Context) error { return testenv.MustReceive(env, rxlock.All(ctx, l)).Err },
		"MultiLock.Lock":    func(ctx context.Context) error { return testenv.GetError(rxlock.NewMultiLock(l).Lock(ctx)) },
		"MultiLock.TryLock": func(ctx context.Context) error { return testenv.GetError(rxlock.NewMultiLock(l).TryLock(ctx)) },
		"MultiLock.Do":      func(ctx context.Context) error { return rxlock.NewMultiLock(l).Do(ctx, newForbiddenWork(env)) },
		"MultiLock.TryDo":   func(ctx context.Context) error { return rxlock.NewMultiLock(l).TryDo(ctx, newForbiddenWork(env)) },
		"Any":               func(ctx context.Context) error { return testenv.MustReceive(env, rxlock.Any(ctx, l)).Err },
		"Contenders":        func(ctx context.Context) error { return testenv.GetError(l.Contenders(ctx)) },
		"RequestRevoke":     l.RequestRevoke,
		"Break":             func(ctx context.Context) error { return l.Break(ctx, rxlock.Contender{Node: "lock-0000000000"}) },
	}
}

// listClientCalls returns the calls of listLockCalls, and c.Locks on the path of l.
func listClientCalls(env *testenv.Env, c *rxlock.Client, l *rxlock.Lock) map[string]func(context.Context) error {
	calls := listLockCalls(env, l)
	calls["Locks"] = func(ctx context.Context) error { return testenv.GetError(c.Locks(ctx, l.Path())) }
	return calls
}

// requireUnusable asserts that every use of l fails with a short error that matches expected and contains cause.
func requireUnusable(env *testenv.Env, l *rxlock.Lock, expected error, cause string) {
	env.Helper()
	for name, call := range listLockCalls(env, l) {
		err := call(env.Ctx)
		require.ErrorIs(env, err, expected, name)
		require.ErrorContains(env, err, cause, name)
		require.Less(env, len(err.Error()), 1000, name)
	}
	for _, events := range []<-chan rxlock.Event{l.Events(env.Ctx), rxlock.Ownership(env.Ctx, l)} {
		require.ErrorIs(env, env.RequireEvents(events, rxlock.Canceled)[0].Err, expected)
		require.Empty(env, testenv.MustDrain(env, events))
	}
	require.Empty(env, testenv.MustDrain(env, l.WatchContenders(env.Ctx)))
	leaders := testenv.MustDrain(env, l.WatchLeader(env.Ctx))
	queues := testenv.MustDrain(env, l.ContendersObservable().Observe())
	require.Len(env, leaders, 1)
	require.ErrorIs(env, leaders[0].Err, expected)
	require.Len(env, queues, 1)
	require.ErrorIs(env, queues[0].V.(rxlock.Queue).Err, expected)
}

func waitForCancel(ctx context.Context, _ string, _ *rxlock.Hold) error {
	<-ctx.Done()
	return nil
}

// A controlledWork is work under Do or Lead that blocks until it receives its result from finish, or the test ends.
type controlledWork struct {
	started  chan workInvocation
	finish   chan error
	testDone <-chan struct{}
}

type workInvocation struct {
	ctx  context.Context
	hold *rxlock.Hold
}

func newControlledWork(env *testenv.Env) *controlledWork {
	return &controlledWork{started: make(chan workInvocation, 8), finish: make(chan error), testDone: env.Ctx.Done()}
}

func (work *controlledWork) run(ctx context.Context, h *rxlock.Hold) error {
	work.started <- workInvocation{ctx, h}
	select {
	case err := <-work.finish:
		return err
	case <-work.testDone:
		return nil
	}
}

func (work *controlledWork) startDo(ctx context.Context, l *rxlock.Lock) <-chan error {
	return testenv.RunAsync(func() error { return l.Do(ctx, work.run) })
}

// newForbiddenWork returns work that must not run.
func newForbiddenWork(env *testenv.Env) func(context.Context, *rxlock.Hold) error {
	return func(context.Context, *rxlock.Hold) error {
		env.Error("the work ran")
		return nil
	}
}

func isRevokeRequested(h *rxlock.Hold) bool {
	select {
	case <-h.RevokeRequested():
		return true
	default:
		return false
	}
}

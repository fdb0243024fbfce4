package integration

import (
	"context"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// assertTimesOut checks that call, with a timeout of 200 ms, returns DeadlineExceeded promptly.
func (env *testEnv) assertTimesOut(description string, call func(context.Context) error) {
	env.Helper()
	ctx, cancel := context.WithTimeout(env.ctx, 200*time.Millisecond)
	defer cancel()
	env.assertReturnsPromptly(description, func() {
		err := call(ctx)
		assert.ErrorIs(env, err, context.DeadlineExceeded, description)
		assert.NotErrorIs(env, err, rxlock.ErrBusy, description)
	})
}

// reserveClosedPort returns an address that refuses connections until t ends.
func reserveClosedPort(t *testing.T) string {
	port, err := zkserver.ReservePort()
	require.NoError(t, err)
	t.Cleanup(port.Release)
	return port.Addr()
}

// startUnresponsiveListener returns an address that accepts connections and never responds.
func startUnresponsiveListener(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

// This test counts the process's goroutines, so it is not parallel.
func TestDeadlinesAreMetWithUnavailableServers(t *testing.T) {
	server := zkserver.Start(t)
	env := newTestEnvAt(t, server.Addr())
	unavailableAddrs := map[string]string{
		"closed port": reserveClosedPort(t), "listener that never responds": startUnresponsiveListener(t), "paused server": server.Addr(),
	}
	require.NoError(t, server.Pause())

	before := goleak.IgnoreCurrent()
	for name, addr := range unavailableAddrs {
		runConcurrently(t, 5, func(int) error {
			env.assertTimesOut("Connect to a "+name, func(ctx context.Context) error {
				_, err := rxlock.Connect(ctx, addr)
				return err
			})
			return nil
		})
	}
	goleak.VerifyNone(t, before)

	require.NoError(t, server.Resume())
	refusedClient, p := env.newProxiedClient("refused")
	pausedClient := env.newClient("paused")
	holds := []*rxlock.Hold{env.mustLock(refusedClient.Mutex("/held/a")), env.mustLock(pausedClient.Mutex("/held/b"))}
	require.NoError(t, server.Pause())
	p.RefuseAndReset()
	for _, h := range holds {
		env.assertTimesOut("Release", h.Release)
	}
	var calls []func()
	for _, c := range []*rxlock.Client{refusedClient, pausedClient} {
		for name, call := range listBlockingCalls(c.Mutex(env.path)) {
			calls = append(calls, func() { env.assertTimesOut(name, call) })
		}
	}
	goroutines := runtime.NumGoroutine()
	for range 3 {
		runConcurrently(t, 20*len(calls), func(i int) error {
			calls[i%len(calls)]()
			return nil
		})
	}
	assert.Less(t, runtime.NumGoroutine(), goroutines+30, "calls that have returned leak goroutines")

	require.NoError(t, server.Resume())
	p.ClearFaults()
	env.mustLockAndRelease(refusedClient.Mutex(env.path))
	env.mustLockAndRelease(pausedClient.Mutex(env.path))
	env.waitUntil("no ephemeral znode remains", func() bool { return env.getMetrics(server).EphemeralCount == 0 })
}

// listBlockingCalls returns, by name, the calls on l that need a response from a server.
func listBlockingCalls(l *rxlock.Lock) map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"Acquire": func(ctx context.Context) error { return (<-l.Acquire(ctx)).Err },
		"Do": func(ctx context.Context) error {
			return l.Do(ctx, noopWork)
		},
		"Contenders": func(ctx context.Context) error {
			_, err := l.Contenders(ctx)
			return err
		},
		"RequestRevoke": l.RequestRevoke,
	}
}

func TestTryLockTimeoutIsNotErrBusy(t *testing.T) {
	env := newTestEnv(t)
	a, p := env.newProxiedClient("A")
	p.Blackhole()
	for range 2 {
		env.assertTimesOut("TryLock", func(ctx context.Context) error {
			_, err := a.Mutex(env.path).TryLock(ctx)
			return err
		})
	}
	p.ClearFaults()
	h, err := a.Mutex(env.path).TryLock(env.ctx)
	require.NoError(t, err)
	env.mustRelease(h)
}

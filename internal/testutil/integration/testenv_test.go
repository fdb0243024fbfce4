package integration

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

var testEnvCount atomic.Int64

// A testEnv is one test's lock path and clients, and a plain ZooKeeper session that reads and
// modifies the tree.
type testEnv struct {
	*testing.T
	ctx   context.Context // ends with the test, or after 2*testTimeout
	addr  string
	path  string // initially does not exist
	admin *zk.Conn
}

// newTestEnv makes t parallel and uses sharedServer.
func newTestEnv(t *testing.T) *testEnv {
	t.Parallel()
	return newTestEnvAt(t, sharedServer.Get(t).Addr())
}

// newTestEnvWithServer makes t parallel and starts a dedicated server. The server starts before
// t.Parallel: many JVMs starting concurrently would starve the sessions of other tests.
func newTestEnvWithServer(t *testing.T, opts ...zkserver.Option) (*testEnv, *zkserver.Server) {
	server := zkserver.Start(t, opts...)
	t.Parallel()
	return newTestEnvAt(t, server.Addr()), server
}

func newTestEnvAt(t *testing.T, addr string) *testEnv {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testTimeout)
	t.Cleanup(cancel)
	return &testEnv{T: t, ctx: ctx, addr: addr, path: fmt.Sprint("/test", testEnvCount.Add(1)), admin: zkserver.OpenSession(t, addr)}
}

// runSubtest runs subtest on the same server, with a new lock path.
func (env *testEnv) runSubtest(name string, subtest func(*testEnv)) {
	env.Run(name, func(t *testing.T) { subtest(newTestEnvAt(t, env.addr)) })
}

// runParallelSubtest is runSubtest for a subtest that runs in parallel, after the test's body has returned.
func (env *testEnv) runParallelSubtest(name string, subtest func(*testEnv)) {
	env.Run(name, func(t *testing.T) {
		t.Parallel()
		subtest(newTestEnvAt(t, env.addr))
	})
}

// connectClient calls rxlock.Connect with name as the identity, longSessionTimeout and the test's
// log. The client is closed when the test ends.
func (env *testEnv) connectClient(servers, name string, opts ...rxlock.Option) (*rxlock.Client, error) {
	c, err := rxlock.Connect(env.ctx, servers, append([]rxlock.Option{
		rxlock.WithIdentity(name),
		rxlock.WithSessionTimeout(longSessionTimeout),
		rxlock.WithLogger(slog.New(slog.NewTextHandler(env.Output(), nil)).With("client", name)),
	}, opts...)...)
	if err == nil {
		env.Cleanup(func() { c.Close() })
	}
	return c, err
}

func (env *testEnv) newClientAt(servers, name string, opts ...rxlock.Option) *rxlock.Client {
	env.Helper()
	c, err := env.connectClient(servers, name, opts...)
	require.NoError(env, err)
	return c
}

func (env *testEnv) newClient(name string, opts ...rxlock.Option) *rxlock.Client {
	env.Helper()
	return env.newClientAt(env.addr, name, opts...)
}

// newMutex returns the mutex at env.path, on a new client.
func (env *testEnv) newMutex(name string) *rxlock.Lock {
	env.Helper()
	return env.newClient(name).Mutex(env.path)
}

// newProxiedClient returns a client that reaches the server only through the returned proxy.
func (env *testEnv) newProxiedClient(name string, opts ...rxlock.Option) (*rxlock.Client, *proxy.Proxy) {
	env.Helper()
	p := proxy.Start(env, env.addr, proxy.WithFrames())
	c := env.newClientAt(p.Addr(), name, opts...)
	env.Cleanup(p.ClearFaults) // so that Close does not wait for a timeout
	return c, p
}

// mustLock acquires l.
func (env *testEnv) mustLock(l *rxlock.Lock) *rxlock.Hold {
	env.Helper()
	return env.requireGranted(l.Acquire(env.ctx))
}

// mustLockAndRelease acquires l, releases it and returns the token.
func (env *testEnv) mustLockAndRelease(l *rxlock.Lock) int64 {
	env.Helper()
	h := env.mustLock(l)
	env.mustRelease(h)
	return h.Token()
}

func (env *testEnv) mustRelease(h *rxlock.Hold) {
	env.Helper()
	require.NoError(env, h.Release(env.ctx))
}

// enqueueWaiter calls l.Acquire, and waits until there is a new contender under env.path.
func (env *testEnv) enqueueWaiter(ctx context.Context, l *rxlock.Lock) <-chan rxlock.Acquired {
	env.Helper()
	before := len(env.listQueue())
	result := l.Acquire(ctx)
	env.waitUntil("the waiter has a znode", func() bool { return len(env.listQueue()) > before })
	return result
}

func (env *testEnv) requireGranted(result <-chan rxlock.Acquired) *rxlock.Hold {
	env.Helper()
	acquired := mustReceive(env, result, "a grant")
	require.NoError(env, acquired.Err)
	return acquired.Hold
}

// requirePending checks that none of results yields a value within observationPeriod.
func (env *testEnv) requirePending(results ...<-chan rxlock.Acquired) {
	env.Helper()
	<-time.After(observationPeriod)
	for i, result := range results {
		select {
		case acquired := <-result:
			env.Fatalf("acquisition %d returned %+v, expected it to be pending", i, acquired)
		default:
		}
	}
}

// requireLost waits until h ends with ErrLost.
func (env *testEnv) requireLost(h *rxlock.Hold) {
	env.Helper()
	mustReceive(env, h.Done(), "the loss")
	require.ErrorIs(env, context.Cause(h.Context()), rxlock.ErrLost)
	require.ErrorIs(env, h.Check(), rxlock.ErrLost)
}

// requireLostBeforeGrant waits for the grant from next, and checks that old was lost before it.
func (env *testEnv) requireLostBeforeGrant(old *rxlock.Hold, next <-chan rxlock.Acquired) *rxlock.Hold {
	env.Helper()
	h := env.requireGranted(next)
	require.ErrorIs(env, context.Cause(old.Context()), rxlock.ErrLost, "two holders")
	require.Greater(env, h.Token(), old.Token())
	return h
}

func (env *testEnv) getMetrics(server *zkserver.Server) zkserver.Metrics {
	env.Helper()
	m, err := server.FetchMetrics()
	require.NoError(env, err)
	return m
}

func noopWork(context.Context, *rxlock.Hold) error { return nil }

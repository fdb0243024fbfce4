package rxlock_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
	"github.com/rxlock/rxlock/zktest"
)

// recordDialedAddresses returns the addresses that Connect dials for servers, and its error. Every dial fails without I/O.
func recordDialedAddresses(env *testenv.Env, servers string, opts ...rxlock.Option) (addresses []string, err error) {
	record := rxlock.WithDialer(func(_ context.Context, _, address string) (net.Conn, error) {
		addresses = append(addresses, address)
		return nil, errors.New("injected dial failure")
	})
	_, err = rxlock.Connect(env.Ctx, servers, append([]rxlock.Option{record, rxlock.WithLogger(nil)}, opts...)...)
	slices.Sort(addresses)
	return slices.Compact(addresses), err
}

func TestServerListFormats(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		for list, expected := range map[string]string{
			"zk1":                        "zk1:2181",
			" zk1:1 , zk2 ,\tzk3:3,\n":   "zk1:1 zk2:2181 zk3:3",
			"zk1 zk2":                    "zk1:2181 zk2:2181",
			"zk_1.test.:2182/app/":       "zk_1.test.:2182",
			"127.0.0.1,127.0.0.1:2181":   "127.0.0.1:2181",
			"[::1]:2182,[::1]/app/locks": "[::1]:2181 [::1]:2182",
			"::1":                        "[::1]:2181",
		} {
			addresses, err := recordDialedAddresses(env, list)
			require.ErrorIs(env, err, rxlock.ErrUnreachable, list)
			require.Equal(env, strings.Fields(expected), addresses, list)
		}
	})
}

func TestMalformedServerListNamesTheCause(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		for list, cause := range map[string]string{
			"":                  "no server",
			",,":                "no server",
			"/app":              "no server",
			"zk://zk1:2181":     "scheme",
			"user:hunter2@zk1":  "credentials",
			"zk1/app,zk2/app":   "after the last server",
			"zk1:":              "port",
			"zk1:0":             "port",
			"zk1:65536":         "port",
			"zk1:http":          "port",
			":2181":             "host name",
			"zk1:2181;zk2:2181": "host name",
			"127.0.0":           "host name",
			"::1:2181":          "brackets",
			"zk1/app//locks":    "empty segment",
			"zk1/app/..":        `".."`,

			"zk1:2181/app zk2:2181/app":  "after the last server",
			"zk1:2181/app\nzk2:2181/app": "after the last server",
			"zk1:2181/app;zk2:2181/app":  "after the last server",
			"zk1:2181/app|zk2":           "after the last server",
			"zk1:2181/app，zk2":           "after the last server",
			"zk1:2181/zk2:2181":          "after the last server",
			"zk1/app zk2":                "after the last server",
		} {
			addresses, err := recordDialedAddresses(env, list)
			require.ErrorIs(env, err, rxlock.ErrInvalidArgument, list)
			require.ErrorContains(env, err, cause, list)
			require.NotContains(env, err.Error(), "hunter2")
			require.Empty(env, addresses, list)
		}
	})
}

func TestConnectTimesOut(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		start := time.Now()
		_, err := recordDialedAddresses(env, "zk1")
		require.Equal(env, 15*time.Second, time.Since(start))
		require.ErrorIs(env, err, rxlock.ErrUnreachable)
		require.ErrorContains(env, err, "zk1:2181: injected dial failure")

		ctx, cancel := context.WithTimeout(env.Ctx, time.Minute)
		defer cancel()
		env.Ctx = ctx
		start = time.Now()
		require.ErrorIs(env, testenv.GetError(recordDialedAddresses(env, "zk1")), context.DeadlineExceeded)
		require.Equal(env, time.Minute, time.Since(start))

		env.Ctx = nil
		require.ErrorIs(env, testenv.GetError(recordDialedAddresses(env, "zk1")), rxlock.ErrInvalidArgument)
	})
}

func TestDefaultsAndAChrootWithASlash(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		ctx, cancel := context.WithTimeout(env.Ctx, testenv.TestTimeout)
		c, err := rxlock.Connect(ctx, " "+env.Addr+env.Chroot+"/ ")
		cancel() // ctx bounds only Connect
		require.NoError(env, err)
		defer c.Close()
		env.MustHold(c.Mutex("/x"))
		host, _ := os.Hostname()
		require.Equal(env, fmt.Sprintf("%s:%d", host, os.Getpid()), env.GetData("/x/"+env.GetChildren("/x")[0]))
		require.Equal(env, 15*time.Second, c.Stats().SessionTimeout)
	})
}

func TestNoErrorRepeatsAPasswordInTheServerList(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		for _, list := range []string{
			"user:hunter2@zk1:2181", "zk://user:hunter2@zk1", "user:hunter2/x@zk1", "user:hunter2", "zk1,user:hunter2",
			"zk1?password=hunter2", "zk1/app?password=hunter2", "zk1;password=hunter2", "zk1/app;password=hunter2",
			"zk1 password=hunter2", "zk1/app hunter2", "zk1:2181:hunter2", "digest:user:hunter2",
			"zk1/hunter2//x", "zk1/hunter2/..", "zk1/hunter2\x01", "zk1/hunter2-lock-0000000001",
		} {
			addresses, err := recordDialedAddresses(env, list)
			assert.ErrorIs(env, err, rxlock.ErrInvalidArgument, list)
			assert.NotContains(env, fmt.Sprint(err), "hunter2", list)
			assert.Empty(env, addresses, list)
		}
	})
}

func TestClientStartsWhileZooKeeperIsDown(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		conn := testenv.NewUnreachableConn()
		start := time.Now()
		c := env.NewClient("a", env.WithFaultyConn(conn))
		require.Zero(env, time.Since(start))
		events := c.Events(env.Ctx)
		l := c.Mutex("/x")
		env.RequireEvents(events, rxlock.SessionDisconnected)
		attempt := l.Acquire(env.Ctx)
		leaders := c.Mutex("/y").WatchLeader(env.Ctx)
		ready := testenv.RunAsync(func() error { return c.Ready(env.Ctx) })
		env.Sleep(5 * time.Minute)
		s := c.Stats()
		require.Equal(env, []any{false, 1, time.Duration(0)}, []any{s.Connected, s.Waiting, s.SessionTimeout})
		require.Contains(env, s.Classes, "")
		require.Empty(env, ready)
		require.Empty(env, leaders)

		conn.IsUnreachable.Store(false)
		require.NoError(env, testenv.MustReceive(env, ready))
		env.RequireGranted(attempt)
		require.Equal(env, rxlock.Leader{}, testenv.MustReceive(env, leaders))
		env.RequireEvents(events, rxlock.Queued, rxlock.SessionConnected, rxlock.Granted)
		require.Zero(env, c.Stats().Reconnects)
	})
}

// listCallsBeforeSession returns, by name, each call that c accepts before it has a session.
func listCallsBeforeSession(env *testenv.Env, c *rxlock.Client) map[string]func(context.Context) error {
	calls := listClientCalls(env, c, c.Mutex("/x"))
	calls["Ready"] = c.Ready
	calls["Get"] = func(ctx context.Context) error { return testenv.GetError(c.Get(ctx, "/x")) }
	calls["Spread"] = func(ctx context.Context) error { return rxlock.Spread(ctx, c, "/x", []string{"a"}, waitForCancel) }
	return calls
}

func TestCallsBeforeASessionKeepTheirDeadlines(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.NewClient("a", env.WithFaultyConn(testenv.NewUnreachableConn()))
		for name, call := range listCallsBeforeSession(env, c) {
			start := time.Now()
			require.ErrorIs(env, call(env.NewTimeoutContext(time.Second)), context.DeadlineExceeded, name)
			require.Equal(env, time.Second, time.Since(start), name)
		}
		err := c.Ready(env.NewTimeoutContext(time.Second))
		require.ErrorIs(env, err, rxlock.ErrUnreachable)
		require.ErrorContains(env, err, "injected dial failure")
	})
}

func TestCloseBeforeAnyConnectionEndsEveryCall(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.NewClient("a", env.WithFaultyConn(testenv.NewUnreachableConn()))
		results := map[string]<-chan error{}
		for name, call := range listCallsBeforeSession(env, c) {
			results[name] = testenv.RunAsync(func() error { return call(env.Ctx) })
		}
		leaders := c.Mutex("/x").WatchLeader(env.Ctx)
		env.Sleep(time.Second)
		start := time.Now()
		require.NoError(env, c.Close())
		require.Zero(env, time.Since(start), "there is no session to end")
		for name, call := range listCallsBeforeSession(env, c) {
			require.ErrorIs(env, testenv.MustReceive(env, results[name]), rxlock.ErrClosed, name)
			require.ErrorIs(env, call(env.Ctx), rxlock.ErrClosed, name)
		}
		require.ErrorIs(env, testenv.MustReceive(env, leaders).Err, rxlock.ErrClosed)
	})
}

func TestCloseImmediatelyAfterNewLeavesNoZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		for range 30 {
			c := env.NewClient("a")
			attempt := c.Mutex("/x").Acquire(env.Ctx)
			require.NoError(env, c.Close())
			env.RequireFailed(attempt, rxlock.ErrClosed)
			require.Empty(env, env.GetChildren("/x"))
		}
	})
}

func TestNewChecksItsInput(t *testing.T) {
	require.ErrorIs(t, testenv.GetError(rxlock.New("")), rxlock.ErrInvalidArgument)
	require.ErrorIs(t, testenv.GetError(rxlock.New("127.0.0.1:1", rxlock.WithWaitHook(nil))), rxlock.ErrInvalidArgument)
}

// A loadFixture makes requestCount lock requests on one client, for BenchmarkLongestStep.
type loadFixture struct {
	*testing.B
	requestCount       int
	server             *zktest.Server
	client, competitor *rxlock.Client
	ctx                context.Context
	cancel             context.CancelFunc
	callers            sync.WaitGroup
}

// BenchmarkLongestStep reports the longest time for which one step holds the client's mutex,
// from the first request to the last. Ten times the requests may cost about ten times as
// much, and no step should take over 250 ms.
func BenchmarkLongestStep(b *testing.B) {
	for _, load := range []struct {
		name string
		run  func(*loadFixture)
	}{
		{"cancel", func(f *loadFixture) { f.startWaiters(); f.cancel() }},
		{"grant", func(f *loadFixture) { f.startReaders(); f.cancel() }},
		{"loss", func(f *loadFixture) { f.startReaders(); f.server.Partition("client") }},
		{"expiry-of-holders", func(f *loadFixture) { f.startReaders(); f.server.Expire("client") }},
		{"expiry-of-waiters", func(f *loadFixture) { f.startWaiters(); f.reconnectAfter(f.server.Expire) }},
		{"reconnect", func(f *loadFixture) { f.startReaders(); f.reconnectAfter(f.server.Disconnect) }},
		{"close", func(f *loadFixture) { f.startReaders(); f.client.Close() }},
		{"close-on-waiters", func(f *loadFixture) { f.startWaiters(); f.client.Close() }},
		{"tries", (*loadFixture).startTryLocks},
		{"paths", func(f *loadFixture) {
			f.runConcurrently(func(i int) {
				_ = f.client.Mutex(fmt.Sprint("/", i)).Do(f.ctx, testenv.DoNothing)
			})
		}},
		{"all", func(f *loadFixture) {
			acquired := <-rxlock.All(f.ctx, f.makeLocks(func(i int) *rxlock.Lock { return f.client.Mutex(fmt.Sprint("/", i%(f.requestCount/10))) })...)
			require.NoError(f, acquired.Err)
			f.server.Expire("client")
			<-acquired.Hold.Done()
		}},
		{"any", func(f *loadFixture) {
			f.mustHoldAsCompetitor()
			acquired := <-rxlock.Any(f.ctx, f.makeLocks(func(int) *rxlock.Lock { return f.client.Mutex("/x", rxlock.WithMaxWait(time.Second)) })...)
			require.Greater(f, len(acquired.Err.Error()), f.requestCount)
		}},
	} {
		for _, requestCount := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(load.name, "/", requestCount), func(b *testing.B) {
				var longest atomic.Int64
				for b.Loop() {
					f := newLoadFixture(b, requestCount)
					f.client.TimeSteps(func(d time.Duration) { longest.Store(max(longest.Load(), int64(d))) })
					load.run(f)
					f.callers.Wait()
					f.cancel()
					f.competitor.Close()
					f.client.Close()
					f.server.Close()
				}
				b.ReportMetric(float64(longest.Load())/1e6, "ms/longest-step")
			})
		}
	}
}

func newLoadFixture(b *testing.B, requestCount int) *loadFixture {
	f := &loadFixture{B: b, requestCount: requestCount, server: zktest.Start(b)}
	f.ctx, f.cancel = context.WithCancel(b.Context())
	connect := func(name string) *rxlock.Client {
		c, err := rxlock.Connect(f.ctx, f.server.Addr(), rxlock.WithIdentity(name), rxlock.WithSessionTimeout(6*time.Second))
		require.NoError(b, err)
		return c
	}
	f.client = connect("client")
	f.competitor = connect("competitor")
	return f
}

func (f *loadFixture) runConcurrently(call func(i int)) {
	for i := range f.requestCount {
		f.callers.Go(func() { call(i) })
	}
}

func (f *loadFixture) makeLocks(lock func(i int) *rxlock.Lock) (locks []*rxlock.Lock) {
	for i := range f.requestCount {
		locks = append(locks, lock(i))
	}
	return locks
}

func (f *loadFixture) waitUntil(done func(rxlock.Stats) bool) {
	require.Eventually(f, func() bool { return done(f.client.Stats()) }, time.Minute, 10*time.Millisecond)
}

// mustHoldAsCompetitor makes the competitor hold /x.
func (f *loadFixture) mustHoldAsCompetitor() *rxlock.Hold {
	h, err := f.competitor.Mutex("/x").Lock(f.ctx)
	require.NoError(f, err)
	return h
}

func (f *loadFixture) enqueueRequests(l *rxlock.Lock) {
	f.runConcurrently(func(int) {
		_ = l.Do(f.ctx, func(ctx context.Context, _ *rxlock.Hold) error {
			<-ctx.Done()
			return nil
		})
	})
	f.waitUntil(func(stats rxlock.Stats) bool { return stats.Waiting == f.requestCount })
}

func (f *loadFixture) startWaiters() {
	f.mustHoldAsCompetitor()
	f.enqueueRequests(f.client.Mutex("/x"))
}

// startReaders starts readers that one release grants together. They work until their contexts end.
func (f *loadFixture) startReaders() {
	writer := f.mustHoldAsCompetitor()
	f.enqueueRequests(f.client.ReadLock("/x"))
	writer.Unlock()
	f.waitUntil(func(stats rxlock.Stats) bool { return stats.Held == f.requestCount })
}

// reconnectAfter injects fault, waits until the client has reconnected, and cancels the requests.
func (f *loadFixture) reconnectAfter(fault func(identity string)) {
	fault("client")
	f.waitUntil(func(stats rxlock.Stats) bool { return stats.Reconnects > 0 })
	_, err := f.client.Mutex("/x").Contenders(f.ctx)
	require.NoError(f, err)
	f.cancel()
}

// startTryLocks calls TryLock concurrently on a semaphore of which 90% of the permits are held.
func (f *loadFixture) startTryLocks() {
	l := f.client.Semaphore("/x", f.requestCount/10)
	for range f.requestCount / 100 * 9 {
		_, err := l.Lock(f.ctx)
		require.NoError(f, err)
	}
	f.runConcurrently(func(int) { _, _ = l.TryLock(f.ctx) })
}

package trees_test

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// connectThroughProxy returns a client that reaches the server only through the returned proxy.
func connectThroughProxy(env *testenv.Env) (*rxlock.Client, *proxy.Proxy) {
	p := proxy.Start(env, env.Addr, proxy.WithFrames())
	c, err := rxlock.Connect(env.Ctx, p.Addr()+env.Chroot,
		rxlock.WithIdentity("watcher"), rxlock.WithSessionTimeout(testenv.SessionTimeout), rxlock.WithLogger(nil))
	require.NoError(env, err)
	env.Cleanup(func() {
		p.ClearFaults()
		c.Close()
	})
	return c, p
}

func TestWatchTreeMarksOwnersStaleDuringAnOutage(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c, p := connectThroughProxy(env)
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		env.MustHold(a.Mutex("/kept"))
		released := env.MustHold(a.Mutex("/released"))
		moved := env.MustHold(a.Mutex("/moved"))
		r := watchTree(env, c, "/")
		slow := watchTree(env, c, "/")
		r.waitForCount(3)
		slow.waitForCount(3)

		p.RefuseAndReset()
		r.waitForOwners(map[string]string{"/kept": "a?", "/released": "a?", "/moved": "a?"})
		late := watchTree(env, c, "/")
		env.MustRelease(released)
		env.DeleteParent("/released")
		env.MustRelease(moved)
		env.MustHold(b.Mutex("/moved"))
		env.MustHold(b.Mutex("/new"))
		late.requireNoChange()

		p.ClearFaults()
		expected := map[string]string{"/kept": "a", "/moved": "b", "/new": "b"}
		for range 4 {
			require.False(env, r.mustReceive().Stale)
		}
		r.waitForOwners(expected)
		late.waitForOwners(expected)
		r.requireNoChange()
		paths := []string{slow.mustReceive().Path, slow.mustReceive().Path, slow.mustReceive().Path}
		require.ElementsMatch(env, []string{"/released", "/moved", "/new"}, paths, "only the differences")
		slow.requireNoChange()

		env.MustHold(b.Mutex("/after"))
		require.Equal(env, "/after", r.mustReceive().Path)
	})
}

func TestWatchTreeSurvivesAPartitionAndSessionExpiry(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("watcher")
		env.MustHold(c.Mutex("/own"))
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		r := watchTree(env, c, "/")
		r.waitForCount(2)

		heal := env.Server.Partition("watcher")
		env.Sleep(testenv.SessionTimeout)
		require.NotEmpty(env, r.changes)
		r.waitForOwners(map[string]string{"/own": "watcher?", "/x": "a?"})
		env.Sleep(testenv.SessionTimeout)
		heal()
		r.waitForOwners(map[string]string{"/x": "a"})
		env.Server.Expire("a")
		r.waitForOwners(nil)
	})
}

func TestWatchTreeSurvivesADisconnectAtEachFrame(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c, p := connectThroughProxy(env)
		mustHoldPaths(env, env.MustConnect("a"), "/jobs/", 3)
		isReply := func(f proxy.Frame) bool { return f.Direction == proxy.Replies && f.ConnectionID > 1 }
		for frameNumber := 1; frameNumber <= 14; frameNumber++ {
			reset := p.InterceptNth(frameNumber, isReply, proxy.ConstantHook(proxy.Reset))
			ctx, cancel := env.NewCancelContext()
			newTreeReader(env, c.WatchTree(ctx, "/jobs")).waitForOwners(map[string]string{"/jobs/0": "a", "/jobs/1": "a", "/jobs/2": "a"})
			testenv.MustDrain(env, reset)
			cancel()
			env.WaitUntil("the end of the second session", func() bool { return p.OpenCount() == 1 })
		}
	})
}

func TestStalledTreeEventsDoNotDelayLocks(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c, p := connectThroughProxy(env)
		env.MustHold(c.Mutex("/first"))
		r := watchTree(env, c, "/busy")
		a := env.MustConnect("a")
		env.MustHold(a.Mutex("/busy/first"))
		r.waitForCount(1)

		stalled := p.InterceptNth(1, proxy.MatchFrames(proxy.Replies, proxy.OpNotification), proxy.ConstantHook(proxy.Stall))
		mustHoldPaths(env, a, "/busy/", 50)
		testenv.MustDrain(env, stalled)
		env.MustHold(c.Mutex("/busy/own"))
		require.Empty(env, r.changes)
		require.Equal(env, 2, p.AcceptedCount(), "no connection was replaced")
		p.ClearFaults()
		r.waitForCount(52)
	})
}

func requireUnsupported(env *testenv.Env, c *rxlock.Client) {
	env.Helper()
	hold := env.MustHold(c.Mutex("/x"))
	changes := testenv.MustDrain(env, c.WatchTree(env.Ctx, "/"))
	require.Len(env, changes, 1)
	require.ErrorIs(env, changes[0].Err, errors.ErrUnsupported)
	require.ErrorContains(env, changes[0].Err, "no persistent recursive watches")
	require.NoError(env, hold.Check())
}

// newEnvOn returns an Env on server, which no other test uses.
func newEnvOn(t *testing.T, server *zkserver.Server) *testenv.Env {
	return &testenv.Env{T: t, Ctx: t.Context(), Addr: server.Addr(), Dial: new(net.Dialer).DialContext}
}

func TestWatchTreeReportsWatchManagerOptimized(t *testing.T) {
	server := zkserver.Start(t, zkserver.WithJVMFlags("-Dzookeeper.watchManagerName=org.apache.zookeeper.server.watch.WatchManagerOptimized"))
	env := newEnvOn(t, server)
	requireUnsupported(env, env.MustConnect("watcher"))
}

func TestWatchTreeReportsAServerWithoutAddWatch(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		const (
			opAddWatch = 106
			opUnknown  = 999 // the server rejects it as 3.5 rejects addWatch
		)
		c, p := connectThroughProxy(env)
		p.Intercept(func(f proxy.Frame) proxy.Action {
			if f.Direction == proxy.Requests && f.Op == opAddWatch {
				body := slices.Clone(f.Body)
				binary.BigEndian.PutUint32(body[4:], opUnknown)
				f.ReplaceBody(body)
			}
			return proxy.Forward
		})
		requireUnsupported(env, c)
	})
}

func TestWatchTreeSurvivesARestartAndLeavesNoWatch(t *testing.T) {
	server := zkserver.Start(t)
	env := newEnvOn(t, server)
	c, p := connectThroughProxy(env)
	a := env.MustConnect("a")
	hold := env.MustHold(a.Mutex("/outer/x"))
	outerCtx, cancelOuter := env.NewCancelContext()
	r := newTreeReader(env, c.WatchTree(outerCtx, "/outer"))
	r.waitForOwners(map[string]string{"/outer/x": "a"})
	server.Kill()
	r.waitForOwners(map[string]string{"/outer/x": "a?"})
	require.NoError(env, server.Restart())
	r.waitForOwners(map[string]string{"/outer/x": "a"})
	env.MustRelease(hold)
	r.waitForOwners(nil)
	require.NoError(env, a.Close())

	getWatchCount := func() int64 {
		metrics, err := server.FetchMetrics()
		require.NoError(env, err)
		return metrics.WatchCount
	}
	outerWatchCount := getWatchCount() // before 3.9, a recursive watch counts twice
	require.Positive(env, outerWatchCount)
	innerCtx, cancelInner := env.NewCancelContext()
	c.WatchTree(innerCtx, "/outer/inner")
	env.WaitUntil("the inner watch", func() bool { return getWatchCount() == 2*outerWatchCount })
	require.NoError(env, c.Ready(env.Ctx))
	env.WaitUntil("one connection for the locks and one for both roots", func() bool { return p.OpenCount() == 2 })
	cancelOuter()
	env.WaitUntil("the removal of the outer watch", func() bool { return getWatchCount() == outerWatchCount })
	cancelInner()
	env.WaitUntil("the end of the second session", func() bool { return getWatchCount() == 0 && p.OpenCount() == 1 })
}

func TestWatchTreeFollowsCuratorAndKazoo(t *testing.T) {
	env := newEnvOn(t, zkserver.Start(t))
	c := env.MustConnect("watcher")
	r := watchTree(env, c, "/")
	followRecipes := func(library *peers.Library, root string, kinds ...peers.Kind) {
		first := library.NewPeer()
		second := library.NewPeer()
		for _, kind := range kinds {
			path := root + "/" + string(kind)
			require.NoError(env, first.Lock(kind, path, testenv.TestTimeout))
			previous := r.waitForWatchLeader(c, path)
			require.True(env, previous.Found, path)
			granted := testenv.RunAsync(func() error { return second.Lock(kind, path, testenv.TestTimeout) })
			require.NoError(env, first.Unlock(path))
			require.NoError(env, testenv.MustReceive(env, granted))
			require.Greater(env, r.waitForWatchLeader(c, path).Token, previous.Token, path)
			r.waitForCount(1)
			require.NoError(env, second.Unlock(path))
			r.waitForOwners(nil)
		}
	}
	followRecipes(peers.StartCurator(t, env.Addr), "/curator", peers.Mutex, peers.Read, peers.Write, peers.Election, peers.SemaphoreMutex, peers.Permit(2))
	followRecipes(peers.StartKazoo(t, env.Addr), "/kazoo", peers.Mutex, peers.Read, peers.Write)
}

func TestRefusedSecondConnectionIsLogged(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		conn := testenv.NewDelayedConn(0)
		c := env.MustConnect("a", env.WithFaultyConn(conn), log.WithLogger())
		conn.IsUnreachable.Store(true) // as beyond maxClientCnxns
		c.WatchTree(env.Ctx, "/")
		env.WaitUntil("the warning", func() bool { return strings.Contains(log.String(), "no server is reachable to watch subtrees") })
	})
}

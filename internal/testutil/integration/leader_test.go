package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// testLeaderVisibility checks that p reads rxlock's node data, and that WatchLeader reports p.
func (env *testEnv) testLeaderVisibility(p *peers.Peer, identity string) {
	requirePeerReads := func(expected string) {
		env.Helper()
		actual, err := p.GetLeader(peers.Mutex, env.path)
		require.NoError(env, err)
		require.Equal(env, expected, actual)
	}
	maxNodeData := strings.Repeat("x", 64<<10)
	h := env.mustLock(env.newClient("A").Mutex(env.path, rxlock.WithNodeData(maxNodeData)))
	follower := env.newMutex("B")
	requirePeerReads(maxNodeData)
	require.NoError(env, h.SetNodeData(env.ctx, "a:80"))
	requirePeerReads("a:80")
	require.NoError(env, follower.RequestRevoke(env.ctx))
	env.waitForQueue("a:80")
	requirePeerReads("a:80")

	leaders := follower.WatchLeader(env.ctx)
	require.Equal(env, h.Node(), mustReceive(env, leaders, "the leader").Node)
	env.mustRelease(h)
	require.False(env, mustReceive(env, leaders, "the absence of a leader").Found)
	require.NoError(env, p.Lock(peers.Mutex, env.path, testTimeout))
	leader := mustReceive(env, leaders, "the next leader")
	require.Equal(env, []any{true, identity, env.listQueue()[0]}, []any{leader.Found, leader.Identity, env.path + "/" + leader.Node})
}

func TestWatchLeaderOnMissingPathsLeaksNoWatch(t *testing.T) {
	env, server := newTestEnvWithServer(t)
	c := env.newClient("A")
	before := env.getMetrics(server).WatchCount
	for i := range 200 {
		ctx, cancel := context.WithCancel(env.ctx)
		leaders := c.Mutex(fmt.Sprint(env.path, "/", i)).WatchLeader(ctx)
		if i%2 == 0 {
			require.False(t, mustReceive(t, leaders, "the absence of a leader").Found)
		} else {
			time.Sleep(time.Duration(i) * 10 * time.Microsecond) // so that some are canceled with a request in flight
		}
		if i == 0 {
			require.Greater(t, env.getMetrics(server).WatchCount, before)
		}
		cancel()
	}
	env.waitUntil("the watches are removed", func() bool { return env.getMetrics(server).WatchCount == before })
}

func TestLastWatcherRemovesTheWatchOnTheLeader(t *testing.T) {
	env, server := newTestEnvWithServer(t)
	env.createZnode(env.path, "")
	env.createZnode(env.path+"/lock-0000000000", "peer") // its owner sets no watch
	l := env.newMutex("A")
	before := env.getMetrics(server).WatchCount
	ctx, cancel := context.WithCancel(env.ctx)
	for range 20 {
		require.True(t, mustReceive(t, l.WatchLeader(ctx), "the leader").Found)
	}
	require.Equal(t, before+1, env.getMetrics(server).WatchCount)
	cancel()
	env.waitUntil("the watch is removed", func() bool { return env.getMetrics(server).WatchCount == before })
}

// startLead runs Lead with a work that waits for its context, and yields that context for each term.
func (env *testEnv) startLead(name string, opts ...rxlock.LockOption) <-chan context.Context {
	terms := make(chan context.Context, 8)
	l := env.newClient(name).Mutex(env.path, opts...)
	go func() {
		_ = rxlock.Lead(env.ctx, l, func(ctx context.Context, _ *rxlock.Hold) error { // it ends with the test
			terms <- ctx
			<-ctx.Done()
			return nil
		})
	}()
	env.waitUntil("the candidate has a znode", func() bool { return env.hasNodeOf(name) })
	return terms
}

// testPriorityBesidePeer checks that p is not overtaken by a candidate with a priority, and then waits for it.
func (env *testEnv) testPriorityBesidePeer(p *peers.Peer, kind peers.Kind, opts ...rxlock.LockOption) {
	lowTerm := mustReceive(env, env.startLead("low", opts...), "the first term")
	peerResult := make(chan error, 1)
	go func() { peerResult <- p.Lock(kind, env.path, testTimeout) }()
	env.waitUntil("the peer has a znode", func() bool { return len(env.listQueue()) == 2 })
	highTerms := env.startLead("high", append(opts, rxlock.WithPriority(5))...)

	require.NoError(env, mustReceive(env, peerResult, "the peer's grant"))
	require.ErrorIs(env, context.Cause(lowTerm), rxlock.ErrPreempted)
	require.Empty(env, highTerms)
	require.NoError(env, p.Unlock(env.path))
	highTerm := mustReceive(env, highTerms, "the term of the higher priority")
	require.ErrorIs(env, p.Lock(kind, env.path, observationPeriod), peers.ErrBusy)
	require.NoError(env, highTerm.Err())
}

func TestPriorityBesideOtherLibraries(t *testing.T) {
	env := newTestEnv(t)
	curator := peers.StartCurator(t, env.addr)
	kazoo := peers.StartKazoo(t, env.addr)
	release := peers.BuildReleaseAt(t, peers.Format2Release).Start(t, env.addr)
	env.runParallelSubtest("the second release", func(env *testEnv) { env.testPriorityBesidePeer(release.Peer, peers.Mutex) })
	env.runParallelSubtest("Curator's mutex", func(env *testEnv) { env.testPriorityBesidePeer(curator.NewPeer(), peers.Mutex) })
	for _, r := range []recipe{
		{library: curator, kind: peers.Election, dialect: rxlock.CuratorLatch},
		{library: curator, kind: peers.Write, dialect: rxlock.CuratorReadWrite},
		{library: kazoo, kind: peers.Mutex, dialect: rxlock.Kazoo},
	} {
		env.runParallelSubtest(r.dialect.String(), func(env *testEnv) {
			env.testPriorityBesidePeer(r.library.NewPeer(), r.kind, rxlock.WithDialect(r.dialect))
		})
	}
	env.runParallelSubtest("Curator reads and revokes a leader with a priority", func(env *testEnv) {
		terms := env.startLead("A", rxlock.WithPriority(5), rxlock.WithCancelOnRevoke())
		first := mustReceive(env, terms, "the first term")
		p := curator.NewPeer()
		identity, err := p.GetLeader(peers.Mutex, env.path)
		require.NoError(env, err)
		require.Equal(env, "A", identity)
		require.NoError(env, p.Revoke(env.path))
		require.NoError(env, mustReceive(env, terms, "the second term").Err())
		require.ErrorIs(env, context.Cause(first), rxlock.ErrRevoked)
	})
}

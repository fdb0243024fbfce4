package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// A server without a quorum keeps responding to reads for ten seconds, and a leader also to sync.
// The watcher must detect the partition first, so this test is not parallel.
func TestWatcherOnAServerWithoutAQuorumYieldsStale(t *testing.T) {
	const sessionTimeout = 4 * time.Second
	e := zkserver.StartEnsemble(t, zkserver.WithVoters(2), zkserver.WithPeerProxies()) // one partition leaves both without a quorum
	leader, followers, err := e.WaitForLeader()
	require.NoError(t, err)
	env := newTestEnvAt(t, leader.Addr())
	h := env.mustLock(env.newMutex("holder"))
	servers := map[string]*zkserver.Server{"leader": leader, "follower": followers[0]}
	watches := map[string]<-chan rxlock.Leader{}
	for role, server := range servers {
		watches[role] = env.newClientAt(server.Addr(), role, rxlock.WithSessionTimeout(sessionTimeout)).Mutex(env.path).WatchLeader(env.ctx)
		require.Equal(t, h.Node(), mustReceive(env, watches[role], "the holder").Node, role)
	}

	env.partitionServer(e, leader)
	for role, server := range servers {
		holder := mustReceive(env, watches[role], "a stale value")
		require.True(t, holder.Stale, role)
		require.Equal(t, h.Node(), holder.Node, role)
		require.Equal(t, role, server.FetchMode(), "the server stopped serving before the watcher detected the partition")
	}
}

package integration

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// sharedEnsemble has a leader, a follower that is the master of two observers, and a spare
// follower. Its syncLimit is a minute, so that tests can block replication without changing the
// roles.
var sharedEnsemble = zkserver.ShareEnsemble(
	zkserver.WithPeerProxies(), zkserver.WithObservers(2), zkserver.WithConfig("syncLimit=30"),
	zkserver.WithJVMFlags("-Dzookeeper.enableEagerACLCheck=true"))

// These mutexes give one test at a time the spare follower, or the observers.
var followerMu, observersMu sync.Mutex

// reserveEnsemble makes t parallel, and holds mu until t ends.
func reserveEnsemble(t *testing.T, mu *sync.Mutex) *zkserver.Ensemble {
	e := sharedEnsemble.Get(t)
	t.Parallel()
	mu.Lock()
	t.Cleanup(mu.Unlock)
	return e
}

// newTestEnvWithFollower connects to the shared ensemble's leader, and reserves the spare follower for t.
func newTestEnvWithFollower(t *testing.T) (*testEnv, *zkserver.Ensemble, *zkserver.Server) {
	e := reserveEnsemble(t, &followerMu)
	leader, followers, err := e.WaitForLeader()
	require.NoError(t, err)
	spare := followers[0]
	if spare == e.ObserverMaster {
		spare = followers[1]
	}
	return newTestEnvAt(t, leader.Addr()), e, spare
}

// partitionServer blocks replication between server and its peers until heal is called or the test ends.
func (env *testEnv) partitionServer(e *zkserver.Ensemble, server *zkserver.Server) (heal func()) {
	env.Helper()
	heal, err := e.Partition(server)
	require.NoError(env, err)
	env.Cleanup(heal)
	return heal
}

package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// newClientVia returns a client that has the addresses of all voters of e, and is connected to first.
func (env *testEnv) newClientVia(e *zkserver.Ensemble, first *zkserver.Server, name string, opts ...rxlock.Option) *rxlock.Client {
	env.Helper()
	var isConnected atomic.Bool
	defer isConnected.Store(true)
	return env.newClientAt(e.Addr(), name, append(opts, rxlock.WithDialer(
		func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr != first.Addr() && !isConnected.Load() {
				return nil, fmt.Errorf("dial %s: the first connection must be to %s", addr, first.Addr())
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}))...)
}

// With default settings, a follower that is partitioned from its leader keeps responding to pings
// and reads for ten seconds, while the leader expires its sessions. The clients' margins are a
// second or two, so this test is not parallel.
func TestFollowerPartitionedFromItsLeader(t *testing.T) {
	e := zkserver.StartEnsemble(t, zkserver.WithPeerProxies())
	leader, followers, err := e.WaitForLeader()
	require.NoError(t, err)
	env := newTestEnvAt(t, leader.Addr())
	follower := followers[0]
	competitor := env.newClient("competitor")
	holdWithWaiter := func(c *rxlock.Client, path string) (*rxlock.Hold, <-chan rxlock.Acquired) {
		env.path = path
		h := env.mustLock(c.Mutex(path))
		env.waitUntil("the leader lists the znode", func() bool { return len(env.listQueue()) == 1 })
		return h, env.enqueueWaiter(env.ctx, competitor.Mutex(path))
	}
	const timeout = 10 * time.Second
	failoverClient := env.newClientVia(e, follower, "failover", rxlock.WithSessionTimeout(timeout))
	failoverHold, failoverWaiter := holdWithWaiter(failoverClient, "/failover")
	withShortSession := rxlock.WithSessionTimeout(4 * time.Second) // the minimum with default settings
	shortHold, shortWaiter := holdWithWaiter(env.newClientVia(e, follower, "short-session", withShortSession), "/short-session")
	pinnedHold, pinnedWaiter := holdWithWaiter(env.newClientAt(follower.Addr(), "pinned", withShortSession), "/pinned")

	_, err = e.Partition(follower)
	require.NoError(t, err)
	partitionTime := time.Now()
	isRenewed := func(h *rxlock.Hold) bool { return h.ValidUntil().After(partitionTime.Add(timeout)) }

	var subtests sync.WaitGroup
	defer subtests.Wait()
	subtests.Go(func() {
		t.Run("a short session fails over or is notified first", func(t *testing.T) {
			require.True(t, pollUntil(func() bool {
				select {
				case acquired := <-shortWaiter:
					require.NoError(t, acquired.Err)
					require.ErrorIs(t, context.Cause(shortHold.Context()), rxlock.ErrLost, "two holders")
					return true
				default:
					return isRenewed(shortHold)
				}
			}))
		})
	})
	env.requireLostBeforeGrant(pinnedHold, pinnedWaiter)

	env.waitUntil("the lease is renewed through another server", func() bool { return failoverHold.Check() != nil || isRenewed(failoverHold) })
	require.NoError(t, failoverHold.Check())
	require.Positive(t, failoverClient.Stats().Reconnects)
	env.requirePending(failoverWaiter)
	env.mustRelease(failoverHold)
	env.requireGranted(failoverWaiter)
}

func TestRollingRestartUnderLoad(t *testing.T) {
	e := zkserver.StartEnsemble(t)
	t.Parallel()
	leader, followers, err := e.WaitForLeader()
	require.NoError(t, err)
	env := newTestEnvAt(t, leader.Addr())
	var clients []*rxlock.Client
	for i, server := range e.Servers {
		clients = append(clients, env.newClientVia(e, server, fmt.Sprint(i), rxlock.WithSessionTimeout(40*time.Second)))
	}
	h := env.mustLock(clients[0].Mutex(env.path))
	env.waitForQueue("0")
	queue := []<-chan rxlock.Acquired{
		env.enqueueWaiter(env.ctx, clients[1].Mutex(env.path)),
		env.enqueueWaiter(env.ctx, clients[2].Mutex(env.path)),
	}
	token := h.Token()
	nodes := env.listQueue()

	checker := &invariantChecker{t: t}
	loadCtx, stop := context.WithCancel(env.ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	workers.Go(func() {
		runConcurrently(t, 2*len(clients), func(i int) error {
			for loadCtx.Err() == nil {
				err := checker.runLockCycle(loadCtx, clients[i%len(clients)].Mutex("/load"), 5*time.Millisecond)
				if err != nil && !errors.Is(err, context.Canceled) {
					return err
				}
			}
			return nil
		})
	})
	for _, server := range []*zkserver.Server{followers[0], leader, followers[1]} {
		require.NoError(t, server.Restart())
		require.NoError(t, e.WaitUntilServing())
		before := checker.getGrantCount()
		env.waitUntil("grants continue", func() bool { return checker.getGrantCount() > before+20 })
	}
	stop()
	workers.Wait()

	require.NoError(t, h.Check())
	require.Equal(t, token, h.Token())
	env.admin = zkserver.OpenSession(t, leader.Addr())
	require.Equal(t, nodes, env.listQueue())
	for i, next := range queue {
		env.requirePending(queue[i:]...)
		env.mustRelease(h)
		h = env.requireGranted(next)
		require.Greater(t, h.Token(), token)
		token = h.Token()
	}
	for _, c := range clients {
		require.Zero(t, c.Stats().Losses)
		require.Zero(t, c.Stats().Expiries)
	}
	env.path = "/load"
	env.waitForQueue()
}

// The follower forwards a create to the leader only after the client has failed over to another
// server and searched for its znode there.
func TestCreateDelayedInAFollowerLeavesNoOrphan(t *testing.T) {
	env, e, follower := newTestEnvWithFollower(t)
	env.createZnode(env.path, "")
	a := env.newClientVia(e, follower, "A", rxlock.WithSessionTimeout(longSessionTimeout/2))

	heal := env.partitionServer(e, follower)
	h := env.mustLock(a.Mutex(env.path))
	heal()
	// The follower forwards in order, so this create follows the delayed one.
	b := env.newClientAt(follower.Addr(), "B").Mutex(env.path).Acquire(env.ctx)
	env.waitForQueue("A", "B")
	env.requirePending(b)
	env.mustRelease(h)
	env.requireGranted(b)
	require.Zero(t, a.Stats().Expiries)
}

// The followers elect a new leader and expire the session. The old leader resumes without that information.
func TestHolderOnAPausedLeaderIsNotifiedFirst(t *testing.T) {
	e := zkserver.StartEnsemble(t, zkserver.WithTick(500*time.Millisecond), zkserver.WithConfig("maxSessionTimeout=60000"))
	t.Parallel()
	leader, followers, err := e.WaitForLeader()
	require.NoError(t, err)
	env := newTestEnvAt(t, leader.Addr())
	a := env.newClient("A", rxlock.WithSessionTimeout(shortSessionTimeout)).Mutex(env.path)
	h := env.mustLock(a)
	b := env.enqueueWaiter(env.ctx, env.newClientAt(followers[0].Addr(), "B").Mutex(env.path))

	require.NoError(t, leader.Pause())
	h = env.requireLostBeforeGrant(h, b)
	reacquisition := a.Acquire(env.ctx)
	require.NoError(t, leader.Resume())
	env.admin = zkserver.OpenSession(t, followers[0].Addr())
	env.waitForQueue("B", "A")
	env.requirePending(reacquisition)
	env.mustRelease(h)
	require.Greater(t, env.requireGranted(reacquisition).Token(), h.Token())
}

// A leader that is partitioned from its followers responds to sync and reads locally.
func TestGetThroughADeposedLeaderIsNotStale(t *testing.T) {
	e := zkserver.StartEnsemble(t, zkserver.WithPeerProxies(), zkserver.WithConfig("syncLimit=30"))
	t.Parallel()
	leader, followers, err := e.WaitForLeader()
	require.NoError(t, err)
	env := newTestEnvAt(t, followers[0].Addr())
	key := env.path + "-state"
	h := env.mustLock(env.newClient("A").Mutex(env.path))
	require.NoError(t, h.Commit(env.ctx, rxlock.Put(key, []byte("old"))))
	reader := env.newClientAt(leader.Addr(), "reader")
	data, err := reader.Get(env.ctx, key)
	require.NoError(t, err)
	require.Equal(t, "old", string(data))

	// The followers restart, so that they elect another leader without waiting for syncLimit.
	_, err = e.Partition(leader)
	require.NoError(t, err)
	for _, follower := range followers {
		require.NoError(t, follower.Launch())
	}
	for _, follower := range followers {
		require.NoError(t, follower.WaitUntilServing())
	}
	h = env.mustLock(env.newClient("B").Mutex(env.path + "-next"))
	require.NoError(t, h.Commit(env.ctx, rxlock.Put(key, []byte("new"))))

	ctx, cancel := context.WithTimeout(env.ctx, time.Second)
	defer cancel()
	data, err = reader.Get(ctx, key)
	require.True(t, err != nil || string(data) == "new", "Get returned %q", data)
}

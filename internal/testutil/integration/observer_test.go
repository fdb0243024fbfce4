package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// An observerFailover moves a client from one observer to another with the same observer master.
// The leader sees one owner of the session, so it rejects no write from the first observer.
type observerFailover struct {
	*testEnv
	client                   *rxlock.Client
	oldObserver, newObserver *zkserver.Observer
	oldProxy, newProxy       *proxy.Proxy
}

func newObserverFailover(t *testing.T, sessionTimeout time.Duration) *observerFailover {
	e := reserveEnsemble(t, &observersMu)
	env := &observerFailover{testEnv: newTestEnvAt(t, e.ObserverMaster.Addr()), oldObserver: e.Observers[0], newObserver: e.Observers[1]}
	env.oldProxy = proxy.Start(t, env.oldObserver.Addr(), proxy.WithFrames())
	env.newProxy = proxy.Start(t, env.newObserver.Addr(), proxy.WithFrames())
	env.newProxy.RefuseConnections()
	env.client = env.newClientAt(env.oldProxy.Addr()+","+env.newProxy.Addr(), "failover", rxlock.WithSessionTimeout(sessionTimeout))
	t.Cleanup(env.oldObserver.MasterProxy.ClearFaults)
	t.Cleanup(env.newObserver.MasterProxy.ClearFaults)
	return env
}

// acquireWithDelayedCreate blocks the traffic from o to its observer master, and requests the lock
// at path. It returns when o has received the create, with that request's xid.
func (env *observerFailover) acquireWithDelayedCreate(ctx context.Context, path string, o *zkserver.Observer, via *proxy.Proxy) (<-chan rxlock.Acquired, int32) {
	env.Helper()
	o.MasterProxy.BlockDirection(proxy.Requests)
	var xid int32
	sent := via.InterceptNth(1, isContenderCreate, func(f proxy.Frame) proxy.Action {
		xid = f.Xid()
		return proxy.Forward
	})
	attempt := env.client.Mutex(path).Acquire(ctx)
	mustReceive(env, sent, "the create")
	env.waitUntil("the observer has the create", func() bool { return env.getMetrics(o.Server).OutstandingRequestCount > 0 })
	return attempt, xid
}

func (env *observerFailover) switchObserver() {
	env.Helper()
	env.newProxy.ClearFaults()
	env.oldProxy.RefuseAndReset()
	env.waitForReconnect(env.client)
}

// countChildChanges returns the number of creates and deletes under path.
func (env *testEnv) countChildChanges(path string) int32 {
	env.Helper()
	_, stat, err := env.admin.Exists(path)
	require.NoError(env, err)
	return stat.Cversion
}

func TestCreateDelayedInAnObserverLeavesNoOrphan(t *testing.T) {
	env := newObserverFailover(t, mediumSessionTimeout)
	// The paths exist already, so the client does not predict that the create needs a new parent.
	env.createZnodes([]string{env.path, env.path + "-kept"}, openACL)
	unrelatedHold := env.mustLock(env.client.Mutex(env.path + "-kept"))
	attempt, _ := env.acquireWithDelayedCreate(env.ctx, env.path, env.oldObserver, env.oldProxy)
	env.switchObserver()
	env.mustRelease(env.requireGranted(attempt))

	// The client has no request on the path when the first create is applied.
	env.waitForQueue()
	before := env.countChildChanges(env.path)
	env.oldObserver.MasterProxy.ClearFaults()
	env.waitUntil("the delayed create is applied", func() bool { return env.countChildChanges(env.path) > before })
	env.mustLockAndRelease(env.newMutex("B"))
	env.waitForQueue()
	require.NoError(t, unrelatedHold.Check())
}

// The old connection's create makes a new path, and so finds the lock free. Its commit reaches the
// new observer while a create on a held path is pending there.
func TestReplyToADelayedCreateGrantsNoOtherRequest(t *testing.T) {
	env := newObserverFailover(t, longSessionTimeout)
	h := env.mustLock(env.newMutex("B"))
	// After one new path the client predicts that the next is new too.
	env.mustLockAndRelease(env.client.Mutex(env.path + "-first"))
	read := func() {
		_, err := env.client.Mutex(env.path + "-unused").Contenders(env.ctx)
		require.NoError(t, err)
	}
	for range 20 {
		read()
	}

	ctx, cancel := context.WithCancel(env.ctx)
	defer cancel()
	canceledAttempt, delayedXid := env.acquireWithDelayedCreate(ctx, env.path+"-new", env.oldObserver, env.oldProxy)
	cancel()
	require.ErrorIs(t, mustReceive(t, canceledAttempt, "the cancel").Err, context.Canceled)
	var lastXid atomic.Int32
	env.newProxy.Intercept(func(f proxy.Frame) proxy.Action {
		if f.Direction == proxy.Requests && f.Xid() > 0 {
			lastXid.Store(f.Xid())
		}
		return proxy.Forward
	})
	env.switchObserver()
	// If the client's xids have restarted, this makes the next one equal to delayedXid.
	read()
	for lastXid.Load() < delayedXid-1 {
		read()
	}

	attempt, _ := env.acquireWithDelayedCreate(env.ctx, env.path, env.newObserver, env.newProxy)
	env.oldObserver.MasterProxy.ClearFaults()
	env.waitUntil("the delayed create is applied", func() bool { return env.hasZnode(env.path + "-new") })
	env.requirePending(attempt)
	env.newObserver.MasterProxy.ClearFaults()
	env.waitForQueue("B", "failover")
	env.requirePending(attempt)
	env.mustRelease(h)
	require.Greater(t, env.requireGranted(attempt).Token(), h.Token())
}

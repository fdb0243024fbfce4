package integration

import (
	"bytes"
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// isContenderCreate reports whether f is a request that creates a contender's znode.
func isContenderCreate(f proxy.Frame) bool {
	return proxy.MatchFrames(proxy.Requests, proxy.OpCreate, proxy.OpMulti)(f) && bytes.Contains(f.Body, []byte("-lock-"))
}

func TestPartitionedHolderWithClampedTimeoutIsNotifiedFirst(t *testing.T) {
	server := zkserver.Start(t, zkserver.WithTick(shortSessionTimeout/20))
	t.Parallel()
	var cases sync.WaitGroup
	for name, injectFault := range map[string]func(*proxy.Proxy){
		"both directions": (*proxy.Proxy).Blackhole,
		"requests":        func(p *proxy.Proxy) { p.BlockDirection(proxy.Requests) },
		"refused":         (*proxy.Proxy).RefuseAndReset,
	} {
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				env := newTestEnvAt(t, server.Addr())
				a, p := env.newProxiedClient("A", rxlock.WithSessionTimeout(time.Minute))
				require.Equal(t, shortSessionTimeout, a.Stats().SessionTimeout)
				h := env.mustLock(a.Mutex(env.path))
				b := env.enqueueWaiter(env.ctx, env.newMutex("B"))
				injectFault(p)
				env.requireLostBeforeGrant(h, b)
			})
		})
	}
	cases.Wait()
}

// The server keeps receiving the holder's requests, so only the client can free the lock.
func TestHolderWithBlockedRepliesIsNotifiedFirstAndStaysLost(t *testing.T) {
	env := newTestEnv(t)
	a, p := env.newProxiedClient("A", rxlock.WithSessionTimeout(shortSessionTimeout))
	h := env.mustLock(a.Mutex(env.path))
	b := env.enqueueWaiter(env.ctx, env.newMutex("B"))
	p.BlockDirection(proxy.Replies)
	env.requireLost(h)
	p.ClearFaults()
	env.mustRelease(env.requireLostBeforeGrant(h, b))
	env.mustLockAndRelease(a.Mutex(env.path))
	require.ErrorIs(t, h.Release(env.ctx), rxlock.ErrLost)
}

func TestLostCreateReplyLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	for name, shouldCancel := range map[string]bool{"caller cancels": true, "caller waits": false} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.createZnode(env.path, "")
			a, p := env.newProxiedClient("A")
			p.InterceptNth(1, isContenderCreate, func(proxy.Frame) proxy.Action {
				p.BlockDirection(proxy.Replies)
				return proxy.Forward
			})
			ctx, cancel := context.WithCancel(env.ctx)
			defer cancel()
			attempt := env.enqueueWaiter(ctx, a.Mutex(env.path))
			p.RefuseAndReset()
			b := env.enqueueWaiter(env.ctx, env.newMutex("B"))
			env.waitForRetries(p)

			if shouldCancel {
				cancel()
				require.ErrorIs(t, mustReceive(t, attempt, "the cancel").Err, context.Canceled)
				p.ClearFaults()
			} else {
				p.ClearFaults()
				h := env.requireGranted(attempt)
				env.waitForQueue("A", "B")
				env.mustRelease(h)
			}
			env.requireGranted(b)
			env.waitForQueue("B")
			require.Zero(t, a.Stats().Expiries)
		})
	}
}

func TestZnodeCreatedAfterTheDeadlineIsDeleted(t *testing.T) {
	env := newTestEnv(t)
	env.createZnode(env.path, "")
	a, p := env.newProxiedClient("A")
	stalled := p.InterceptNth(1, isContenderCreate, proxy.ConstantHook(proxy.Stall))
	env.assertTimesOut("Lock", func(ctx context.Context) error {
		_, err := a.Mutex(env.path).Lock(ctx)
		return err
	})
	mustReceive(t, stalled, "the create")
	p.ClearFaults()
	env.waitUntil("the late znode is created and deleted", func() bool {
		_, parent, err := env.admin.Exists(env.path)
		return err == nil && parent.Cversion > 0 && parent.NumChildren == 0
	})
	require.Zero(t, a.Stats().Expiries)
}

func TestReleaseDuringAnOutageCompletesAfterReconnect(t *testing.T) {
	env := newTestEnv(t)
	a, p := env.newProxiedClient("A")
	h := env.mustLock(a.Mutex(env.path))
	b := env.enqueueWaiter(env.ctx, env.newMutex("B"))
	p.RefuseAndReset()
	env.assertTimesOut("Release", h.Release)
	env.waitForRetries(p)
	p.ClearFaults()
	env.waitForReconnect(a)
	env.assertReturnsPromptly("the handover", func() { env.requireGranted(b) })
}

func TestBriefOutageKeepsHoldAndQueuePosition(t *testing.T) {
	env := newTestEnv(t)
	a, proxyA := env.newProxiedClient("A")
	b, proxyB := env.newProxiedClient("B")
	h := env.mustLock(a.Mutex(env.path))
	second := env.enqueueWaiter(env.ctx, b.Mutex(env.path))
	third := env.enqueueWaiter(env.ctx, env.newMutex("C"))
	token := h.Token()
	nodes := env.listQueue()

	proxyA.RefuseAndReset()
	proxyB.RefuseAndReset()
	env.requirePending(second, third)
	proxyA.ClearFaults()
	proxyB.ClearFaults()
	env.waitForReconnect(a)
	env.waitForReconnect(b)

	require.NoError(t, h.Check())
	require.Equal(t, token, h.Token())
	require.Equal(t, nodes, env.listQueue())
	env.mustRelease(h)
	env.mustRelease(env.requireGranted(second))
	env.requireGranted(third)
}

func TestHandoverDuringTheWaitersOutageIsNotMissed(t *testing.T) {
	env := newTestEnv(t)
	h := env.mustLock(env.newMutex("A"))
	b, p := env.newProxiedClient("B")
	attempt := env.enqueueWaiter(env.ctx, b.Mutex(env.path))
	env.requirePending(attempt)
	p.RefuseAndReset()
	env.mustRelease(h)
	env.requirePending(attempt)
	p.ClearFaults()
	env.requireGranted(attempt)
}

func TestExpiredWaiterQueuesAgain(t *testing.T) {
	env := newTestEnv(t)
	h := env.mustLock(env.newMutex("A"))
	b, p := env.newProxiedClient("B", rxlock.WithSessionTimeout(shortSessionTimeout))
	attempt := env.enqueueWaiter(env.ctx, b.Mutex(env.path))
	p.RefuseAndReset()
	env.waitForQueue("A")
	p.ClearFaults()
	env.waitForQueue("A", "B")
	env.requirePending(attempt)
	env.mustRelease(h)
	env.requireGranted(attempt)
	env.waitForQueue("B")
	require.Positive(t, b.Stats().Expiries)
}

// A waiter receives the deletion event of its predecessor only after its session has expired.
func TestStaleHandoverGrantsNothing(t *testing.T) {
	env := newTestEnv(t)
	h := env.mustLock(env.newMutex("A"))
	b, p := env.newProxiedClient("B", rxlock.WithSessionTimeout(shortSessionTimeout))
	second := env.enqueueWaiter(env.ctx, b.Mutex(env.path))
	third := env.enqueueWaiter(env.ctx, env.newMutex("C"))
	env.requirePending(second, third)
	p.Blackhole()
	env.mustRelease(h)
	h = env.requireGranted(third)
	p.ClearFaults()
	env.waitForQueue("C", "B")
	env.requirePending(second)
	env.mustRelease(h)
	require.Greater(t, env.requireGranted(second).Token(), h.Token())
}

func TestServerThatRestartsWithoutData(t *testing.T) {
	env, server := newTestEnvWithServer(t)
	a := env.newClient("A", rxlock.WithSessionTimeout(2*shortSessionTimeout)).Mutex(env.path)
	for range 10 {
		env.mustLockAndRelease(a) // puts the client's last zxid far ahead of an empty server's
	}
	h := env.mustLock(a)
	require.NoError(t, server.RestartEmpty())
	env.requireLost(h)
	env.mustLockAndRelease(a)
}

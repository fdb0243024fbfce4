package integration

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

// deleteParent deletes env.path once it is empty.
func (env *testEnv) deleteParent() {
	env.Helper()
	env.waitUntil("the parent is deleted", func() bool {
		err := env.admin.Delete(env.path, -1)
		return err == nil || errors.Is(err, zk.ErrNoNode)
	})
}

func TestHolderDetectsDeletionOfItsZnode(t *testing.T) {
	t.Parallel()
	for _, age := range []time.Duration{0, 50 * time.Millisecond, 100 * time.Millisecond, time.Second} {
		t.Run("after "+age.String(), func(t *testing.T) {
			env := newTestEnv(t)
			a := env.newMutex("A")
			requireLostOnDelete := func(h *rxlock.Hold) {
				time.Sleep(age)
				env.deleteZnode(env.listQueue()[0])
				env.assertReturnsPromptly("the loss", func() { env.requireLost(h) })
			}
			requireLostOnDelete(env.mustLock(a)) // on a new path
			requireLostOnDelete(env.mustLock(a)) // on an existing path

			predecessor := env.mustLock(env.newMutex("B"))
			attempt := env.enqueueWaiter(env.ctx, a)
			env.mustRelease(predecessor)
			requireLostOnDelete(env.requireGranted(attempt)) // after a wait
		})
	}
}

func TestHolderDetectsDeletionDuringAnOutage(t *testing.T) {
	env := newTestEnv(t)
	a, p := env.newProxiedClient("A")
	h := env.mustLock(a.Mutex(env.path))
	p.RefuseAndReset()
	env.deleteZnode(env.listQueue()[0])
	p.ClearFaults()
	env.waitForReconnect(a)
	env.assertReturnsPromptly("the loss", func() { env.requireLost(h) })
}

// A data change consumes the holder's watch.
func TestHolderDetectsDeletionAfterADataChange(t *testing.T) {
	env := newTestEnv(t)
	h := env.mustLock(env.newMutex("A"))
	node := env.listQueue()[0]
	_, err := env.admin.Set(node, []byte("__REVOKE__"), -1)
	require.NoError(t, err)
	mustReceive(t, h.RevokeRequested(), "the revocation request")
	env.deleteZnode(node)
	env.assertReturnsPromptly("the loss", func() { env.requireLost(h) })
}

func TestWaiterWhoseZnodeIsDeletedQueuesAgain(t *testing.T) {
	t.Parallel()
	for name, hasOutage := range map[string]bool{"connected": false, "during an outage": true} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			h := env.mustLock(env.newMutex("A"))
			b, p := env.newProxiedClient("B")
			second := env.enqueueWaiter(env.ctx, b.Mutex(env.path))
			third := env.enqueueWaiter(env.ctx, env.newMutex("C"))
			if hasOutage {
				p.RefuseAndReset()
			}
			env.deleteZnode(env.listQueue()[1])
			env.mustRelease(h)
			h = env.requireGranted(third)
			p.ClearFaults()
			env.waitForQueue("C", "B")
			env.requirePending(second)
			env.mustRelease(h)
			env.requireGranted(second)
		})
	}
}

func TestCanceledWaiterDoesNotAdmitItsSuccessor(t *testing.T) {
	env := newTestEnv(t)
	h := env.mustLock(env.newMutex("A"))
	ctx, cancel := context.WithCancel(env.ctx)
	second := env.enqueueWaiter(ctx, env.newMutex("B"))
	third := env.enqueueWaiter(env.ctx, env.newMutex("C"))
	cancel()
	require.ErrorIs(t, mustReceive(t, second, "the cancel").Err, context.Canceled)
	env.assertReturnsPromptly("the withdrawal", func() { env.waitForQueue("A", "C") })
	env.requirePending(third)
	env.mustRelease(h)
	env.requireGranted(third)
}

func TestUnrelatedChildrenAreIgnored(t *testing.T) {
	env := newTestEnv(t)
	env.createZnode(env.path, "not ours")
	unrelatedChildren := []string{"0", "config", ".meta"}
	for _, name := range unrelatedChildren {
		env.createZnode(env.path+"/"+name, name)
	}
	a := env.newClient("A")
	h := env.mustLock(a.Mutex(env.path))
	b := env.enqueueWaiter(env.ctx, env.newMutex("B"))
	env.requirePending(b)
	env.mustRelease(h)
	env.mustRelease(env.requireGranted(b))
	require.NoError(t, a.Close())

	for _, name := range unrelatedChildren {
		env.requireUnmodified(env.path+"/"+name, name)
	}
	env.requireUnmodified(env.path, "not ours")
}

// requireUnmodified checks that the znode at path has the data expected and version 0.
func (env *testEnv) requireUnmodified(path, expected string) {
	env.Helper()
	data, stat, err := env.admin.Get(path)
	require.NoError(env, err)
	require.Equal(env, expected, string(data))
	require.Zero(env, stat.Version)
}

func TestTokensIncreaseAcrossARecreatedParent(t *testing.T) {
	env := newTestEnv(t)
	locks := []*rxlock.Lock{env.newMutex("A"), env.newMutex("B")}
	checker := &invariantChecker{t: t}
	for i := range 12 {
		require.NoError(t, checker.runLockCycle(env.ctx, locks[i/3%2], 0))
		env.deleteParent()
	}
	require.Equal(t, 12, checker.getGrantCount())
}

func TestReleasingAnOldHoldDoesNotAffectTheNewOne(t *testing.T) {
	env := newTestEnv(t)
	a := env.newMutex("A")
	released := env.mustLock(a)
	env.mustRelease(released)
	env.deleteParent()
	deleted := env.mustLock(a)
	env.deleteZnode(env.listQueue()[0])
	env.requireLost(deleted)
	env.deleteParent()

	h := env.mustLock(a)
	env.mustRelease(released)
	released.Unlock()
	require.ErrorIs(t, deleted.Release(env.ctx), rxlock.ErrLost)
	deleted.Unlock()

	env.requirePending(env.enqueueWaiter(env.ctx, env.newMutex("B")))
	require.NoError(t, h.Check())
	env.waitForQueue("A", "B")
}

func TestMissingChrootThatThePathRepeats(t *testing.T) {
	env := newTestEnv(t)
	app := env.path
	a := env.newClientAt(env.addr+app, "A").Mutex(app + "/x")
	env.path = app + app + "/x"

	h := env.mustLock(a)
	b := env.enqueueWaiter(env.ctx, env.newMutex("B"))
	env.requirePending(b)
	env.mustRelease(h)
	env.requireGranted(b)
	_, err := a.TryLock(env.ctx)
	require.ErrorIs(t, err, rxlock.ErrBusy)
}

package integration

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// With enableEagerACLCheck, which sharedEnsemble sets, a follower rejects a write outside a multi
// locally, ahead of the requests that are waiting for the leader.

func TestEagerlyRejectedDeleteKeepsTheConnection(t *testing.T) {
	env, e, follower := newTestEnvWithFollower(t)
	env.createZnodes([]string{env.path}, noDeleteACL)
	p := proxy.Start(t, follower.Addr(), proxy.WithFrames())
	a := env.newClientAt(p.Addr(), "A")
	unrelatedHold := env.mustLock(a.Mutex(env.path + "-kept"))
	h := env.mustLock(a.Mutex(env.path))

	heal := env.partitionServer(e, follower)
	created := p.InterceptNth(1, isContenderCreate, proxy.ConstantHook(proxy.Forward))
	attempt := a.Mutex(env.path + "-other").Acquire(env.ctx)
	mustReceive(t, created, "the create")
	deleted := p.InterceptNth(1, func(f proxy.Frame) bool {
		return proxy.MatchFrames(proxy.Requests, proxy.OpDelete, proxy.OpMulti)(f) && bytes.Contains(f.Body, []byte(env.path+"/"))
	}, proxy.ConstantHook(proxy.Forward))
	released := make(chan error, 1)
	go func() { released <- h.Release(env.ctx) }()
	mustReceive(t, deleted, "the delete")
	env.requirePending(attempt)
	heal()

	env.requireGranted(attempt)
	require.ErrorIs(t, mustReceive(t, released, "the rejection"), rxlock.ErrPermission)
	require.Zero(t, a.Stats().Reconnects, "reconnects")
	require.NoError(t, unrelatedHold.Check())
}

func TestEagerlyRejectedRevocationKeepsTheConnection(t *testing.T) {
	env, _, follower := newTestEnvWithFollower(t)
	env.mustLock(env.newClientAt(follower.Addr(), "B", rxlock.WithACL(
		rxlock.ACL{Scheme: "world", ID: "anyone", Perms: rxlock.PermAll &^ rxlock.PermWrite})).Mutex(env.path))
	a := env.newClientAt(follower.Addr(), "A")

	checkers := []*invariantChecker{{t: t}, {t: t}, {t: t}, {t: t}}
	env.startWorkers(len(checkers), func(ctx context.Context, i int) error {
		return checkers[i].runLockCycle(ctx, a.Mutex(fmt.Sprint(env.path, "-", i)), 0)
	})
	for range 30 {
		require.ErrorIs(t, a.Mutex(env.path).RequestRevoke(env.ctx), rxlock.ErrPermission)
		require.Zero(t, a.Stats().Reconnects, "reconnects")
	}
}

// The follower rejects requests without the leader, so its rejections do not prove that the session
// is alive.
func TestEagerRejectionsDoNotRenewTheLease(t *testing.T) {
	env, e, follower := newTestEnvWithFollower(t)
	undeletablePath := env.path + "-undeletable"
	env.createZnodes([]string{undeletablePath}, noDeleteACL)
	a := env.newClientAt(follower.Addr(), "A", rxlock.WithSessionTimeout(shortSessionTimeout))
	h := env.mustLock(a.Mutex(env.path))
	env.waitForQueue("A")
	b := env.enqueueWaiter(env.ctx, env.newMutex("B"))
	require.ErrorIs(t, env.mustLock(a.Mutex(undeletablePath)).Release(env.ctx), rxlock.ErrPermission) // the client keeps retrying the delete

	env.partitionServer(e, follower)
	env.requireLostBeforeGrant(h, b)
}

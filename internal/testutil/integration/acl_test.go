package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// makeHolderUnreadable removes the read permission from the holder's znode. The server then drops
// the events of the watches that are already set on it.
func (env *testEnv) makeHolderUnreadable() (node string) {
	env.Helper()
	node = env.listQueue()[0]
	_, err := env.admin.SetACL(node, otherTeamACL, -1)
	require.NoError(env, err)
	return node
}

// recheckTimeout bounds the time for a client with shortSessionTimeout to detect a change without a
// watch event, with a margin for a loaded machine.
const recheckTimeout = 2*shortSessionTimeout + maxPromptLatency

func TestWaiterBehindAnUnreadableZnodeIsGranted(t *testing.T) {
	env := newTestEnv(t)
	h := env.mustLock(env.newMutex("A"))
	b := env.enqueueWaiter(env.ctx, env.newClient("B", rxlock.WithSessionTimeout(shortSessionTimeout)).Mutex(env.path))
	env.requirePending(b)
	env.makeHolderUnreadable()
	env.mustRelease(h)
	select {
	case acquired := <-b:
		require.NoError(t, acquired.Err)
	case <-time.After(recheckTimeout):
		t.Fatal("the waiter has not detected the release within", recheckTimeout)
	}
}

func TestHolderDetectsDeletionOfItsUnreadableZnode(t *testing.T) {
	env := newTestEnv(t)
	a, p := env.newProxiedClient("A", rxlock.WithSessionTimeout(shortSessionTimeout))
	watchSet := p.InterceptNth(1, proxy.MatchFrames(proxy.Replies, proxy.OpGetData, proxy.OpExists), proxy.ConstantHook(proxy.Forward))
	h := env.mustLock(a.Mutex(env.path))
	mustReceive(t, watchSet, "the holder's watch")
	env.deleteZnode(env.makeHolderUnreadable())
	select {
	case <-h.Done():
		env.requireLost(h)
	case <-time.After(recheckTimeout):
		t.Fatal("the holder has not detected the deletion of its znode within", recheckTimeout)
	}
}

func TestUnreadableZnodeIsNotTreatedAsDeleted(t *testing.T) {
	env := newTestEnv(t)
	h := env.mustLock(env.newClient("A", rxlock.WithSessionTimeout(mediumSessionTimeout)).Mutex(env.path))
	b := env.enqueueWaiter(env.ctx, env.newClient("B", rxlock.WithSessionTimeout(shortSessionTimeout)).Mutex(env.path))
	env.requirePending(b)
	env.makeHolderUnreadable()
	select {
	case acquired := <-b:
		t.Fatalf("the acquisition returned %+v, expected it to be pending", acquired)
	case <-time.After(recheckTimeout):
		require.NoError(t, h.Check())
	}
}

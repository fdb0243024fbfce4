package integration

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

func TestKazooInterop(t *testing.T) {
	env := newTestEnv(t)
	kazoo := peers.StartKazoo(t, env.addr)
	env.testKazooRecipes(kazoo)
	env.testIncompatibleRecipe(recipe{library: kazoo, kind: peers.Permit(3)}, "kazoo's Semaphore") // it counts the two children that CuratorSemaphore creates
	env.testIncompatibleRecipe(recipe{library: kazoo, kind: peers.Mutex, dialect: rxlock.Kazoo}, "use the dialect Kazoo")
}

func (env *testEnv) testKazooRecipes(kazoo *peers.Library) {
	const d = rxlock.Kazoo
	newRecipe := func(kind peers.Kind) recipe { return recipe{kazoo, kind, d, "kazoo"} }
	lock := newRecipe(peers.Mutex)
	read := newRecipe(peers.Read)
	write := newRecipe(peers.Write)
	election := newRecipe(peers.Election)
	env.testExclusiveRecipe(lock)
	env.testExclusiveRecipe(write)
	env.testExclusiveRecipe(election)
	env.testReadWriteRecipe(read, write)
	env.runParallelSubtest("Kazoo under contention", func(env *testEnv) {
		env.testContention([]locker{env.newRecipeLocker(lock), env.newRecipeLocker(write), env.newRecipeLocker(election)}, nil, rxlock.WithDialect(d))
	})
	env.runParallelSubtest("Kazoo readers under contention", func(env *testEnv) {
		env.testContention([]locker{env.newRecipeLocker(write)}, []locker{env.newRetryingReadLocker(kazoo.NewPeer()), env.newReadLocker("C", d)}, rxlock.WithDialect(d))
	})
	env.runParallelSubtest("Kazoo leader election", func(env *testEnv) { env.testLeaderElection(election) })
	env.runParallelSubtest("Kazoo is not revoked", func(env *testEnv) { env.requireRevocationRejected(lock) })
	env.runParallelSubtest("Kazoo paths are persistent", func(env *testEnv) {
		top := env.path
		env.path += "/below"
		a := env.newClient("A")
		withLock := env.newRecipeLocker(lock)
		rxlockParticipant := env.startParticipant(env.newRxlockLocker(a.Mutex(env.path, rxlock.WithDialect(d)))).requireGranted()
		kazooParticipant := env.startParticipant(withLock)
		rxlockParticipant.mustRelease()
		kazooParticipant.mustRelease()
		env.mustLockAndRelease(a.Mutex(env.path, rxlock.WithDialect(d)))
		require.NoError(env, a.Close())
		// This server's container sweep is disabled, so check the ACL, which distinguishes rxlock's
		// containers.
		for _, level := range []string{top, env.path} {
			acl, _, err := env.admin.GetACL(level)
			require.NoError(env, err)
			require.Equal(env, openACL, acl, level)
		}
		env.startParticipant(withLock).mustRelease()
	})
}

// newRetryingReadLocker works around kazoo 2.8's ReadLock, which also waits for the writers behind
// it. That is a deadlock, which only its timeout ends.
func (env *testEnv) newRetryingReadLocker(p *peers.Peer) locker {
	return func(work func()) error {
		err := peers.ErrBusy
		for errors.Is(err, peers.ErrBusy) && env.ctx.Err() == nil {
			err = p.Lock(peers.Read, env.path, 30*time.Millisecond)
		}
		if err != nil {
			return err
		}
		work()
		return p.Unlock(env.path)
	}
}

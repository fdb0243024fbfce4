package integration

import (
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// A recipe is a lock of another library, with the corresponding dialect.
type recipe struct {
	library  *peers.Library
	kind     peers.Kind
	dialect  rxlock.Dialect
	identity string // the data of its znodes
}

// newRecipeLocker returns a locker for env.path that uses a new peer.
func (env *testEnv) newRecipeLocker(r recipe) locker {
	return env.newPeerLocker(r.library.NewPeer(), r.kind)
}

// newWriteLocker returns a locker for the mutex at env.path that uses a new client.
func (env *testEnv) newWriteLocker(name string, d rxlock.Dialect) locker {
	return env.newRxlockLocker(env.newClient(name).Mutex(env.path, rxlock.WithDialect(d)))
}

// newReadLocker returns a locker for the read lock at env.path that uses a new client.
func (env *testEnv) newReadLocker(name string, d rxlock.Dialect) locker {
	return env.newRxlockLocker(env.newClient(name).ReadLock(env.path, rxlock.WithDialect(d)))
}

// testExclusiveRecipe runs the subtests that every exclusive recipe must pass.
func (env *testEnv) testExclusiveRecipe(r recipe) {
	name := fmt.Sprint(r.dialect, " ", r.kind, " ")
	env.runParallelSubtest(name+"is granted in FIFO order with rxlock", func(env *testEnv) {
		// Client A requests the lock twice, and must not serve both requests from one znode.
		a := env.newWriteLocker("A", r.dialect)
		env.requireFIFOOrder(a, env.newRecipeLocker(r), a, env.newWriteLocker("B", r.dialect), env.newRecipeLocker(r))
	})
	env.runParallelSubtest(name+"holds first and is listed", func(env *testEnv) {
		l := env.newClient("A").Mutex(env.path, rxlock.WithDialect(r.dialect))
		holder := env.startParticipant(env.newRecipeLocker(r)).requireGranted()
		waiter := env.startParticipant(env.newRxlockLocker(l))
		env.requireContenders(1, r.identity, "A")
		env.requireBlocked(waiter)
		holder.mustRelease()
		waiter.mustRelease()
	})
	env.runParallelSubtest(name+"and TryLock", func(env *testEnv) {
		l := env.newClient("A").Mutex(env.path, rxlock.WithDialect(r.dialect))
		holder := env.startParticipant(env.newRecipeLocker(r)).requireGranted()
		require.ErrorIs(env, l.TryDo(env.ctx, noopWork), rxlock.ErrBusy)
		env.waitUntil("TryDo has left no znode", func() bool { return env.countContenders() == 1 })
		holder.mustRelease()
		require.NoError(env, l.TryDo(env.ctx, noopWork))
	})
}

// testReadWriteRecipe runs the subtests for the two recipes of a read-write lock.
func (env *testEnv) testReadWriteRecipe(read, write recipe) {
	d := read.dialect
	env.runParallelSubtest(fmt.Sprint(d, " readers and writers are granted in FIFO order"), func(env *testEnv) {
		env.requireFIFOOrder(env.newReadLocker("A", d), env.newRecipeLocker(write), env.newReadLocker("B", d), env.newWriteLocker("C", d), env.newRecipeLocker(read))
	})
	env.runParallelSubtest(fmt.Sprint(d, " recalls a cached znode"), func(env *testEnv) {
		env.testCachedNodeRecall(func(env *testEnv) locker { return env.newRecipeLocker(write) }, rxlock.WithDialect(d))
	})
	env.runParallelSubtest(fmt.Sprint(d, " readers share"), func(env *testEnv) {
		first := env.startParticipant(env.newRecipeLocker(read)).requireGranted()
		second := env.startParticipant(env.newReadLocker("A", d)).requireGranted()
		third := env.startParticipant(env.newRecipeLocker(read)).requireGranted()
		writer := env.startParticipant(env.newWriteLocker("B", d))
		env.requireContenders(3, read.identity, "A", read.identity, "B")
		// The remaining reader is not the writer's immediate predecessor.
		third.mustRelease()
		second.mustRelease()
		env.requireBlocked(writer)
		first.mustRelease()
		writer.mustRelease()
	})
}

// testLeaderElection checks that rxlock and r each observe the other's leader.
func (env *testEnv) testLeaderElection(r recipe) {
	inspector := r.library.NewPeer()
	requirePeerReads := func(expected string) {
		env.Helper()
		actual, err := inspector.GetLeader(r.kind, env.path)
		require.NoError(env, err)
		require.Equal(env, expected, actual)
	}
	h := env.mustLock(env.newClient("A").Mutex(env.path, rxlock.WithDialect(r.dialect), rxlock.WithNodeData("a:80")))
	next := env.startParticipant(env.newRecipeLocker(r))
	requirePeerReads("a:80")
	leaders := env.newMutex("B").WatchLeader(env.ctx)
	require.Equal(env, "a:80", mustReceive(env, leaders, "the leader").Identity)

	env.mustRelease(h)
	next.requireGranted()
	requirePeerReads(r.identity)
	require.Equal(env, r.identity, mustReceive(env, leaders, "the next leader").Identity)
	next.mustRelease()
	require.False(env, mustReceive(env, leaders, "the absence of a leader").Found)
}

// requireContenders checks that a client with no dialect lists identities, of which the first
// holderCount hold the lock.
func (env *testEnv) requireContenders(holderCount int, identities ...string) {
	env.Helper()
	c := env.newClient("inspector")
	queue, err := c.Mutex(env.path).Contenders(env.ctx)
	require.NoError(env, err)
	var actual []string
	for i, contender := range queue {
		actual = append(actual, contender.Identity)
		require.Equal(env, i < holderCount, contender.Held, "whether %d of %+v holds", i, queue)
		require.True(env, env.hasZnode(env.path+"/"+contender.Node), "the znode %s", contender.Node)
	}
	require.Equal(env, identities, actual)
	paths, err := c.Locks(env.ctx, env.path)
	require.NoError(env, err)
	require.Equal(env, []string{env.path}, paths)
}

// requireRevocationRejected checks that RequestRevoke fails, and writes nothing, if the holder does
// not support revocation.
func (env *testEnv) requireRevocationRejected(r recipe) {
	holder := env.startParticipant(env.newRecipeLocker(r)).requireGranted()
	l := env.newMutex("A")
	require.ErrorIs(env, l.RequestRevoke(env.ctx), rxlock.ErrIncompatible)
	queue, err := l.Contenders(env.ctx)
	require.NoError(env, err)
	require.Len(env, queue, 1)
	_, stat, err := env.admin.Exists(env.path + "/" + queue[0].Node)
	require.NoError(env, err)
	require.Zero(env, stat.Version, "writes to the znode")
	holder.mustRelease()
}

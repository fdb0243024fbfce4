package integration

import (
	"path"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// All subtests share one JVM, since starting one takes longer than they do.
func TestCuratorInterop(t *testing.T) {
	env := newTestEnv(t)
	curator := peers.StartCurator(t, env.addr)
	env.testCuratorMutex(curator)
	env.testCuratorReadWrite(curator)
	env.testCuratorLatch(curator)
	env.testCuratorSemaphore(curator)
	env.testMultiLockInterop(curator.NewPeer(), curator.NewPeer())
}

func (env *testEnv) testCuratorMutex(curator *peers.Library) {
	mutex := func(env *testEnv) locker { return env.newPeerLocker(curator.NewPeer(), peers.Mutex) }
	env.runParallelSubtest("never overlaps with Curator and zk.Lock", func(env *testEnv) {
		env.createZnode(env.path, "")
		env.testContention([]locker{mutex(env), env.newZkLocker()}, nil)
	})
	env.runParallelSubtest("every kind excludes Curator's mutex", func(env *testEnv) {
		a := env.newClient("A")
		for _, l := range []*rxlock.Lock{a.Mutex(env.path), a.ReadLock(env.path), a.Semaphore(env.path, 1)} {
			env.requireMutualExclusion(curator.NewPeer(), peers.Mutex, l)
		}
	})
	env.runParallelSubtest("Curator acquires during a tight loop", func(env *testEnv) { env.testAcquireDuringTightLoop(mutex) })
	env.runParallelSubtest("Curator recalls a cached znode", func(env *testEnv) { env.testCachedNodeRecall(mutex) })
	env.runParallelSubtest("Contenders", func(env *testEnv) { env.requirePeerListed(curator.NewPeer(), "") })
	env.runParallelSubtest("LeaderSelector", func(env *testEnv) { env.testLeaderVisibility(curator.NewPeer(), "") })
	env.runParallelSubtest("Curator revokes", func(env *testEnv) {
		h := env.mustLock(env.newMutex("A"))
		require.NoError(env, curator.NewPeer().Revoke(env.path))
		mustReceive(env, h.RevokeRequested(), "the revocation request")
		require.NoError(env, h.Check(), "a revocation request must not end the hold")
		env.mustRelease(h)
	})
	env.runParallelSubtest("Curator is revoked", func(env *testEnv) { env.requirePeerRevoked(curator.NewPeer(), peers.Mutex) })
	env.runParallelSubtest("a dialect is rejected on a path with Curator's mutex", func(env *testEnv) {
		holder := env.startParticipant(mutex(env)).requireGranted()
		a := env.newClient("A")
		for _, d := range dialects {
			require.ErrorIs(env, a.Mutex(env.path, rxlock.WithDialect(d)).TryDo(env.ctx, noopWork), rxlock.ErrIncompatible, d)
		}
		env.waitUntil("the attempts have left no znode", func() bool { return !env.hasNodeOf("A") })
		holder.mustRelease()
	})
	env.runParallelSubtest("the deprecated semaphore counts rxlock's permits", func(env *testEnv) {
		newDeprecatedLocker := func() locker { return env.newPeerLocker(curator.NewPeer(), peers.DeprecatedSemaphore) }
		rxlockParticipant := env.startParticipant(env.newRxlockLocker(env.newClient("A").Semaphore(env.path, 2))).requireGranted()
		first := env.startParticipant(newDeprecatedLocker()).requireGranted()
		second := env.startParticipant(newDeprecatedLocker())
		env.requireBlocked(second)
		rxlockParticipant.mustRelease()
		second.mustRelease()
		// Its znodes are named like those of a mutex, so one of them is enough to block rxlock.
		rxlockParticipant = env.startParticipant(env.newRxlockLocker(env.newClient("B").Semaphore(env.path, 2)))
		env.requireBlocked(rxlockParticipant)
		first.mustRelease()
		rxlockParticipant.mustRelease()
	})
}

// requirePeerRevoked checks that p receives a revocation request for its lock.
func (env *testEnv) requirePeerRevoked(p *peers.Peer, kind peers.Kind, opts ...rxlock.LockOption) {
	require.NoError(env, p.Lock(kind, env.path, testTimeout))
	a := env.newClient("A").Mutex(env.path, opts...)
	require.NoError(env, a.RequestRevoke(env.ctx))
	require.NoError(env, p.WaitForRevocation(env.path))
	require.NoError(env, p.Unlock(env.path))
	env.mustLockAndRelease(a)
}

func (env *testEnv) testCuratorReadWrite(curator *peers.Library) {
	const d = rxlock.CuratorReadWrite
	read := recipe{curator, peers.Read, d, ""}
	write := recipe{curator, peers.Write, d, ""}
	env.testExclusiveRecipe(write)
	env.testReadWriteRecipe(read, write)
	env.testIncompatibleRecipe(read, d.String())
	env.testIncompatibleRecipe(write, d.String())
	env.runParallelSubtest("CuratorReadWrite under contention", func(env *testEnv) {
		env.testContention([]locker{env.newRecipeLocker(write)}, []locker{env.newRecipeLocker(read), env.newReadLocker("C", d)}, rxlock.WithDialect(d))
	})
	env.runParallelSubtest("CuratorReadWrite is revoked", func(env *testEnv) { env.requirePeerRevoked(curator.NewPeer(), peers.Write, rxlock.WithDialect(d)) })
	env.runParallelSubtest("CuratorReadWrite downgrades", func(env *testEnv) {
		p := curator.NewPeer()
		require.NoError(env, p.Lock(peers.Write, env.path, testTimeout))
		reader := env.startParticipant(env.newReadLocker("A", d))
		env.requireBlocked(reader)
		require.NoError(env, p.Downgrade(env.path))
		reader.requireGranted()
		writer := env.startParticipant(env.newWriteLocker("B", d))
		reader.mustRelease()
		env.requireBlocked(writer)
		require.NoError(env, p.Unlock(env.path))
		writer.mustRelease()
	})
}

// After Curator 5.4, a writer that downgrades gives its read znode the sequence number of its write
// znode, so the read znode appears ahead of the existing waiters.
func TestWriterDowngradesInPlace(t *testing.T) {
	const d, prefix = rxlock.CuratorReadWrite, "/_c_00000000-0000-4000-8000-000000000000-"
	for name, readers := range map[string]int{"next to a writer": 0, "with a reader between": 1} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.createZnode(env.path, "")
			writeNode, err := env.admin.Create(env.path+prefix+"__WRIT__", nil, zk.FlagEphemeral|zk.FlagSequence, openACL)
			require.NoError(t, err)
			var waitingReaders []*participant
			for range readers {
				waitingReaders = append(waitingReaders, env.startParticipant(env.newReadLocker("A", d)))
			}
			first := env.startParticipant(env.newWriteLocker("B", d))
			second := env.startParticipant(env.newWriteLocker("C", d))
			env.requireBlocked(append(waitingReaders, first, second)...)

			readNode := env.path + prefix + "__READ__" + contenderPattern.FindStringSubmatch(path.Base(writeNode))[1]
			_, err = env.admin.Create(readNode, nil, zk.FlagEphemeral, openACL)
			require.NoError(t, err)
			env.deleteZnode(writeNode)
			for _, reader := range waitingReaders {
				reader.mustRelease()
			}
			env.requireBlocked(first, second)
			env.deleteZnode(readNode)
			first.mustRelease()
			second.mustRelease()
		})
	}
}

func (env *testEnv) testCuratorLatch(curator *peers.Library) {
	const d = rxlock.CuratorLatch
	latch := recipe{curator, peers.Election, d, "curator"}
	env.testExclusiveRecipe(latch)
	env.testIncompatibleRecipe(latch, d.String())
	env.runParallelSubtest("CuratorLatch under contention", func(env *testEnv) {
		env.testContention([]locker{env.newRecipeLocker(latch), env.newRecipeLocker(latch)}, nil, rxlock.WithDialect(d))
	})
	env.runParallelSubtest("CuratorLatch leader election", func(env *testEnv) { env.testLeaderElection(latch) })
	env.runParallelSubtest("CuratorLatch is not revoked", func(env *testEnv) { env.requireRevocationRejected(latch) })
	// A waiting latch reacts only to the deletion of its predecessor, and a write to that znode
	// would consume its watch.
	env.runParallelSubtest("CuratorLatch writes nothing to its znode", func(env *testEnv) {
		h := env.mustLock(env.newClient("A").Mutex(env.path, rxlock.WithDialect(d)))
		next := env.startParticipant(env.newRecipeLocker(latch))
		env.requireBlocked(next)
		require.ErrorIs(env, h.SetNodeData(env.ctx, "a:80"), rxlock.ErrInvalidArgument)
		require.ErrorIs(env, env.newMutex("B").RequestRevoke(env.ctx), rxlock.ErrIncompatible)
		require.NoError(env, h.Commit(env.ctx, rxlock.Put(env.path+"-state", nil)))
		env.mustRelease(h)
		next.mustRelease()
	})
}

func (env *testEnv) testCuratorSemaphore(curator *peers.Library) {
	const d = rxlock.CuratorSemaphore
	mutex := recipe{curator, peers.SemaphoreMutex, d, "curator"}
	semaphore := recipe{curator, peers.Permit(3), d, "curator"}
	newRxlockPermit := func(env *testEnv, name string) locker {
		return env.newRxlockLocker(env.newClient(name).Semaphore(env.path, 3, rxlock.WithDialect(d)))
	}
	env.testExclusiveRecipe(mutex)
	env.testIncompatibleRecipe(mutex, d.String())
	env.testIncompatibleRecipe(semaphore, d.String())
	env.runParallelSubtest("CuratorSemaphore mutex under contention", func(env *testEnv) {
		env.testContention([]locker{env.newRecipeLocker(mutex), env.newRecipeLocker(mutex)}, nil, rxlock.WithDialect(d))
	})
	env.runParallelSubtest("CuratorSemaphore acquires during a tight loop", func(env *testEnv) {
		env.testAcquireDuringTightLoop(func(env *testEnv) locker { return env.newRecipeLocker(mutex) }, rxlock.WithDialect(d))
	})
	env.runParallelSubtest("CuratorSemaphore is not revoked", func(env *testEnv) { env.requireRevocationRejected(semaphore) })
	env.runParallelSubtest("CuratorSemaphore counts the permits of both", func(env *testEnv) {
		first := env.startParticipant(env.newRecipeLocker(semaphore)).requireGranted()
		second := env.startParticipant(newRxlockPermit(env, "A")).requireGranted()
		third := env.startParticipant(env.newRecipeLocker(semaphore)).requireGranted()
		queue := []*participant{env.startParticipant(newRxlockPermit(env, "B")), env.startParticipant(env.newRecipeLocker(semaphore)), env.startParticipant(newRxlockPermit(env, "C"))}
		env.requireContenders(3, "curator", "A", "curator", "B", "curator", "C")
		// Releasing any permit, not only the oldest, must admit the next waiter.
		for i, holder := range []*participant{third, second, first} {
			env.requireBlocked(queue[i:]...)
			holder.mustRelease()
			queue[i].requireGranted()
		}
		for _, holder := range queue {
			holder.mustRelease()
		}
	})
	env.runParallelSubtest("CuratorSemaphore permits under contention", func(env *testEnv) {
		const roundCount = 20
		a := newRxlockPermit(env, "A")
		lockers := []locker{a, a, a, a, newRxlockPermit(env, "B"), env.newRecipeLocker(semaphore), env.newRecipeLocker(semaphore), env.newRecipeLocker(semaphore)}
		var holderCount, finishedCount atomic.Int64
		runConcurrently(env, len(lockers), func(i int) error {
			return repeatUntilError(roundCount, func(int) error {
				return lockers[i](func() {
					assert.LessOrEqual(env, holderCount.Add(1), int64(3), "permits in use")
					time.Sleep(25 * time.Millisecond) // longer than a grant to another worker takes
					holderCount.Add(-1)
					finishedCount.Add(1)
				})
			})
		})
		require.EqualValues(env, roundCount*len(lockers), finishedCount.Load())
		env.waitUntil("no znode remains", func() bool { return !env.hasNodeOf("A") && !env.hasNodeOf("B") })
	})
}

package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// mixedRequests alternates writers with pairs of readers.
var mixedRequests = slices.Repeat([]lockRequest{writeRequest, readRequest, readRequest}, 5)

// sleepDuringHold makes an overlap detectable.
func sleepDuringHold() { time.Sleep(2 * time.Millisecond) }

// A grantLog records the znode of each grant to one client. It is safe for concurrent use.
type grantLog struct {
	mu       sync.Mutex
	requests []lockRequest
	nodes    []string
}

func (l *grantLog) recordGrant(r lockRequest, h *rxlock.Hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests = append(l.requests, r)
	l.nodes = append(l.nodes, h.Node())
}

func (l *grantLog) countGrants() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.nodes)
}

// hasBatch reports whether a znode has served several permit requests, or writers with a reader
// between them.
func (l *grantLog) hasBatch() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, r := range l.requests {
		isReused := slices.Contains(l.nodes[:i], l.nodes[i])
		if isReused && (r.weight > 0 || r.isWriter && l.requests[i-1] == readRequest) {
			return true
		}
	}
	return false
}

// testBatchBetweenPeers queues requests from one client behind the holders ahead, which must block
// the first of them, and ahead of behind. It checks that they form a batch, and that each side
// waits for the other.
func (env *testEnv) testBatchBetweenPeers(checker *sharingChecker, ahead []locker, requests []lockRequest, behind locker, opts ...rxlock.LockOption) {
	var holders []*participant
	for _, withLock := range ahead {
		holders = append(holders, env.startParticipant(withLock).requireGranted())
	}

	// No create is answered until all requests wait, so they form at most two rounds of creates.
	client, link := env.newProxiedClient("A")
	link.BlockDirection(proxy.Replies)
	ctx, cancel := context.WithCancel(env.ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	pauseCtx, resume := context.WithCancel(ctx)
	defer resume()
	var grants grantLog
	for _, r := range requests {
		attempt := r.newLock(client, env.path, opts...).Acquire(ctx)
		workers.Go(func() {
			acquired := <-attempt
			if !assert.NoError(env, acquired.Err) {
				return
			}
			checker.runHold(r, acquired.Hold.Token(), func() {
				grants.recordGrant(r, acquired.Hold)
				<-pauseCtx.Done()
				sleepDuringHold()
			})
			assert.NoError(env, acquired.Hold.Release(ctx))
		})
	}
	env.waitUntil("all requests wait", func() bool { return client.Stats().Waiting == len(requests) })
	link.ClearFaults()
	env.waitUntil("the batch has several znodes", func() bool { return env.countContenders() > len(ahead)+1 })
	<-time.After(observationPeriod)
	require.Zero(env, grants.countGrants(), "grants while the peers hold")

	waiter := env.startParticipant(behind)
	for _, holder := range holders {
		holder.mustRelease()
	}
	env.waitUntil("the batch has a grant", func() bool { return grants.countGrants() > 0 })
	env.requireBlocked(waiter)
	resume()
	waiter.mustRelease()
	workers.Wait()
	require.True(env, grants.hasBatch(), "no batch among the znodes %v", grants.nodes)
	env.waitForQueue()
}

// testBatchesUnderContention makes one client, with a worker for each of requests, compete with
// others. The workers run until they have formed a batch and others have had their grants.
func (env *testEnv) testBatchesUnderContention(checker *sharingChecker, requests []lockRequest, others []locker, opts ...rxlock.LockOption) {
	const roundCount = 10
	client := env.newClient("A")
	var grants grantLog
	var finishedCount atomic.Int64
	runConcurrently(env, len(requests)+len(others), func(i int) error {
		if i < len(others) {
			defer finishedCount.Add(1)
			return repeatUntilError(roundCount, func(int) error { return others[i](sleepDuringHold) })
		}
		r := requests[i-len(others)]
		l := r.newLock(client, env.path, opts...)
		for finishedCount.Load() < int64(len(others)) || !grants.hasBatch() {
			if err := l.Do(env.ctx, func(_ context.Context, h *rxlock.Hold) error {
				grants.recordGrant(r, h)
				checker.runHold(r, h.Token(), sleepDuringHold)
				return nil
			}); err != nil {
				return err
			}
		}
		return nil
	})
	env.waitForQueue()
}

// testMixedBatchOrder runs testBatchBetweenPeers for each mode ahead of a mixed batch and behind it.
func (env *testEnv) testMixedBatchOrder(newLockers func(env *testEnv, c *sharingChecker, ahead, behind lockRequest) (locker, locker), opts ...rxlock.LockOption) {
	modes := map[string]lockRequest{"reader": readRequest, "writer": writeRequest}
	for aheadName, ahead := range modes {
		for behindName, behind := range modes {
			env.runSubtest(fmt.Sprintf("a mixed batch between a %s and a %s", aheadName, behindName), func(env *testEnv) {
				checker := &sharingChecker{t: env}
				first, last := newLockers(env, checker, ahead, behind)
				env.testBatchBetweenPeers(checker, []locker{first}, mixedRequests, last, opts...)
			})
		}
	}
}

func TestCuratorInteropWithMixedBatches(t *testing.T) {
	env := newTestEnv(t)
	curator := peers.StartCurator(t, env.addr)
	env.testMixedBatchesInDialect(curator, rxlock.CuratorReadWrite, func(env *testEnv, c *sharingChecker) []locker {
		return []locker{env.newCheckedPeerLocker(c, curator, writeRequest), env.newCheckedPeerLocker(c, curator, readRequest)}
	})
}

func TestKazooInteropWithMixedBatches(t *testing.T) {
	env := newTestEnv(t)
	kazoo := peers.StartKazoo(t, env.addr)
	env.testMixedBatchesInDialect(kazoo, rxlock.Kazoo, func(env *testEnv, c *sharingChecker) []locker {
		// No reader competes, since kazoo 2.8's also waits for the writers behind it.
		return []locker{env.newCheckedPeerLocker(c, kazoo, writeRequest), env.newCheckedPeerLocker(c, kazoo, writeRequest)}
	})
}

// newCheckedPeerLocker returns a locker for r, a reader or a writer, that uses a new peer of library.
func (env *testEnv) newCheckedPeerLocker(c *sharingChecker, library *peers.Library, r lockRequest) locker {
	kind := peers.Read
	if r.isWriter {
		kind = peers.Write
	}
	return c.wrapLocker(env.newPeerLocker(library.NewPeer(), kind), r)
}

func (env *testEnv) testMixedBatchesInDialect(library *peers.Library, d rxlock.Dialect, newCompetitors func(*testEnv, *sharingChecker) []locker) {
	env.testMixedBatchOrder(func(env *testEnv, c *sharingChecker, ahead, behind lockRequest) (locker, locker) {
		return env.newCheckedPeerLocker(c, library, ahead), env.newCheckedPeerLocker(c, library, behind)
	}, rxlock.WithDialect(d))
	env.runSubtest("mixed batches under contention", func(env *testEnv) {
		checker := &sharingChecker{t: env}
		env.testBatchesUnderContention(checker, mixedRequests, newCompetitors(env, checker), rxlock.WithDialect(d))
	})
}

func TestSecondReleaseInteropWithSharing(t *testing.T) {
	env := newTestEnv(t)
	release := peers.BuildReleaseAt(t, peers.Format2Release)
	clients := []peers.ReleaseClient{release.Start(t, env.addr), release.Start(t, env.addr), release.Start(t, env.addr)}
	env.testReleaseWithPermitBatches(clients)
	env.testReleaseWithAnotherPermitCount(clients)
	env.testMixedBatchOrder(func(env *testEnv, c *sharingChecker, ahead, behind lockRequest) (locker, locker) {
		return c.newReleaseLocker(env, clients[0], ahead), c.newReleaseLocker(env, clients[1], behind)
	})
	env.runSubtest("mixed batches under contention", func(env *testEnv) {
		c := &sharingChecker{t: env}
		env.testBatchesUnderContention(c, mixedRequests, []locker{
			c.newReleaseLocker(env, clients[0], writeRequest), c.newReleaseLocker(env, clients[1], readRequest),
		})
	})
	env.testReleaseWithReserve(clients[0])
}

func (env *testEnv) testReleaseWithPermitBatches(clients []peers.ReleaseClient) {
	for name, request := range map[string]lockRequest{"permits": newPermitRequest(1, 2), "weights": newPermitRequest(2, 3)} {
		requests := slices.Repeat([]lockRequest{request}, 12)
		onePermit := newPermitRequest(1, request.permitCount)
		env.runSubtest("a batch of "+name+" between the release's permits", func(env *testEnv) {
			c := &sharingChecker{t: env}
			ahead := []locker{c.newReleaseLocker(env, clients[0], onePermit), c.newReleaseLocker(env, clients[1], onePermit)}
			env.testBatchBetweenPeers(c, ahead, requests, c.newReleaseLocker(env, clients[2], onePermit))
		})
		env.runSubtest("batches of "+name+" under contention", func(env *testEnv) {
			c := &sharingChecker{t: env}
			env.testBatchesUnderContention(c, requests, []locker{
				c.newReleaseLocker(env, clients[0], onePermit), c.newReleaseLocker(env, clients[1], onePermit),
				c.newReleaseLocker(env, clients[2], writeRequest), // the tokens of permits lie between its tokens
			})
		})
	}
	env.runSubtest("the release treats a weight as exclusive", func(env *testEnv) {
		c := &sharingChecker{t: env}
		onePermit := newPermitRequest(1, 5)
		twoPermits := newPermitRequest(2, 5)
		first := env.startParticipant(c.newReleaseLocker(env, clients[0], onePermit)).requireGranted()
		weighted := env.startParticipant(c.newCurrentLocker(env, twoPermits.newLock(env.newClient("A"), env.path), twoPermits)).requireGranted()
		last := env.startParticipant(c.newReleaseLocker(env, clients[1], onePermit))
		first.mustRelease()
		env.requireBlocked(last)
		weighted.mustRelease()
		last.mustRelease()
	})
}

// isIncompatible reports whether err is a peer's report of ErrIncompatible.
func isIncompatible(err error) bool {
	return err != nil && strings.Contains(err.Error(), rxlock.ErrIncompatible.Error())
}

func (env *testEnv) testReleaseWithAnotherPermitCount(clients []peers.ReleaseClient) {
	for _, counts := range []struct{ current, released int }{{2, 4}, {4, 2}} {
		current := newPermitRequest(1, counts.current)
		released := newPermitRequest(1, counts.released)
		name := fmt.Sprintf("%d permits, and %d in the release: ", counts.current, counts.released)
		env.runSubtest(name+"the smaller count applies", func(env *testEnv) {
			c := &sharingChecker{t: env}
			withPermit := c.newCurrentLocker(env, current.newLock(env.newClient("A"), env.path), current)
			first := env.startParticipant(c.newReleaseLocker(env, clients[0], released)).requireGranted()
			second := env.startParticipant(withPermit).requireGranted()
			third := env.startParticipant(withPermit)
			env.requireBlocked(third)
			first.mustRelease()
			third.mustRelease()

			err := c.newReleaseLocker(env, clients[0], released)(sleepDuringHold)
			require.True(env, isIncompatible(err), "the release returned %v, expected ErrIncompatible", err)
			second.mustRelease()
			require.NoError(env, c.newReleaseLocker(env, clients[0], released)(sleepDuringHold))
		})
		env.runSubtest(name+"a batch behind the release", func(env *testEnv) {
			c := &sharingChecker{t: env}
			ahead := []locker{c.newReleaseLocker(env, clients[0], released), c.newReleaseLocker(env, clients[1], released)}
			env.testBatchBetweenPeers(c, ahead, slices.Repeat([]lockRequest{current}, 12), c.newReleaseLocker(env, clients[2], writeRequest))
		})
		env.runSubtest(name+"under contention", func(env *testEnv) {
			c := &sharingChecker{t: env}
			var others []locker
			for _, client := range clients {
				withPermit := c.newReleaseLocker(env, client, released)
				others = append(others, func(work func()) error {
					if err := withPermit(work); !isIncompatible(err) {
						return err
					}
					return nil
				})
			}
			env.testBatchesUnderContention(c, slices.Repeat([]lockRequest{current}, 12), others)
		})
	}
}

// A cachedLoop acquires and releases a cached mutex with no work in between.
type cachedLoop struct {
	env     *testEnv
	lock    *rxlock.Lock
	checker *sharingChecker
}

func (env *testEnv) newCachedLoop(checker *sharingChecker) cachedLoop {
	// A reserve requires that a znode uses up its tokens within a few dozen round trips.
	link := proxy.Start(env, env.addr, proxy.WithRoundTrip(50*time.Millisecond))
	return cachedLoop{env, env.newClientAt(link.Addr(), "A").Mutex(env.path, withCaching), checker}
}

// runUntil repeats the cycle until isDone, which is called during each hold, returns true.
func (l cachedLoop) runUntil(isDone func(*rxlock.Hold) bool) error {
	for shouldStop := false; !shouldStop; {
		h, err := l.lock.Lock(l.env.ctx)
		if err != nil {
			return err
		}
		l.checker.runHold(writeRequest, h.Token(), func() { shouldStop = isDone(h) })
		if err := h.Release(l.env.ctx); err != nil {
			return err
		}
	}
	return nil
}

// hasReserve reports whether the client has a second znode, halfway through the tokens of that of h.
func (l cachedLoop) hasReserve(h *rxlock.Hold) bool {
	const tokensPerZnode = 1024
	if h.Token()%tokensPerZnode != tokensPerZnode/2 {
		return false
	}
	queue, err := l.lock.Contenders(l.env.ctx)
	assert.NoError(l.env, err)
	return len(queue) == 2 && queue[0].Own && queue[1].Own
}

func (env *testEnv) testReleaseWithReserve(client peers.ReleaseClient) {
	for name, r := range map[string]lockRequest{"reader": readRequest, "writer": writeRequest} {
		env.runSubtest("a "+name+" recalls an idle znode and its reserve", func(env *testEnv) {
			checker := &sharingChecker{t: env}
			loop := env.newCachedLoop(checker)
			require.NoError(env, loop.runUntil(loop.hasReserve))
			env.waitForQueue("A", "A")
			env.assertReturnsPromptly("the release's lock", func() {
				require.NoError(env, checker.newReleaseLocker(env, client, r)(sleepDuringHold))
			})
			env.waitForQueue()
		})
		env.runSubtest("a "+name+" acquires during a tight loop with a reserve", func(env *testEnv) {
			env.testAcquireBehindReserve(client, r)
		})
	}
}

// testAcquireBehindReserve makes client acquire r each time that a running loop has a reserve. The
// loop then waits behind that hold.
func (env *testEnv) testAcquireBehindReserve(client peers.ReleaseClient, r lockRequest) {
	checker := &sharingChecker{t: env}
	loop := env.newCachedLoop(checker)
	withLock := checker.newReleaseLocker(env, client, r)
	for range 2 {
		require.NoError(env, loop.runUntil(loop.hasReserve))
		var isPeerDone atomic.Bool
		runConcurrently(env, 2, func(worker int) (err error) {
			if worker == 0 {
				return loop.runUntil(func(*rxlock.Hold) bool { return isPeerDone.Load() })
			}
			defer isPeerDone.Store(true)
			env.assertReturnsPromptly("the release's lock", func() {
				err = withLock(func() { time.Sleep(observationPeriod) })
			})
			return err
		})
	}
}

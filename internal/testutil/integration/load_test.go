package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// startWorkers calls step in a loop in each of n goroutines, until stop is called or the test ends.
// Any error before that fails the test.
func (env *testEnv) startWorkers(n int, step func(ctx context.Context, worker int) error) (stop func()) {
	ctx, cancel := context.WithCancel(env.ctx)
	var workers sync.WaitGroup
	for i := range n {
		workers.Go(func() {
			for ctx.Err() == nil {
				if err := step(ctx, i); err != nil && ctx.Err() == nil {
					cancel()
					env.Errorf("worker %d: %v", i, err)
				}
			}
		})
	}
	stop = func() {
		cancel()
		workers.Wait()
	}
	env.Cleanup(stop)
	return stop
}

// A failed TryDo must not leave a znode that blocks the next. The limit is a number of attempts,
// about ten seconds' worth, so that a slow machine does not fail the test.
func TestConcurrentTryDoCallersMakeProgress(t *testing.T) {
	const pollerCount, expectedGrantCount, maxAttemptCount = 50, 20, 4000
	env := newTestEnv(t)
	p := proxy.Start(t, env.addr, proxy.WithRoundTrip(20*time.Millisecond))
	locks := make([]*rxlock.Lock, pollerCount)
	for i := range locks {
		locks[i] = env.newClientAt(p.Addr(), fmt.Sprint(i)).Mutex(env.path)
	}
	checker := &invariantChecker{t: t}
	var attemptCount atomic.Int64
	stop := env.startWorkers(pollerCount, func(ctx context.Context, i int) error {
		time.Sleep(50*time.Millisecond + rand.N(100*time.Millisecond))
		attemptCount.Add(1)
		err := locks[i].TryDo(ctx, func(_ context.Context, h *rxlock.Hold) error {
			checker.recordHold(h)
			return nil
		})
		if errors.Is(err, rxlock.ErrBusy) {
			return nil
		}
		return err
	})
	pollUntil(func() bool {
		return checker.getGrantCount() >= expectedGrantCount || attemptCount.Load() >= maxAttemptCount
	})
	stop()
	require.GreaterOrEqual(t, checker.getGrantCount(), expectedGrantCount, "grants in %d tries", attemptCount.Load())
	env.waitForQueue()
}

// mediumSessionTimeout is short enough to wait for, and leaves a margin for a loaded machine.
const mediumSessionTimeout = 12 * time.Second

func TestHoldSurvivesBacklogOnAThrottledConnection(t *testing.T) {
	// Fewer workers with longer paths make the same backlog at less cost.
	workers := 2000
	padding := strings.Repeat("x", 300)
	if testenv.IsFullSize() {
		workers = 5000
		padding = ""
	}
	env := newTestEnv(t)
	env.createZnode(env.path, "")
	a, p := env.newProxiedClient("A", rxlock.WithSessionTimeout(mediumSessionTimeout))
	h := env.mustLock(a.Mutex(env.path + "/kept"))

	p.Throttle(1_000_000 / 8)
	start := time.Now()
	stop := env.startWorkers(workers, func(ctx context.Context, i int) error {
		return a.Mutex(fmt.Sprint(env.path, "/", padding, i)).Do(ctx, noopWork)
	})
	defer stop()
	defer p.ClearFaults()
	// Only heartbeats that were sent during the backlog can extend the lease this far.
	env.waitUntil("the lease is renewed under load", func() bool {
		return h.Check() != nil || h.ValidUntil().After(start.Add(mediumSessionTimeout*3/2))
	})

	stats := a.Stats()
	assert.NoError(t, h.Check())
	assert.Zero(t, stats.Losses, "losses")
	assert.Zero(t, stats.Reconnects, "reconnects")
	assert.Greater(t, stats.Grants, int64(100), "the workers must make progress too")
}

func TestSlowReplyCausesNoReconnect(t *testing.T) {
	env := newTestEnv(t)
	env.mustLock(env.newMutex("B"))
	unrelatedChildren := env.generateLongPaths(300)
	env.createZnodes(unrelatedChildren, openACL)
	a, p := env.newProxiedClient("A", rxlock.WithSessionTimeout(mediumSessionTimeout))

	// The listing takes half a session timeout to arrive.
	p.Throttle(len(unrelatedChildren) * len(unrelatedChildren[0]) / int(mediumSessionTimeout/2/time.Second))
	var queue []rxlock.Contender
	listed := make(chan error, 1)
	go func() {
		var err error
		queue, err = a.Mutex(env.path).Contenders(env.ctx)
		listed <- err
	}()
	env.waitUntil("the listing arrives", func() bool { return len(listed) > 0 || a.Stats().Reconnects > 0 })
	require.Zero(t, a.Stats().Reconnects, "reconnects")
	require.NoError(t, <-listed)
	require.Len(t, queue, 1)
}

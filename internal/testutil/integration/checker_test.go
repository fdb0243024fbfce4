package integration

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rxlock/rxlock"
)

// An invariantChecker records the exclusive holds on one path, and fails the test if two overlap or
// if tokens do not increase.
type invariantChecker struct {
	t          testing.TB
	mu         sync.Mutex
	lastHold   *rxlock.Hold
	grantCount int
}

func (c *invariantChecker) recordHold(h *rxlock.Hold) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h.Context().Err() != nil {
		return // h has already ended, so its position in the grant order is unknown
	}
	if c.lastHold != nil {
		assert.Error(c.t, c.lastHold.Context().Err(), "two holders: tokens %d and %d", c.lastHold.Token(), h.Token())
		assert.Greater(c.t, h.Token(), c.lastHold.Token(), "tokens must increase")
	}
	c.lastHold = h
	c.grantCount++
}

func (c *invariantChecker) getGrantCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.grantCount
}

// runLockCycle acquires l, holds it for holdDuration so that an overlap is detectable, and releases it.
func (c *invariantChecker) runLockCycle(ctx context.Context, l *rxlock.Lock, holdDuration time.Duration) error {
	h, err := l.Lock(ctx)
	if err != nil {
		return err
	}
	c.recordHold(h)
	time.Sleep(holdDuration)
	releaseCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), testTimeout)
	defer cancel()
	return h.Release(releaseCtx)
}

// runConcurrently runs work in n goroutines, and fails the test for each error.
func runConcurrently(t testing.TB, n int, work func(i int) error) {
	t.Helper()
	var workers sync.WaitGroup
	for i := range n {
		workers.Go(func() { assert.NoError(t, work(i), "worker %d", i) })
	}
	workers.Wait()
}

// repeatUntilError calls step n times, or until it returns an error.
func repeatUntilError(n int, step func(i int) error) error {
	for i := range n {
		if err := step(i); err != nil {
			return err
		}
	}
	return nil
}

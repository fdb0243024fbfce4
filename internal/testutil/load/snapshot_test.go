package load_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
	"github.com/rxlock/rxlock/zktest"
)

// repeatInBackground calls step in a loop, until the function that it returns is called.
func repeatInBackground(step func()) (stop func()) {
	var isStopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !isStopped.Load() {
			step()
		}
	})
	return func() {
		isStopped.Store(true)
		running.Wait()
	}
}

// The queue rotates: each step adds a waiter, releases the hold and receives the next. The class
// of each acquisition is its index, so at any instant the classes are consecutive. They also
// spread the queue over all of the engine's lists.
func TestSnapshotUnderChurnIsOfOneInstant(t *testing.T) {
	const queueLength = 1000 // several chunks
	env := testenv.NewEmbedded(t)
	c := env.MustConnect("a")
	nextIndex := 0
	var attempts []<-chan rxlock.Acquired
	addWaiter := func() {
		attempts = append(attempts, c.Mutex("/x", withCaching, rxlock.WithClass(strconv.Itoa(nextIndex))).Acquire(env.Ctx))
		nextIndex++
	}
	for range queueLength {
		addWaiter()
	}
	var stepCount atomic.Int64
	defer repeatInBackground(func() {
		addWaiter()
		result := <-attempts[0]
		attempts = attempts[1:]
		if assert.NoError(env, result.Err) {
			result.Hold.Unlock()
		}
		stepCount.Add(1)
	})()
	defer repeatInBackground(func() { c.Snapshot() })() // snapshots may overlap

	for snapshotCount := 0; snapshotCount < testenv.ChooseSize(30, 1000) || stepCount.Load() < 2*queueLength; snapshotCount++ {
		state := c.Snapshot()[0]
		require.LessOrEqual(env, len(state.Holds), 1)
		queue := slices.Concat(state.Holds, state.Waiters)
		require.Contains(env, []int{queueLength, queueLength + 1}, len(queue))
		firstIndex, err := strconv.Atoi(queue[0].Class)
		require.NoError(env, err)
		for i, a := range queue {
			if a.Class != strconv.Itoa(firstIndex+i) {
				env.Fatalf("entry %d has the class %s, expected %d", i, a.Class, firstIndex+i)
			}
		}
	}
}

// addEntries gives c entryCount holds and waiters: a hold on each of pathCount paths, and waiters.
func addEntries(ctx context.Context, t testing.TB, c *rxlock.Client, entryCount, pathCount int) {
	var grants []<-chan rxlock.Acquired
	for i := range pathCount {
		grants = append(grants, c.Mutex(fmt.Sprint("/", i)).Acquire(ctx))
	}
	for _, grant := range grants {
		require.NoError(t, (<-grant).Err)
	}
	for i := range entryCount - pathCount {
		c.Mutex(fmt.Sprint("/", i%pathCount)).Acquire(ctx)
	}
}

func TestLocksProceedWhileALargeSnapshotIsRead(t *testing.T) {
	entryCount := testenv.ChooseSize(10_000, 100_000)
	env := testenv.NewEmbedded(t)
	c := env.MustConnect("a")
	addEntries(env.Ctx, t, c, entryCount, 1)
	cached := c.Mutex("/cached", withCaching)
	var cycleCount atomic.Int64
	defer repeatInBackground(func() {
		assert.NoError(env, cached.Do(env.Ctx, testenv.DoNothing))
		cycleCount.Add(1)
	})()
	env.WaitUntil("lock cycles during a snapshot", func() bool {
		initialCount := cycleCount.Load()
		state := c.Snapshot()[0]
		require.Equal(env, entryCount, len(state.Holds)+len(state.Waiters))
		return cycleCount.Load()-initialCount > 100
	})
}

// BenchmarkSnapshot measures Snapshot, and the stalls of a goroutine that calls Stats meanwhile,
// which needs the client's mutex as every lock does, but no round trip. max-stall-µs is its
// longest call in the run, and median-stall-µs the median of its longest call in each snapshot.
func BenchmarkSnapshot(b *testing.B) {
	for _, size := range []struct{ entryCount, pathCount int }{{1000, 1000}, {10_000, 10_000}, {100_000, 1000}} {
		b.Run(fmt.Sprintf("entries=%d/paths=%d", size.entryCount, size.pathCount), func(b *testing.B) {
			server := zktest.Start(b)
			c, err := rxlock.Connect(b.Context(), server.Addr(), rxlock.WithSessionTimeout(testenv.SessionTimeout))
			require.NoError(b, err)
			defer c.Close()
			addEntries(b.Context(), b, c, size.entryCount, size.pathCount)
			time.Sleep(time.Second) // for the listings that follow new znodes

			var longestCall atomic.Int64
			defer repeatInBackground(func() {
				start := time.Now()
				c.Stats()
				if duration := time.Since(start).Microseconds(); duration > longestCall.Load() {
					longestCall.Store(duration)
				}
				time.Sleep(10 * time.Microsecond)
			})()
			var stalls []int64
			for b.Loop() {
				c.Snapshot()
				stalls = append(stalls, longestCall.Swap(0))
			}
			slices.Sort(stalls)
			b.ReportMetric(float64(stalls[len(stalls)/2]), "median-stall-µs")
			b.ReportMetric(float64(stalls[len(stalls)-1]), "max-stall-µs")
		})
	}
}

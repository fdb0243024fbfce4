package load_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// measureLiveHeap returns the size of the live heap. That covers the whole process, so its callers are not parallel.
func measureLiveHeap() int {
	runtime.GC()
	runtime.GC() // the first collection only moves sync.Pool contents to the victim cache
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestWaiterCostsNoGoroutineAndAtMostAKibibyte(t *testing.T) {
	const waiters = 14_000 // enough that one-time allocations of the connection do not count
	env := testenv.NewEmbedded(t)
	c := env.MustConnect("a")
	env.MustHold(c.Mutex("/x"))
	ctx, cancel := env.NewCancelContext()
	goroutines := runtime.NumGoroutine()
	bytes := measureLiveHeap()
	var sample []weak.Pointer[rxlock.Lock] // each Lock is reachable as long as its waiter is
	for i := range waiters {
		l := c.Mutex("/x", rxlock.WithMaxWait(time.Hour))
		l.Acquire(ctx)
		if i%50 == 0 {
			sample = append(sample, weak.Make(l))
		}
	}
	require.Less(env, runtime.NumGoroutine()-goroutines, 20)
	bytesPerWaiter := (measureLiveHeap() - bytes) / waiters
	env.Logf("each waiter costs %d bytes", bytesPerWaiter)
	require.LessOrEqual(env, bytesPerWaiter, 1024)
	require.Equal(env, waiters, c.Stats().Waiting)

	// The runtime keeps a few stopped timers, and so their waiters, until the live
	// timers before them have fired. To wait for the last one takes a session timeout.
	cancel()
	env.WaitForChildCount("/x", 1)
	env.WaitUntil("the waiters' memory to be freed", func() bool {
		runtime.GC()
		sample = slices.DeleteFunc(sample, func(l weak.Pointer[rxlock.Lock]) bool { return l.Value() == nil })
		return len(sample) < 10
	})
}

// These waiters have no timer, so none of them may remain reachable.
func TestCanceledWaitersAreGarbageCollected(t *testing.T) {
	env := testenv.NewEmbedded(t)
	l := env.MustConnect("a").Mutex("/x")
	env.MustHold(l)
	type key struct{}
	value := new([64]byte)
	weakValue := weak.Make(value) // not nil while the context of any waiter is reachable
	ctx, cancel := context.WithCancel(context.WithValue(env.Ctx, key{}, value))
	for range 1000 {
		l.Acquire(ctx)
	}
	env.WaitUntil("a znode for the waiters", func() bool { return len(env.GetChildren("/x")) > 1 })
	cancel()
	env.WaitForChildCount("/x", 1)
	env.WaitUntil("the waiters' memory to be freed", func() bool {
		runtime.GC()
		return weakValue.Value() == nil
	})
}

func TestEndedHoldsAndSubscriptionsLeakNoMemory(t *testing.T) {
	const rounds = 1000
	env := testenv.NewEmbedded(t)
	l := env.MustConnect("a").Mutex("/x")
	env.MustRelease(env.MustHold(l))
	bytes := measureLiveHeap()
	for range rounds {
		ctx, cancel := env.NewCancelContext()
		l.Events(ctx)
		env.MustRelease(env.MustHold(l))
		cancel()
	}
	env.WaitUntil("the memory of the holds and subscriptions to be freed", func() bool { return (measureLiveHeap()-bytes)/rounds < 150 })
}

// This test measures the heap of the whole process, so it is not parallel.
func TestSubscribersThatNeverReadUseBoundedMemory(t *testing.T) {
	env := testenv.NewEmbedded(t)
	c := env.MustConnect("a")
	subscriberCount := testenv.ChooseSize(500, 3000)
	holds := env.StartAttempts(c.ReadLock("/held"), testenv.ChooseSize(500, 5000))
	for _, attempt := range holds {
		env.RequireGranted(attempt)
	}
	runWorkload := func() time.Duration {
		start := time.Now()
		for range testenv.ChooseSize(1600, 100_000) { // more events than the client buffers
			require.NoError(env, c.Mutex("/x", withCaching).Do(env.Ctx, testenv.DoNothing))
		}
		return time.Since(start)
	}
	c.Events(env.Ctx) // the first subscriber allocates the shared buffer
	timeWithoutSubscribers := runWorkload()
	before := measureLiveHeap()
	for range subscriberCount {
		c.Events(env.Ctx)
	}
	timeWithSubscribers := runWorkload()
	bytesPerSubscriber := (measureLiveHeap() - before) / subscriberCount
	env.Logf("each of %d subscribers costs %d bytes; the same work took %v without them and %v with them", subscriberCount, bytesPerSubscriber, timeWithoutSubscribers, timeWithSubscribers)
	require.Less(env, bytesPerSubscriber, 16<<10)
	require.Equal(env, len(holds), c.Stats().Held)
}

func TestCanceledCommitsAreFreedWhileTheConnectionIsStalled(t *testing.T) {
	env := testenv.NewEmbedded(t)
	c, conn := env.MustConnectFaulty("a", 0)
	h := env.MustHold(c.Mutex("/x"))
	require.NoError(env, h.Commit(env.Ctx, rxlock.Put("/state", nil)))
	resume := conn.Inbound.Stall()
	defer resume()
	initialBytes := measureLiveHeap()
	for range 100 {
		err := h.Commit(env.NewTimeoutContext(5*time.Millisecond), rxlock.Put("/state", make([]byte, largeValueBytes)))
		require.ErrorIs(env, err, context.DeadlineExceeded)
	}
	require.Less(env, measureLiveHeap()-initialBytes, 25*largeValueBytes)
}

package guarded

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOrdinaryAndPriorityCallersExcludeEachOther(t *testing.T) {
	const callerCount = 100
	counter := New(new(int))
	incrementSlowly := func(count *int) {
		previous := *count
		runtime.Gosched()
		*count = previous + 1
	}
	var running sync.WaitGroup
	for range callerCount {
		running.Go(func() {
			incrementSlowly(counter.Lock())
			counter.Unlock()
		})
		running.Go(func() {
			incrementSlowly(counter.LockWithPriority())
			counter.UnlockWithPriority()
		})
	}
	running.Wait()
	require.Equal(t, 2*callerCount, *counter.Lock())
}

func TestOnlyOrdinaryCallersUseTheCallerQueue(t *testing.T) {
	counter := New(new(int))
	counter.Lock()
	require.False(t, counter.callerMu.TryLock())
	counter.Unlock()

	counter.LockWithPriority()
	require.True(t, counter.callerMu.TryLock())
}

package latch_test

import (
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/latch"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func TestLatchKeepsItsFirstCause(t *testing.T) {
	var l, unwatched latch.Latch
	var notified []error
	listener := func(cause error) { notified = append(notified, cause) }
	l.AddListener(listener)
	l.AddListener(listener)
	done := l.Done()
	require.NoError(t, l.Cause())
	require.False(t, isClosed(done))

	l.Fire(io.EOF)
	l.Fire(io.ErrClosedPipe)
	l.AddListener(listener)
	require.Equal(t, []error{io.EOF, io.EOF, io.EOF}, notified)
	require.Equal(t, io.EOF, l.Cause())
	require.True(t, isClosed(done))
	unwatched.Fire(io.EOF)
	require.True(t, isClosed(unwatched.Done()))
}

func TestCauseReturnsOnlyAfterListenersHaveRun(t *testing.T) {
	for range 500 {
		var l latch.Latch
		var goroutines sync.WaitGroup
		var notified atomic.Int64
		l.AddListener(func(error) { notified.Add(1) })
		goroutines.Go(func() { l.Fire(io.EOF) })
		goroutines.Go(func() { l.Fire(io.ErrClosedPipe) })
		<-l.Done()
		require.Error(t, l.Cause())
		require.EqualValues(t, 1, notified.Load())
		goroutines.Wait()
		require.EqualValues(t, 1, notified.Load())
	}
}

func TestOneListenerDoesNotAllocate(t *testing.T) {
	latches := make([]latch.Latch, 101)
	require.Zero(t, testing.AllocsPerRun(len(latches)-1, func() {
		latches[0].AddListener(func(error) {})
		latches[0].Fire(io.EOF)
		latches = latches[1:]
	}))
}

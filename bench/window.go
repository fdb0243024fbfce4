package main

import (
	"context"
	"sync/atomic"
	"time"
)

// A measurementWindow is the interval in which grants are counted. It opens and closes only at the
// end of a cycle, so that a library whose cycle is long is measured over whole cycles.
type measurementWindow struct {
	isOpen          atomic.Bool
	isTogglePending atomic.Bool
	toggleTimes     chan time.Time
}

func newMeasurementWindow() *measurementWindow {
	return &measurementWindow{toggleTimes: make(chan time.Time, 1)}
}

// toggle opens or closes the window when the next cycle ends, and returns that time.
func (w *measurementWindow) toggle(ctx context.Context) (time.Time, error) {
	w.isTogglePending.Store(true)
	select {
	case toggleTime := <-w.toggleTimes:
		return toggleTime, nil
	case <-ctx.Done():
		return time.Time{}, context.Cause(ctx)
	}
}

// onCycleEnded applies a pending toggle. It writes no shared memory if there is none.
func (w *measurementWindow) onCycleEnded() {
	if !w.isTogglePending.Load() {
		return
	}
	isFirst := w.isTogglePending.Swap(false)
	if isFirst {
		w.isOpen.Store(!w.isOpen.Load())
		w.toggleTimes <- time.Now()
	}
}

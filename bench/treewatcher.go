package main

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/rxlock/rxlock"
)

//go:embed TreeDriver.java
var treeDriverSource []byte

// A treeWatcher is one library's watch of the locks under a root. It can start again after it stops.
type treeWatcher interface {
	getName() string
	// start connects, and then measures the time to load lockCount locks and the memory for them.
	start(ctx context.Context, addr, root string, lockCount int) (loadDuration time.Duration, bytes float64, err error)
	// waitForChange returns the wall-clock time at which the next change is reported.
	waitForChange(ctx context.Context) (time.Time, error)
	stop(ctx context.Context) error
}

type rxlockTreeWatcher struct {
	client      *rxlock.Client
	changeTimes chan time.Time
}

func (*rxlockTreeWatcher) getName() string { return "`WatchTree`" }

func (w *rxlockTreeWatcher) start(ctx context.Context, addr, root string, lockCount int) (_ time.Duration, _ float64, err error) {
	w.client, err = rxlock.Connect(ctx, addr)
	if err != nil {
		return 0, 0, err
	}
	bytesBefore := measureLiveBytes()
	startTime := time.Now()
	changes := w.client.WatchTree(ctx, root)
	for i := range lockCount {
		if change := <-changes; !change.Found {
			w.client.Close()
			return 0, 0, fmt.Errorf("WatchTree yielded %+v after %d locks, expected %d", change, i, lockCount)
		}
	}
	loadDuration := time.Since(startTime)

	changeTimes := make(chan time.Time, 2*treeChangeCount)
	w.changeTimes = changeTimes
	go func() {
		defer close(changeTimes)
		for change := range changes {
			if change.Err == nil {
				changeTimes <- time.Now()
			}
		}
	}()
	return loadDuration, measureLiveBytes() - bytesBefore, nil
}

func (w *rxlockTreeWatcher) waitForChange(ctx context.Context) (time.Time, error) {
	changeTime, isOpen := <-w.changeTimes
	if !isOpen {
		return time.Time{}, fmt.Errorf("the WatchTree channel was closed: %w", context.Cause(ctx))
	}
	return changeTime, nil
}

func (w *rxlockTreeWatcher) stop(context.Context) error { return w.client.Close() }

type curatorTreeWatcher struct{ driver *curatorDriver }

func (curatorTreeWatcher) getName() string { return "`CuratorCache`" }

func (w curatorTreeWatcher) start(ctx context.Context, addr, root string, lockCount int) (loadDuration time.Duration, bytes float64, err error) {
	results, err := w.driver.sendCommand(ctx, "start", addr, root, lockCount)
	if err != nil {
		return 0, 0, err
	}
	_, err = fmt.Sscan(strings.Join(results, " "), &loadDuration, &bytes)
	return loadDuration, bytes, err
}

func (w curatorTreeWatcher) waitForChange(ctx context.Context) (time.Time, error) {
	results, err := w.driver.sendCommand(ctx, "next")
	if err != nil {
		return time.Time{}, err
	}
	var unixNanos int64
	_, err = fmt.Sscan(strings.Join(results, " "), &unixNanos)
	return time.Unix(0, unixNanos), err
}

func (w curatorTreeWatcher) stop(ctx context.Context) error {
	_, err := w.driver.sendCommand(ctx, "stop")
	return err
}

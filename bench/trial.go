package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"time"
)

const (
	// runTimeout bounds one run, in addition to its measured duration.
	runTimeout = 2 * time.Minute
	// settleDelay is how long a job runs, after its ramp-up, before it is measured.
	settleDelay = 100 * time.Millisecond
	// multiPathSettleDelay replaces settleDelay for jobs that leave empty parents behind. It lets
	// rxlock start deleting them, so that the measurement includes that cost.
	multiPathSettleDelay = 650 * time.Millisecond
)

var errRunTimeout = fmt.Errorf("the run timed out after %v", runTimeout)

// A trial is one run of one library.
type trial struct {
	setup      setupName
	impl       implName
	spec       loadSpec
	duration   time.Duration // the minimum measured duration
	seed       uint64        // of the writeSchedule
	isProfiled bool
}

// runOnce gives t new sessions and paths, and removes them afterwards.
func (b *bench) runOnce(ctx context.Context, t trial) (_ sample, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, t.duration+runTimeout, errRunTimeout)
	defer cancel()
	library, err := b.getImplementation(t.impl)
	if err != nil {
		return sample{}, err
	}
	servers, addrs, err := b.getBackend(ctx, t.setup, t.impl)
	if err != nil {
		return sample{}, err
	}
	j := newJob(t.spec, t.impl, addrs, b.allocateRoot(), t.seed)
	clearPaths, err := servers.preparePaths(j)
	if err != nil {
		return sample{}, err
	}
	defer func() {
		if err == nil {
			err = clearPaths()
		}
		runtime.GC()
	}()

	running, err := library.start(ctx, j)
	if err != nil {
		return sample{}, err
	}
	return b.measureJob(ctx, t, servers, running)
}

func (b *bench) allocateRoot() string {
	b.runCount++
	return fmt.Sprintf("/run%d", b.runCount)
}

// measureJob waits for the job to reach steady state, measures it and stops it.
func (b *bench) measureJob(ctx context.Context, t trial, servers backend, running runningJob) (sample, error) {
	if t.spec.pattern == patternFixed || t.spec.pattern == patternPartitioned {
		sleep(ctx, settleDelay)
	} else {
		sleep(ctx, multiPathSettleDelay)
	}
	var errProfile error
	stopProfile := func() {}
	if t.isProfiled {
		stopProfile, errProfile = b.profiler.startProfile()
	}
	errStart := running.startMeasuring()
	before, errBefore := servers.countRequests()
	startTime := time.Now()
	sleep(ctx, t.duration)
	errStop := running.stopMeasuring()
	after, errAfter := servers.countRequests()
	requestRate := (after - before) / time.Since(startTime).Seconds()
	stopProfile()
	counters, err := running.stop()
	if err := cmp.Or(errProfile, errStart, errBefore, errStop, errAfter, err); err != nil {
		return sample{}, err
	}
	if counters.countCycles() == 0 {
		b.logProgress("%s had no grant in %v: this round counts as 0", t.impl, t.duration)
		return sample{}, nil
	}
	return counters.computeSample(requestRate), nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

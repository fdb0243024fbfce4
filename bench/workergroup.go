package main

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

var errOverlap = errors.New("holders overlapped")

// maxConcurrentConnects bounds the sessions that are being opened at once.
const maxConcurrentConnects = 16

// A cycleFunc acquires a lock, runs a critical section, and releases the lock.
type cycleFunc func() error

// A cycleFactory returns the cycle for one path, and does all setup that need not be repeated.
// Only a library that supports opRead is given isReader.
type cycleFactory func(path string, isReader bool, criticalSection func()) (cycleFunc, error)

// A session is one client of a Go library.
type session interface {
	io.Closer
	// newCycleFactory returns the factory for the job's worker at workerIndex, whose cycles run under ctx.
	newCycleFactory(ctx context.Context, workerIndex int) (cycleFactory, error)
}

// A dialer opens a session for j on the server at addr.
type dialer func(ctx context.Context, addr string, j job) (session, error)

// A workerGroup is a runningJob made of goroutines. Driver.java does the same with threads.
type workerGroup struct {
	job
	sessions []session
	running  sync.WaitGroup
	runCtx   context.Context // bounds the whole run, its end included
	ctx      context.Context // canceled by stop, or by the first failure
	cancel   context.CancelCauseFunc

	workers            []*worker
	detector           *overlapDetector
	rampingWorkerCount atomic.Int64 // workers that have yet to finish their ramp-up
	rampUpDone         chan struct{}
	window             *measurementWindow
	startTime, endTime time.Time // of the window
}

var errStopped = errors.New("stopped")

// start implements implementation.start for a Go library.
func (dial dialer) start(ctx context.Context, j job) (runningJob, error) {
	group := &workerGroup{
		job:        j,
		runCtx:     ctx,
		sessions:   make([]session, j.clientCount+j.countPeriodicWriters()),
		workers:    make([]*worker, j.countWorkers()+j.countPeriodicWriters()),
		detector:   newOverlapDetector(j.loadSpec),
		rampUpDone: make(chan struct{}),
		window:     newMeasurementWindow(),
	}
	group.ctx, group.cancel = context.WithCancelCause(ctx)
	group.rampingWorkerCount.Store(int64(j.rampUpWorkerCount))

	var connecting errgroup.Group
	connecting.SetLimit(maxConcurrentConnects)
	for i := range group.sessions {
		connecting.Go(func() (err error) {
			group.sessions[i], err = dial(group.ctx, j.addrs[i%len(j.addrs)], j)
			if err != nil {
				return err
			}
			endIndex := min((i+1)*j.workersPerClient, len(group.workers))
			for workerIndex := i * j.workersPerClient; workerIndex < endIndex && err == nil; workerIndex++ {
				group.workers[workerIndex], err = group.newWorker(workerIndex, group.sessions[i])
			}
			return err
		})
	}
	if err := connecting.Wait(); err != nil {
		group.cancel(err)
	} else {
		for _, w := range group.workers {
			group.running.Go(func() { group.cancel(w.run()) })
		}
	}
	select {
	case <-group.rampUpDone:
		return group, nil
	case <-group.ctx.Done():
		_, err := group.stop()
		return nil, err
	}
}

func (group *workerGroup) onWorkerRampedUp() {
	remaining := group.rampingWorkerCount.Add(-1)
	if remaining == 0 {
		close(group.rampUpDone)
	}
}

func (group *workerGroup) isStopped() bool { return group.ctx.Err() != nil }

func (group *workerGroup) startMeasuring() (err error) {
	group.startTime, err = group.window.toggle(group.ctx)
	return err
}

func (group *workerGroup) stopMeasuring() (err error) {
	group.endTime, err = group.window.toggle(group.ctx)
	return err
}

func (group *workerGroup) stop() (runCounters, error) {
	counters := runCounters{elapsed: group.endTime.Sub(group.startTime), grantsByClient: make([]int, group.clientCount)}
	group.cancel(errStopped)
	defer group.closeSessions()
	// The workers end first, because zk.Lock can hang if its connection is closed during a
	// call. It takes no context, so its queue has to drain.
	drained := make(chan struct{})
	go func() {
		group.running.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-group.runCtx.Done():
		return runCounters{}, context.Cause(group.runCtx)
	}
	if err := context.Cause(group.ctx); !errors.Is(err, errStopped) {
		return runCounters{}, err
	}
	var samplers []*sampler
	for workerIndex, w := range group.workers {
		if group.isPeriodicWriter(workerIndex) {
			counters.writerWaits = w.sampler.waits
			continue
		}
		counters.grantsByClient[workerIndex/group.workersPerClient] += w.cycleCount
		samplers = append(samplers, &w.sampler)
	}
	counters.waits = mergeSamples(samplers)
	return counters, nil
}

func (group *workerGroup) closeSessions() {
	var closing sync.WaitGroup
	for _, s := range group.sessions {
		if s != nil {
			closing.Go(func() { s.Close() })
		}
	}
	closing.Wait()
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"
)

// cyclesPerYield is how many cycles a reader runs before it yields, if there is a periodic
// writer. Readers that never block would otherwise delay every client's connection for whole
// time slices, which clients in separate processes could not do.
const cyclesPerYield = 32

var errPathsExhausted = errors.New("walk=alternate has used every existing path")

// A worker is one goroutine of a workerGroup. In a cycle it writes only to itself and to the
// overlapDetector, and it has its own context, so that the harness adds no contention.
type worker struct {
	group    *workerGroup
	index    int
	ctx      context.Context
	cancel   context.CancelFunc
	newCycle cycleFactory

	lockIndex        int       // of the current path; it can exceed lockCount if each path is used once
	isReader         bool      // in the current cycle
	detectorIndex    int       // the index of that lock in the overlapDetector
	cycleStartTime   time.Time // when the cycle began, or zero if it is not timed
	rampUpGrantsLeft int       // grants before it is in steady state
	cycleCount       int       // while the group was measuring
	sampler          sampler
	_                [cacheLineSize]byte
}

func (group *workerGroup) newWorker(workerIndex int, s session) (_ *worker, err error) {
	w := &worker{
		group:            group,
		index:            workerIndex,
		lockIndex:        workerIndex % group.lockCount,
		rampUpGrantsLeft: group.countRampUpGrants(),
		sampler:          newSampler(group.getSampleLimit()),
	}
	if group.isPeriodicWriter(workerIndex) {
		w.lockIndex = 0
	}
	w.detectorIndex = w.lockIndex
	w.ctx, w.cancel = context.WithCancel(group.ctx)
	w.newCycle, err = s.newCycleFactory(w.ctx, workerIndex)
	return w, err
}

func (w *worker) run() error {
	defer w.cancel()
	group := w.group
	criticalSection := w.runCriticalSection
	var tick <-chan time.Time
	if group.isPeriodicWriter(w.index) {
		tick = time.Tick(group.writeInterval)
	}
	// Each path and its locks are created only once.
	readCycles := make([]cycleFunc, group.lockCount)
	otherCycles := make([]cycleFunc, group.lockCount)
	usesEachPathOnce := group.usesEachPathOnce()
	canRead := group.isReader(w.index)
	scheduleOffset := group.writeSchedule.getOffset(w.index, group.countWorkers())
	for cycleIndex := 0; !group.isStopped(); cycleIndex++ {
		w.isReader = canRead && !group.writeSchedule.isWrite(scheduleOffset+cycleIndex)
		cycle := &otherCycles[w.detectorIndex]
		if w.isReader {
			cycle = &readCycles[w.detectorIndex]
		}
		if *cycle == nil || usesEachPathOnce {
			var err error
			*cycle, err = w.newCycle(getLockPath(group.root, w.lockIndex), w.isReader, criticalSection)
			if err != nil {
				return err
			}
		}
		w.cycleStartTime = time.Time{}
		if w.sampler.shouldTimeCycle() {
			w.cycleStartTime = time.Now()
		}
		if err := (*cycle)(); err != nil {
			return err
		}
		group.window.onCycleEnded()
		if tick == nil {
			if err := w.selectNextLock(); err != nil {
				return err
			}
			if group.writeInterval > 0 && cycleIndex%cyclesPerYield == 0 {
				runtime.Gosched()
			}
			continue
		}
		select {
		case <-tick:
		case <-w.ctx.Done():
		}
	}
	return nil
}

// selectNextLock selects the lock of the next cycle.
func (w *worker) selectNextLock() error {
	group := w.group
	switch group.pattern {
	case patternFixed:
		return nil
	case patternFresh:
		w.lockIndex += group.lockCount
		return nil
	case patternAlternating:
		if w.lockIndex < group.lockCount {
			w.lockIndex += group.lockCount
			return nil
		}
		w.lockIndex = w.detectorIndex + group.countWorkers()
		if w.lockIndex >= group.lockCount {
			return fmt.Errorf("%w: locks=%d is too few for this -duration", errPathsExhausted, group.lockCount)
		}
	case patternRoundRobin:
		w.lockIndex = (w.lockIndex + 1) % group.lockCount
	case patternPartitioned:
		w.lockIndex = (w.lockIndex + group.countWorkers()) % group.lockCount
	case patternRandom:
		w.lockIndex = rand.IntN(group.lockCount)
	}
	w.detectorIndex = w.lockIndex
	return nil
}

func (w *worker) runCriticalSection() {
	group := w.group
	if group.isStopped() {
		return
	}
	isCompatible := group.detector.enter(w.index, w.detectorIndex, w.isReader)
	if !isCompatible {
		group.cancel(fmt.Errorf("%w on %s", errOverlap, getLockPath(group.root, w.lockIndex)))
	}
	if group.window.isOpen.Load() {
		w.cycleCount++
		if !w.cycleStartTime.IsZero() {
			w.sampler.addWait(time.Since(w.cycleStartTime))
		}
	}
	if w.rampUpGrantsLeft > 0 {
		w.rampUpGrantsLeft--
		if w.rampUpGrantsLeft == 0 {
			group.onWorkerRampedUp()
		}
	}
	holdFor(group.holdDuration)
	group.detector.leave(w.index, w.detectorIndex, w.isReader)
}

// holdFor is the body of the critical section. It spins if d is too short for an accurate sleep.
func holdFor(d time.Duration) {
	if d >= time.Millisecond {
		time.Sleep(d)
	} else if d > 0 {
		for end := time.Now().Add(d); time.Now().Before(end); {
			continue
		}
	}
}

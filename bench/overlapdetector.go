package main

import "sync/atomic"

// cacheLineSize is large enough for processors that fetch cache lines in pairs.
const cacheLineSize = 128

// A paddedCounter shares its cache line with no other counter.
type paddedCounter struct {
	atomic.Int64
	_ [cacheLineSize - 8]byte
}

// An overlapDetector detects violations of mutual exclusion. Each holder registers itself
// before it checks for others, so of two that overlap, at least one sees the other. A reader
// writes only to its own counter. The paths of an opAll cycle count as one lock, since two such
// cycles share either all of their paths or none.
type overlapDetector struct {
	capacity     int64
	holderCounts []paddedCounter // by lock index: the number of holders that are not readers
	readLocks    []paddedCounter // by worker index: 1 + the index of the lock that it reads, or 0
}

func newOverlapDetector(s loadSpec) *overlapDetector {
	d := &overlapDetector{capacity: 1, holderCounts: make([]paddedCounter, s.lockCount)}
	if s.op == opSemaphore {
		d.capacity = int64(s.permitCount)
	}
	if s.hasReaders() {
		d.readLocks = make([]paddedCounter, s.countWorkers())
	}
	return d
}

// enter registers a holder, and reports whether it is compatible with the other holders.
func (d *overlapDetector) enter(workerIndex, lock int, isReader bool) bool {
	if isReader {
		d.readLocks[workerIndex].Store(int64(lock + 1))
		return d.holderCounts[lock].Load() == 0
	}
	isCompatible := d.holderCounts[lock].Add(1) <= d.capacity
	for i := range d.readLocks {
		isCompatible = isCompatible && d.readLocks[i].Load() != int64(lock+1)
	}
	return isCompatible
}

func (d *overlapDetector) leave(workerIndex, lock int, isReader bool) {
	if isReader {
		d.readLocks[workerIndex].Store(0)
	} else {
		d.holderCounts[lock].Add(-1)
	}
}

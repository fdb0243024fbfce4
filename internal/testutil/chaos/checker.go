//go:build unix

package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// An invariantChecker holds the history, the fenced counter and the commit log of each lock path.
// It is safe for concurrent use.
type invariantChecker struct {
	workload workload

	mu         sync.Mutex
	workers    map[workerID]*workerState // of live clients
	histories  map[string]*history       // of the paths that rxlock uses
	overlaps   overlapMeter              // empty unless workload.isComparison
	counters   map[string]*fencedCounter
	commitLogs map[string]*commitLog
	lastGrant  map[string]timestamp
	counts     eventCounts
	isStopping bool
}

type workerState struct {
	lastEventTime timestamp // no later boundary of this worker has an earlier time
	lastGrant     timestamp
	currentHold   *hold
}

// eventCounts counts events by name.
type eventCounts map[string]int

func (t eventCounts) String() string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		items = append(items, fmt.Sprintf("%s %d", name, t[name]))
	}
	return strings.Join(items, ", ")
}

// The keys of invariantChecker.counts, in addition to modes, lock outcomes and counter event kinds.
const (
	countChecked     = "boundaries checked"
	countCached      = "cached grants"
	countUpdates     = "updates"
	countRejections  = "stale accesses rejected"
	countKilledHolds = "killed while holding"
)

func newInvariantChecker(w workload) *invariantChecker {
	c := &invariantChecker{
		workload:   w,
		workers:    make(map[workerID]*workerState),
		histories:  make(map[string]*history),
		counters:   make(map[string]*fencedCounter),
		commitLogs: make(map[string]*commitLog),
		lastGrant:  make(map[string]timestamp),
		counts:     make(eventCounts),
	}
	for _, path := range listLockPaths(w.specs) {
		c.counters[path] = new(fencedCounter)
		c.commitLogs[path] = newCommitLog()
	}
	for _, spec := range w.specs {
		if spec.library == libraryRxlock {
			c.histories[spec.path] = new(history)
		}
	}
	return c
}

// addClient registers rxlock's workers in client, none of whose events may be earlier than at.
func (c *invariantChecker) addClient(client int, at timestamp) {
	c.addWorkers(client, libraryRxlock, at)
}

// addWorkers is addClient for the workers of l.
func (c *invariantChecker) addWorkers(client int, l library, at timestamp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, spec := range c.workload.specs {
		if spec.library == l {
			c.workers[workerID{client, i}] = &workerState{lastEventTime: at}
		}
	}
}

// removeClient is called after the last event of client. Its holds end when they were last valid.
func (c *invariantChecker) removeClient(client int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, w := range c.workers {
		if id.client != client {
			continue
		}
		wasHolding := c.endHold(w)
		if wasHolding {
			c.counts[countKilledHolds]++
		}
		delete(c.workers, id)
	}
}

// recordLockEvent records event, and reports whether the workers must stop.
func (c *invariantChecker) recordLockEvent(client int, event LockEvent) (shouldStop bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := workerID{client, event.WorkerIndex}
	p := c.workload.specs[event.WorkerIndex]
	w := c.workers[id]
	switch event.Outcome {
	case outcomeGranted:
		w.currentHold = &hold{
			worker: id, library: p.library, mode: p.mode, permitRequest: p.permitRequest,
			node: event.Node, isOnReserve: event.IsOnReserve, token: event.Token, requestTime: event.RequestTime, start: event.Time,
		}
		c.addBoundary(holdBoundary{hold: *w.currentHold, time: event.Time})
		w.lastGrant = event.Time
		c.lastGrant[p.path] = max(c.lastGrant[p.path], event.Time)
		c.counts[string(p.mode)]++
		if event.IsCached {
			c.counts[countCached]++
		}
	case outcomeValid:
	default:
		c.endHold(w)
	}
	w.lastEventTime = event.Time
	c.counts[string(event.Outcome)]++
	return c.isStopping
}

func (c *invariantChecker) endHold(w *workerState) (wasHolding bool) {
	wasHolding = w.currentHold != nil
	if wasHolding {
		c.addBoundary(holdBoundary{hold: *w.currentHold, time: w.lastEventTime, isEnd: true})
		w.currentHold = nil
	}
	return wasHolding
}

func (c *invariantChecker) addBoundary(e holdBoundary) {
	path := c.workload.specs[e.worker.index].path
	if h := c.histories[path]; h != nil {
		h.pending = append(h.pending, e)
	}
	if c.workload.isComparison && e.isEnd {
		c.overlaps.addHold(path, e)
	}
}

// beginPause is called before the processes of client are paused, and endPause after they resume.
func (c *invariantChecker) beginPause(client int, at timestamp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.overlaps.beginPause(client, at)
}

func (c *invariantChecker) endPause(client int, at timestamp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.overlaps.endPause(client, at)
}

// measureOverlaps measures the holds of a comparison that have ended.
func (c *invariantChecker) measureOverlaps() overlapTable {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.overlaps.measureOverlaps()
}

// checkHistories checks the boundaries that precede both limit and the lastEventTime of every live
// worker. No client that is added later may report a time before limit.
func (c *invariantChecker) checkHistories(limit timestamp) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.workers {
		limit = min(limit, w.lastEventTime)
	}
	for path, h := range c.histories {
		count, err := h.checkBefore(limit)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		c.counts[countChecked] += count
	}
	return nil
}

// accessStore writes the fenced counter if isWrite, and reads it otherwise.
func (c *invariantChecker) accessStore(request StoreRequest, isWrite bool) (response StoreResponse, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if isWrite {
		response, err = c.counters[request.Path].write(request.Token, request.Value)
	} else {
		response = c.counters[request.Path].read(request.Token)
	}
	if err != nil {
		return response, fmt.Errorf("%s: %w", request.Path, err)
	}
	if response.IsRejected {
		c.counts[countRejections]++
	} else if isWrite {
		c.counts[countUpdates]++
	}
	return response, nil
}

// getMinValue returns the highest value that is known to have been applied to the counter znode for path.
func (c *invariantChecker) getMinValue(path string) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.commitLogs[path].highestValue
}

func (c *invariantChecker) recordCounterEvent(event CounterEvent) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[string(event.Kind)]++
	if err := c.commitLogs[event.Path].recordEvent(event); err != nil {
		return fmt.Errorf("the counter of %s: %w", event.Path, err)
	}
	return nil
}

func (c *invariantChecker) verifyFinalState(path string, last CounterData, writeCount int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.commitLogs[path].verifyFinalState(last, writeCount)
}

// checkCoverage returns an error unless the run has had a cached grant, an applied commit, each
// of requiredKinds, and handovers to and from each of its peers. A comparison needs none.
func (c *invariantChecker) checkCoverage(requiredKinds []sharingKind) error {
	switch counts := c.getCounts(); {
	case c.workload.isComparison:
		return nil
	case counts[countCached] == 0:
		return errors.New("no grant has come from a cached znode")
	case counts[string(commitApplied)] == 0:
		return errors.New("no commit has been applied")
	default:
		return errors.Join(
			checkSharingCoverage(c.countSharing(), requiredKinds),
			checkHandoverCoverage(c.countHandovers(), c.workload))
	}
}

// countHandovers counts the checked handovers of all paths.
func (c *invariantChecker) countHandovers() map[handover]int {
	return sumCounts(c, func(h *history) map[handover]int { return h.handovers.counts })
}

// countSharing counts the checked grants of all paths by sharingKind.
func (c *invariantChecker) countSharing() map[sharingKind]int {
	return sumCounts(c, func(h *history) map[sharingKind]int { return h.sharing.counts })
}

// sumCounts adds up the result of getCounts for the history of each path.
func sumCounts[Kind comparable](c *invariantChecker, getCounts func(*history) map[Kind]int) map[Kind]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	totals := make(map[Kind]int)
	for _, h := range c.histories {
		for kind, count := range getCounts(h) {
			totals[kind] += count
		}
	}
	return totals
}

// checkProgressSince returns an error unless every path, and every worker with patternBrief or
// patternBursty, has had a grant since t. The other workers are granted rarely.
func (c *invariantChecker) checkProgressSince(t timestamp) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, w := range c.workers {
		p := c.workload.specs[id.index]
		if c.lastGrant[p.path] < t {
			return fmt.Errorf("no worker has been granted %s", p.path)
		}
		if (p.pattern == patternBrief || p.pattern == patternBursty) && w.lastGrant < t {
			return fmt.Errorf("%v has not been granted %s", id, p.path)
		}
	}
	return nil
}

// checkNoStallSince returns an error if a path has had no grant since t, or a worker has reported no event.
func (c *invariantChecker) checkNoStallSince(t timestamp) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, w := range c.workers {
		path := c.workload.specs[id.index].path
		if c.lastGrant[path] < t || w.lastEventTime < t {
			return fmt.Errorf("%s has stalled for %v", path, id)
		}
	}
	return nil
}

// listSlowWriters returns the client of each current exclusive hold with patternSlow.
func (c *invariantChecker) listSlowWriters() (clients []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, w := range c.workers {
		if p := c.workload.specs[id.index]; w.currentHold != nil && p.pattern == patternSlow && p.mode == modeExclusive {
			clients = append(clients, id.client)
		}
	}
	return clients
}

// requestStop makes each worker stop at its next event.
func (c *invariantChecker) requestStop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isStopping = true
}

func (c *invariantChecker) getCounts() eventCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.counts)
}

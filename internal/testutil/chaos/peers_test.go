//go:build unix

package main

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// A librarySpan is a hold by a dedicated client, whose id is the span's index.
type librarySpan struct {
	library               library
	mode                  lockMode
	token                 int64
	requestTime, from, to timestamp
}

// reportSpans reports spans to a new checker. They are on one path, with two permits, or in a
// comparison on one for each library.
func reportSpans(spans []librarySpan, isComparison bool) *invariantChecker {
	w := workload{isComparison: isComparison}
	for _, s := range spans {
		spec := workerSpec{library: s.library, mode: s.mode, path: "/lock"}
		if isComparison {
			spec.path = "/" + string(s.library)
		}
		if s.mode == modePermit {
			spec.permitRequest = permitRequest{weight: 1, permitCount: 2}
		}
		w.specs = append(w.specs, spec)
	}
	checker := newInvariantChecker(w)
	for i, s := range spans {
		checker.addWorkers(i, s.library, 0)
		checker.recordLockEvent(i, LockEvent{WorkerIndex: i, Outcome: outcomeGranted, Token: s.token, RequestTime: s.requestTime, Time: s.from})
		checker.recordLockEvent(i, LockEvent{WorkerIndex: i, Outcome: outcomeValid, Time: s.to})
		checker.removeClient(i)
	}
	return checker
}

func TestHistoriesWithPeers(t *testing.T) {
	writer := librarySpan{libraryRxlock, modeExclusive, 5, 0, 10, 20}
	for name, c := range map[string]struct {
		others        []librarySpan
		expectedError string
	}{
		"Curator needs no token":          {[]librarySpan{{libraryCurator, modeExclusive, 0, 0, 30, 40}, {libraryRxlock, modeExclusive, 6, 0, 50, 60}}, ""},
		"readers of three libraries":      {[]librarySpan{{libraryKazoo, modeShared, 0, 0, 30, 40}, {libraryRelease, modeShared, 7, 0, 31, 40}, {libraryRxlock, modeShared, 6, 0, 32, 40}}, ""},
		"rxlock during a peer":            {[]librarySpan{{libraryCurator, modeExclusive, 0, 0, 1, 11}}, "overlaps"},
		"a peer during rxlock":            {[]librarySpan{{libraryKazoo, modeExclusive, 0, 0, 19, 30}}, "overlaps"},
		"a peer's reader during a writer": {[]librarySpan{{libraryCurator, modeShared, 0, 0, 19, 30}}, "overlaps"},
		"the release during rxlock":       {[]librarySpan{{libraryRelease, modeExclusive, 6, 0, 19, 30}}, "overlaps"},
		"a peer's permits count":          {[]librarySpan{{libraryCurator, modePermit, 0, 0, 30, 40}, {libraryCurator, modePermit, 0, 0, 31, 40}, {libraryRxlock, modePermit, 6, 0, 32, 40}}, "overlaps"},
		"the release's token is too low":  {[]librarySpan{{libraryRelease, modeExclusive, 4, 0, 30, 40}}, "no token above 5"},
		"a token below the release's":     {[]librarySpan{{libraryRelease, modeExclusive, 7, 0, 1, 2}}, "no token above 7"},
		"a token repeats after a peer":    {[]librarySpan{{libraryKazoo, modeExclusive, 0, 0, 30, 40}, {libraryRxlock, modeExclusive, 5, 0, 50, 60}}, "no token above 5"},
		"a reader's token after a peer's": {[]librarySpan{{libraryKazoo, modeExclusive, 0, 0, 30, 40}, {libraryRxlock, modeShared, 4, 0, 50, 60}}, "no token above 5"},
	} {
		if err := reportSpans(append(c.others, writer), false).checkHistories(100); c.expectedError == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.expectedError, name)
		}
	}
}

func TestHandoversAreClassified(t *testing.T) {
	for name, c := range map[string]struct {
		spans    []librarySpan
		expected []handover
	}{
		"to a peer":            {[]librarySpan{{libraryRxlock, modeExclusive, 1, 0, 10, 20}, {libraryKazoo, modeShared, 0, 15, 30, 40}}, []handover{{libraryKazoo, modeShared, false}}},
		"from a peer":          {[]librarySpan{{libraryCurator, modeExclusive, 0, 0, 10, 20}, {libraryRxlock, modeShared, 1, 15, 30, 40}}, []handover{{libraryCurator, modeExclusive, true}}},
		"the last permit":      {[]librarySpan{{libraryRxlock, modePermit, 1, 0, 1, 90}, {libraryCurator, modePermit, 0, 0, 10, 20}, {libraryRxlock, modePermit, 2, 15, 30, 40}}, []handover{{libraryCurator, modePermit, true}}},
		"a free permit":        {[]librarySpan{{libraryCurator, modePermit, 0, 0, 10, 20}, {libraryRxlock, modePermit, 2, 15, 30, 40}}, nil},
		"a request after it":   {[]librarySpan{{libraryRxlock, modeExclusive, 1, 0, 10, 20}, {libraryKazoo, modeExclusive, 0, 25, 30, 40}}, nil},
		"between two readers":  {[]librarySpan{{libraryRxlock, modeShared, 1, 0, 10, 20}, {libraryKazoo, modeShared, 0, 15, 30, 40}}, nil},
		"between two peers":    {[]librarySpan{{libraryRelease, modeExclusive, 1, 0, 10, 20}, {libraryCurator, modeExclusive, 0, 15, 30, 40}}, nil},
		"with no peer in them": {[]librarySpan{{libraryRxlock, modeExclusive, 1, 0, 10, 20}, {libraryRxlock, modeExclusive, 2, 15, 30, 40}}, nil},
	} {
		checker := reportSpans(c.spans, false)
		require.NoError(t, checker.checkHistories(100), name)
		assert.Equal(t, c.expected, slices.Collect(maps.Keys(checker.countHandovers())), name)
	}
}

func TestRunNeedsEveryHandover(t *testing.T) {
	counts := make(map[handover]int)
	for _, l := range []library{libraryRelease, libraryCurator, libraryKazoo} {
		for _, mode := range []lockMode{modeExclusive, modeShared, modePermit} {
			if l != libraryKazoo || mode != modePermit {
				counts[handover{l, mode, false}] = 1
				counts[handover{l, mode, true}] = 1
			}
		}
	}
	require.NoError(t, checkHandoverCoverage(counts, interopWorkload))
	for missing := range counts {
		others := maps.Clone(counts)
		delete(others, missing)
		assert.ErrorContains(t, checkHandoverCoverage(others, interopWorkload), missing.String())
	}
}

func TestPeersCountAsNoSharing(t *testing.T) {
	checker := reportSpans([]librarySpan{
		{libraryRxlock, modeExclusive, 1, 0, 1, 2}, {libraryCurator, modeExclusive, 0, 0, 10, 20}, {libraryKazoo, modeExclusive, 0, 0, 30, 40},
	}, false)
	require.NoError(t, checker.checkHistories(100))
	assert.Empty(t, checker.countSharing())
}

func TestOverlapsAreMeasuredAlike(t *testing.T) {
	for _, l := range comparedLibraries {
		for name, c := range map[string]struct {
			pauses   []pause
			expected overlapRow
		}{
			"no pause":                       {nil, overlapRow{4, 2, 20}},
			"a pause before the request":     {[]pause{{0, 1, 4}}, overlapRow{4, 2, 20}},
			"a pause of another client":      {[]pause{{9, 15, 60}}, overlapRow{4, 2, 20}},
			"a pause during the wait":        {[]pause{{0, 6, 8}}, overlapRow{4, 0, 0}},
			"a pause before the overlaps":    {[]pause{{0, 15, 45}}, overlapRow{4, 0, 0}},
			"a pause during an overlap":      {[]pause{{0, 22, 45}}, overlapRow{4, 1, 2}},
			"a pause of the later contender": {[]pause{{2, 26, 29}}, overlapRow{4, 1, 5}},
		} {
			checker := reportSpans([]librarySpan{
				{l, modeExclusive, 1, 5, 10, 50}, {l, modeExclusive, 2, 5, 20, 25}, {l, modeExclusive, 3, 5, 30, 60}, {l, modeExclusive, 4, 5, 60, 70},
			}, true)
			for _, p := range c.pauses {
				checker.beginPause(p.client, p.start)
				checker.endPause(p.client, p.end)
			}
			assert.Equal(t, overlapTable{l: c.expected}, checker.measureOverlaps(), "%s: %s", l, name)
			assert.Equal(t, l == libraryRxlock, checker.checkHistories(100) != nil, "only rxlock's overlaps are violations, also after a pause")
		}
	}
}

func TestComparisonNeedsAnOverlapOfAPeerOnly(t *testing.T) {
	table := overlapTable{libraryRxlock: {holdCount: 7}, libraryCurator: {holdCount: 8}}
	assert.ErrorContains(t, table.checkOverlaps(), "neither")
	table[libraryZKLock] = overlapRow{9, 2, 1500 * time.Millisecond}
	assert.NoError(t, table.checkOverlaps())
	assert.Contains(t, table.String(), "| Curator | 8 | 0 | None |\n| zk.Lock | 9 | 2 | 1.50 s |")
	table[libraryRxlock] = overlapRow{7, 1, 1}
	assert.ErrorContains(t, table.checkOverlaps(), "rxlock has 1")
}

// A fakePeer is a lockPeer and the observer of its znode, which exists from Lock until Connect. Its
// Unlock fails, after the observer has found the znode again.
type fakePeer struct {
	lockPeer
	mu            sync.Mutex
	hasNode       bool
	unlockTime    timestamp
	readsAtUnlock chan struct{} // has a receiver during Unlock
}

func (p *fakePeer) setNode(exists bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hasNode = exists
	return nil
}

func (p *fakePeer) Connect(peers.SessionConfig) error            { return p.setNode(false) }
func (p *fakePeer) Lock(peers.Kind, string, time.Duration) error { return p.setNode(true) }
func (p *fakePeer) GetNodePath(path string) (string, error)      { return path + "/node", nil }

func (p *fakePeer) Unlock(string) error {
	p.unlockTime = readClock()
	for range 2 { // the first read may have begun before unlockTime
		<-p.readsAtUnlock
	}
	return errors.New("connection loss")
}

func (p *fakePeer) Multi(...any) ([]zk.MultiResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.hasNode {
		return nil, zk.ErrNoNode
	}
	select {
	case p.readsAtUnlock <- struct{}{}:
	default:
	}
	return nil, nil
}

func TestPeerHoldLastsWhileItsZnodeExists(t *testing.T) {
	spec := newPeerSpec(libraryKazoo, peers.Mutex, "/lock", patternBrief)
	checker := newInvariantChecker(workload{specs: append(newWriterSpecs(1, "/lock", patternBrief), spec)})
	checker.addWorkers(0, libraryKazoo, 0)
	peer := &fakePeer{readsAtUnlock: make(chan struct{})}
	w := &peerWorker{workerSpec: spec, id: workerID{0, 1}, peer: peer, observer: peer, checker: checker, rng: rand.New(rand.NewPCG(1, 1))}
	_, err := w.attemptLock(t.Context())
	require.NoError(t, err)
	assert.False(t, peer.hasNode, "a failed unlock closes the session")
	checker.removeClient(0)

	checker.addClient(1, 0)
	checker.recordLockEvent(1, LockEvent{Outcome: outcomeGranted, Token: 1, Time: peer.unlockTime})
	checker.removeClient(1)
	assert.ErrorContains(t, checker.checkHistories(readClock()), "overlaps")
}

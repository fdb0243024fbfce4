//go:build unix

package main

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

func TestMain(m *testing.M) {
	runAsClientIfRequested()
	goleak.VerifyTestMain(m)
}

// rareSharingKinds occur only a few times in a brief run, and may not occur at all on a loaded
// machine. The command requires them.
var rareSharingKinds = []sharingKind{sharingMixedBatch, sharingLastToken, sharingReserve}

func TestBriefRun(t *testing.T) {
	config := configuration{
		name:          "brief",
		faultGroups:   []faultGroup{{[]fault{killFollowerFault}, sessionTimeout}, {[]fault{killClientFault, blockRequestsFault}, sessionTimeout / 2}},
		requiredKinds: slices.DeleteFunc(slices.Clone(sharingKinds), func(kind sharingKind) bool { return slices.Contains(rareSharingKinds, kind) }),
		workload:      soloWorkload,
		clientCount:   3, // with more, the queues of a loaded machine outlast attemptTimeout
		usesSASL:      true,
		slowClockRate: trueClockRate, // a slow clock needs another build of the standard library
	}
	const seed = 10 // its faults take about 6 s, and one outlasts a session
	chaos, err := runChaos(t.Context(), config, time.Second, seed, t.Output())
	chaos.printSummary()
	zkserver.SkipOrFailOnError(t, err)
	counts := chaos.checker.getCounts()
	assert.Equal(t, 2*counts[string(outcomeGranted)], counts[countChecked], "both boundaries of each hold are checked")
	assert.Positive(t, counts[countUpdates])
	assert.Positive(t, chaos.faults.countAll())
	assert.Positive(t, chaos.shards.getCounts()[countTerms])
}

// A holdSpan is a hold by a dedicated client.
type holdSpan struct {
	mode     lockMode
	token    int64
	from, to timestamp
}

func (s holdSpan) findWorkerIndex() int {
	return slices.IndexFunc(workerSpecs, func(p workerSpec) bool { return p.mode == s.mode && p.path != "/chaos/mutex" })
}

func (s holdSpan) reportEvents(checker *invariantChecker, client int) {
	checker.recordLockEvent(client, LockEvent{WorkerIndex: s.findWorkerIndex(), Outcome: outcomeGranted, Token: s.token, Time: s.from})
	checker.recordLockEvent(client, LockEvent{WorkerIndex: s.findWorkerIndex(), Outcome: outcomeValid, Token: s.token, Time: s.to})
	checker.recordLockEvent(client, LockEvent{WorkerIndex: s.findWorkerIndex(), Outcome: outcomeLost, Time: s.to + 1000})
}

// checkSpans checks spans in windows of the given length.
func checkSpans(spans []holdSpan, window timestamp) error {
	checker := newInvariantChecker(soloWorkload)
	for client, s := range spans {
		checker.addClient(client, 0)
		s.reportEvents(checker, client)
		checker.removeClient(client)
	}
	for limit := window; limit <= 100; limit += window {
		if err := checker.checkHistories(limit); err != nil {
			return err
		}
	}
	return nil
}

func TestHistories(t *testing.T) {
	for name, c := range map[string]struct {
		spans         []holdSpan
		expectedError string
	}{
		"consecutive writers":               {[]holdSpan{{modeExclusive, 2, 30, 40}, {modeExclusive, 1, 10, 20}}, ""},
		"instantaneous handover":            {[]holdSpan{{modeExclusive, 2, 20, 30}, {modeExclusive, 1, 10, 20}}, ""},
		"concurrent readers":                {[]holdSpan{{modeExclusive, 1, 1, 2}, {modeShared, 3, 10, 40}, {modeShared, 2, 20, 30}, {modeExclusive, 4, 50, 50}}, ""},
		"a permit is reused":                {[]holdSpan{{modePermit, 1, 1, 90}, {modePermit, 3, 2, 90}, {modePermit, 2, 3, 10}, {modePermit, 4, 11, 90}}, ""},
		"two writers":                       {[]holdSpan{{modeExclusive, 1, 10, 30}, {modeExclusive, 2, 29, 40}}, "overlaps"},
		"instant within a hold":             {[]holdSpan{{modeExclusive, 1, 10, 30}, {modeExclusive, 2, 20, 20}}, "overlaps"},
		"reader during a writer":            {[]holdSpan{{modeExclusive, 1, 10, 30}, {modeShared, 2, 20, 40}}, "overlaps"},
		"writer during a reader":            {[]holdSpan{{modeShared, 1, 10, 30}, {modeExclusive, 2, 20, 40}}, "overlaps"},
		"too many permits":                  {[]holdSpan{{modePermit, 1, 1, 90}, {modePermit, 2, 2, 90}, {modePermit, 3, 3, 90}, {modePermit, 4, 4, 5}}, "overlaps"},
		"token repeats":                     {[]holdSpan{{modeExclusive, 5, 10, 20}, {modeExclusive, 5, 30, 40}}, "no token above 5"},
		"token is zero":                     {[]holdSpan{{modePermit, 0, 10, 20}}, "no token above 0"},
		"reader below a writer":             {[]holdSpan{{modeExclusive, 5, 10, 20}, {modeShared, 4, 30, 40}}, "no token above 5"},
		"reader equal to the writer before": {[]holdSpan{{modeExclusive, 5, 10, 20}, {modeShared, 5, 30, 40}}, "no token above 5"},
		"reader equal to the writer after":  {[]holdSpan{{modeExclusive, 5, 10, 20}, {modeShared, 6, 21, 22}, {modeExclusive, 6, 30, 40}}, "no token above 6"},
		"writer below a reader":             {[]holdSpan{{modeShared, 7, 10, 20}, {modeShared, 5, 21, 22}, {modeExclusive, 6, 30, 40}}, "no token above 7"},
	} {
		for _, window := range []timestamp{1, 100} {
			if err := checkSpans(c.spans, window); c.expectedError == "" {
				assert.NoError(t, err, name)
			} else {
				assert.ErrorContains(t, err, c.expectedError, name)
			}
		}
	}
}

func TestLateReportIsStillChecked(t *testing.T) {
	checker := newInvariantChecker(soloWorkload)
	checker.addClient(0, 0)
	checker.addClient(1, 0)
	holdSpan{modeExclusive, 1, 10, 30}.reportEvents(checker, 0)
	checker.removeClient(0)
	require.NoError(t, checker.checkHistories(100))

	workerIndex := holdSpan{mode: modeExclusive}.findWorkerIndex()
	checker.recordLockEvent(1, LockEvent{WorkerIndex: workerIndex, Outcome: outcomeGranted, Token: 2, Time: 20})
	checker.removeClient(1) // killed while it holds
	assert.ErrorContains(t, checker.checkHistories(100), "overlaps")
}

func TestCheckedHistoryIsDiscarded(t *testing.T) {
	var h history
	for i := range timestamp(3 * windowSize) {
		wasHolding := hold{mode: modeExclusive, token: int64(i + 1), start: 2 * i}
		h.pending = append(h.pending, holdBoundary{wasHolding, 2 * i, false}, holdBoundary{wasHolding, 2*i + 1, true})
	}
	checkedCount, err := h.checkBefore(6*windowSize - 1)
	require.NoError(t, err)
	assert.Equal(t, 6*windowSize-1, checkedCount)
	assert.Len(t, h.pending, 1)
	assert.Len(t, h.state.holders, 1)
}

func TestStore(t *testing.T) {
	var c fencedCounter
	stale := c.read(1)
	current := c.read(2)
	response, err := c.write(1, stale.Value+1)
	require.NoError(t, err)
	assert.True(t, response.IsRejected)

	duplicate := c.read(2) // a second holder with the same token
	response, err = c.write(2, current.Value+1)
	require.NoError(t, err)
	assert.Equal(t, StoreResponse{Value: 1}, response)
	_, err = c.write(2, duplicate.Value+1)
	assert.ErrorContains(t, err, "lost update")
}

func TestCommitLog(t *testing.T) {
	newEvents := func(s counterEventKind, value, token int64) []CounterEvent {
		return []CounterEvent{{Kind: s, CounterData: CounterData{value, token}}}
	}
	newCommitEvents := func(outcome counterEventKind, value, token int64) []CounterEvent {
		return append(newEvents(commitProposed, value, token), newEvents(outcome, value, token)...)
	}
	for name, c := range map[string]struct {
		events        [][]CounterEvent
		expectedError string
	}{
		"consecutive commits":      {[][]CounterEvent{newEvents(counterRead, 0, 0), newCommitEvents(commitApplied, 1, 5), newCommitEvents(commitApplied, 2, 6)}, ""},
		"unknown and applied":      {[][]CounterEvent{newCommitEvents(commitUnknown, 1, 5), newEvents(counterRead, 1, 5), newCommitEvents(commitApplied, 2, 6)}, ""},
		"unknown and dropped":      {[][]CounterEvent{newCommitEvents(commitUnknown, 1, 5), newCommitEvents(commitApplied, 1, 6), newEvents(counterRead, 1, 6)}, ""},
		"unknown and applied late": {[][]CounterEvent{newCommitEvents(commitUnknown, 1, 5), newCommitEvents(commitApplied, 1, 6), newEvents(counterRead, 1, 5)}, "lost update"},
		"one value twice":          {[][]CounterEvent{newCommitEvents(commitApplied, 1, 5), newCommitEvents(commitApplied, 1, 6)}, "lost update"},
		"after a later holder":     {[][]CounterEvent{newCommitEvents(commitApplied, 1, 6), newCommitEvents(commitApplied, 2, 5)}, "later token 6"},
		"rejected and then read":   {[][]CounterEvent{newCommitEvents(commitRejected, 1, 5), newEvents(counterRead, 1, 5)}, "rejected"},
		"read and then rejected":   {[][]CounterEvent{newEvents(commitProposed, 1, 5), newEvents(counterRead, 1, 5), newEvents(commitRejected, 1, 5)}, "rejected"},
		"stale read":               {[][]CounterEvent{newCommitEvents(commitApplied, 1, 5), {{Kind: counterRead, MinValue: 1}}}, "after 1 was applied"},
	} {
		l := newCommitLog()
		var err error
		for _, p := range slices.Concat(c.events...) {
			err = errors.Join(err, l.recordEvent(p))
		}
		if c.expectedError == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.expectedError, name)
		}
	}
}

func TestUnreadLostUpdateIsDetected(t *testing.T) {
	l := newCommitLog()
	last := CounterData{Value: 1, Token: 6}
	require.NoError(t, l.recordEvent(CounterEvent{Kind: commitProposed, CounterData: last}))
	assert.NoError(t, l.verifyFinalState(last, 1))
	assert.ErrorContains(t, l.verifyFinalState(last, 2), "lost update")
	assert.ErrorContains(t, l.verifyFinalState(CounterData{}, 0), "after 1 was applied")
}

func TestRunNeedsCachedGrantsAndCommits(t *testing.T) {
	checker := newInvariantChecker(soloWorkload)
	checker.addClient(0, 0)
	checker.recordLockEvent(0, LockEvent{Outcome: outcomeGranted, Token: 1})
	require.ErrorContains(t, checker.checkCoverage(sharingKinds), "cached")
	checker.recordLockEvent(0, LockEvent{Outcome: outcomeGranted, Token: 2, IsCached: true})
	for _, s := range []counterEventKind{commitProposed, commitApplied} {
		require.ErrorContains(t, checker.checkCoverage(sharingKinds), "commit")
		require.NoError(t, checker.recordCounterEvent(CounterEvent{Path: workerSpecs[0].path, Kind: s, CounterData: CounterData{Value: 1, Token: 2}}))
	}
	assert.ErrorContains(t, checker.checkCoverage(sharingKinds), "no grant was made")
}

func TestNodeInUseIsNotIdle(t *testing.T) {
	var checker idleNodeTracker
	checker.beginAttempt()
	checker.endAttempt("first")
	assert.Equal(t, "first", checker.beginAttempt())
	assert.Empty(t, checker.beginAttempt())
}

func TestLackOfProgressIsDetected(t *testing.T) {
	checker := newInvariantChecker(soloWorkload)
	checker.addClient(0, 0)
	for i := range workerSpecs {
		require.Error(t, checker.checkProgressSince(5))
		require.Error(t, checker.checkNoStallSince(5))
		checker.recordLockEvent(0, LockEvent{WorkerIndex: i, Outcome: outcomeGranted, Token: 1, Time: 10})
	}
	assert.NoError(t, checker.checkProgressSince(5))
	assert.NoError(t, checker.checkNoStallSince(5))

	checker.addClient(1, 10)
	assert.ErrorContains(t, checker.checkProgressSince(5), "client 1")
}

func TestWaitUntilReturnsTheCancellationCause(t *testing.T) {
	ctx, fail := context.WithCancelCause(t.Context())
	fail(assert.AnError)
	assert.ErrorIs(t, waitUntil(ctx, "now", func() error { return nil }), assert.AnError)
}

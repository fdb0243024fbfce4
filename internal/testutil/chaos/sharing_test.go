//go:build unix

package main

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A grantSpan is a hold by a dedicated client, whose worker has that index in workerSpecs.
type grantSpan struct {
	workerIndex int
	node        string
	token       int64
	from, to    timestamp
}

func findWorker(path string, mode lockMode, request permitRequest) int {
	return slices.IndexFunc(workerSpecs, func(p workerSpec) bool {
		return p.path == path && p.mode == mode && p.permitRequest == request
	})
}

var (
	writerIndex    = findWorker("/chaos/rw", modeExclusive, permitRequest{})
	readerIndex    = findWorker("/chaos/rw", modeShared, permitRequest{})
	oneOfTwoIndex  = findWorker("/chaos/counts", modePermit, permitRequest{weight: 1, permitCount: 2})
	oneOfFourIndex = findWorker("/chaos/counts", modePermit, permitRequest{weight: 1, permitCount: 4})
	weightedIndex  = findWorker("/chaos/counts", modePermit, permitRequest{weight: 3, permitCount: 4})
)

// checkGrants reports spans to a new checker, and checks them. A znode named "reserve" is one.
func checkGrants(spans []grantSpan) (*invariantChecker, error) {
	checker := newInvariantChecker(soloWorkload)
	for client, s := range spans {
		checker.addClient(client, 0)
		checker.recordLockEvent(client, LockEvent{
			WorkerIndex: s.workerIndex, Outcome: outcomeGranted, Token: s.token, Node: s.node, IsOnReserve: s.node == "reserve", Time: s.from,
		})
		checker.recordLockEvent(client, LockEvent{WorkerIndex: s.workerIndex, Outcome: outcomeValid, Time: s.to})
		checker.removeClient(client)
	}
	return checker, checker.checkHistories(100)
}

func TestExceededPermitCountIsDetected(t *testing.T) {
	for name, c := range map[string]struct {
		workerIndexes []int // all hold together
		isExceeded    bool
	}{
		"weights equal the count":              {[]int{weightedIndex, oneOfFourIndex}, false},
		"a holder's weight exceeds the count":  {[]int{weightedIndex, oneOfFourIndex, oneOfFourIndex}, true},
		"a grant's weight exceeds the count":   {[]int{oneOfFourIndex, oneOfFourIndex, weightedIndex}, true},
		"the smaller count is reached":         {[]int{oneOfTwoIndex, oneOfFourIndex}, false},
		"a holder's smaller count is exceeded": {[]int{oneOfFourIndex, oneOfTwoIndex, oneOfFourIndex}, true},
		"a grant's smaller count is exceeded":  {[]int{oneOfFourIndex, oneOfFourIndex, oneOfTwoIndex}, true},
		"a weight exceeds a holder's count":    {[]int{oneOfTwoIndex, weightedIndex}, true},
	} {
		var spans []grantSpan
		for i, workerIndex := range c.workerIndexes {
			spans = append(spans, grantSpan{workerIndex: workerIndex, token: 1, from: timestamp(i), to: 90})
		}
		if _, err := checkGrants(spans); c.isExceeded {
			assert.ErrorContains(t, err, "overlaps", name)
		} else {
			assert.NoError(t, err, name)
		}
	}
}

func TestSharingIsClassified(t *testing.T) {
	const nextZxid = tokensPerZxid
	for name, c := range map[string]struct {
		spans    []grantSpan
		expected []sharingKind
	}{
		"writers on two znodes":    {[]grantSpan{{writerIndex, "a", 1, 1, 2}, {readerIndex, "b", 2, 3, 4}, {writerIndex, "c", 3, 5, 6}}, nil},
		"readers on one znode":     {[]grantSpan{{readerIndex, "a", 1, 1, 9}, {readerIndex, "a", 1, 3, 4}}, nil},
		"permits on two znodes":    {[]grantSpan{{oneOfTwoIndex, "a", 1, 1, 9}, {oneOfTwoIndex, "b", nextZxid, 3, 4}}, nil},
		"counts that never meet":   {[]grantSpan{{oneOfTwoIndex, "a", 1, 1, 2}, {weightedIndex, "b", nextZxid, 3, 4}}, nil},
		"writers on one znode":     {[]grantSpan{{writerIndex, "a", 1, 1, 2}, {writerIndex, "a", 2, 3, 4}}, []sharingKind{sharingWriterBatch}},
		"a reader between writers": {[]grantSpan{{writerIndex, "a", 1, 1, 2}, {readerIndex, "b", 2, 3, 4}, {writerIndex, "a", 3, 5, 6}}, []sharingKind{sharingMixedBatch}},
		"permits on one znode":     {[]grantSpan{{oneOfTwoIndex, "a", 1, 1, 2}, {oneOfTwoIndex, "a", 2, 3, 4}}, []sharingKind{sharingPermitBatch}},
		"weights on one znode":     {[]grantSpan{{weightedIndex, "a", 1, 1, 2}, {weightedIndex, "a", 2, 3, 4}}, []sharingKind{sharingWeightedBatch}},
		"two znodes with one zxid": {[]grantSpan{{oneOfTwoIndex, "a", 1, 1, 9}, {oneOfTwoIndex, "b", 2, 3, 4}}, []sharingKind{sharingTransaction}},
		"two weights":              {[]grantSpan{{weightedIndex, "a", 1, 1, 9}, {oneOfFourIndex, "b", nextZxid, 3, 4}}, []sharingKind{sharingWeights}},
		"two permit counts":        {[]grantSpan{{oneOfTwoIndex, "a", 1, 1, 9}, {oneOfFourIndex, "b", nextZxid, 3, 4}}, []sharingKind{sharingPermitCounts}},
		"the last token":           {[]grantSpan{{writerIndex, "a", nextZxid - 1, 1, 2}}, []sharingKind{sharingLastToken}},
		"a reserve":                {[]grantSpan{{writerIndex, "reserve", 1, 1, 2}}, []sharingKind{sharingReserve}},
	} {
		checker, err := checkGrants(c.spans)
		require.NoError(t, err, name)
		assert.Equal(t, c.expected, slices.Collect(maps.Keys(checker.countSharing())), name)
	}
}

func TestRunNeedsEveryKindOfSharing(t *testing.T) {
	counts := make(map[sharingKind]int)
	for _, kind := range sharingKinds {
		require.ErrorContains(t, checkSharingCoverage(counts, sharingKinds), string(kind))
		counts[kind]++
	}
	assert.NoError(t, checkSharingCoverage(counts, sharingKinds))
}

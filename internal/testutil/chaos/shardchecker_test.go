//go:build unix

package main

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

// A shardReport is the arguments of shardChecker.recordEvent, without the shard.
type shardReport struct {
	client  int
	token   int64
	outcome lockOutcome
	time    timestamp
}

func (r shardReport) sendTo(checker *shardChecker, shard string) error {
	return checker.recordEvent(r.client, ShardEvent{Shard: shard, Token: r.token, Outcome: r.outcome, Time: r.time})
}

func TestShardWithTwoOwnersIsDetected(t *testing.T) {
	for name, c := range map[string]struct {
		reports     []shardReport // after client 0 has started at time 10 with token 5
		isViolation bool
	}{
		"handover":                   {[]shardReport{{0, 5, outcomeReleased, 20}, {1, 6, outcomeValid, 20}}, false},
		"late report of a handover":  {[]shardReport{{1, 6, outcomeValid, 30}, {0, 5, outcomeReleased, 20}}, false},
		"work outlives its hold":     {[]shardReport{{1, 6, outcomeValid, 20}, {0, 5, outcomeLost, 30}}, false},
		"start before a release":     {[]shardReport{{1, 6, outcomeValid, 20}, {0, 5, outcomeReleased, 30}}, true},
		"late report of an overlap":  {[]shardReport{{0, 5, outcomeReleased, 30}, {1, 6, outcomeValid, 20}}, true},
		"two works in one client":    {[]shardReport{{0, 6, outcomeValid, 20}, {0, 5, outcomeValid, 30}}, true},
		"token repeats":              {[]shardReport{{0, 5, outcomeReleased, 20}, {1, 5, outcomeValid, 30}}, true},
		"overlap with an older term": {[]shardReport{{1, 6, outcomeReleased, 20}, {2, 7, outcomeValid, 40}, {0, 5, outcomeValid, 30}}, true},
	} {
		checker := newShardChecker()
		err := shardReport{0, 5, outcomeValid, 10}.sendTo(checker, "a")
		for _, report := range c.reports {
			err = errors.Join(err, report.sendTo(checker, "a"))
		}
		if c.isViolation {
			assert.ErrorContains(t, err, "two owners", name)
		} else {
			assert.NoError(t, err, name)
		}
	}
}

func TestUnsettledGroupIsDetected(t *testing.T) {
	newReporter := func(report shardReport) func(*shardChecker) {
		return func(c *shardChecker) { require.NoError(t, report.sendTo(c, "a")) }
	}
	for name, c := range map[string]struct {
		change        func(*shardChecker)
		expectedError string
	}{
		"added shard":         {func(c *shardChecker) { c.setList([]string{"a", "b", "c", "d", "e"}) }, "e has no owner"},
		"removed shard":       {func(c *shardChecker) { c.setList([]string{"a", "b", "c"}) }, "d was removed"},
		"killed member":       {func(c *shardChecker) { c.removeMember(0) }, "a has no owner"},
		"idle member":         {func(c *shardChecker) { c.addMember(2, 4) }, "to within one"},
		"ignored capacity":    {func(c *shardChecker) { c.addMember(0, 9) }, "to within one"},
		"released hold":       {newReporter(shardReport{0, 1, outcomeReleased, 20}), "a has no owner"},
		"lost hold":           {newReporter(shardReport{0, 1, outcomeLost, 20}), "a has no owner"},
		"previous owner runs": {newReporter(shardReport{1, 2, outcomeValid, 20}), "earlier owner"},
	} {
		checker := newShardChecker()
		checker.setList([]string{"a", "b", "c", "d"})
		checker.addMember(0, 1)
		checker.addMember(1, 3)
		for shard, client := range map[string]int{"a": 0, "b": 1, "c": 1, "d": 1} {
			require.NoError(t, shardReport{client, 1, outcomeValid, 10}.sendTo(checker, shard))
		}
		require.NoError(t, checker.checkSettledSince(10))
		require.ErrorContains(t, checker.checkSettledSince(11), "no owner")
		c.change(checker)
		assert.ErrorContains(t, checker.checkSettledSince(10), c.expectedError, name)
	}
}

// An endingHold passes its first Check, and then fails with cause.
type endingHold struct{ err, cause error }

func (*endingHold) Token() int64 { return 1 }

func (h *endingHold) Check() error {
	err := h.err
	h.err = h.cause
	return err
}

func TestReleaseDuringShardWorkIsDetected(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	runWork := func(cause error) error { return runShardWork(ctx, "a", &endingHold{cause: cause}, func(ShardEvent) {}) }
	assert.NoError(t, runWork(nil))
	assert.NoError(t, runWork(rxlock.ErrLost))
	assert.ErrorContains(t, runWork(rxlock.ErrReleased), "ended before its work")
}

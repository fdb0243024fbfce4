package retention_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/lockflow/internal/retention"
)

var start = time.Unix(1e9, 0)

// countRetained offers pathCount paths, which format gives for each index.
func countRetained(p *retention.Policy, now time.Time, format string, pathCount, levelCount int, isShort bool) (retainedCount int) {
	for i := range pathCount {
		if p.Retain(now, fmt.Sprintf(format, i), levelCount, isShort) {
			retainedCount++
		}
	}
	return retainedCount
}

func TestShortHoldsAreLimitedPerDirectoryAndWindow(t *testing.T) {
	p := retention.New(retention.DefaultLimits)
	require.Equal(t, 100, countRetained(&p, start, "/orders/%d", 100_000, 1, true))
	require.True(t, p.Retain(start, "/jobs/report", 1, true), "another directory")
	require.True(t, p.Retain(start, "/orders/leader", 1, false), "a long hold")
	require.Equal(t, 0, countRetained(&p, start.Add(retention.Window-1), "/orders/a%d", 1000, 1, true))
	require.Equal(t, 100, countRetained(&p, start.Add(retention.Window), "/orders/b%d", 1000, 1, true))
}

func TestEveryLevelCountsTowardsTheClientLimit(t *testing.T) {
	for name, test := range map[string]struct {
		format     string
		levelCount int
		isShort    bool
	}{
		"many directories": {"/tenant%d/order", 1, true},
		"long holds":       {"/orders/%d", 1, false},
		"four levels":      {"/tenant%d/order", 4, true},
	} {
		p := retention.New(retention.DefaultLimits)
		require.Equal(t, 400/test.levelCount, countRetained(&p, start, test.format, 100_000, test.levelCount, test.isShort), name)
	}
}

func TestReusedPathsAreRetainedUpToTheirOwnLimit(t *testing.T) {
	p := retention.New(retention.DefaultLimits)
	retainedCount := countRetained(&p, start, "/orders/%d", 100, 1, true)
	for i := range 10_000 {
		path := fmt.Sprint("/orders/again", i)
		require.False(t, p.Retain(start, path, 1, true))
		if p.Retain(start, path, 1, true) {
			retainedCount++
		}
	}
	require.Equal(t, 2000, retainedCount)
}

package main

import (
	"os"
	"regexp"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// mustFindInManual returns the first group of pattern in the command's manual.
func mustFindInManual(t testing.TB, pattern string) string {
	t.Helper()
	manual, err := os.ReadFile("../../docs/command.md")
	require.NoError(t, err)
	match := regexp.MustCompile(pattern).FindSubmatch(manual)
	require.NotNil(t, match, pattern)
	return string(match[1])
}

// A tickGaps has the extremes among the jobs of one period, whichever local time each is due.
type tickGaps struct {
	shortest      time.Duration // between two ticks that must both run
	longestRepeat time.Duration // between two occurrences of one local time
}

// measureTickGaps simulates a year in zone. getJobKey maps a local time to the job that is due
// then. A tick in a skipped hour runs at the end of that hour, unless the job is hourly: as in
// cron, those follow the new time immediately.
func measureTickGaps(zone *time.Location, isHourly bool, getJobKey func(time.Time) [3]int) tickGaps {
	const step = 15 * time.Minute
	gaps := tickGaps{shortest: 365 * day}
	lastRuns := map[[3]int]time.Time{}
	var latestLocal time.Time
	for now := time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC); now.Year() < 2026; now = now.Add(step) {
		_, offset := now.In(zone).Zone()
		local := now.Add(time.Duration(offset) * time.Second)
		if isHourly || latestLocal.IsZero() {
			latestLocal = local.Add(-step)
		}
		if !local.After(latestLocal) {
			gaps.longestRepeat = max(gaps.longestRepeat, now.Sub(lastRuns[getJobKey(local)]))
		}
		for latestLocal.Before(local) {
			latestLocal = latestLocal.Add(step)
			key := getJobKey(latestLocal)
			gaps.shortest = min(gaps.shortest, now.Sub(lastRuns[key]))
			lastRuns[key] = now
		}
	}
	return gaps
}

func TestAdvisedIntervalsRunEachTickOnceAcrossClockChanges(t *testing.T) {
	t.Parallel()
	const maxStartDelay = 5 * time.Minute
	zoneNames := []string{
		"Europe/Berlin", "America/New_York", "America/Santiago", "America/Havana", "Africa/Cairo",
		"Africa/Casablanca", "Pacific/Chatham", "Australia/Lord_Howe", "Antarctica/Troll",
	}
	for name, schedule := range map[string]struct {
		expectedShortest time.Duration
		getJobKey        func(time.Time) [3]int
	}{
		"Hourly":  {30 * time.Minute, func(t time.Time) [3]int { return [3]int{t.Minute()} }},
		"Daily":   {22 * time.Hour, func(t time.Time) [3]int { return [3]int{t.Minute(), t.Hour()} }},
		"Weekly":  {7*day - 2*time.Hour, func(t time.Time) [3]int { return [3]int{t.Minute(), t.Hour(), int(t.Weekday())} }},
		"Monthly": {28*day - time.Hour, func(t time.Time) [3]int { return [3]int{t.Minute(), t.Hour(), t.Day()} }},
	} {
		interval, err := parseDuration(mustFindInManual(t, `\| `+name+" \\| `(\\w+)`"))
		require.NoError(t, err)
		shortest := 365 * day
		for _, zoneName := range zoneNames {
			zone, err := time.LoadLocation(zoneName)
			require.NoError(t, err)
			gaps := measureTickGaps(zone, name == "Hourly", schedule.getJobKey)
			assert.Less(t, interval, gaps.shortest-maxStartDelay, "%s in %s skips a tick", name, zoneName)
			assert.Greater(t, interval, gaps.longestRepeat+maxStartDelay, "%s in %s runs a tick twice", name, zoneName)
			shortest = min(shortest, gaps.shortest)
		}
		assert.Equal(t, schedule.expectedShortest, shortest, name)
	}
}

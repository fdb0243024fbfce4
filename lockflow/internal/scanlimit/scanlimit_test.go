package scanlimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/lockflow/internal/scanlimit"
)

var start = time.Unix(1e9, 0)

func newLimiter(nameCount, clientCount int) *scanlimit.Limiter {
	l := new(scanlimit.Limiter)
	l.SetInterval(nameCount, func() int { return clientCount }, 15*time.Second)
	return l
}

func TestIntervalGrowsWithTheNamesThatAllClientsList(t *testing.T) {
	require.Equal(t, 500*time.Millisecond, newLimiter(300, 300).Interval())
	require.Equal(t, 500*time.Millisecond, newLimiter(10_000, 1).Interval())
	require.Equal(t, 5*time.Second, newLimiter(1000, 1000).Interval(), "200,000 names a second")
	require.Equal(t, 15*time.Second, newLimiter(10_000, 10_000).Interval())
}

func TestScansAfterABurstAreOneIntervalApart(t *testing.T) {
	l := newLimiter(1, 1)
	now := start
	var offsets []time.Duration
	for range 5 {
		l.Expedite(now)
		now = l.NextTime()
		l.RecordScan(now)
		offsets = append(offsets, now.Sub(start))
	}
	require.Equal(t, []time.Duration{0, 0, 0, 500 * time.Millisecond, time.Second}, offsets)
}

func TestPostponeAndSuspendDelayTheNextScan(t *testing.T) {
	l := newLimiter(1, 1)
	l.Postpone(start)
	require.Equal(t, start.Add(100*time.Millisecond), l.NextTime())
	l.Suspend(start.Add(time.Second))
	l.Expedite(start)
	require.True(t, l.IsSuspended(start))
	require.Equal(t, start.Add(time.Second), l.NextTime())
}

package rxcron

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJobTrackerIsBoundedAndTracksEvictedGoroutines(t *testing.T) {
	var tracker jobTracker
	const lastID = 2 * maxTrackedGoroutines
	for id := goroutineID(1); id <= lastID; id++ {
		tracker.trackGoroutine(id)
	}
	require.Len(t, tracker.ids, maxTrackedGoroutines)
	require.True(t, tracker.isTracked(1))
	require.True(t, tracker.isTracked(lastID))
	require.False(t, tracker.isTracked(lastID+1))
}

package rxcron

import (
	"slices"
	"sync"
)

const maxTrackedGoroutines = 4096

// A jobTracker detects whether a job that called [Elector.IsLeader] is still running.
type jobTracker struct {
	mu  sync.Mutex
	ids []goroutineID // oldest first
	// Gocron starts a goroutine for each run, so old entries are evicted from ids. Every
	// id up to maxEvictedID counts as tracked, which can only delay a release.
	maxEvictedID goroutineID
}

// trackGoroutine records a goroutine that is about to run a gocron job.
func (t *jobTracker) trackGoroutine(id goroutineID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.Contains(t.ids, id) {
		return
	}
	if len(t.ids) == maxTrackedGoroutines {
		t.maxEvictedID = max(t.maxEvictedID, t.ids[0])
		t.ids = t.ids[1:]
	}
	t.ids = append(t.ids, id)
}

func (t *jobTracker) isTracked(id goroutineID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return id <= t.maxEvictedID || slices.Contains(t.ids, id)
}

func (t *jobTracker) hasRunningJob() bool {
	t.mu.Lock()
	isEmpty := len(t.ids) == 0
	t.mu.Unlock()
	return !isEmpty && slices.ContainsFunc(listJobGoroutines(), t.isTracked)
}

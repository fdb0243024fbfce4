package rxcron

import (
	"sync"
	"time"
)

// A callHistory infers from one Locker's previous Lock calls which grants make a call a
// duplicate, since gocron does not pass a tick's scheduled time. The rule is:
//
// A call is a duplicate if another scheduler has started the job within the call's lookback.
// The lookback is the latest gap between calls, or the gap before it minus minInterval if
// that is longer, where calls less than minInterval apart leave no gap: they may have been
// queued together. It is at least minInterval, but excludes this Locker's own last grant.
type callHistory struct {
	minInterval  time.Duration
	creationTime time.Time // the previous call of a job that has had none

	mu   sync.Mutex
	jobs map[string]*jobHistory // by job name
}

type jobHistory struct {
	lastCallTime   time.Time
	lastReturnTime time.Time
	lastGrantTime  time.Time
	latestGap      time.Duration // from the return of one call to the start of the next
	previousGap    time.Duration
}

func newCallHistory(minInterval time.Duration) *callHistory {
	return &callHistory{minInterval: minInterval, creationTime: time.Now(), jobs: map[string]*jobHistory{}}
}

// recordCall records the start of a Lock call, and returns the start of its lookback.
func (h *callHistory) recordCall(name string) (lookbackStart time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	job := h.jobs[name]
	if job == nil {
		job = &jobHistory{lastCallTime: h.creationTime, lastReturnTime: h.creationTime}
		h.jobs[name] = job
	}
	now := time.Now()
	if now.Sub(job.lastCallTime) >= h.minInterval {
		job.previousGap = job.latestGap
		job.latestGap = now.Sub(job.lastReturnTime)
	}
	job.lastCallTime = now
	// The tick that ended previousGap may have been late, and this one queued behind it,
	// though due at least minInterval later.
	lookback := max(job.latestGap, job.previousGap-h.minInterval, h.minInterval)
	lookbackStart = now.Add(-lookback)
	if job.lastGrantTime.After(lookbackStart) {
		return job.lastGrantTime
	}
	return lookbackStart
}

// recordReturn records the outcome of a call that was passed to recordCall.
func (h *callHistory) recordReturn(name string, isGranted bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	job := h.jobs[name]
	job.lastReturnTime = time.Now()
	if isGranted {
		job.lastGrantTime = job.lastReturnTime
	}
}

package rxdebug

import (
	"slices"
	"time"

	"github.com/rxlock/rxlock"
)

// These bound the size of the page.
const (
	maxLocksPerSection = 100
	maxGroupsPerLock   = 5 // of its holds, and again of its waiters
)

// A summary is a report, reduced to what the page shows.
type summary struct {
	report
	Total        counts
	LongestQueue *lockSummary // nil unless some lock has a waiter that is not a candidate
	Locks        section
	Elections    section // the locks with only leaders and candidates, whose age is no symptom
}

type counts struct{ LockCount, HoldCount, WaiterCount int }

func (c *counts) addLock(lock *lockSummary) {
	c.LockCount++
	c.HoldCount += len(lock.Holds)
	c.WaiterCount += len(lock.Waiters)
}

// A section has the oldest locks of one kind, and counts the rest.
type section struct {
	Shown   []*lockSummary
	Omitted counts
}

type lockSummary struct {
	rxlock.LockState
	isElection bool
	since      time.Time // of the oldest acquisition; one of an election counts only if isElection
	now        time.Time
}

// A groupList has the oldest groups of a lock's holds or waiters, and counts the acquisitions of the rest.
type groupList struct {
	Shown        []group
	OmittedCount int
}

// A group is the acquisitions that differ only in their token and age.
type group struct {
	rxlock.Acquisition // the oldest
	Age                time.Duration
	Count              int
}

func summarizeReport(r report) summary {
	locks := make([]*lockSummary, len(r.locks))
	for i, state := range r.locks {
		locks[i] = summarizeLock(state, r.Time)
	}
	slices.SortStableFunc(locks, func(a, b *lockSummary) int { return a.since.Compare(b.since) })

	s := summary{report: r}
	longestQueueLength := 0
	for _, lock := range locks {
		s.Total.addLock(lock)
		if lock.isElection {
			s.Elections.addLock(lock)
			continue
		}
		s.Locks.addLock(lock)
		if len(lock.Waiters) > longestQueueLength {
			longestQueueLength = len(lock.Waiters)
			s.LongestQueue = lock
		}
	}
	return s
}

func summarizeLock(state rxlock.LockState, now time.Time) *lockSummary {
	lock := &lockSummary{LockState: state, now: now}
	since, hasOther := findOldest(state, false)
	if !hasOther {
		lock.isElection = true
		since, _ = findOldest(state, true)
	}
	lock.since = since
	return lock
}

// findOldest returns the earliest Since of the acquisitions whose Election equals isElection.
func findOldest(state rxlock.LockState, isElection bool) (since time.Time, isFound bool) {
	for _, acquisitions := range [][]rxlock.Acquisition{state.Holds, state.Waiters} {
		index := slices.IndexFunc(acquisitions, func(a rxlock.Acquisition) bool { return a.Election == isElection })
		if index >= 0 && (!isFound || acquisitions[index].Since.Before(since)) {
			since = acquisitions[index].Since
			isFound = true
		}
	}
	return since, isFound
}

func (s *section) addLock(lock *lockSummary) {
	if len(s.Shown) < maxLocksPerSection {
		s.Shown = append(s.Shown, lock)
	} else {
		s.Omitted.addLock(lock)
	}
}

// GroupAcquisitions groups acquisitions, which must be l.Holds or l.Waiters. The template calls it.
func (l *lockSummary) GroupAcquisitions(acquisitions []rxlock.Acquisition) (groups groupList) {
	for _, a := range acquisitions {
		index := slices.IndexFunc(groups.Shown, func(g group) bool {
			return g.Caller == a.Caller && g.Class == a.Class && g.Reentrant == a.Reentrant && g.Election == a.Election
		})
		switch {
		case index >= 0:
			groups.Shown[index].Count++
		case len(groups.Shown) < maxGroupsPerLock:
			groups.Shown = append(groups.Shown, group{Acquisition: a, Age: l.now.Sub(a.Since), Count: 1})
		default:
			groups.OmittedCount++
		}
	}
	return groups
}

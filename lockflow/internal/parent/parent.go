// Package parent tracks what a client knows of the znode at a lock's path: how many levels
// of it are missing, and whether its sequence counter is being renewed.
package parent

import (
	"errors"
	"time"

	"github.com/rxlock/rxlock/stream"
)

// A State is the knowledge of one parent. The zero value expects it to exist.
type State struct {
	// An error in these costs only a round trip.
	missingLevels int  // that the next create should make
	isConfirmed   bool // the server has reported them missing
	mayExist      bool // the parent is about as likely to exist

	renewalDeadline time.Time // set while the sequence counter is exhausted
	nextCreateTime  time.Time
}

// MissingLevels returns how many levels the next create should make.
func (s *State) MissingLevels() int { return s.missingLevels }

// ExpectMissing records that at least levelCount levels are likely to be missing.
func (s *State) ExpectMissing(levelCount int) { s.missingLevels = max(s.missingLevels, levelCount) }

// ExpectEither records that the parent is about as likely to exist as to lack MissingLevels.
func (s *State) ExpectEither() { s.mayExist = true }

// IsUncertain reports whether no create has been answered since ExpectEither.
func (s *State) IsUncertain() bool { return s.mayExist }

// ExpectPresent records that the parent is likely to exist.
func (s *State) ExpectPresent() { s.missingLevels = 0 }

// ApplyCreate records that a znode has been created under the parent.
func (s *State) ApplyCreate() {
	s.missingLevels = 0
	s.isConfirmed = false
	s.mayExist = false
}

// ApplyCreateError records why a create of levelCount levels failed, on a path with depth
// levels in all, and reports whether to retry. Retries go up from the deepest level, since
// the client may have no permissions near the root.
func (s *State) ApplyCreateError(err error, levelCount, depth int) (shouldRetry bool) {
	wasPrediction := levelCount > 0 && !s.isConfirmed
	s.missingLevels = 0
	s.isConfirmed = false
	s.mayExist = false
	switch {
	case errors.Is(err, stream.ErrNoNode):
		s.missingLevels = min(levelCount+1, depth)
		s.isConfirmed = true
	case errors.Is(err, stream.ErrNodeExists) && levelCount > 0:
		s.missingLevels = min(levelCount-1, 1) // the creator of that level has likely created all but the last
	default:
		return wasPrediction
	}
	return true
}

// ApplyDelete records that the client has deleted the parent, which renews its counter.
func (s *State) ApplyDelete() {
	s.renewalDeadline = time.Time{}
	s.nextCreateTime = time.Time{}
}

// StartRenewal records that the counter is exhausted. A renewal in progress keeps its deadline.
func (s *State) StartRenewal(deadline time.Time) {
	if !s.IsRenewing() {
		s.renewalDeadline = deadline
	}
}

// EndRenewal records that the renewal has succeeded, or that no request needs it.
func (s *State) EndRenewal() { s.renewalDeadline = time.Time{} }

// IsRenewing reports whether a renewal is in progress.
func (s *State) IsRenewing() bool { return !s.renewalDeadline.IsZero() }

// IsRenewalOverdue reports whether no time is left for a renewal.
func (s *State) IsRenewalOverdue(now time.Time) bool { return !now.Before(s.renewalDeadline) }

// DelayCreate sets NextCreateTime.
func (s *State) DelayCreate(until time.Time) { s.nextCreateTime = until }

// NextCreateTime returns the earliest time for the next create under the parent.
func (s *State) NextCreateTime() time.Time { return s.nextCreateTime }

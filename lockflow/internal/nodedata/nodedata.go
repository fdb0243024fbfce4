// Package nodedata tracks the data of one of the client's znodes: what the server has,
// what it should have, and whether a revocation is pending.
//
// A revocation overwrites the data. The holder writes the data back, and shows the pending
// revocation in the version instead; see [contender.IsRevokedVersion].
package nodedata

import "github.com/rxlock/rxlock/internal/contender"

// maxConflicts is how many writes in a row may fail before the znode counts as stuck.
const maxConflicts = 2

// A State is the data of one znode.
type State struct {
	sync          syncState
	data          string // the last value other than contender.RevokeData
	version       int32  // as last read or written
	isOverwritten bool   // the server has contender.RevokeData

	revocation    revocationState
	notifiedCount int64 // the znode's grant count when its holders were last notified

	pendingData   string // to be written, unless it is empty
	isHoldersData bool   // the current hold has set the data, which is reset when it ends
	writeStep     uint64 // the machine's step in which the last write was sent
	conflictCount int    // consecutive writes that failed on the version
}

type syncState uint8

const (
	syncCurrent  syncState = iota
	syncStale              // the znode has changed since it was read
	syncWriting            // a write is in flight, or was when a connection ended
	syncReadOnly           // the server has denied a read or a write
)

type revocationState uint8

const (
	revocationNone     revocationState = iota
	revocationReceived                 // no holder has been notified yet
	revocationNotified
)

// New returns the state of a znode that is created with data.
func New(data string) State { return State{data: data} }

func (s *State) isRevoked() bool { return s.revocation != revocationNone }

// IsSettled reports whether the znode has the right data and version, or cannot be written.
func (s *State) IsSettled() bool {
	isCorrect := !s.isOverwritten && s.pendingData == "" && contender.IsRevokedVersion(s.version) == s.isRevoked()
	return s.sync == syncReadOnly || s.sync == syncCurrent && isCorrect
}

// IsStuck reports whether the znode cannot be reset for another hold: revocations keep
// arriving within a round trip of each other, or one cannot be undone.
func (s *State) IsStuck() bool {
	return s.conflictCount >= maxConflicts || s.sync == syncReadOnly && s.isOverwritten
}

// IsReadOnly reports whether MarkReadOnly has been called since the last Set.
func (s *State) IsReadOnly() bool { return s.sync == syncReadOnly }

// MarkReadOnly records that the server has denied a read or a write, and drops the pending data.
func (s *State) MarkReadOnly() {
	s.sync = syncReadOnly
	s.pendingData = ""
}

// MarkStale records a watch event for the znode's data.
func (s *State) MarkStale() {
	if s.sync == syncCurrent {
		s.sync = syncStale
	}
}

// Set makes data pending, for the rest of the current hold. A read-only znode must then be
// read again.
func (s *State) Set(data string) {
	if s.sync == syncReadOnly {
		s.sync = syncStale
	}
	s.pendingData = data
	s.isHoldersData = true
}

// EndHold resets what concerned only the hold that has ended, and reports whether that had
// set the data.
func (s *State) EndHold(defaultData string) (wasSet bool) {
	if s.revocation == revocationNotified {
		s.revocation = revocationNone
	}
	if !s.isHoldersData {
		return false
	}
	s.pendingData = defaultData
	s.isHoldersData = false
	return true
}

// IsWritingSince reports whether a write that was sent after that step is unanswered.
func (s *State) IsWritingSince(step uint64) bool { return s.sync == syncWriting && s.writeStep > step }

// ApplyRead records a read, and reports whether it shows a new revocation. One that arrives
// between two holds was meant for the earlier, and does not become pending.
func (s *State) ApplyRead(data string, version int32, isBetweenHolds bool) (isNewRevocation bool) {
	if s.sync != syncReadOnly {
		s.sync = syncCurrent
	}
	s.isOverwritten = data == contender.RevokeData
	if !s.isOverwritten {
		s.data = data
	}
	isNewRevocation = s.isOverwritten && version > s.version
	if isNewRevocation && !isBetweenHolds && s.revocation == revocationNone {
		s.revocation = revocationReceived
	}
	s.version = version
	return isNewRevocation
}

// TakeRevocation reports whether the holders must be notified of a revocation, and records
// that they are. grantCount is the number of grants on the znode so far.
func (s *State) TakeRevocation(grantCount int64) bool {
	if !s.isRevoked() || s.notifiedCount == grantCount {
		return false
	}
	s.revocation = revocationNotified
	s.notifiedCount = grantCount
	return true
}

// A Write is SetCount setData operations in one transaction, of which the last has Data. The
// first requires Version, so the write cannot erase a revocation that has not been read yet.
type Write struct {
	Data     string
	Version  int32
	SetCount int32
}

// NeedsWrite reports whether StartWrite may be called.
func (s *State) NeedsWrite() bool { return s.sync == syncCurrent && !s.IsSettled() }

// StartWrite returns the write that settles the znode, and records it as sent in that step.
func (s *State) StartWrite(step uint64) Write {
	w := Write{Data: s.pendingData, Version: s.version, SetCount: 1}
	if w.Data == "" {
		w.Data = s.data
	}
	for contender.IsRevokedVersion(w.Version+w.SetCount) != s.isRevoked() {
		w.SetCount++
	}
	s.sync = syncWriting
	s.writeStep = step
	return w
}

// ApplyWrite records that w has committed, and reports whether it had the pending data.
func (s *State) ApplyWrite(w Write) (hadPendingData bool) {
	s.sync = syncCurrent
	s.data = w.Data
	s.version = w.Version + w.SetCount
	s.isOverwritten = false
	s.conflictCount = 0
	if s.pendingData != w.Data {
		return false
	}
	s.pendingData = ""
	return true
}

// ApplyConflict records that a write failed because the znode had changed.
func (s *State) ApplyConflict() {
	s.sync = syncStale
	s.conflictCount++
}

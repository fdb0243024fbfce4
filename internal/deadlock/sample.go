package deadlock

import (
	"cmp"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/engine"
)

// A sample is the part of one snapshot of the client that can be in a cycle.
type sample struct {
	reports map[string]*report         // by the server path of the lock that is held
	waiters map[uint64][]engine.Waiter // of each reported call, by the ID of its first wait
	// mayHaveOtherClient is false if no other client queues for a reported hold. Any cycle
	// through this client is then within it.
	mayHaveOtherClient bool
	entryCount         int // of the snapshot
}

// A snapshotIndex finds the entries of a snapshot.
type snapshotIndex struct {
	holdsByID   map[uint64]*engine.Entry
	holdsByCall map[engine.Call][]*engine.Entry // the parts that each multi-lock has
	calls       [][]*engine.Entry               // the waits of each call, in order of arrival
	modesAhead  map[uint64][]contender.Mode     // by the ID of a wait
	waitedDirs  map[string]bool
}

// newSample reports each call that began to wait by cutoff, and that has a hold for which
// another caller may be waiting. votes are by the ID of a call's first wait.
func newSample(entries []engine.Entry, identity string, cutoff time.Time, votes map[uint64]string) sample {
	index := indexSnapshot(entries)
	s := sample{reports: map[string]*report{}, waiters: map[uint64][]engine.Waiter{}, entryCount: len(entries)}
	for _, waits := range index.calls {
		// An alternative that this client does not have may yet be granted.
		if waits[0].Since.After(cutoff) || len(waits) < waits[0].Call().CountAlternatives() {
			continue
		}
		holdsByDir := map[string][]acquisitionRecord{}
		for _, hold := range index.listBlockedHolds(waits[0]) {
			if dir := hold.Spec().Dir; hold.Position.MayHaveOtherClient || index.waitedDirs[dir] {
				holdsByDir[dir] = append(holdsByDir[dir], newAcquisitionRecord(hold))
				s.mayHaveOtherClient = s.mayHaveOtherClient || hold.Position.MayHaveOtherClient
			}
		}
		if len(holdsByDir) == 0 {
			continue
		}
		call := callRecord{Since: waits[0].Since.UnixMilli(), Vote: votes[waits[0].ID()]}
		for _, wait := range waits {
			call.Waits = append(call.Waits, index.newWaitRecord(wait))
			s.waiters[waits[0].ID()] = append(s.waiters[waits[0].ID()], wait.Waiter())
		}
		for dir, holds := range holdsByDir {
			call.Holds = holds
			s.reports[dir] = cmp.Or(s.reports[dir], &report{Identity: identity})
			s.reports[dir].Calls = append(s.reports[dir].Calls, call)
		}
	}
	return s
}

func indexSnapshot(entries []engine.Entry) *snapshotIndex {
	slices.SortFunc(entries, func(a, b engine.Entry) int { return cmp.Compare(a.Position.Sequence, b.Position.Sequence) })
	index := &snapshotIndex{
		holdsByID:   map[uint64]*engine.Entry{},
		holdsByCall: map[engine.Call][]*engine.Entry{},
		modesAhead:  map[uint64][]contender.Mode{},
		waitedDirs:  map[string]bool{},
	}
	callIndexes := map[engine.Call]int{}
	waitingModes := map[queueKey][]contender.Mode{}
	for i := range entries {
		entry := &entries[i]
		call := entry.Call()
		if entry.Token != 0 {
			index.holdsByID[entry.ID()] = entry
			if call.IsMultiLock() {
				index.holdsByCall[call] = append(index.holdsByCall[call], entry)
			}
			continue
		}
		index.waitedDirs[entry.Spec().Dir] = true

		queue := queueKey{dir: entry.Spec().Dir, outerID: entry.OuterID()}
		index.modesAhead[entry.ID()] = waitingModes[queue]
		if mode := getMode(entry); !slices.Contains(waitingModes[queue], mode) {
			waitingModes[queue] = append(waitingModes[queue], mode)
		}

		callIndex, isKnown := callIndexes[call]
		if !isKnown || !call.HasAlternatives() {
			callIndex = len(index.calls)
			callIndexes[call] = callIndex
			index.calls = append(index.calls, nil)
		}
		index.calls[callIndex] = append(index.calls[callIndex], entry)
	}
	return index
}

// listBlockedHolds returns the holds that are not released until wait ends.
func (index *snapshotIndex) listBlockedHolds(wait *engine.Entry) []*engine.Entry {
	holds := slices.Clone(index.holdsByCall[wait.Call()])
	for id := range wait.EnclosingIDs() {
		if hold := index.holdsByID[id]; hold != nil {
			holds = append(holds, hold)
		}
	}
	return holds
}

func (index *snapshotIndex) newWaitRecord(wait *engine.Entry) waitRecord {
	spec := wait.Spec()
	return waitRecord{
		acquisitionRecord: newAcquisitionRecord(wait),
		Dir:               spec.Dir,
		QueuePath:         spec.Dialect.GetQueuePath(spec.Dir),
		Node:              wait.Position.Node,
		ModesAhead:        index.modesAhead[wait.ID()],
	}
}

func newAcquisitionRecord(entry *engine.Entry) acquisitionRecord {
	return acquisitionRecord{ID: entry.ID(), OuterID: entry.OuterID(), Mode: getMode(entry), Caller: entry.CallSite().String()}
}

// getMode returns the mode of entry in its queue. Among the acquisitions that reenter one hold,
// only readers hold together.
func getMode(entry *engine.Entry) contender.Mode {
	if entry.OuterID() != 0 && entry.Spec().Mode != contender.Shared {
		return contender.Exclusive
	}
	return entry.Spec().Mode
}

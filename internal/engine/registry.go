package engine

import (
	"runtime"
	"time"

	"github.com/rxlock/rxlock/lockflow"
)

// This file lists the acquisitions in progress by age, and copies them for a snapshot.
//
// A snapshot is of one instant, but is copied in chunks so that locks proceed meanwhile. An
// acquisition that leaves its list before the snapshot has reached it is copied at that moment.

// snapshotChunkSize is how many acquisitions a snapshot copies while it has the client's mutex.
const snapshotChunkSize = 256

// An Entry is a wait or a hold, as it was at the instant of a snapshot.
type Entry struct {
	Since    time.Time // when the wait or the hold began
	Token    int64     // 0 for a wait
	Position lockflow.Position

	acquisition *acquisition
}

// ID identifies the acquisition within its engine.
func (e *Entry) ID() uint64 { return e.acquisition.id }

// Spec returns the spec of the acquisition.
func (e *Entry) Spec() *Spec { return e.acquisition.spec }

// CallSite returns [Request.CallSite].
func (e *Entry) CallSite() CallSite { return e.acquisition.callSite }

// IsElection reports whether the acquisition is for a term of a leader.
func (e *Entry) IsElection() bool { return e.acquisition.isElection() }

// OuterID returns the ID of the hold that the acquisition reenters, or 0.
func (e *Entry) OuterID() uint64 {
	if outer := e.acquisition.request.Outer; outer != nil {
		return getAcquisition(outer).id
	}
	return 0
}

// An acquisitionList has acquisitions in the order in which they joined it.
type acquisitionList struct {
	class       *classState
	hasHolds    bool // otherwise it has waits
	first, last *acquisition
	length      int
}

// A registration is the part of an acquisition that links it into an acquisitionList.
type registration struct {
	list           *acquisitionList // nil unless it waits or holds
	previous, next *acquisition
}

// getOldestAge returns how long the first acquisition has been in l, or 0.
func (l *acquisitionList) getOldestAge(now time.Time) time.Duration {
	if l.first == nil {
		return 0
	}
	return now.Sub(l.first.since)
}

// A registry adds acquisitions to lists and removes them, while a snapshot may be in progress.
type registry struct {
	lists []*acquisitionList
	count int

	// While a snapshot is in progress, it has yet to copy the acquisitions whose parity differs.
	parity    bool
	listIndex int          // of the list that it is copying
	cursor    *acquisition // the last that it has copied of that list, or nil
	entries   []Entry
}

// add appends a, which must be in no list, to l.
func (r *registry) add(a *acquisition, l *acquisitionList, now time.Time) {
	a.since = now
	a.parity = r.parity
	a.registration = registration{list: l, previous: l.last}
	if l.last == nil {
		l.first = a
	} else {
		l.last.next = a
	}
	l.last = a
	l.length++
	r.count++
}

// remove takes a out of its list, if it is in one.
func (r *registry) remove(a *acquisition) {
	l := a.list
	if l == nil {
		return
	}
	if a.parity != r.parity {
		r.copyEntry(a)
	}
	if r.cursor == a {
		r.cursor = a.previous
	}
	if a.previous == nil {
		l.first = a.next
	} else {
		a.previous.next = a.next
	}
	if a.next == nil {
		l.last = a.previous
	} else {
		a.next.previous = a.previous
	}
	a.registration = registration{}
	l.length--
	r.count--
}

func (r *registry) copyEntry(a *acquisition) {
	a.parity = r.parity
	entry := Entry{Since: a.since, Position: a.request.GetPosition(), acquisition: a}
	if a.list.hasHolds {
		entry.Token = a.hold.token
	}
	r.entries = append(r.entries, entry)
}

// startSnapshot fixes the instant of a snapshot, whose entries are appended to buffer.
func (r *registry) startSnapshot(buffer []Entry) {
	r.parity = !r.parity
	r.listIndex = 0
	r.entries = buffer
}

// continueSnapshot copies a chunk. After the last one it returns all entries.
func (r *registry) continueSnapshot() (entries []Entry, isComplete bool) {
	for copiedCount := 0; r.listIndex < len(r.lists); {
		a := r.lists[r.listIndex].first
		if r.cursor != nil {
			a = r.cursor.next
		}
		switch {
		case a == nil || a.parity == r.parity: // the rest of the list is newer than the snapshot
			r.listIndex++
			r.cursor = nil
		case copiedCount == snapshotChunkSize:
			return nil, false
		default:
			r.copyEntry(a)
			r.cursor = a
			copiedCount++
		}
	}
	entries = r.entries
	r.entries = nil
	return entries, true
}

// TakeSnapshot returns every wait and hold of one instant, in no order. The speculative requests
// of a pipeline are omitted.
func (e *Engine) TakeSnapshot() []Entry {
	e.snapshotMu.Lock()
	defer e.snapshotMu.Unlock()
	s := e.state.Lock()
	count := s.registry.count
	e.state.Unlock()
	buffer := make([]Entry, 0, count+count/8)

	s = e.state.Lock()
	s.advanceTime()
	s.registry.startSnapshot(buffer)
	e.state.Unlock()
	for {
		s = e.state.Lock()
		entries, isComplete := s.registry.continueSnapshot()
		e.state.Unlock()
		if isComplete {
			return entries
		}
		runtime.Gosched() // otherwise this goroutine takes the mutex again before a caller wakes
	}
}

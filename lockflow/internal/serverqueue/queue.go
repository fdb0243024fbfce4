// Package serverqueue is a client's copy of the server's queue on one path, up to the
// client's last znode.
//
// Znodes ahead of ours are only ever deleted. So a listing, less the deletions that are
// reported after it, is never too short, and a grant needs no further read.
package serverqueue

import (
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
)

// An Entry is one znode of the queue.
type Entry struct {
	contender.Node
	Status Status
}

// A Status is how far a znode is on its way to deletion. It only rises.
type Status uint8

// The statuses.
const (
	Active     Status = iota
	Recallable        // another client's, which may have no holder and be about to be deleted
	Finishing         // this client's, with no holder, but with a write of its last hold unanswered
	Deleting          // this client's, with nothing pending but its delete
	Deleted
)

// A Tail describes the client's last znode in a listing.
type Tail struct {
	NextSequence uint32 // its sequence number plus 1; 0 if the client has no znode
	Zxid         int64  // its Czxid; 0 if that is unknown
}

// A Queue is the copy. The zero value is an unknown queue, which has no entries.
type Queue struct {
	entries      []Entry // by sequence number
	deletedCount int     // the entries that have yet to be compacted away
	hasShrunk    bool    // an entry's status has risen since the listing

	tail           Tail   // every existing contender below tail.NextSequence is in entries
	listedSequence uint32 // tail.NextSequence at the listing
	parentZxid     int64  // the parent's Czxid; 0 if only a listing may extend the queue

	// ahead counts entries[:cursor]. The cursor only advances, so no step counts them all.
	cursor int
	ahead  Counts
}

// New returns the queue that a listing shows, given its contenders in any order. It
// reuses the memory of listing.
func New(listing []Entry, tail Tail, parentZxid int64) Queue {
	listing = slices.DeleteFunc(listing, func(e Entry) bool { return e.Sequence >= tail.NextSequence || e.Status == Deleted })
	q := Queue{entries: sortEntries(listing), tail: tail, listedSequence: tail.NextSequence}
	if tail.NextSequence > 0 {
		q.parentZxid = parentZxid
	}
	return q
}

// sortEntries returns entries by sequence number. It sorts integer keys, which in a long
// queue takes less than half the time.
func sortEntries(entries []Entry) []Entry {
	keys := make([]uint64, len(entries))
	for i := range entries {
		keys[i] = uint64(entries[i].Sequence)<<32 | uint64(i)
	}
	slices.Sort(keys)
	sorted := make([]Entry, len(entries))
	for i, key := range keys {
		sorted[i] = entries[uint32(key)]
	}
	return sorted
}

func (q *Queue) findIndex(n contender.Node) (index int, found bool) {
	index, _ = slices.BinarySearchFunc(q.entries, n, func(e Entry, n contender.Node) int { return contender.CompareSequence(e.Node, n) })
	for ; index < len(q.entries) && q.entries[index].Sequence == n.Sequence; index++ {
		if q.entries[index].Name == n.Name {
			return index, true
		}
	}
	return index, false
}

// Len returns the number of entries.
func (q *Queue) Len() int { return len(q.entries) }

// Contains reports whether n is an entry.
func (q *Queue) Contains(n contender.Node) bool {
	_, found := q.findIndex(n)
	return found
}

// WasListed reports whether the entry n came from the listing, and not from Append.
func (q *Queue) WasListed(n contender.Node) bool { return n.Sequence < q.listedSequence }

// HasShrunk reports whether the status of an entry has risen since the listing. Entries
// that the client does not watch are then likely to have been deleted too.
func (q *Queue) HasShrunk() bool { return q.hasShrunk }

// AdvanceTo moves the cursor forward to n, and reports whether n is an entry.
func (q *Queue) AdvanceTo(n contender.Node) bool {
	index, found := q.findIndex(n)
	for ; found && q.cursor < index; q.cursor++ {
		q.ahead.Add(q.entries[q.cursor])
	}
	return found
}

// Ahead returns the counts of the entries before the cursor.
func (q *Queue) Ahead() *Counts { return &q.ahead }

// RaiseStatus raises the status of n, if it is an entry with a lower one. That may reset
// the cursor to the start.
func (q *Queue) RaiseStatus(n contender.Node, status Status) {
	index, found := q.findIndex(n)
	if !found || q.entries[index].Status >= status {
		return
	}
	e := &q.entries[index]
	if index < q.cursor {
		q.ahead.raiseStatus(*e, status)
	}
	e.Status = status
	q.hasShrunk = true
	if status == Deleted {
		q.deletedCount++
	}
	if 2*q.deletedCount > len(q.entries) {
		q.entries = slices.DeleteFunc(q.entries, func(e Entry) bool { return e.Status == Deleted })
		q.deletedCount = 0
		q.cursor = 0
		q.ahead = Counts{}
	}
}

// IsExtensible reports whether Append may be used.
func (q *Queue) IsExtensible() bool { return q.parentZxid != 0 }

// RequireListing makes q inextensible.
func (q *Queue) RequireListing() { q.parentZxid = 0 }

// IsNextSequence reports whether a new znode with that number directly follows the last
// entry, provided that its parent is the same.
func (q *Queue) IsNextSequence(sequence uint32) bool {
	return q.IsExtensible() && sequence == q.tail.NextSequence
}

// HasParent reports whether the entries are under the parent with that Czxid.
func (q *Queue) HasParent(zxid int64) bool { return zxid == q.parentZxid }

// EndsAfter reports whether the last entry was created after the transaction with that zxid.
func (q *Queue) EndsAfter(zxid int64) bool { return zxid < q.tail.Zxid }

// Append adds n, a znode of the client with the given Czxid. IsNextSequence must hold for
// it, and its parent must be proven the same.
func (q *Queue) Append(n contender.Node, zxid int64) {
	q.entries = append(q.entries, Entry{n, Active})
	q.tail = Tail{NextSequence: n.Sequence + 1, Zxid: zxid}
}

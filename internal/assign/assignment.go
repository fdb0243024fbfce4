// Package assign decides which member of a shard group owns each shard, and defines the stored
// form of a group. It has no I/O, clock or randomness.
package assign

import (
	"slices"
	"time"
)

// MaxCapacity is the largest capacity of a member.
const MaxCapacity = 1_000_000

// A Member is what one participant declares when it joins.
type Member struct {
	ID       string // unique, whereas a restarted member has the Identity of its predecessor
	Identity string
	Data     string
	Capacity int
	Delay    time.Duration // for how long its shards are kept for it once it has left
}

// A State is the relation of a member to its group.
type State string

// The states.
const (
	Active State = "active"
	Absent State = "absent" // it has left, and its shards are kept until the deadline
	// Standby is the state of a new member with the identity of an active one that has a Delay.
	// That one has probably crashed, and its session has yet to expire. The new member takes its
	// shards when it leaves, or gets others at the deadline.
	Standby State = "standby"
)

// An Entry is a member of an Assignment.
type Entry struct {
	Member
	State    State
	Deadline time.Time // zero in the state Active
}

// An Assignment is the owner of each shard. It is immutable, and the zero value has no shards.
type Assignment struct {
	List    *List
	Entries []Entry
	Owners  []int // for each of List.Shards, an index into Entries or NoOwner
}

// Equal reports whether a and other are the same.
func (a Assignment) Equal(other Assignment) bool {
	hasSameList := a.List == other.List || a.List != nil && other.List != nil && a.List.Hash == other.List.Hash
	return hasSameList && slices.Equal(a.Entries, other.Entries) && slices.Equal(a.Owners, other.Owners)
}

// findEntry returns the index of the member with that ID, or -1.
func (a Assignment) findEntry(id string) int {
	return slices.IndexFunc(a.Entries, func(e Entry) bool { return e.ID == id })
}

// IsPresent reports whether the member with that ID has an entry that is not Absent.
func (a Assignment) IsPresent(id string) bool {
	index := a.findEntry(id)
	return index >= 0 && a.Entries[index].State != Absent
}

// ListShards returns the shards of the member with that ID.
func (a Assignment) ListShards(id string) (shards []string) {
	index := a.findEntry(id)
	for shard, owner := range a.Owners {
		if owner == index && owner != NoOwner {
			shards = append(shards, a.List.Shards[shard])
		}
	}
	return shards
}

// NextDeadline returns when [Assignment.Update] must be called again, or the zero time.
func (a Assignment) NextDeadline() (earliest time.Time) {
	for _, e := range a.Entries {
		if e.State != Active && (earliest.IsZero() || e.Deadline.Before(earliest)) {
			earliest = e.Deadline
		}
	}
	return earliest
}

// Update returns the successor of a, for the given list and the members that are present, oldest
// first. standbyTimeout must be longer than a crashed member's session can last.
func (a Assignment) Update(now time.Time, list *List, present []Member, standbyTimeout time.Duration) Assignment {
	next := Assignment{List: list}
	newIndexes := next.keepEntries(a, now, present)
	next.addEntries(a, now, present, standbyTimeout)
	next.keepOwners(a, newIndexes)
	next.rebalance()
	return next
}

// keepEntries copies the entries of previous that keep their shards. It returns the new index of
// each, or NoOwner.
func (a *Assignment) keepEntries(previous Assignment, now time.Time, present []Member) (newIndexes []int) {
	isPresent := map[string]bool{}
	for _, m := range present {
		isPresent[m.ID] = true
	}
	for _, e := range previous.Entries {
		switch {
		case e.State == Standby:
		case isPresent[e.ID]:
			e = Entry{Member: e.Member, State: Active}
		case e.State == Active:
			e = Entry{Member: e.Member, State: Absent, Deadline: now.Add(e.Delay)}
		}
		if e.State == Active || e.State == Absent && now.Before(e.Deadline) {
			newIndexes = append(newIndexes, len(a.Entries))
			a.Entries = append(a.Entries, e)
		} else {
			newIndexes = append(newIndexes, NoOwner)
		}
	}
	return newIndexes
}

// addEntries adds the members that a lacks, as far as their stored form has space.
func (a *Assignment) addEntries(previous Assignment, now time.Time, present []Member, standbyTimeout time.Duration) {
	freeBytes := maxEntriesBytes
	isListed := map[string]bool{}
	for _, e := range a.Entries {
		freeBytes -= e.estimateSize()
		isListed[e.ID] = true
	}
	for _, m := range present {
		if isListed[m.ID] || m.estimateSize() > freeBytes {
			continue
		}
		freeBytes -= m.estimateSize()
		isListed[m.ID] = true
		standbyDeadline := now.Add(standbyTimeout)
		if index := previous.findEntry(m.ID); index >= 0 {
			standbyDeadline = previous.Entries[index].Deadline
		}
		switch predecessor := a.findPredecessor(m, Absent); {
		case predecessor >= 0:
			a.Entries[predecessor] = Entry{Member: m, State: Active}
		case a.findPredecessor(m, Active) >= 0 && now.Before(standbyDeadline):
			a.Entries = append(a.Entries, Entry{Member: m, State: Standby, Deadline: standbyDeadline})
		default:
			a.Entries = append(a.Entries, Entry{Member: m, State: Active})
		}
	}
}

// findPredecessor returns the index of an entry in that state whose shards m may take, or -1.
func (a *Assignment) findPredecessor(m Member, state State) int {
	return slices.IndexFunc(a.Entries, func(e Entry) bool { return e.State == state && e.Identity == m.Identity && e.Delay > 0 })
}

// keepOwners gives each shard the owner that it has in previous, if that has kept its entry.
func (a *Assignment) keepOwners(previous Assignment, newIndexes []int) {
	a.Owners = slices.Repeat([]int{NoOwner}, len(a.List.Shards))
	index := 0 // both lists are sorted
	for previousIndex, owner := range previous.Owners {
		shard := previous.List.Shards[previousIndex]
		for index < len(a.Owners) && a.List.Shards[index] < shard {
			index++
		}
		if index < len(a.Owners) && a.List.Shards[index] == shard && owner != NoOwner {
			a.Owners[index] = newIndexes[owner]
		}
	}
}

// rebalance counts absent members as if they were present, so that their return moves nothing.
// But a shard that went to one would have no owner. If that is needed for balance, they keep
// what they have, and the active members balance the rest.
func (a *Assignment) rebalance() {
	owners := slices.Clone(a.Owners)
	balance(owners, a.listCapacities(Active, Absent))
	isAbsent := func(owner int) bool { return owner != NoOwner && a.Entries[owner].State == Absent }
	var movableShards, movableOwners []int
	hasAbsentGained := false
	for shard, owner := range a.Owners {
		hasAbsentGained = hasAbsentGained || owners[shard] != owner && isAbsent(owners[shard])
		if !isAbsent(owner) {
			movableShards = append(movableShards, shard)
			movableOwners = append(movableOwners, owner)
		}
	}
	if !hasAbsentGained {
		a.Owners = owners
		return
	}
	balance(movableOwners, a.listCapacities(Active))
	for i, shard := range movableShards {
		a.Owners[shard] = movableOwners[i]
	}
}

// listCapacities returns the capacity of each entry, or 0 unless it has one of states.
func (a *Assignment) listCapacities(states ...State) []int {
	capacities := make([]int, len(a.Entries))
	for i, e := range a.Entries {
		if slices.Contains(states, e.State) {
			capacities[i] = e.Capacity
		}
	}
	return capacities
}

package assign

import (
	"encoding/binary"
	"encoding/json/v2"
	"path"
	"strings"
	"time"
)

// This file defines the node data in the queue of a group: an identity, a NUL byte, and a JSON
// object. That is a member, and for the coordinator the assignment.

// The children of a group's path. No shard's lock has such a name, since in the result of
// PathEscape two hexadecimal digits follow each percent sign.
const (
	QueueName    = "%group" // the members; those of Spread append a hyphen and List.Hash
	ListName     = "%shards"
	ListLockName = "%shards-lock"
)

const (
	identitySeparator = "\x00"

	// maxEntriesBytes keeps an assignment with MaxShardCount shards below the size of a transaction.
	maxEntriesBytes = 256 << 10
)

type storedData struct {
	Member     *storedMember     `json:"member,omitzero"`
	Assignment *storedAssignment `json:"assignment,omitzero"`
}

type storedMember struct {
	ID          string `json:"id"`
	Identity    string `json:"identity"`
	Data        string `json:"data,omitzero"`
	Capacity    int    `json:"capacity"`
	DelayMillis int64  `json:"delay_ms,omitzero"`

	// Only in an assignment.
	State           State `json:"state,omitzero"`
	RemainingMillis int64 `json:"remaining_ms,omitzero"` // until the deadline, since clocks differ
}

type storedAssignment struct {
	ListHash string         `json:"list"`
	Members  []storedMember `json:"members"`
	Owners   []byte         `json:"owners"` // for each shard, 1 plus an index into Members or 0, as a big-endian uint16
}

// CutIdentity returns the identity in the node data of a contender of the lock at lockPath.
func CutIdentity(lockPath, data string) string {
	if !strings.HasPrefix(path.Base(lockPath), QueueName) {
		return data
	}
	identity, _, _ := strings.CutLast(data, identitySeparator)
	return identity
}

func encodeNodeData(identity string, stored storedData) string {
	encoded, _ := json.Marshal(stored) // its strings have been validated as UTF-8
	return identity + identitySeparator + string(encoded)
}

// decodeNodeData returns the zero value for data that another program has written.
func decodeNodeData(data string) (stored storedData) {
	_, encoded, _ := strings.CutLast(data, identitySeparator)
	err := json.Unmarshal([]byte(encoded), &stored)
	if err != nil {
		return storedData{}
	}
	return stored
}

func (m Member) toStored() storedMember {
	delayMillis := m.Delay.Milliseconds()
	if m.Delay%time.Millisecond > 0 {
		delayMillis++
	}
	return storedMember{ID: m.ID, Identity: m.Identity, Data: m.Data, Capacity: m.Capacity, DelayMillis: delayMillis}
}

func (m storedMember) toMember() (_ Member, isValid bool) {
	member := Member{ID: m.ID, Identity: m.Identity, Data: m.Data, Capacity: m.Capacity, Delay: time.Duration(m.DelayMillis) * time.Millisecond}
	return member, m.ID != "" && m.Capacity >= 1 && m.Capacity <= MaxCapacity
}

// estimateSize returns an upper bound on the bytes of m in an assignment.
func (m Member) estimateSize() int {
	const stateBytes = len(`,"state":"standby","remaining_ms":1000000000000`)
	return len(encodeNodeData("", storedData{Member: new(m.toStored())})) + stateBytes
}

// Encode returns the node data with which m joins.
func (m Member) Encode() string {
	return encodeNodeData(m.Identity, storedData{Member: new(m.toStored())})
}

// DecodeMember reverses [Member.Encode], and reports whether data has that form.
func DecodeMember(data string) (Member, bool) {
	if stored := decodeNodeData(data).Member; stored != nil {
		return stored.toMember()
	}
	return Member{}, false
}

// Encode returns the node data of a coordinator with that identity. It has the hash of a.List,
// and not the names.
func (a Assignment) Encode(identity string, now time.Time) string {
	stored := storedAssignment{ListHash: a.List.Hash}
	for _, e := range a.Entries {
		member := e.toStored()
		member.State = e.State
		if e.State != Active {
			member.RemainingMillis = e.Deadline.Sub(now).Milliseconds()
		}
		stored.Members = append(stored.Members, member)
	}
	for _, owner := range a.Owners {
		stored.Owners = binary.BigEndian.AppendUint16(stored.Owners, uint16(owner+1))
	}
	return encodeNodeData(identity, storedData{Assignment: &stored})
}

// DecodeAssignment reverses [Assignment.Encode], and reports whether data is an assignment of list.
func DecodeAssignment(data string, list *List, now time.Time) (Assignment, bool) {
	stored := decodeNodeData(data).Assignment
	if stored == nil || stored.ListHash != list.Hash || len(stored.Owners) != 2*len(list.Shards) {
		return Assignment{}, false
	}
	a := Assignment{List: list, Owners: make([]int, len(list.Shards))}
	for _, storedMember := range stored.Members {
		member, isValid := storedMember.toMember()
		if !isValid {
			return Assignment{}, false
		}
		e := Entry{Member: member, State: storedMember.State}
		if e.State != Active {
			e.Deadline = now.Add(time.Duration(storedMember.RemainingMillis) * time.Millisecond)
		}
		a.Entries = append(a.Entries, e)
	}
	for shard := range a.Owners {
		a.Owners[shard] = int(binary.BigEndian.Uint16(stored.Owners[2*shard:])) - 1
		if a.Owners[shard] >= len(a.Entries) {
			return Assignment{}, false
		}
	}
	return a, true
}

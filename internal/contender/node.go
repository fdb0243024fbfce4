// Package contender defines the stored format of a lock's queue: the names of its znodes,
// their modes, and the recipes of other libraries. Every release keeps this format, so
// that different versions exclude each other.
package contender

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Node is a znode in the queue of a lock, as its name describes it.
type Node struct {
	Name string
	Mode Mode
	// Sequence is unsigned so that numbers which have overflowed sort last.
	Sequence uint32
	Priority Priority
	// TokenIndex is the lowest index that the token of a hold on the znode can have, or
	// [UnknownTokenIndex].
	TokenIndex int16
	Role       Role
	Dialect    Dialect
}

// A Role is how rxlock uses a znode. It is stored in the third group of the UUID in the
// znode's name, which no other library reads.
type Role uint8

// The roles.
const (
	RoleUnknown     Role = iota // a znode of another library, or of format 1
	RolePlain                   // it is deleted when its last hold ends
	RoleCached                  // it may have no holder, and is then deleted as soon as a contender queues
	RoleMultiplexed             // like RolePlain, for several writers or permits that are granted in sequence
	RoleHolderless              // it announces a Priority; in format 2 it is short-lived, and has none
)

var roleGroups = [...]string{RolePlain: "8f10", RoleCached: "8f11", RoleMultiplexed: "8f12", RoleHolderless: "8f13"}

// The format of names:
//
//	_c_<uuid>-lock-<sequence>                       a mutex
//	_c_<uuid>-read-lock-<sequence>                  a read lock
//	_c_<uuid>-permits<n>-lock-<sequence>            a permit of a semaphore
//	_c_<uuid>-permits<n>-weight<w>-lock-<sequence>  several permits
//	_c_<uuid>-priority<p>-lock-<sequence>           a mutex with a priority, which may be negative
//
// In a dialect, the suffix of its recipe replaces -lock-. The last group of the UUID has the
// TokenIndex in three digits, and a counter in nine.
const (
	namePrefix     = "_c_"
	readMarker     = "-read"
	permitsMarker  = "-permits"
	weightMarker   = "-weight"
	priorityMarker = "-priority"
	lockSuffix     = "-lock-"
	leaseSuffix    = "-lease-"
	sequenceDigits = 10

	// The offsets of the parts of the UUID in a name.
	roleStart       = len("_c_00000000-0000-")
	roleEnd         = len("_c_00000000-0000-0000")
	tokenIndexStart = len("_c_00000000-0000-0000-0000-")
	counterStart    = tokenIndexStart + 3
	uuidEnd         = counterStart + 9
)

// Parse reads the name of a lock's child, and reports whether it is a contender.
func Parse(name string) (Node, bool) {
	// The server formats its counter as %010d, and the counter can overflow.
	for width := sequenceDigits; width <= min(sequenceDigits+1, len(name)); width++ {
		n, ok := parseStem(name[:len(name)-width])
		if !ok {
			continue
		}
		number := name[len(name)-width:]
		sequence, err := strconv.ParseInt(number, 10, 32)
		isUnsigned := width == sequenceDigits && number[0] >= '0'
		if err == nil && (isUnsigned || number == fmt.Sprintf("%010d", sequence)) {
			n.Name = name
			n.Sequence = uint32(sequence)
			return n, true
		}
	}
	return Node{}, false
}

// parseStem reads the part of a name before the sequence number.
func parseStem(stem string) (Node, bool) {
	for _, pattern := range namePatterns {
		prefix, ok := strings.CutSuffix(stem, pattern.suffix)
		if !ok || pattern.hasNoPrefix && prefix != "" {
			continue
		}
		n := Node{Mode: pattern.mode, Dialect: pattern.dialect}
		if len(prefix) < uuidEnd || !strings.HasPrefix(prefix, namePrefix) {
			return n, pattern.suffix != leaseSuffix // with no UUID, that can be a nested lock's path
		}
		if prefix[roleStart-1] == '-' {
			n.Role = Role(max(slices.Index(roleGroups[:], prefix[roleStart:roleEnd]), 0))
		}
		if !n.IsForeign() {
			n.TokenIndex = parseTokenIndex(prefix[tokenIndexStart:counterStart])
			n.Priority = parsePriority(prefix[uuidEnd:])
		}
		if pattern.suffix == lockSuffix || pattern.suffix == leaseSuffix {
			n.Mode = parseMarker(prefix[uuidEnd:])
		}
		return n, true
	}
	return Node{}, false
}

// parseMarker treats an unknown marker as exclusive, as other libraries do.
func parseMarker(marker string) Mode {
	if marker == readMarker {
		return Shared
	}
	counts, isSemaphore := strings.CutPrefix(marker, permitsMarker)
	if !isSemaphore {
		return Exclusive
	}
	permitsText, weightText, hasWeight := strings.Cut(counts, weightMarker)
	if !hasWeight {
		weightText = "1"
	}
	permits, permitsErr := strconv.ParseUint(permitsText, 10, permitBits)
	weight, weightErr := strconv.ParseUint(weightText, 10, permitBits)
	if permitsErr != nil || weightErr != nil || weight < 1 || weight > permits {
		return Exclusive
	}
	return Mode(permits).WithWeight(int(weight))
}

// ParseQueue returns the contenders among a lock's children in queue order, without
// those of [RoleHolderless].
func ParseQueue(children []string) []Node {
	return slices.DeleteFunc(ParseChildren(children), func(n Node) bool { return n.Role == RoleHolderless })
}

// ParseChildren is [ParseQueue] with the znodes of every role.
func ParseChildren(children []string) []Node {
	queue := make([]Node, 0, len(children))
	for _, name := range children {
		if n, ok := Parse(name); ok {
			queue = append(queue, n)
		}
	}
	slices.SortFunc(queue, CompareSequence)
	return queue
}

// CompareSequence orders znodes as the server has queued them.
func CompareSequence(a, b Node) int { return cmp.Compare(a.Sequence, b.Sequence) }

// IsForeign reports whether n was created by another library, or by a release that
// wrote format 1.
func (n Node) IsForeign() bool { return n.Role == RoleUnknown }

// ClientID returns the part of the name that all znodes of one rxlock client share.
// n must not be foreign.
func (n Node) ClientID() string { return n.Name[:roleStart] }

// HasSameClient reports whether n and other are known to belong to one client.
func (n Node) HasSameClient(other Node) bool {
	return !n.IsForeign() && !other.IsForeign() && n.ClientID() == other.ClientID()
}

// IsMultiplexed reports whether several writers or permits may follow one another on n.
func (n Node) IsMultiplexed() bool {
	return n.Mode != Shared && (n.Role == RoleCached || n.Role == RoleMultiplexed)
}

// MayBeRecalled reports whether n may have no holder, in which case its client deletes
// it as soon as a contender queues.
func (n Node) MayBeRecalled() bool { return n.Role == RoleCached || n.Role == RoleHolderless }

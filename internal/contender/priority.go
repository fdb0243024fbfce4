package contender

import (
	"strconv"
	"strings"
)

// A Priority ranks the candidates for a mutex. It never changes the order of the queue.
//
// A znode outlives a process that crashes by a session timeout, so its age does not show that
// the candidate is alive. A candidate with a priority other than 0 therefore creates a second
// znode once it has waited for some time: an announcement, which has [RoleHolderless].
type Priority int32

// MaxPriority is the highest priority, and its negation is the lowest.
const MaxPriority = 1_000_000

func (p Priority) formatMarker() string {
	if p == 0 {
		return ""
	}
	return priorityMarker + strconv.Itoa(int(p))
}

// parsePriority returns 0 unless marker is that of a priority. It ends with a hyphen if the
// suffix of the name starts with none.
func parsePriority(marker string) Priority {
	text, hasPriority := strings.CutPrefix(marker, priorityMarker)
	if !hasPriority {
		return 0
	}
	priority, err := strconv.ParseInt(strings.TrimSuffix(text, "-"), 10, 32)
	if err != nil {
		return 0
	}
	return Priority(priority)
}

// Outranks reports whether n shows a candidate to which one of that priority should yield. That
// is an announcement of a higher priority, or for the default of 0 the candidate's only znode.
func (n Node) Outranks(priority Priority) bool {
	isAnnouncement := n.Role == RoleHolderless
	return n.Priority > priority && isAnnouncement == (n.Priority != 0)
}

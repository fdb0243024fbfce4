package contender

import (
	"strconv"
	"strings"
)

// A Generator names the znodes of one client. Their UUIDs differ only in the role and the last
// group, so the client recognises its znodes even after the reply to a create is lost.
type Generator struct {
	beforeRole, afterRole string
	counter               uint64
}

// NewGenerator returns the generator of the client with that UUID.
func NewGenerator(uuid string) Generator {
	name := namePrefix + uuid
	return Generator{beforeRole: name[:roleStart], afterRole: name[roleEnd:tokenIndexStart]}
}

// FormatClientID returns the [Node.ClientID] of the client with that UUID.
func FormatClientID(uuid string) string { return (namePrefix + uuid)[:roleStart] }

// Next returns n with a new name that describes it, and that lacks its sequence number.
func (g *Generator) Next(n Node) Node {
	const counterBits = 4 * (uuidEnd - counterStart)
	g.counter++
	lastGroup := uint64(n.TokenIndex)<<counterBits | g.counter%(1<<counterBits)
	lastGroupText := strconv.FormatUint(lastGroup|1<<48, 16)[1:] // twelve digits
	n.Name = g.beforeRole + roleGroups[n.Role] + g.afterRole + lastGroupText + n.Priority.formatMarker() + formatSuffix(n.Mode, n.Dialect)
	return n
}

// Owns reports whether g has generated name. It may be called concurrently with Next.
func (g *Generator) Owns(name string) bool {
	return len(name) > uuidEnd && name[:roleStart] == g.beforeRole && name[roleEnd:tokenIndexStart] == g.afterRole
}

// FormatSignature returns text that identifies the client's request with that number.
func (g *Generator) FormatSignature(requestNumber uint64) string {
	return g.beforeRole[len(namePrefix):] + g.afterRole[1:] + strconv.FormatUint(requestNumber, 10)
}

// GetNameLength returns the length of a generated name with its sequence number.
func GetNameLength(mode Mode, dialect Dialect, priority Priority) int {
	return uuidEnd + len(priority.formatMarker()) + len(formatSuffix(mode, dialect)) + sequenceDigits
}

// formatSuffix returns the text that precedes the sequence number, or the empty
// string if dialect has no znode of that mode.
func formatSuffix(mode Mode, dialect Dialect) string {
	switch {
	case dialect == NoDialect && mode == Exclusive:
		return lockSuffix
	case dialect == NoDialect && mode == Shared:
		return readMarker + lockSuffix
	case dialect == NoDialect && mode.Weight() > 1:
		return permitsMarker + strconv.Itoa(mode.Permits()) + weightMarker + strconv.Itoa(mode.Weight()) + lockSuffix
	case dialect == NoDialect:
		return permitsMarker + strconv.Itoa(mode.Permits()) + lockSuffix
	case dialect == CuratorSemaphore && mode.Permits() > 0 && mode.Weight() == 1:
		return permitsMarker + strconv.Itoa(mode.Permits()) + leaseSuffix
	}
	for _, pattern := range namePatterns {
		if pattern.dialect == dialect && pattern.mode == mode && dialect != CuratorSemaphore {
			return "-" + strings.TrimPrefix(pattern.suffix, "-")
		}
	}
	return ""
}

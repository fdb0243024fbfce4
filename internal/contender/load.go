package contender

import "slices"

// A Load summarizes a set of znodes, such as those ahead of another. The zero value has none.
type Load struct {
	writerCount, readerCount, permitNodeCount int

	takenPermits int           // the sum of the weights
	permitCounts []permitCount // the distinct ones, which are rarely more than two
}

type permitCount struct{ permits, nodeCount int }

// Add counts a znode of that mode.
func (l *Load) Add(mode Mode) { l.adjust(mode, 1) }

// Remove undoes [Load.Add].
func (l *Load) Remove(mode Mode) { l.adjust(mode, -1) }

func (l *Load) adjust(mode Mode, delta int) {
	switch mode {
	case Exclusive:
		l.writerCount += delta
	case Shared:
		l.readerCount += delta
	default:
		l.permitNodeCount += delta
		l.takenPermits += delta * mode.Weight()
		l.adjustPermitCount(mode.Permits(), delta)
	}
}

func (l *Load) adjustPermitCount(permits, delta int) {
	index := slices.IndexFunc(l.permitCounts, func(c permitCount) bool { return c.permits == permits })
	if index < 0 {
		index = len(l.permitCounts)
		l.permitCounts = append(l.permitCounts, permitCount{permits: permits})
	}
	l.permitCounts[index].nodeCount += delta
	if l.permitCounts[index].nodeCount == 0 {
		l.permitCounts = slices.Delete(l.permitCounts, index, index+1)
	}
}

// Len returns the number of znodes.
func (l *Load) Len() int { return l.writerCount + l.readerCount + l.permitNodeCount }

// CountExcluding returns the number of znodes for which mode.Excludes is true.
func (l *Load) CountExcluding(mode Mode) int {
	switch mode {
	case Exclusive:
		return l.Len()
	case Shared:
		return l.Len() - l.readerCount
	default:
		return l.Len() - l.permitNodeCount
	}
}

// Blocks is the compatibility rule of every kind of lock. It reports whether a znode of that
// mode must wait behind those of l.
func (l *Load) Blocks(mode Mode) bool { return l.CountExcluding(mode) > 0 || l.lacksPermits(mode) }

// IsBlockedByOne reports whether a znode of that mode, which l blocks, is next: one deletion
// can unblock it.
func (l *Load) IsBlockedByOne(mode Mode) bool {
	if excludingCount := l.CountExcluding(mode); excludingCount > 0 {
		return excludingCount == 1 && !l.lacksPermits(mode)
	}
	return l.countFreePermits(mode) >= 0
}

func (l *Load) lacksPermits(mode Mode) bool {
	return mode.Permits() > 0 && l.countFreePermits(mode) < mode.Weight()
}

// countFreePermits obeys the smallest permit count, so that no holder has more permits taken
// beside it than its own count allows.
func (l *Load) countFreePermits(mode Mode) int {
	limit := mode.Permits()
	for _, c := range l.permitCounts {
		limit = min(limit, c.permits)
	}
	return limit - l.takenPermits
}

// CountHolders returns how many znodes at the head of queue hold the lock.
func CountHolders(queue []Node) int {
	var ahead Load
	for _, n := range queue {
		if ahead.Blocks(n.Mode) {
			break
		}
		ahead.Add(n.Mode)
	}
	return ahead.Len()
}

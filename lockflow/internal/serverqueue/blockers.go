package serverqueue

import (
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
)

// maxRunLength is how many consecutive znodes of one client ListBlockers expects to be deleted together.
const maxRunLength = 3

// CountBlockers returns how many entries before the cursor ListBlockers chooses from.
func (q *Queue) CountBlockers(mode contender.Mode) int {
	ahead := q.ahead.UpTo(Recallable)
	if excludingCount := ahead.CountExcluding(mode); excludingCount > 0 {
		return excludingCount
	}
	return ahead.Len()
}

// ListBlockers returns, in queue order, the entries before the cursor that a znode of that
// mode should watch. They are the nearest entries that suffice to block it, so it cannot be
// admitted before one of them is deleted.
//
// One more entry follows those of the same client, which are deleted together. Its deletion
// gives time for a listing ahead of the handover. A reader does without that, since it would
// wake every reader of a group.
func (q *Queue) ListBlockers(mode contender.Mode) []Entry {
	hasExcluding := q.ahead.UpTo(Recallable).CountExcluding(mode) > 0
	var blockers []Entry
	var load contender.Load
	for _, e := range slices.Backward(q.entries[:q.cursor]) {
		if e.Status > Recallable || hasExcluding && !mode.Excludes(e.Mode) {
			continue
		}
		isExtra := load.Blocks(mode)
		if isExtra && mode == contender.Shared {
			break
		}
		continuesRun := isExtra && e.Mode.Permits() == 0 && len(blockers) < maxRunLength && e.HasSameClient(blockers[0].Node)
		blockers = append(blockers, e)
		load.Add(e.Mode)
		if isExtra && !continuesRun {
			break
		}
	}
	slices.Reverse(blockers)
	return blockers
}

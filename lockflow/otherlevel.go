package lockflow

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
	"github.com/rxlock/rxlock/stream"
)

// Curator's semaphore queues one level below every other recipe, so a listing of one's queue
// does not show the other's znodes. This file scans that other level: <path> for the semaphore,
// and <path>/leases for the rest.

// maxPipelinedListingLength is the queue length below which a listing costs less than the round
// trip for which it keeps the guard.
const maxPipelinedListingLength = 64

// An otherLevelState is what the current connection has shown of a path's other level.
type otherLevelState struct {
	exists      bool
	isPipelined bool // it was listed behind the last create, and no listing of the queue has arrived since
	isOccupied  bool // by an rxlock client with no dialect, which either holds or will fail
}

// invalidate has the level listed again for a new node.
func (s *otherLevelState) invalidate() { *s = otherLevelState{exists: s.exists} }

func (s *otherLevelState) onListingApplied() { s.isPipelined = false }

func (p *pathState) isCuratorSemaphore() bool { return p.dialect == contender.CuratorSemaphore }

func (p *pathState) isBlockedByOtherLevel() bool {
	return p.otherLevel.isOccupied && p.queued.Len() > 0
}

// detectOtherLevel follows a listing, given the children that are no contenders.
func (p *pathState) detectOtherLevel(names []string) {
	p.otherLevel.exists = p.isCuratorSemaphore() || slices.Contains(names, contender.LeasesName)
}

func (p *pathState) shouldListOtherLevelWithCreate() bool {
	return p.isCuratorSemaphore() && p.cache.queue.Len() < maxPipelinedListingLength
}

// listBothLevels follows a create. The other level goes first, so that the listing which shows
// the node can admit it.
func (p *pathState) listBothLevels() {
	p.otherLevel.exists = true
	p.listOtherLevel()
	p.sendListing(withoutWatch)
	p.otherLevel.isPipelined = true
}

// listOtherLevel also watches that level, whenever the children are watched.
func (p *pathState) listOtherLevel() {
	if !p.otherLevel.exists || p.otherLevel.isPipelined && !p.cache.isWatchingChildren {
		return
	}
	level := p.getChildPath(contender.LeasesName)
	if p.isCuratorSemaphore() {
		level = stream.Parent(p.dir)
	}
	p.sendForeignQuery(&stream.GetChildren{Dir: level, Watch: p.cache.isWatchingChildren}, p.onOtherLevelResult)
}

func (p *pathState) onOtherLevelResult(r stream.Result) {
	level := r.Request.(*stream.GetChildren).Dir
	if r.Err != nil && !errors.Is(r.Err, stream.ErrNoNode) {
		p.failOnConflict(fmt.Errorf("cannot list %q, where another recipe may hold this lock: %w", level, r.Err), false)
	}
	var conflicts []contender.Node
	p.otherLevel.isOccupied = false
	for _, n := range contender.ParseQueue(r.Children) {
		switch {
		case (n.Dialect == contender.CuratorSemaphore) == p.isCuratorSemaphore(): // it belongs to another lock
		case p.machine.isDiscarded(level, n.Name):
		case p.isCuratorSemaphore() && n.Dialect == contender.NoDialect && !n.IsForeign():
			p.otherLevel.isOccupied = true
		default:
			conflicts = append(conflicts, n)
		}
	}
	p.failOnConflicts(conflicts)
	if p.isCuratorSemaphore() {
		p.scanForKazooLeases(level, r.Children)
	}
}

// isDiscarded reports whether the named child of dir is a znode of this client that no request
// will ever hold, and under which no Commit can be applied.
func (m *Machine) isDiscarded(dir, name string) bool {
	p := m.paths[dir]
	if p == nil {
		return false
	}
	n := p.nodesByName[name]
	return n != nil && n.getQueueStatus() >= serverqueue.Finishing && n.commitCount == 0
}

// onOtherLevelChanged passes a change of the children of dir to each path whose other level that is.
func (m *Machine) onOtherLevelChanged(dir string) {
	if p := m.paths[contender.CuratorSemaphore.GetQueuePath(dir)]; p != nil && p.isCuratorSemaphore() {
		p.onChildrenChanged()
	}
	if p := m.paths[stream.Parent(dir)]; p != nil && path.Base(dir) == contender.LeasesName {
		p.onChildrenChanged()
	}
}

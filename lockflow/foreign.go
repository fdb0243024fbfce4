package lockflow

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
	"github.com/rxlock/rxlock/stream"
)

// This file scans for the znodes of recipes that cannot see ours. Such a recipe does not wait
// for us, wherever its znode is in the queue. So no node is admitted on an old listing, and a
// path that holds or is next watches the children. A short hold ends before that.

// maxKazooSamples is how many children of a listing are checked for being leases of kazoo's
// Semaphore. It takes several, since any one may just have been deleted.
const maxKazooSamples = 8

// isCurrent reports whether the known children are recent enough to admit a node.
func (p *pathState) isCurrent() bool {
	return p.cache.isWatchingChildren || p.machine.now.Before(p.cache.currentUntil)
}

// markCurrent records that no foreign znode has been created unseen until now.
func (p *pathState) markCurrent() {
	p.cache.currentUntil = p.machine.now.Add(p.scans.Interval())
	p.scans.Postpone(p.machine.now)
}

// scheduleScanAfterChange follows the event of the watch on the children. A writer lists at
// once, to detect even a short-lived znode. Readers and permits may be many, and a writer that
// has just been admitted has seen its own handover, which a listing would slow.
func (p *pathState) scheduleScanAfterChange() {
	now := p.machine.now
	p.markCurrent()
	if n := cmp.Or(p.admitted.First(), p.queued.First()); n != nil && n.Mode == contender.Exclusive && now.Sub(n.since) >= watchDelay {
		p.scans.Expedite(now)
	}
}

// scanForForeignNodes keeps p current while it holds, or is next.
func (p *pathState) scanForForeignNodes() {
	c := &p.cache
	isNext := c.blockedNode != nil && c.queue.Ahead().UpTo(serverqueue.Recallable).IsBlockedByOne(c.blockedNode.Mode) || p.isBlockedByOtherLevel()
	if c.isWatchingChildren || c.listingCount+c.foreignQueryCount > 0 || p.admitted.Len() == 0 && !isNext {
		return
	}
	if due := p.scans.NextTime(); p.machine.now.Before(due) {
		p.wakeAt(due)
		return
	}
	p.scans.RecordScan(p.machine.now)
	p.sendListing(withWatch)
}

// countScanningClients counts the rxlock clients in listing that can hold at the same time.
func countScanningClients(listing []serverqueue.Entry) int {
	clients := map[string]bool{}
	for _, e := range listing {
		if !e.IsForeign() && e.Mode != contender.Exclusive {
			clients[e.ClientID()] = true
		}
	}
	return len(clients)
}

// findConflicts returns the znodes of other clients in listing whose recipes cannot see those of p.
func (p *pathState) findConflicts(listing []serverqueue.Entry) (conflicts []contender.Node) {
	for _, e := range listing {
		if e.ConflictsWith(p.dialect) && !p.machine.names.Owns(e.Name) {
			conflicts = append(conflicts, e.Node)
		}
	}
	return conflicts
}

func (p *pathState) failOnConflicts(conflicts []contender.Node) {
	if len(conflicts) == 0 {
		return
	}
	n := slices.MinFunc(conflicts, func(a, b contender.Node) int { return cmp.Compare(a.Role, b.Role) }) // a foreign one, if any
	advice := "the dialect " + n.Dialect.String()
	if n.Dialect == contender.NoDialect {
		advice = "no dialect"
	}
	err := fmt.Errorf("%w: %q is named for %s, which cannot see this lock; use %s", ErrIncompatible, n.Name, n.Dialect.DescribeRecipe(), advice)
	p.failOnConflict(err, n.IsForeign())
}

// failOnConflict fails the waiters of p. Its holds end too if the conflicting znode is foreign.
// An rxlock client sees them, whatever its dialect.
func (p *pathState) failOnConflict(err error, isForeign bool) {
	p.failWaiters(err)
	p.requireNewListing()
	if isForeign {
		p.loseHolders(fmt.Errorf("%w: %w", ErrLost, err))
	}
}

// scanOtherNames follows a listing, given the children that are no contenders.
func (p *pathState) scanOtherNames(names []string) {
	p.detectOtherLevel(names)
	p.scanForKazooLeases(p.dir, names)
	p.listOtherLevel()
}

// scanForKazooLeases checks whether children of dir that kazoo might have named are ephemeral.
func (p *pathState) scanForKazooLeases(dir string, names []string) {
	sampleCount := 0
	for _, name := range names {
		if sampleCount < maxKazooSamples && contender.MayBeKazooLease(name) {
			sampleCount++
			p.sendForeignQuery(&stream.Exists{Path: stream.Child(dir, name)}, p.onKazooLeaseResult)
		}
	}
}

func (p *pathState) onKazooLeaseResult(r stream.Result) {
	if r.Stat.Ephemeral {
		name := path.Base(r.Request.(*stream.Exists).Path)
		p.failOnConflict(fmt.Errorf("%w: %q is named for kazoo's Semaphore, which cannot share a path", ErrIncompatible, name), true)
	}
}

// sendForeignQuery sends a read that must be answered before a node is created or admitted.
func (p *pathState) sendForeignQuery(request stream.Request, onResult func(stream.Result)) {
	p.cache.foreignQueryCount++
	p.sendRequest(request, func(r stream.Result) {
		p.cache.foreignQueryCount--
		p.markCurrent() // or on a slow connection the listing would always be too old by now
		onResult(r)
	})
}

package lockflow

import (
	"errors"
	"maps"
	"path"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
	"github.com/rxlock/rxlock/stream"
)

// watchDelay is how long a lone holder has no watch on its znode. Most holds are shorter, and
// save the request.
const watchDelay = 100 * time.Millisecond

type watchState uint8

const (
	watchNone watchState = iota
	watchRequested
	watchSet
	watchDenied // the client may not read the znode, so it needs the watch on the children
)

// A watchPlan is which watches a path has yet to set.
type watchPlan struct {
	coveredNode     *node     // the blocked node, while the watches on its predecessors are the right ones
	needsChildWatch bool      // a znode whose deletion matters is unreadable
	refreshTime     time.Time // when every watch is set again
}

// invalidate has the predecessors to watch chosen again.
func (w *watchPlan) invalidate() { w.coveredNode = nil }

func (c *connectionCache) setWatchState(name string, state watchState) {
	if c.watches == nil {
		c.watches = map[string]watchState{}
	}
	c.watches[name] = state
}

// forgetWatch has the child read again before the path relies on its watch.
func (c *connectionCache) forgetWatch(name string) { delete(c.watches, name) }

// watchSelf makes sure that the client is notified when the admitted node n is deleted or revoked.
func (n *node) watchSelf() {
	isUrgent := !n.isSeenOnConnection() || n.countWaiters() > 0 || n.cacheTTL > 0 || !n.data.IsSettled()
	if due := n.createTime.Add(watchDelay); !isUrgent && n.machine.now.Before(due) {
		n.wakeAt(due)
		return
	}
	n.path.watchChild(n.Name)
}

// watchChild makes sure that the client is notified when the named child is deleted.
func (p *pathState) watchChild(name string) {
	switch p.cache.watches[name] {
	case watchNone:
		p.cache.setWatchState(name, watchRequested)
		p.sendRequest(&stream.GetData{Path: p.getChildPath(name), Watch: true}, p.onWatchResult)
	case watchDenied:
		p.watchPlan.needsChildWatch = true
	case watchRequested, watchSet:
	}
}

// watchChildren keeps a watch on the children while that replaces a watch on an unreadable
// znode, or can open the last node.
func (p *pathState) watchChildren() {
	n := p.getLastNode()
	if n == nil {
		p.watchPlan.needsChildWatch = false
		return
	}
	isCachedAndJoinable := n.cacheTTL > 0 && !n.isSealed && n.state != nodeQueued
	isNeeded := p.watchPlan.needsChildWatch || isCachedAndJoinable || p.awaitsOpening()
	if isNeeded && !p.cache.isWatchingChildren && !p.scans.IsSuspended(p.machine.now) {
		p.ensureListing(withWatch)
	}
}

func (p *pathState) onWatchResult(r stream.Result) {
	name := path.Base(r.Request.(*stream.GetData).Path)
	switch {
	case errors.Is(r.Err, stream.ErrNoNode):
		p.onChildDeleted(name)
		return
	case r.Err != nil:
		p.cache.setWatchState(name, watchDenied)
		p.watchPlan.invalidate()
		p.machine.predictions.RecordUnreadable()
	default:
		p.cache.setWatchState(name, watchSet)
	}
	if n := p.nodesByName[name]; n != nil {
		if r.Err == nil || errors.Is(r.Err, stream.ErrPermission) { // a missing znode has no ACL
			n.markSeen()
		}
		if n.zxid == 0 {
			n.zxid = r.Stat.Czxid
		}
		n.onDataRead(r)
		n.markDirty()
	}
}

// onWatchEvent passes e to the paths that it concerns, as their parent or as their child.
func (m *Machine) onWatchEvent(e stream.WatchEvent) {
	if e.Type == stream.ChildrenChanged {
		m.onOtherLevelChanged(e.Path)
	}
	if p := m.paths[e.Path]; p != nil {
		p.markDirty()
		if e.Type == stream.ChildrenChanged || e.Type == stream.NodeDeleted {
			p.onChildrenChanged()
		}
	}
	if p := m.paths[stream.Parent(e.Path)]; p != nil && e.Type != stream.ChildrenChanged {
		p.markDirty()
		if e.Type == stream.NodeDeleted {
			p.onChildDeleted(path.Base(e.Path))
		} else {
			p.onChildDataChanged(path.Base(e.Path))
		}
	}
}

func (p *pathState) onChildrenChanged() {
	p.markDirty()
	// An open writer is the only contender, so the change is a new one. Among readers it may be
	// another reader, and ahead of a listing the reserve, which only a listing can tell.
	if n := p.cache.openNode; n != nil && n.Mode == contender.Exclusive && p.cache.listingCount == 0 {
		n.seal()
		n.markContended()
	}
	if p.cache.isWatchingChildren {
		p.scheduleScanAfterChange()
	}
	p.cache.setChildWatch(false)
}

func (p *pathState) onChildDataChanged(name string) {
	p.cache.forgetWatch(name)
	p.watchPlan.invalidate()
	if n := p.nodesByName[name]; n != nil {
		n.data.MarkStale()
		n.markDirty()
	}
}

func (p *pathState) onChildDeleted(name string) {
	p.cache.forgetWatch(name)
	if n := p.nodesByName[name]; n != nil {
		n.onGone(errNodeDeleted)
		return
	}
	switch deleted, ok := contender.Parse(name); {
	case deleted.MayDowngrade():
		p.setQueue(serverqueue.Queue{}) // only a listing shows whether a reader has replaced it
	case ok:
		p.raiseStatus(deleted, serverqueue.Deleted)
	}
}

// refreshWatches sets every watch again once in each session timeout. The server silently
// drops the event of a znode that the watcher may no longer read.
func (p *pathState) refreshWatches() {
	m := p.machine
	if p.watchPlan.refreshTime.IsZero() {
		p.watchPlan.refreshTime = m.now.Add(m.sessionTimeout)
	}
	if m.now.Before(p.watchPlan.refreshTime) {
		return
	}
	maps.DeleteFunc(p.cache.watches, func(_ string, state watchState) bool { return state != watchRequested })
	p.cache.setChildWatch(false)
	p.watchPlan = watchPlan{refreshTime: m.now.Add(m.sessionTimeout)}
	for n := range p.admitted.All() {
		n.markDirty()
	}
}

package lockflow_test

import (
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// This file has the model server's tree of znodes, and the watches that its changes trigger.

type znode struct {
	path                 string
	data                 string
	czxid, mzxid, pzxid  int64
	ctime, mtime         time.Time
	version              int32
	sequence             int32
	parent               *znode
	children             []*znode
	owner                *session
	isContainer          bool
	isEphemeral          bool // ephemeral but not a contender, so owner is nil
	wasCreatedWithParent bool
	pathBytes            int  // as its client's quota counts them
	isForeign            bool // created by a program other than rxlock
	isUnreadable         bool // its ACL denies reads to every client
	wasUnreadable        bool // isUnreadable is or has been true
	initialData          string
	partner              *znode // for a reader: the multiplexed writer of its client that was created just before it
	contender.Node

	wasAdmissible          bool // at some time no predecessor blocked it
	wasRevoked             bool
	wasGranted             bool
	wasGrantUnused         bool // no caller received its grant
	isDeleteIssued         bool // its owner's machine has issued a Delete
	isDeleted              bool
	lastToken              int64 // of its grants
	deletedZxid            int64
	wasDeletedExternally   bool      // deleted by an operator or another program, with no warning to its owner
	pendingRevocationCount int       // revocations that no holder has been notified of
	recordTime             time.Time // when its grant was written to the interval record
	recordWriter           *znode    // for an interval record: the contender whose grant it records
	childrenChangeTime     time.Time // when its children last changed
}

func (n *znode) getStat() stream.Stat {
	return stream.Stat{
		Czxid:       n.czxid,
		Pzxid:       max(n.pzxid, n.czxid),
		Ctime:       n.ctime,
		Mtime:       n.mtime,
		Version:     n.version,
		NumChildren: int32(len(n.children)),
		Ephemeral:   n.isEphemeral || n.owner != nil,
	}
}

func (n *znode) isReadableBy(caller *session) bool {
	return !n.isUnreadable && (n.owner == nil || !n.owner.client.hasPrivateACL || n.owner.client == caller.client)
}

func (s *server) getReadableZnode(caller *session, path string) (*znode, error) {
	switch n := s.nodes[path]; {
	case n == nil:
		return nil, stream.ErrNoNode
	case !n.isReadableBy(caller):
		return nil, stream.ErrPermission
	default:
		return n, nil
	}
}

func (s *server) readClock() time.Time { return s.now.Add(-s.clockLag) }

func (s *server) addZnode(n *znode) {
	parent := s.nodes[path.Dir(n.path)]
	n.czxid = s.zxid
	n.mzxid = s.zxid
	n.ctime = s.readClock()
	n.mtime = s.readClock()
	s.nodes[n.path] = n
	n.parent = parent
	parent.children = append(parent.children, n)
	// The counter saturates at MaxInt32. On older servers it wraps, which the model does under
	// a parent with an odd czxid.
	if parent.sequence < math.MaxInt32 || parent.czxid%2 == 1 {
		parent.sequence++
	}
	s.onChildrenChanged(parent)
}

func (s *server) setZnodeData(n *znode, data string) {
	n.data = data
	n.mzxid = s.zxid
	n.mtime = s.readClock()
	n.recordWriter = nil
	n.version++
	s.triggerWatches(n, stream.DataChanged)
}

func (s *server) removeZnode(n *znode) {
	parent := s.nodes[path.Dir(n.path)]
	delete(s.nodes, n.path)
	n.isDeleted = true
	n.deletedZxid = s.zxid
	parent.children = slices.DeleteFunc(parent.children, func(child *znode) bool { return child == n })
	s.triggerWatches(n, stream.NodeDeleted)
	s.onChildrenChanged(parent)
}

// triggerWatches triggers and removes the watches on n. A session that may not read n gets
// no event.
func (s *server) triggerWatches(n *znode, eventType stream.WatchEventType) {
	for _, conn := range s.connections {
		hasDataWatch := eventType != stream.ChildrenChanged && conn.dataWatches[n.path]
		hasChildWatch := eventType != stream.DataChanged && conn.childWatches[n.path]
		if hasDataWatch {
			delete(conn.dataWatches, n.path)
		}
		if hasChildWatch {
			delete(conn.childWatches, n.path)
		}
		if (hasDataWatch || hasChildWatch) && n.isReadableBy(conn.session) {
			conn.pushEvent(stream.WatchEvent{Path: n.path, Type: eventType})
		}
	}
}

func (s *server) onChildrenChanged(parent *znode) {
	parent.pzxid = s.zxid
	parent.childrenChangeTime = s.now
	s.triggerWatches(parent, stream.ChildrenChanged)
	markAdmissible(parent)
}

// markAdmissible sets wasAdmissible on each child of parent that no predecessor blocks. It is
// the queue's rule, written independently of the machine. A znode is not blocked by one that
// its own client is deleting. One that serves a batch is blocked by none of its own client,
// which orders those holds itself.
func markAdmissible(parent *znode) {
	for i, n := range parent.children {
		var predecessorModes []contender.Mode
		servesBatch := n.IsMultiplexed() || n.partner != nil
		for _, other := range parent.children[:i] {
			isOwn := other.owner != nil && n.owner != nil && other.owner.client == n.owner.client
			isPassed := isOwn && (other.isDeleteIssued || servesBatch)
			if other.owner != nil && !isPassed {
				predecessorModes = append(predecessorModes, other.Mode)
			}
		}
		n.wasAdmissible = n.wasAdmissible || isCompatible(n.Mode, predecessorModes)
	}
}

// isCompatible reports whether a hold of mode may coexist with holds of the modes in others.
func isCompatible(mode contender.Mode, others []contender.Mode) bool {
	if mode.Permits() == 0 {
		return !slices.ContainsFunc(others, func(other contender.Mode) bool { return mode != contender.Shared || other != contender.Shared })
	}
	takenPermits := mode.Weight()
	for _, other := range others {
		takenPermits += other.Weight()
	}
	return takenPermits <= mode.Permits() && !slices.ContainsFunc(others, func(other contender.Mode) bool { return takenPermits > other.Permits() })
}

// listZnodes returns every znode but the root, in breadth-first order.
func (s *server) listZnodes() []*znode {
	nodes := slices.Clone(s.nodes["/"].children)
	for i := 0; i < len(nodes); i++ {
		nodes = append(nodes, nodes[i].children...)
	}
	return nodes
}

// deleteExternally deletes n and its descendants, as an operator would.
func (s *server) deleteExternally(n *znode) {
	for len(n.children) > 0 {
		s.deleteExternally(n.children[0])
	}
	s.zxid++
	n.wasDeletedExternally = true
	s.removeZnode(n)
}

func (s *server) revoke(n *znode) {
	s.zxid++
	n.pendingRevocationCount++
	n.wasRevoked = true
	s.setZnodeData(n, contender.RevokeData)
}

// createForeignPath creates the missing levels of dir, as another program would.
func (s *server) createForeignPath(dir, data string, version int32) {
	for level := strings.Count(dir, "/") - 1; level >= 0; level-- {
		if p := stream.Ancestor(dir, level); s.nodes[p] == nil {
			s.zxid++
			s.addZnode(&znode{path: p, data: data, version: version, isForeign: true})
		}
	}
}

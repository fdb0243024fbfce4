package lockflow_test

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// A server is a model of ZooKeeper as package stream presents it. It also records the facts
// that the contract checks need.
type server struct {
	failf       func(string, ...any)
	now         time.Time
	zxid        int64
	nodes       map[string]*znode
	contenders  map[string]*znode // by path, every contender znode created so far, including deleted ones
	connections []*connection
	clockLag    time.Duration // how far the server's clock is behind now

	afterMulti func(*stream.Multi) // called after each Multi that succeeds; may be nil
}

func newServer(failf func(string, ...any)) *server {
	return &server{failf: failf, now: time.Unix(1e9, 0), nodes: map[string]*znode{"/": {path: "/"}}, contenders: map[string]*znode{}}
}

func isBatched(r stream.Request) bool {
	switch r.(type) {
	case *stream.Create, *stream.Delete:
		return true
	}
	return false
}

// serveNext executes the next request of conn, or up to batchSize consecutive writes as one
// transaction. As in package stream, the write after a failed one is retried later.
func (s *server) serveNext(conn *connection, batchSize int) {
	if conn.session.hasEnded {
		conn.requests = nil
		return
	}
	r := conn.requests[0]
	conn.requests = conn.requests[1:]
	if !isBatched(r) {
		s.executeUnbatched(conn, r)
		return
	}
	s.zxid++
	for {
		result := s.executeBatched(conn.session, r)
		if result.Err == nil {
			conn.recordOwnZxid(s.zxid)
			result.ForeignZxid = conn.foreignZxid
		}
		conn.pushEvent(result)
		batchSize--
		if batchSize == 0 || len(conn.requests) == 0 || !isBatched(conn.requests[0]) {
			return
		}
		r = conn.requests[0]
		conn.requests = conn.requests[1:]
		if result.Err != nil {
			conn.requests = append(conn.requests, r)
			return
		}
	}
}

func (s *server) executeUnbatched(conn *connection, serverRequest stream.Request) {
	result := stream.Result{Request: serverRequest}
	var n *znode
	switch r := serverRequest.(type) {
	case *stream.CloseSession:
		conn.session.isClosing = true
		return
	case *stream.SetWatches:
		for _, path := range r.Paths {
			if n := s.nodes[path]; n == nil {
				conn.pushEvent(stream.WatchEvent{Path: path, Type: stream.NodeDeleted})
			} else if n.mzxid > r.Since {
				conn.pushEvent(stream.WatchEvent{Path: path, Type: stream.DataChanged})
			} else {
				conn.dataWatches[path] = true
			}
		}
	case *stream.Multi:
		result = s.executeMulti(conn.session, r)
		if result.Err == nil {
			conn.recordOwnZxid(s.zxid)
		}
	case *stream.GetChildren:
		n, result.Err = s.getReadableZnode(conn.session, r.Dir)
		if n != nil {
			for _, child := range slices.Backward(n.children) { // the server keeps no order
				result.Children = append(result.Children, path.Base(child.path))
			}
			result.Stat = n.getStat()
			conn.childWatches[n.path] = conn.childWatches[n.path] || r.Watch
		}
	case *stream.Exists:
		n = s.nodes[r.Path]
		if n == nil {
			result.Err = stream.ErrNoNode
		} else {
			result.Stat = n.getStat()
		}
	case *stream.GetData:
		n, result.Err = s.getReadableZnode(conn.session, r.Path)
		if n != nil {
			result.Data = n.data
			result.Stat = n.getStat()
			conn.dataWatches[n.path] = conn.dataWatches[n.path] || r.Watch
		}
	}
	conn.pushEvent(result)
}

// executeMulti supports only the transactions that machines send, in which an operation depends
// on an earlier one only through a version, or by deleting the znode that it created.
func (s *server) executeMulti(caller *session, r *stream.Multi) stream.Result {
	s.zxid++
	result := stream.Result{Request: r}
	setCounts := map[string]int32{}
	for i, op := range r.Ops {
		n, err := s.getReadableZnode(caller, op.Path)
		switch op.Kind {
		case stream.OpCreate, stream.OpCreateContainer:
			err = nil
			if s.nodes[op.Path] != nil {
				err = stream.ErrNodeExists
			} else if s.nodes[stream.Parent(op.Path)] == nil {
				err = stream.ErrNoNode
			}
		case stream.OpDelete:
			err = nil
		default:
			if err == nil && op.Version != stream.AnyVersion && op.Version != n.version+setCounts[op.Path] {
				err = stream.ErrBadVersion
			}
			if op.Kind == stream.OpSetData {
				setCounts[op.Path]++
			}
		}
		if err != nil {
			result.Err = err
			result.FailedOpIndex = i
			return result
		}
	}
	for _, op := range r.Ops {
		switch n := s.nodes[op.Path]; op.Kind {
		case stream.OpCreate:
			s.addZnode(&znode{path: op.Path, data: string(op.Data)})
		case stream.OpCreateContainer:
			s.addZnode(&znode{path: op.Path, isContainer: true})
			result.Stat = s.nodes[op.Path].getStat()
		case stream.OpDelete:
			s.removeZnode(n)
		case stream.OpSetData:
			s.checkOwnership(caller, n)
			s.setZnodeData(n, string(op.Data))
		case stream.OpCheck:
		}
	}
	if s.afterMulti != nil {
		s.afterMulti(r)
	}
	return result
}

// checkOwnership fails if n, which the session modifies, belongs to another client or program.
func (s *server) checkOwnership(caller *session, n *znode) {
	if n.isForeign || n.owner != nil && n.owner.client != caller.client {
		s.failf("client %s modified or deleted %s, which it did not create", caller.client.name, abbreviateNames(n.path))
	}
}

func (s *server) executeBatched(caller *session, serverRequest stream.Request) stream.Result {
	result := stream.Result{Request: serverRequest, Zxid: s.zxid}
	switch r := serverRequest.(type) {
	case *stream.Create:
		switch {
		case s.nodes[stream.Ancestor(r.Dir, r.ParentCount)] == nil:
			result.Err = stream.ErrNoNode
		case r.ParentCount > 0 && s.nodes[stream.Ancestor(r.Dir, r.ParentCount-1)] != nil:
			result.Err = stream.ErrNodeExists
		default:
			result.Name = s.createContender(caller, r)
		}
	case *stream.Delete:
		result.FailedOpIndex, result.Err = s.validateDelete(caller, r)
		if result.Err == nil {
			for level := range r.ParentCount + 1 {
				n := s.nodes[stream.Ancestor(r.Path, level)]
				s.checkOwnership(caller, n)
				if level > 0 && !n.isContainer {
					s.failf("client %s deleted the persistent znode %s", caller.client.name, n.path)
				}
				if level > 0 && !caller.client.deletesParents && uint32(n.sequence) <= lockflow.MaxSequence {
					s.failf("client %s deleted the parent %s instead of leaving it to the container sweep", caller.client.name, n.path)
				}
				s.removeZnode(n)
			}
		}
	}
	return result
}

func (s *server) validateDelete(caller *session, r *stream.Delete) (failedOpIndex int, err error) {
	for level := range r.ParentCount + 1 {
		switch n := s.nodes[stream.Ancestor(r.Path, level)]; {
		case n == nil:
			return level, stream.ErrNoNode
		case caller.client.isDeleteDenied:
			return level, stream.ErrPermission
		case level > 0 && n.version != r.ParentVersion:
			return level, stream.ErrBadVersion
		case len(n.children) > min(level, 1):
			return level, stream.ErrNotEmpty
		}
	}
	return 0, nil
}

func (s *server) createContender(owner *session, r *stream.Create) (name string) {
	for level := r.ParentCount - 1; level >= 0; level-- {
		if dir := stream.Ancestor(r.Dir, level); r.Persistent || len(dir) <= len(owner.client.chroot) {
			s.addZnode(&znode{path: dir})
		} else {
			s.addZnode(&znode{path: dir, data: stream.ParentMarker, isContainer: true})
		}
	}
	name = fmt.Sprintf("%s%010d", r.Name, s.nodes[r.Dir].sequence)
	n := &znode{
		path:                 r.Dir + "/" + name,
		data:                 r.Data,
		initialData:          r.Data,
		owner:                owner,
		wasCreatedWithParent: r.ParentCount > 0,
		pathBytes:            len(r.Dir+r.Name) + len("/0000000000"),
	}
	n.Node, _ = contender.Parse(name)
	if siblings := s.nodes[r.Dir].children; len(siblings) > 0 && n.Mode == contender.Shared {
		if last := siblings[len(siblings)-1]; last.owner == owner && last.Mode == contender.Exclusive && last.Role == contender.RoleMultiplexed {
			n.partner = last
		}
	}
	s.contenders[n.path] = n
	s.addZnode(n)
	if r.ParentCount > 0 {
		n.parent.sequence = stream.SecondSequence
	}
	return name
}

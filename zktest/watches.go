package zktest

import (
	"slices"
	"strings"
)

type eventType int32

const (
	nodeCreated eventType = iota + 1
	nodeDeleted
	nodeDataChanged
	nodeChildrenChanged
)

// A watchEvent is a change to the znode at path, which had the given ACL.
type watchEvent struct {
	kind eventType
	path string
	acl  []aclEntry
}

type watchKind int

const (
	dataWatch watchKind = iota // set by exists and getData
	childWatch
	persistentWatch // set by addWatch, like the next
	recursiveWatch
)

// triggeredWatchKinds lists the watches on a path that each type of event fires and removes.
var triggeredWatchKinds = map[eventType][]watchKind{
	nodeCreated:         {dataWatch},
	nodeDeleted:         {dataWatch, childWatch},
	nodeDataChanged:     {dataWatch},
	nodeChildrenChanged: {childWatch},
}

type watchKey struct {
	kind watchKind
	path string
}

// A watchTable holds the connections that have set each watch.
type watchTable map[watchKey]map[*conn]bool

func (w watchTable) add(key watchKey, c *conn) {
	if w[key] == nil {
		w[key] = map[*conn]bool{}
	}
	w[key][c] = true
}

func (w watchTable) removeConn(c *conn) {
	for key, conns := range w {
		delete(conns, c)
		if len(conns) == 0 {
			delete(w, key)
		}
	}
}

// addWatch sets a watch that stays after it has fired. mode is 1 if it is recursive, and
// otherwise 0.
func (c *conn) addWatch(path string, mode int32) ([]any, errorCode) {
	kind, isValid := map[int32]watchKind{0: persistentWatch, 1: recursiveWatch}[mode]
	if !isValid {
		return nil, codeMarshallingError
	}
	c.server.watches.add(watchKey{kind, path}, c)
	return []any{codeOK}, codeOK
}

// watchKindsByType lists the watches that each watcherType of a request selects.
var watchKindsByType = map[int32][]watchKind{
	1: {childWatch},
	2: {dataWatch},
	3: {childWatch, dataWatch, persistentWatch, recursiveWatch},
	4: {persistentWatch},
	5: {recursiveWatch},
}

// checkWatches returns codeNoWatcher unless c has a watch of watcherType on path. The Java
// client sends it to remove one of its watchers.
func (c *conn) checkWatches(path string, watcherType int32) errorCode {
	isSet := func(kind watchKind) bool { return c.server.watches[watchKey{kind, path}][c] }
	if !slices.ContainsFunc(watchKindsByType[watcherType], isSet) {
		return codeNoWatcher
	}
	return codeOK
}

// removeWatches removes watches of c on path.
func (c *conn) removeWatches(path string, watcherType int32) errorCode {
	code := codeNoWatcher
	for _, kind := range watchKindsByType[watcherType] {
		key := watchKey{kind, path}
		if conns := c.server.watches[key]; conns[c] {
			code = codeOK
			if len(conns) == 1 {
				delete(c.server.watches, key)
			}
			delete(conns, c)
		}
	}
	return code
}

// trigger notifies each watching connection once, if it may read the znode, and removes the
// watches that are not persistent. zxid is that of the transaction that caused e.
func (w watchTable) trigger(e watchEvent, zxid int64) {
	notified := map[*conn]bool{}
	notifyWatchers := func(key watchKey) {
		for c := range w[key] {
			if !notified[c] && c.credentials.hasPermission(permRead, e.acl) {
				notified[c] = true
				c.sendNotification(e.kind, e.path, zxid)
			}
		}
	}
	for _, kind := range triggeredWatchKinds[e.kind] {
		notifyWatchers(watchKey{kind, e.path})
		delete(w, watchKey{kind, e.path})
	}
	notifyWatchers(watchKey{persistentWatch, e.path})
	if e.kind == nodeChildrenChanged {
		return
	}
	for path := e.path; path != ""; path = path[:strings.LastIndexByte(path, '/')] {
		notifyWatchers(watchKey{recursiveWatch, path})
	}
	notifyWatchers(watchKey{recursiveWatch, "/"})
}

func (c *conn) sendNotification(kind eventType, path string, zxid int64) {
	const (
		notificationXid    = int32(-1)
		stateSyncConnected = int32(3)
	)
	c.sendFrame(notificationXid, zxid, codeOK, kind, stateSyncConnected, path)
}

// setWatches serves the request with which a client restores its watches after a reconnect. A
// watch whose znode has changed since relativeZxid fires immediately, with no zxid.
func (c *conn) setWatches(d *decoder) {
	const noZxid = -1
	s := c.server
	relativeZxid := d.readInt64()
	dataWatches := d.readStrings()
	existWatches := d.readStrings()
	childWatches := d.readStrings()
	restore := func(key watchKey, change eventType, getLastZxid func(*znode) int64) {
		switch n := s.tree.nodes[key.path]; {
		case n == nil:
			c.sendNotification(nodeDeleted, key.path, noZxid)
		case getLastZxid(n) > relativeZxid:
			c.sendNotification(change, key.path, noZxid)
		default:
			s.watches.add(key, c)
		}
	}
	for _, path := range dataWatches {
		restore(watchKey{dataWatch, path}, nodeDataChanged, func(n *znode) int64 { return n.mzxid })
	}
	for _, path := range existWatches {
		if s.tree.nodes[path] != nil {
			c.sendNotification(nodeCreated, path, noZxid)
		} else {
			s.watches.add(watchKey{dataWatch, path}, c)
		}
	}
	for _, path := range childWatches {
		restore(watchKey{childWatch, path}, nodeChildrenChanged, func(n *znode) int64 { return n.pzxid })
	}
}

// setPersistentWatches serves the fields that setWatches2 adds to setWatches. These watches do
// not fire for the changes that the client has missed.
func (c *conn) setPersistentWatches(d *decoder) {
	for _, kind := range []watchKind{persistentWatch, recursiveWatch} {
		for _, path := range d.readStrings() {
			c.server.watches.add(watchKey{kind, path}, c)
		}
	}
}

package zktest

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The flags of a create. A container is neither ephemeral nor sequential.
const (
	flagEphemeral  = 1
	flagSequential = 2
	flagContainer  = 4
)

// A writeOp is one operation that a client requests, alone or in a multi.
type writeOp struct {
	op      opcode
	path    string
	data    []byte
	acl     []aclEntry
	flags   int32
	version int32
}

func (w writeOp) isEphemeral() bool { return w.flags&flagEphemeral != 0 }

// matchesVersion reports whether w may be applied to a znode with the given version.
func (w writeOp) matchesVersion(version int32) bool { return w.version == -1 || w.version == version }

// A txn changes the tree in place under one zxid, and records how to undo that. Each operation
// is validated in the real server's order, so that a request with two errors gets the same
// code. An operation that fails changes nothing.
type txn struct {
	*dataTree
	timeMillis int64
	undoLog    []func()
	events     []watchEvent
}

func (t *dataTree) beginTxn() *txn {
	t.zxid++
	return &txn{dataTree: t, timeMillis: time.Now().UnixMilli()}
}

func (tx *txn) rollback() {
	for _, undo := range slices.Backward(tx.undoLog) {
		undo()
	}
}

// changesSubtree reports whether tx creates or deletes a znode at or below root, or sets the
// data of one.
func (tx *txn) changesSubtree(root string) bool {
	prefix := strings.TrimSuffix(root, "/") + "/"
	return slices.ContainsFunc(tx.events, func(e watchEvent) bool { return strings.HasPrefix(e.path+"/", prefix) })
}

// applyOp returns the values of the write's result.
func (tx *txn) applyOp(w writeOp, sessionID int64, auth credentials) ([]any, errorCode) {
	switch w.op {
	case opDelete:
		return nil, tx.deleteNode(w, auth)
	case opCheck:
		_, code := tx.getTargetNode(w, auth, permRead)
		return nil, code
	case opSetData:
		return tx.setData(w, auth)
	case opSetACL:
		return tx.setACL(w, auth)
	default:
		return tx.createNode(w, sessionID, auth)
	}
}

func (tx *txn) createNode(w writeOp, sessionID int64, auth credentials) ([]any, errorCode) {
	if w.flags < 0 || w.flags > flagContainer || !hasParent(w.path) {
		return nil, codeBadArguments
	}
	acl, ok := auth.resolveACL(w.acl)
	if !ok {
		return nil, codeInvalidACL
	}
	parentPath, _ := splitPath(w.path)
	parent, code := tx.getNode(parentPath, auth, permCreate)
	if code != codeOK {
		return nil, code
	}
	path := w.path
	if w.flags&flagSequential != 0 {
		path += fmt.Sprintf("%010d", parent.createdChildCount)
	}
	switch {
	case !isValidPath(path):
		return nil, codeBadArguments
	case tx.nodes[path] != nil:
		return nil, codeNodeExists
	case parent.ephemeralOwner != 0:
		return nil, codeNoChildrenForEphemerals
	}

	n := &znode{
		data: w.data, acl: acl, children: map[string]bool{}, isContainer: w.op == opCreateContainer,
		czxid: tx.zxid, mzxid: tx.zxid, pzxid: tx.zxid, ctime: tx.timeMillis, mtime: tx.timeMillis,
	}
	if w.isEphemeral() {
		n.ephemeralOwner = sessionID
	}
	tx.addNode(path, n)
	tx.undoLog = append(tx.undoLog, func() { tx.detachNode(path) })
	tx.events = append(tx.events, watchEvent{nodeCreated, path, acl})
	tx.recordChildChange(parentPath)
	parent.createdChildCount++
	if w.op == opCreate {
		return []any{path}, codeOK
	}
	return []any{path, n.getStat()}, codeOK
}

func (tx *txn) deleteNode(w writeOp, auth credentials) errorCode {
	if !hasParent(w.path) || slices.Contains(builtInPaths, w.path) {
		return codeBadArguments
	}
	parentPath, _ := splitPath(w.path)
	if _, code := tx.getNode(parentPath, auth, permDelete); code != codeOK {
		return code
	}
	switch n := tx.nodes[w.path]; {
	case n == nil:
		return codeNoNode
	case !w.matchesVersion(n.version):
		return codeBadVersion
	case len(n.children) > 0:
		return codeNotEmpty
	}
	tx.removeNode(w.path)
	return codeOK
}

// removeNode deletes a znode that exists and has no children.
func (tx *txn) removeNode(path string) {
	n := tx.nodes[path]
	tx.detachNode(path)
	tx.undoLog = append(tx.undoLog, func() { tx.addNode(path, n) })
	tx.events = append(tx.events, watchEvent{nodeDeleted, path, n.acl})
	parentPath, _ := splitPath(path)
	tx.recordChildChange(parentPath)
}

func (tx *txn) setData(w writeOp, auth credentials) ([]any, errorCode) {
	n, code := tx.getTargetNode(w, auth, permWrite)
	if code != codeOK {
		return nil, code
	}
	tx.saveForRollback(n)
	n.data = w.data
	n.mzxid = tx.zxid
	n.mtime = tx.timeMillis
	n.version++
	tx.events = append(tx.events, watchEvent{nodeDataChanged, w.path, n.acl})
	return n.getStat(), codeOK
}

func (tx *txn) setACL(w writeOp, auth credentials) ([]any, errorCode) {
	acl, ok := auth.resolveACL(w.acl)
	if !ok {
		return nil, codeInvalidACL
	}
	n, code := tx.getTargetNode(w, auth, permAdmin)
	if code != codeOK {
		return nil, code
	}
	tx.saveForRollback(n)
	n.acl = acl
	n.aversion++
	return n.getStat(), codeOK
}

// getTargetNode returns the znode at w.path, if its ACL and its version allow w.
func (tx *txn) getTargetNode(w writeOp, auth credentials, required permission) (*znode, errorCode) {
	if !isValidPath(w.path) {
		return nil, codeBadArguments
	}
	n, code := tx.getNode(w.path, auth, required)
	if code != codeOK {
		return nil, code
	}
	version := n.version
	if w.op == opSetACL {
		version = n.aversion
	}
	if !w.matchesVersion(version) {
		return nil, codeBadVersion
	}
	return n, codeOK
}

func (tx *txn) recordChildChange(path string) {
	n := tx.nodes[path]
	tx.saveForRollback(n)
	n.pzxid = tx.zxid
	tx.events = append(tx.events, watchEvent{nodeChildrenChanged, path, n.acl})
}

// saveForRollback makes a rollback restore the fields of n.
func (tx *txn) saveForRollback(n *znode) {
	before := *n
	tx.undoLog = append(tx.undoLog, func() { *n = before })
}

// hasParent is the preliminary validation of path, before its parent is looked up.
func hasParent(path string) bool {
	return strings.Contains(path, "/") && !strings.Contains(path, "\x00")
}

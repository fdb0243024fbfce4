package zktest

import (
	"slices"
	"strings"
)

// A dataTree holds every znode, by path.
type dataTree struct {
	nodes map[string]*znode
	zxid  int64 // of the latest write, failed ones included
}

type znode struct {
	data              []byte
	acl               []aclEntry
	children          map[string]bool
	isContainer       bool
	ephemeralOwner    int64 // the session id, or 0 if the znode is not ephemeral
	createdChildCount int32 // children ever created: the next sequence number

	czxid, mzxid, pzxid int64
	ctime, mtime        int64
	version, aversion   int32
}

// builtInPaths lists the znodes of a new server, parents first. None can be deleted.
var builtInPaths = []string{"/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"}

func newDataTree() *dataTree {
	t := &dataTree{nodes: map[string]*znode{}}
	for _, path := range builtInPaths {
		t.addNode(path, &znode{data: []byte{}, acl: []aclEntry{{permAll, "world", "anyone"}}, children: map[string]bool{}})
	}
	t.nodes["/zookeeper/config"].acl[0].perms = permRead
	return t
}

func (t *dataTree) addNode(path string, n *znode) {
	t.nodes[path] = n
	if parent, name := splitPath(path); name != "" {
		t.nodes[parent].children[name] = true
	}
}

func (t *dataTree) detachNode(path string) {
	parent, name := splitPath(path)
	delete(t.nodes, path)
	delete(t.nodes[parent].children, name)
}

// getNode returns the znode at path if its ACL grants auth any permission in required.
func (t *dataTree) getNode(path string, auth credentials, required permission) (*znode, errorCode) {
	n := t.nodes[path]
	switch {
	case n == nil:
		return nil, codeNoNode
	case !auth.hasPermission(required, n.acl):
		return nil, codeNoAuth
	}
	return n, codeOK
}

// findPaths returns the sorted paths of the znodes that match.
func (t *dataTree) findPaths(match func(*znode) bool) []string {
	var paths []string
	for path, n := range t.nodes {
		if match(n) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// isEmptyContainer reports whether n is a container that has had a child and has none left.
// ZooKeeper does not delete one that has never had a child.
func (n *znode) isEmptyContainer() bool {
	return n.isContainer && n.createdChildCount > 0 && len(n.children) == 0
}

// getStat returns the fields of the znode's Stat, in wire order.
func (n *znode) getStat() []any {
	childCount := int32(len(n.children))
	deletedChildCount := n.createdChildCount - childCount
	return []any{
		n.czxid, n.mzxid, n.ctime, n.mtime,
		n.version, n.createdChildCount + deletedChildCount, n.aversion,
		n.ephemeralOwner, int32(len(n.data)), childCount, n.pzxid,
	}
}

// splitPath splits path at its last slash. It does not normalize path, so a malformed path has
// a parent that does not exist.
func splitPath(path string) (parent, name string) {
	i := strings.LastIndexByte(path, '/')
	if i == 0 {
		return "/", path[1:]
	}
	return path[:max(i, 0)], path[i+1:]
}

// isValidPath applies the server's rules, which are stricter than most clients'.
func isValidPath(path string) bool {
	if path == "/" {
		return true
	}
	rest, isAbsolute := strings.CutPrefix(path, "/")
	isInvalidSegment := func(s string) bool { return s == "" || s == "." || s == ".." }
	isInvalidRune := func(r rune) bool {
		return r <= 0x1f || 0x7f <= r && r <= 0x9f || 0xd800 <= r && r <= 0xf8ff || r >= 0xfff0
	}
	return isAbsolute && !slices.ContainsFunc(strings.Split(rest, "/"), isInvalidSegment) &&
		!strings.ContainsFunc(path, isInvalidRune)
}

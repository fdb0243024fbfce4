package stream

import "github.com/rxlock/rxlock/stream/internal/wire"

// An ACL grants permissions on the znodes that a client creates.
type ACL = wire.ACL

// DigestACL returns an ACL that grants all permissions to one digest identity, and none to
// others.
func DigestACL(user, password string) []ACL { return wire.DigestACL(user, password) }

// appendOps appends the operations of a Create or a Delete.
func appendOps(ops []Op, r Request, chroot string) []Op {
	switch r := r.(type) {
	case *Create:
		for level := r.ParentCount - 1; level >= 0; level-- {
			if dir := Ancestor(r.Dir, level); r.Persistent || len(dir) <= len(chroot) {
				ops = append(ops, Op{Kind: OpCreate, Path: dir, Data: []byte{}})
			} else {
				ops = append(ops, Op{Kind: OpCreateContainer, Path: dir, Data: []byte(ParentMarker)})
			}
		}
		ops = appendContenderOps(ops, r)
	case *Delete:
		ops = append(ops, Op{Kind: OpDelete, Path: r.Path, Version: AnyVersion})
		for level := range r.ParentCount {
			ops = append(ops, Op{Kind: OpDelete, Path: Ancestor(r.Path, level+1), Version: r.ParentVersion})
		}
	}
	return ops
}

// appendContenderOps appends the operations that create the znode of r. The last one
// reports its path.
//
// If a parent is deleted and created again while a server writes a snapshot, replaying
// the log leaves the children that the snapshot has out of the parent's child list
// (ZooKeeper 3.8.5, 3.9.4 and later). Replaying a child's delete and create links it
// again. That takes a known name, which only the first child of a new parent has.
func appendContenderOps(ops []Op, r *Create) []Op {
	prefix := r.Dir + "/" + r.Name
	if r.ParentCount == 0 {
		return append(ops, Op{Kind: wire.OpCreateEphemeralSequential, Path: prefix, Data: []byte(r.Data)})
	}
	path := prefix + "0000000000"
	return append(ops,
		Op{Kind: wire.OpCreateEphemeral, Path: path, Data: []byte{}},
		Op{Kind: OpDelete, Path: path, Version: AnyVersion},
		Op{Kind: wire.OpCreateEphemeral, Path: path, Data: []byte(r.Data)})
}

// EstimateSize returns an upper bound on the encoded size of a [Multi] of ops, in bytes. One
// that exceeds [MaxMultiBytes] must not be sent.
func (c *Client) EstimateSize(ops []Op) int { return c.aclPolicy.EstimateSize(ops) }

// MaxMultiBytes keeps a transaction well below the 1 MiB at which a server
// closes the connection.
const MaxMultiBytes = 512 << 10

package wire

import (
	"slices"

	"github.com/go-zookeeper/zk"
)

// An Op is one operation of a transaction.
type Op struct {
	Kind    OpKind
	Path    string
	Data    []byte // for the creates and OpSetData
	Version int32  // for OpCheck, OpSetData and OpDelete
}

// An OpKind is the type of an Op.
type OpKind int

// The kinds of operation.
const (
	OpCheck  OpKind = iota
	OpCreate        // a persistent znode
	OpCreateContainer
	OpSetData
	OpDelete
	OpCreateEphemeralSequential // an ephemeral sequential znode
	OpCreateEphemeral           // an ephemeral znode with exactly the given name
	OpCreateUnwritable          // a persistent znode with the ACL of a container
)

// An ACL grants permissions on a znode.
type ACL = zk.ACL

// DigestACL returns an ACL that grants all permissions to one digest identity, and none to
// others.
func DigestACL(user, password string) []ACL { return zk.DigestACL(zk.PermAll, user, password) }

// An ACLPolicy holds the ACLs of the znodes that a client creates.
type ACLPolicy struct {
	nodeACL, containerACL []ACL
	aclBytes              int // an upper bound on the encoded size of either ACL
}

// NewACLPolicy returns the policy for acl. An empty acl grants all permissions to
// world:anyone.
func NewACLPolicy(acl []ACL) *ACLPolicy {
	const authBytes = 512 // the server replaces an "auth" entry with the client's identities
	if len(acl) == 0 {
		acl = zk.WorldACL(zk.PermAll)
	}
	p := &ACLPolicy{nodeACL: acl}
	for _, entry := range acl {
		p.aclBytes += 12 + len(entry.Scheme) + len(entry.ID)
		if entry.Scheme == "auth" {
			p.aclBytes += authBytes
		}
		// The server deletes an empty container, including any data that was written to it. So
		// such a write must fail.
		entry.Perms &^= zk.PermWrite
		if entry.Perms != 0 {
			p.containerACL = append(p.containerACL, entry)
		}
	}
	return p
}

// NodeACL returns the ACL of every znode that is not a container.
func (p *ACLPolicy) NodeACL() []ACL { return p.nodeACL }

// ContainerACL returns NodeACL without the permission to write.
func (p *ACLPolicy) ContainerACL() []ACL { return p.containerACL }

// AllowsWrite reports whether acl lets any identity set a znode's data.
func AllowsWrite(acl []ACL) bool {
	return slices.ContainsFunc(acl, func(entry ACL) bool { return entry.Perms&zk.PermWrite != 0 })
}

// EstimateSize returns an upper bound on the encoded size of ops, in bytes.
func (p *ACLPolicy) EstimateSize(ops []Op) (byteCount int) {
	const headerBytes = 32
	for _, op := range ops {
		byteCount += headerBytes + len(op.Path) + len(op.Data)
		if op.Kind != OpCheck && op.Kind != OpSetData && op.Kind != OpDelete {
			byteCount += p.aclBytes
		}
	}
	return byteCount
}

// encodeOps converts ops to the arguments of [zk.Conn.Multi].
func (p *ACLPolicy) encodeOps(ops []Op) []any {
	requests := make([]any, len(ops))
	for i, op := range ops {
		switch op.Kind {
		case OpCreate:
			requests[i] = &zk.CreateRequest{Path: op.Path, Data: op.Data, Acl: p.nodeACL}
		case OpCreateContainer:
			requests[i] = &zk.CreateRequest{Path: op.Path, Data: op.Data, Acl: p.containerACL, Flags: zk.FlagContainer}
		case OpCreateEphemeralSequential:
			requests[i] = &zk.CreateRequest{Path: op.Path, Data: op.Data, Acl: p.nodeACL, Flags: zk.FlagEphemeralSequential}
		case OpCreateEphemeral:
			requests[i] = &zk.CreateRequest{Path: op.Path, Data: op.Data, Acl: p.nodeACL, Flags: zk.FlagEphemeral}
		case OpCreateUnwritable:
			requests[i] = &zk.CreateRequest{Path: op.Path, Data: op.Data, Acl: p.containerACL}
		case OpDelete:
			requests[i] = &zk.DeleteRequest{Path: op.Path, Version: op.Version}
		case OpSetData:
			requests[i] = &zk.SetDataRequest{Path: op.Path, Data: op.Data, Version: op.Version}
		case OpCheck:
			requests[i] = &zk.CheckVersionRequest{Path: op.Path, Version: op.Version}
		}
	}
	return requests
}

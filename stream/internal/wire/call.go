package wire

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
)

// An OpCode is the type of a request.
type OpCode int32

// The opcodes that a Call can have. OpGetChildren is ZooKeeper's getChildren2.
const (
	OpExists        OpCode = 3
	OpGetData       OpCode = 4
	OpGetACL        OpCode = 6
	OpSetACL        OpCode = 7 // sets the ACL that the client gives its znodes
	OpSync          OpCode = 9
	OpGetChildren   OpCode = 12
	OpMulti         OpCode = 14
	OpRemoveWatches OpCode = 18 // removes the watches of WatcherType
	OpAuth          OpCode = 100
	OpSetWatches    OpCode = 101 // sets a data watch on each of Paths
	OpAddWatch      OpCode = 106 // sets a persistent recursive watch
	OpCloseSession  OpCode = -11 // ends the session
)

// A WatcherType selects the watches on a path that OpRemoveWatches removes.
type WatcherType int32

// The watcher types. Before ZooKeeper 3.9, there is none for a recursive watch alone.
const (
	WatcherTypeData WatcherType = 2 // the watch that OpExists or OpGetData has set
	WatcherTypeAny  WatcherType = 3
)

// A Call is one request.
type Call struct {
	OpCode      OpCode
	Path        string // for OpAuth, the digest credentials
	Watch       bool
	Paths       []string    // for OpSetWatches
	Since       int64       // for OpSetWatches: its relativeZxid
	WatcherType WatcherType // for OpRemoveWatches
	Ops         []Op        // for OpMulti
	OnReply     func(Reply) // runs in reply order, unless the connection fails first

	xid        int32 // sent to the server
	libraryXid int32 // assigned by the library, and restored in the reply
	reply      Reply
	hasReply   atomic.Bool   // reply is set
	finished   chan struct{} // closed when runCall returns
}

// A Reply is the response to a call. The outcome of its Code is never OutcomeUnknown: such a
// code aborts the connection.
type Reply struct {
	Code          Code
	Zxid          int64
	Children      []string // OpGetChildren
	Data          []byte   // OpGetData
	ACL           []ACL    // OpGetACL
	Stat          Stat     // of a read; for OpMulti, of the last container that it created
	CreatedPaths  []string // OpMulti, if it committed: the path that each operation created, if any
	FailedOpIndex int      // OpMulti, if it aborted: the operation that failed, or -1 if unknown
}

// Stat is the part of a znode's metadata that locks use.
type Stat struct {
	Czxid, Pzxid int64     // of its create, and of the last change of its children
	Ctime, Mtime time.Time // by the leader's clock
	Version      int32
	DataLength   int32
	NumChildren  int32
	Cversion     int32 // above 0 once the znode has had a child
	Ephemeral    bool
}

// invoke calls the library's method for c, which returns once it has read the reply. The error
// is meaningful only if the reply's code is OK.
func (c *Call) invoke(library *zk.Conn, policy *ACLPolicy) (err error) {
	var (
		stat     *zk.Stat
		children []string
		data     []byte
		acl      []ACL
	)
	switch c.OpCode {
	case OpExists:
		_, stat, err = library.Exists(c.Path)
	case OpGetData:
		data, stat, err = library.Get(c.Path)
	case OpGetChildren:
		children, stat, err = library.Children(c.Path)
	case OpGetACL:
		acl, stat, err = library.GetACL(c.Path)
	case OpSetACL:
		_, err = library.SetACL(c.Path, policy.nodeACL, -1)
	case OpMulti:
		_, err = library.Multi(policy.encodeOps(c.Ops)...)
	case OpAuth:
		err = library.AddAuth("digest", []byte(c.Path))
	default:
		_, err = library.Sync(c.Path)
	}
	if c.hasReply.Load() && err == nil && stat != nil {
		c.reply.Children = children
		c.reply.Data = data
		c.reply.ACL = acl
		c.reply.Stat = Stat{
			Czxid: stat.Czxid, Pzxid: stat.Pzxid, Ctime: time.UnixMilli(stat.Ctime), Mtime: time.UnixMilli(stat.Mtime),
			Version: stat.Version, DataLength: stat.DataLength, NumChildren: stat.NumChildren, Cversion: stat.Cversion,
			Ephemeral: stat.EphemeralOwner != 0,
		}
	}
	return err
}

// IsRead reports whether c reads a znode, and so is idempotent.
func (c *Call) IsRead() bool {
	return c.OpCode == OpExists || c.OpCode == OpGetData || c.OpCode == OpGetChildren || c.OpCode == OpGetACL
}

// Clone returns the same request as a call that has not been sent.
func (c *Call) Clone() Call {
	return Call{OpCode: c.OpCode, Path: c.Path, Watch: c.Watch, Paths: c.Paths, Since: c.Since, WatcherType: c.WatcherType, Ops: c.Ops}
}

// getLibraryOpCode returns the opcode that invoke makes the library write. The library has no
// method for addWatch, removeWatches or setWatches, and its Close would fail the calls in flight.
// So these four requests are sent to it as a sync, which appendFrame rewrites.
func (c *Call) getLibraryOpCode() OpCode {
	if c.OpCode == OpAddWatch || c.OpCode == OpRemoveWatches || c.OpCode == OpSetWatches || c.OpCode == OpCloseSession {
		return OpSync
	}
	return c.OpCode
}

// appendFrame appends the frame of c to out. body is the request body that the library wrote.
func (c *Call) appendFrame(out, body []byte) []byte {
	const modePersistentRecursive = 1
	switch {
	case c.Watch:
		body[len(body)-1] = 1
	case c.OpCode == OpRemoveWatches:
		body = appendInt32(body[:len(body):len(body)], int32(c.WatcherType))
	case c.OpCode == OpAddWatch:
		body = appendInt32(body[:len(body):len(body)], modePersistentRecursive)
	case c.OpCode == OpSetWatches:
		body = appendInt32(binary.BigEndian.AppendUint64(nil, uint64(c.Since)), int32(len(c.Paths)))
		for _, path := range c.Paths {
			body = append(appendInt32(body, int32(len(path))), path...)
		}
		body = appendInt32(body, 0, 0) // existWatches and childWatches are empty
	case c.OpCode == OpCloseSession:
		body = nil
	}
	return append(appendInt32(out, int32(8+len(body)), c.xid, int32(c.OpCode)), body...)
}

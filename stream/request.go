package stream

import "github.com/rxlock/rxlock/stream/internal/wire"

// A Request is an asynchronous call. It is a pointer, so that the sender can match a [Result]
// to it by identity.
//
// Creates and deletes share transactions, and may overtake other requests. Any other request
// is executed after all that were sent before it, except for a write that is resent because
// its transaction aborted, and a request that the server throttles. Even then, no read
// completes before an earlier Sync or Multi.
//
// A Multi with a [Ticket] is outside that order: any request may overtake it, and it may overtake
// any. Only its Result shows that it has been executed.
type Request interface{ isRequest() }

type (
	// Create creates the ephemeral sequential znode Dir/Name<sequence>. The same transaction
	// creates the last ParentCount levels of Dir: as persistent znodes if they are part of the
	// chroot or Persistent is set, and otherwise as containers with the data [ParentMarker]
	// and no write permission. Under a new Dir the znode has the sequence number 0, and the
	// next one has [SecondSequence].
	Create struct {
		Dir, Name, Data string
		ParentCount     int
		Persistent      bool
	}

	// Delete deletes Path and, in the same transaction, its nearest ParentCount ancestors,
	// which must have the version ParentVersion.
	Delete struct {
		Path          string
		ParentCount   int
		ParentVersion int32
	}

	// GetChildren reads the names of the children of Dir.
	GetChildren struct {
		Dir   string
		Watch bool
	}

	// GetData reads a znode's data and Stat. Its watch is set only if the znode exists.
	GetData struct {
		Path  string
		Watch bool
	}

	// Exists reads a znode's Stat. Its watch is set even if the znode does not exist, and then
	// stays on the server until it fires or [Client.RemoveWatch] is called.
	Exists struct {
		Path  string
		Watch bool
	}

	// GetACL reads whether a znode is writable.
	GetACL struct{ Path string }

	// SetWatches sets a data watch on each of Paths without reading it. For a znode that does
	// not exist, or has changed after the zxid Since, the event precedes the Result. It does
	// not report a znode that the client may not read, whose events the server drops.
	SetWatches struct {
		Paths []string
		Since int64
	}

	// AddWatch sets a persistent recursive watch on Path, which need not exist. It may be sent
	// only by a client from [Client.StartSecondary], while that has a [TreeWatch] of Path. If the
	// server has no such watches, the error matches [errors.ErrUnsupported].
	AddWatch struct{ Path string }

	// Sync waits until the server has caught up with its leader.
	Sync struct{ Path string }

	// Multi executes Ops atomically.
	Multi struct {
		Ops    []Op
		Ticket *Ticket // if not nil, the caller can cancel the request
	}

	// CloseSession closes the session and the connection. It has no Result.
	CloseSession struct{}
)

func (*Create) isRequest()       {}
func (*Delete) isRequest()       {}
func (*GetChildren) isRequest()  {}
func (*GetData) isRequest()      {}
func (*Exists) isRequest()       {}
func (*GetACL) isRequest()       {}
func (*SetWatches) isRequest()   {}
func (*AddWatch) isRequest()     {}
func (*Sync) isRequest()         {}
func (*Multi) isRequest()        {}
func (*CloseSession) isRequest() {}

// An Op is one operation of a [Multi].
type Op = wire.Op

// An OpKind is the type of an Op.
type OpKind = wire.OpKind

// The kinds of operation.
const (
	OpCheck           = wire.OpCheck
	OpCreate          = wire.OpCreate // creates a persistent znode
	OpCreateContainer = wire.OpCreateContainer
	OpCreateEphemeral = wire.OpCreateEphemeral
	OpSetData         = wire.OpSetData
	OpDelete          = wire.OpDelete
)

// AnyVersion matches every version of a znode.
const AnyVersion = -1

// SecondSequence is the sequence number of the second znode under a parent that a [Create] has
// created. It is not 1, since the first znode is created twice.
const SecondSequence = 2

// ParentMarker is the data of every container that rxlock creates.
const ParentMarker = "rxlock"

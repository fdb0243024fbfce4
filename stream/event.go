package stream

import (
	"errors"
	"time"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// An Event is an item of an observable: a [SessionEvent], [LeaseExtended], [WatchEvent] or
// [Result].
type Event interface{ isEvent() }

// A SessionEvent is [Connected], [Disconnected], [Expired] or [Unreachable].
type SessionEvent interface {
	Event
	isSessionEvent()
}

// Connected is the first event of a connection. A write has completed on it, so the server is
// up to date. The writes of earlier connections have normally been committed or rejected, but
// through an observer, or after a timeout on the server, one can commit later.
type Connected struct {
	Connection *Connection
	Server     string
	Timeout    time.Duration // the negotiated session timeout
}

// Disconnected is the last event of a connection. Its writes without a Result may or may not
// have been committed.
type Disconnected struct{ Err error }

// Expired reports that the session and its ephemeral znodes are gone. The next connection
// belongs to a new session.
type Expired struct{}

// Unreachable reports a failure to connect to a server. The client keeps retrying.
type Unreachable struct {
	Err             error // the latest error, where a denial takes precedence over other errors
	AllServersTried bool  // this event ends a round in which every server failed
	Denied          bool  // each failure is one that a retry cannot fix, such as a wrong password
}

// LeaseExtended proves that the session outlives Until by an eighth of its timeout.
type LeaseExtended struct{ Until time.Time }

// WatchEvent reports a change of Path. The watch that has fired is no longer set, unless it is
// that of an [AddWatch].
type WatchEvent struct {
	Path string
	Type WatchEventType
}

// A WatchEventType is the change to a watched znode.
type WatchEventType = wire.WatchEventType

// The types of WatchEvent. [Client.RemoveWatch] emits DataChanged. The watch of an [Exists]
// can also report NodeCreated, which no caller needs to distinguish.
const (
	NodeDeleted     = wire.NodeDeleted
	DataChanged     = wire.NodeDataChanged
	ChildrenChanged = wire.NodeChildrenChanged
)

// A Result is the response to a Request.
type Result struct {
	Request       Request // the pointer that was passed to Send
	Err           error
	FailedOpIndex int    // Delete and Multi: the index of the operation that failed
	Name          string // Create: the name with its sequence number
	Zxid          int64  // Create: the znode's Czxid
	// ForeignZxid, for a Create, bounds the writes of other connections: every transaction
	// after it, up to Zxid, was sent on this connection.
	ForeignZxid int64
	Writable    bool     // GetACL: some identity may set the data
	Children    []string // GetChildren
	Data        string   // GetData
	Stat        Stat     // GetData, Exists, GetACL and GetChildren; Multi: of the container that it created
}

// Stat is the part of a znode's metadata that locks use.
type Stat = wire.Stat

func (Connected) isEvent()     {}
func (Disconnected) isEvent()  {}
func (Expired) isEvent()       {}
func (Unreachable) isEvent()   {}
func (LeaseExtended) isEvent() {}
func (WatchEvent) isEvent()    {}
func (Result) isEvent()        {}

func (Connected) isSessionEvent()    {}
func (Disconnected) isSessionEvent() {}
func (Expired) isSessionEvent()      {}
func (Unreachable) isSessionEvent()  {}

// The errors of a Result with which a healthy server rejects a request.
var (
	ErrNoNode     error = wire.NoNode
	ErrNodeExists error = wire.NodeExists
	ErrNotEmpty   error = wire.NotEmpty
	ErrBadVersion error = wire.BadVersion
	ErrPermission error = wire.NoAuth
	ErrInvalidACL error = wire.InvalidACL
	ErrLimit            = wire.ErrLimit // a hard quota matches it
)

// The errors of a Client.
var (
	ErrClosed      = errors.New("the client is closed")
	ErrCanceled    = errors.New("the request was canceled before it was sent")
	ErrUnreachable = errors.New("cannot reach ZooKeeper")
)

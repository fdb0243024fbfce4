package stream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// A Connection is one connection to one server. It schedules requests, and converts their
// replies into events and lease extensions.
type Connection struct {
	wire              *wire.Conn
	client            *Client
	hasRequestedClose atomic.Bool

	mu            sync.Mutex // guards this group of fields; methods named ...Locked require it
	priorityCalls []*call    // heartbeats and initialization, which bypass the window
	scheduler     fairQueue  // merges the next four fields
	locks         lockLane
	multis        lanesBySize[taskLane] // those with a Ticket
	queries       queryLane
	reads         lanesBySize[readLane]
	isPaused      bool // NextCall returned nil, so wire waits for Resume
	window        window
	lease         lease
	retries       retryQueue
	anchors       anchorState

	// Only reply callbacks access these fields, and they run one at a time.
	ownZxid     int64 // of the last write that this connection committed
	foreignZxid int64 // the highest zxid below ownZxid that may be another connection's
}

// A call is one request on the wire.
type call struct {
	wire.Call
	onResult   func(wire.Reply) // runs in reply order, unless the connection fails first
	proof      proof
	writeCount int
	byteCount  int // the estimated size of the request and its reply
	replySize  replySize

	// NextCall sets these fields.
	windowBytes           int // byteCount, plus the expected size of a large reply
	throttledBarrierCount int // the value in the connection's retryQueue
}

// A replySize says how the window learns the size of the reply to a call.
type replySize uint8

const (
	replySizeCounted   replySize = iota // it is part of byteCount
	replySizeEstimated                  // from earlier replies; for a lock's GetData or GetChildren
	replySizeMeasuring                  // an exists request will add it to byteCount
)

// isEstimatedGetData reports whether c counts towards maxEstimatedGetDataCount.
func (c *call) isEstimatedGetData() bool {
	return c.OpCode == wire.OpGetData && c.replySize == replySizeEstimated
}

// mayHaveLargeReply reports whether the reply to c contains node data or children.
func (c *call) mayHaveLargeReply() bool {
	return c.OpCode == wire.OpGetData || c.OpCode == wire.OpGetChildren
}

// Send queues requests and returns without blocking. Their results appear in [Client.Ordered].
func (conn *Connection) Send(requests ...Request) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	for _, r := range requests {
		conn.enqueueRequestLocked(r)
	}
	conn.resumeLocked()
}

func (conn *Connection) enqueueRequestLocked(request Request) {
	switch r := request.(type) {
	case *Create:
		conn.searchBeforeFirstCreateLocked(r)
		conn.locks.addCreate(r)
		return
	case *Delete:
		conn.locks.deletes = append(conn.locks.deletes, r)
		return
	case *Multi:
		if r.Ticket != nil {
			conn.addTicketLocked(r)
			return
		}
	}
	c := conn.newCall(request, conn.emitResult)
	if c.mayHaveLargeReply() {
		c.replySize = replySizeEstimated
	}
	conn.locks.addCall(c)
}

func (conn *Connection) emitResult(r Result) { conn.client.emit(r) }

// enqueueCalls appends calls to queue, which conn.mu must guard.
func (conn *Connection) enqueueCalls(queue *[]*call, calls ...*call) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	*queue = append(*queue, calls...)
	conn.resumeLocked()
}

// newCall returns the call for r, which must not be a Create or a Delete.
func (conn *Connection) newCall(r Request, deliver func(Result)) *call {
	c := new(call)
	switch r := r.(type) {
	case *GetChildren:
		c.OpCode = wire.OpGetChildren
		c.Path = r.Dir
		c.Watch = r.Watch
	case *GetData:
		c.OpCode = wire.OpGetData
		c.Path = r.Path
		c.Watch = r.Watch
	case *Exists:
		c.OpCode = wire.OpExists
		c.Path = r.Path
		c.Watch = r.Watch
	case *GetACL:
		c.OpCode = wire.OpGetACL
		c.Path = r.Path
	case *SetWatches:
		c.OpCode = wire.OpSetWatches
		c.Path = "/"
		c.Paths = r.Paths
		c.Since = r.Since
	case *AddWatch:
		c.OpCode = wire.OpAddWatch
		c.Path = r.Path
		deliver = explainUnsupportedWatch(deliver)
	case *Sync:
		c.OpCode = wire.OpSync
		c.Path = r.Path
		c.proof = provesLeader
	case *Multi:
		c.OpCode = wire.OpMulti
		c.Ops = r.Ops
		c.proof = provesSession
	case *readBarrier:
		c.OpCode = wire.OpMulti
		c.Ops = r.Ops
		c.proof = provesSession
	case *CloseSession:
		conn.hasRequestedClose.Store(true)
		c.OpCode = wire.OpCloseSession
		c.Path = "/"
		deliver = func(Result) { conn.wire.Abort(wire.ErrSessionExpired) }
	}
	c.byteCount = smallReplyBytes + len(c.Path) + conn.client.EstimateSize(c.Ops)
	for _, path := range c.Paths {
		c.byteCount += len(path)
	}
	c.onResult = func(reply wire.Reply) {
		deliver(Result{
			Request:       r,
			Err:           reply.Code.Err(),
			FailedOpIndex: reply.FailedOpIndex,
			Children:      reply.Children,
			Data:          string(reply.Data),
			Writable:      wire.AllowsWrite(reply.ACL),
			Stat:          reply.Stat,
		})
	}
	return c
}

// Estimated sizes of replies.
const (
	smallReplyBytes = 128 // a reply without node data or children
	childBytes      = 60  // each child in a reply to GetChildren
)

// A connectionHandler implements [wire.Handler] without adding to the exported methods of
// Connection.
type connectionHandler struct{ conn *Connection }

func (h connectionHandler) OnWatchEvent(path string, eventType WatchEventType) {
	h.conn.client.emit(WatchEvent{Path: path, Type: eventType})
}

func (h connectionHandler) NextCall() *wire.Call {
	conn := h.conn
	conn.mu.Lock()
	defer conn.mu.Unlock()
	c := conn.popCallLocked()
	conn.isPaused = c == nil
	if conn.isPaused {
		return nil
	}

	conn.locks.updateInFlightCounts(c, 1)
	c.windowBytes = c.byteCount
	if c.replySize == replySizeEstimated {
		c.windowBytes += conn.window.expectedReadBytes
	}
	c.throttledBarrierCount = conn.retries.throttledBarrierCount
	sentAt := time.Now()
	loadBytes := conn.window.recordSend(c.windowBytes)
	c.OnReply = func(reply wire.Reply) {
		until, isExtended := conn.recordReply(c, &reply, sentAt, loadBytes)
		if isExtended {
			conn.client.emit(LeaseExtended{Until: until})
		}
		isRetried := conn.retryIfThrottled(c, reply.Code)
		if !isRetried {
			c.onResult(reply)
		}
	}
	return &c.Call
}

// recordReply updates the window, the zxids and the lease with the reply to c. If that extends
// the lease, it returns the new deadline.
func (conn *Connection) recordReply(c *call, reply *wire.Reply, sentAt time.Time, loadBytes int) (until time.Time, isExtended bool) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	now := time.Now()
	conn.locks.updateInFlightCounts(c, -1)
	conn.window.recordReply(c.windowBytes, loadBytes, now.Sub(sentAt))
	if c.replySize == replySizeEstimated {
		conn.window.recordReadSize(len(reply.Data) + childBytes*len(reply.Children))
	}
	if reply.Code == wire.OK && (c.OpCode == wire.OpMulti || c.OpCode == wire.OpSetACL) {
		conn.recordOwnZxid(reply.Zxid)
	}
	conn.resumeLocked()
	if reply.Code.Outcome() != wire.OutcomeProcessed {
		return time.Time{}, false
	}
	return conn.lease.recordReply(c.proof, sentAt, now)
}

// recordOwnZxid records the zxid of a write that conn has committed. Zxids are consecutive, so
// a gap after ownZxid is a transaction of another connection.
func (conn *Connection) recordOwnZxid(zxid int64) {
	if zxid != conn.ownZxid+1 {
		conn.foreignZxid = zxid - 1
	}
	conn.ownZxid = zxid
}

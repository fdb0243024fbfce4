package lockflow_test

import (
	"slices"
	"time"

	"github.com/rxlock/rxlock/stream"
)

// This file has the sessions and connections of the model server.

type session struct {
	client            *client
	lastHeartbeatTime time.Time
	isClosing         bool // its close was requested, and takes effect in advanceTime
	hasEnded          bool
}

// A connection is one TCP connection, with its watches and its messages in flight.
type connection struct {
	session              *session
	startZxid            int64            // the server's zxid when it was established
	ownZxid, foreignZxid int64            // as in package stream
	requests             []stream.Request // sent and not yet served
	events               []stream.Event   // sent and not yet delivered
	dataWatches          map[string]bool
	childWatches         map[string]bool
	isClosed             bool
}

func newConnection() *connection {
	return &connection{dataWatches: map[string]bool{}, childWatches: map[string]bool{}}
}

func (conn *connection) pushEvent(e stream.Event) {
	if !conn.isClosed {
		conn.events = append(conn.events, e)
	}
}

func (conn *connection) recordOwnZxid(zxid int64) {
	if zxid > conn.ownZxid+1 {
		conn.foreignZxid = zxid - 1
	}
	conn.ownZxid = zxid
}

// moveBatchedWritesFirst moves the batched writes in flight ahead of the other requests, as
// package stream may.
func (conn *connection) moveBatchedWritesFirst() {
	rest := slices.DeleteFunc(slices.Clone(conn.requests), isBatched)
	conn.requests = append(slices.DeleteFunc(conn.requests, func(r stream.Request) bool { return !isBatched(r) }), rest...)
}

// reorderCommit moves the last commit to the index that pickIndex returns, as package stream may.
// For the index len(conn.requests), its caller cancels it instead.
func (conn *connection) reorderCommit(pickIndex func(count int) int) {
	for i, r := range slices.Backward(conn.requests) {
		if multi, ok := r.(*stream.Multi); ok && multi.Ops[len(multi.Ops)-1].Path == statePath {
			index := pickIndex(len(conn.requests) + 1)
			conn.requests = slices.Delete(conn.requests, i, i+1)
			if index > len(conn.requests) {
				conn.pushEvent(stream.Result{Request: r, Err: stream.ErrCanceled, FailedOpIndex: -1})
			} else {
				conn.requests = slices.Insert(conn.requests, index, r)
			}
			return
		}
	}
}

// endSession closes the connections of a session and deletes its ephemeral znodes. isExternal
// means that the session was terminated before its lease expired.
func (s *server) endSession(target *session, isExternal bool) {
	target.hasEnded = true
	for _, conn := range s.connections {
		if conn.session == target {
			conn.close()
		}
	}
	s.zxid++
	for _, n := range s.listZnodes() {
		if n.owner == target {
			n.wasDeletedExternally = isExternal
			s.removeZnode(n)
		}
	}
}

// close appends Disconnected to the events in flight, and drops any later event.
func (conn *connection) close() {
	conn.pushEvent(stream.Disconnected{})
	conn.isClosed = true
}

// retryFirstWrite delays the first request if it is a create or a delete, as if another write had
// aborted its transaction.
func (conn *connection) retryFirstWrite() {
	if first := conn.requests[0]; isBatched(first) {
		conn.requests = append(conn.requests[1:], first)
	}
}

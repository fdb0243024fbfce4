package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/rxlock/rxlock/internal/latch"
)

const (
	requestHeaderBytes = 12 // length, xid and opcode
	replyHeaderBytes   = 20 // length, xid, zxid and code
	maxReplyBytes      = 64 << 20
	bufferBytes        = 32 << 10

	notificationXid        = -1
	opPing          OpCode = 11
)

// A virtualConn is the net.Conn that the library reads and writes instead of the socket.
//
//   - It replays the ConnectResponse of the completed handshake. The library's own handshake
//     cannot be cancelled, and does not expose the negotiated session timeout.
//   - It hides socket errors until the library is closed. The library would otherwise
//     reconnect, and send queued calls on another session.
//   - It hides watches. The library would keep a channel for each call, and cannot
//     remove one.
type virtualConn struct {
	net.Conn
	conn   *Conn
	closed latch.Latch // fires when the library closes the connection

	writeMu           sync.Mutex   // guards the next three fields
	hasConnectRequest bool         // the library has written its ConnectRequest, which is discarded
	partialFrame      bytes.Buffer // written by the library, and not yet a complete frame
	writeBuffer       []byte       // frames that are not yet written to the socket

	reader   *bufio.Reader
	frame    []byte // the last frame from the server
	unread   []byte // what the next Read returns
	lastCall *Call  // the call whose reply the library read last
}

func (v *virtualConn) Write(p []byte) (int, error) {
	v.writeMu.Lock()
	defer v.writeMu.Unlock()
	v.partialFrame.Write(p)
	for v.partialFrame.Len() >= requestHeaderBytes {
		size := max(4+int(readInt32At(v.partialFrame.Bytes(), 0)), requestHeaderBytes)
		if v.partialFrame.Len() < size {
			break
		}
		frame := v.partialFrame.Next(size)
		if err := v.forwardFrame(frame); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// forwardFrame sends one complete frame of the library to the server. Consecutive frames are
// buffered, so that they share a system call.
func (v *virtualConn) forwardFrame(frame []byte) error {
	c := v.conn
	xid := readInt32At(frame, 4)
	opCode := OpCode(readInt32At(frame, 8))
	switch {
	case !v.hasConnectRequest:
		v.hasConnectRequest = true
		return nil
	case opCode == OpCloseSession:
		_ = v.Close()
		return net.ErrClosed
	case c.ctx.Err() != nil:
		return nil
	case opCode == opPing:
		v.writeBuffer = append(v.writeBuffer, frame...)
	default:
		call, err := c.markWritten(xid, opCode)
		if err != nil {
			c.Abort(err)
			return nil
		}
		v.writeBuffer = call.appendFrame(v.writeBuffer, frame[requestHeaderBytes:])
		next := c.handler.NextCall()
		if next != nil {
			c.StartGoroutine(func() { c.runCall(next) })
			if len(v.writeBuffer) < bufferBytes {
				return nil
			}
		}
	}
	if _, err := c.socket.Write(v.writeBuffer); err != nil {
		c.Abort(err)
	}
	v.writeBuffer = v.writeBuffer[:0]
	return nil
}

func (v *virtualConn) Read(p []byte) (int, error) {
	for len(v.unread) == 0 {
		if err := v.receiveFrame(); err != nil {
			v.conn.Abort(err)
			<-v.closed.Done()
			return 0, err
		}
	}
	n := copy(p, v.unread)
	v.unread = v.unread[n:]
	return n, nil
}

// receiveFrame reads one frame from the server, and sets unread to the bytes that the library
// must read, if any.
func (v *virtualConn) receiveFrame() (err error) {
	c := v.conn
	v.frame, err = readFrame(v.reader, v.frame, replyHeaderBytes-4, maxReplyBytes)
	if v.lastCall != nil {
		select {
		case <-v.lastCall.finished:
		case <-c.ctx.Done():
		}
		v.lastCall = nil
	}
	if err != nil {
		return err
	}
	if c.ctx.Err() != nil {
		return net.ErrClosed // a reply may have been dropped, so later frames are invalid
	}

	d := decoder{remaining: v.frame[4:]}
	xid := d.readInt32()
	zxid := d.readInt64()
	code := Code(d.readInt32())
	if xid == notificationXid {
		return c.deliverWatchEvent(&d)
	}
	if code.Outcome() == OutcomeUnknown {
		return code
	}
	if xid < 0 {
		return nil // the reply to a ping
	}
	call, err := c.popInFlight(xid)
	if err != nil {
		return err
	}
	call.reply = Reply{Code: code, Zxid: zxid, FailedOpIndex: -1}
	if call.OpCode == OpMulti && (code == OK || len(d.remaining) > 0) {
		d.readMultiResponse(&call.reply, len(call.Ops))
		if call.reply.Code.Outcome() == OutcomeUnknown {
			return call.reply.Code
		}
	}
	if d.err == nil {
		v.passReplyToLibrary(call)
	}
	return d.err
}

// deliverWatchEvent decodes the body of a notification, and passes it to the handler if it reports
// a change of a znode. Other notifications, such as those of the session's state, have no path.
func (c *Conn) deliverWatchEvent(d *decoder) error {
	event := WatchEventType(d.readInt32())
	d.readInt32() // the keeper state
	path := string(d.readBuffer())
	if d.err != nil || event < NodeCreated || event > NodeChildrenChanged {
		return d.err
	}
	if !strings.HasPrefix(path, "/") {
		return errMalformedResponse
	}
	c.handler.OnWatchEvent(path, event)
	return nil
}

// passReplyToLibrary makes the reply to a read available to the library. The reply to any
// other call is decoded already, so the library gets only an error code, which makes its
// method return.
func (v *virtualConn) passReplyToLibrary(call *Call) {
	if !call.IsRead() {
		code := NoNode
		v.frame = appendInt32(v.frame[:0], replyHeaderBytes-4, 0, 0, 0, int32(code))
	}
	binary.BigEndian.PutUint32(v.frame[4:], uint32(call.libraryXid))
	call.hasReply.Store(true)
	v.lastCall = call
	v.unread = v.frame
}

// Close is called by the library when it is closed, and when it cannot decode a frame.
func (v *virtualConn) Close() error {
	v.conn.Abort(errors.New("go-zookeeper/zk closed the connection"))
	v.closed.Fire(nil)
	return nil
}

// The heartbeat detects an unresponsive server, so the library's deadlines are ignored.
func (*virtualConn) SetDeadline(time.Time) error      { return nil }
func (*virtualConn) SetReadDeadline(time.Time) error  { return nil }
func (*virtualConn) SetWriteDeadline(time.Time) error { return nil }

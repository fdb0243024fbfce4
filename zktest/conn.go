package zktest

import (
	"bufio"
	"net"
	"slices"
	"sync"
	"time"
)

// These limits bound the resources of a client that does not send or does not read.
const (
	handshakeTimeout    = 10 * time.Second // as on a real server
	writeTimeout        = maxSessionTimeout
	maxWriteBufferBytes = 4 << 20 // above that, readLoop pauses
)

// A conn is the server's side of one connection. Watches and credentials belong
// to it, not to its session, so a client must send both again on a new one.
type conn struct {
	server        *Server
	socket        net.Conn
	stateChanged  *sync.Cond // signals readLoop and writeLoop that the state has changed
	session       *session   // the session that the handshake requested or created
	isEstablished bool       // the handshake has been accepted
	credentials   credentials
	pendingFrames [][]byte // received frames, which accumulate during a partition
	writeBuffer   []byte
	isClosing     bool // no more requests are served; the socket closes once writeBuffer is sent
	isReadClosed  bool // readLoop has ended
}

func (c *conn) readLoop() {
	s := c.server
	r := bufio.NewReader(c.socket)
	_ = c.socket.SetReadDeadline(time.Now().Add(handshakeTimeout))
	frame, err := readFrame(r)
	_ = c.socket.SetReadDeadline(time.Time{})
	for err == nil {
		c.receiveFrame(frame)
		frame, err = readFrame(r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.isReadClosed = true
	c.closeAfterFlush()
}

// receiveFrame serves or queues frame, and then waits until writeBuffer is within its limit.
func (c *conn) receiveFrame(frame []byte) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	if c.isClosing {
		return
	}
	c.pendingFrames = append(c.pendingFrames, frame)
	c.processFrames()
	for len(c.writeBuffer) > maxWriteBufferBytes && !c.isClosing {
		c.stateChanged.Wait()
	}
}

// processFrames serves pendingFrames in order, until c is partitioned.
func (c *conn) processFrames() {
	for len(c.pendingFrames) > 0 && !c.isClosing {
		frame := c.pendingFrames[0]
		c.identifyClient(frame)
		if c.isPartitioned() {
			return
		}
		c.pendingFrames = c.pendingFrames[1:]
		d := &decoder{remaining: frame}
		if c.isEstablished {
			c.serveRequest(d)
		} else {
			c.serveHandshake(d)
		}
	}
}

// writeLoop is separate from readLoop so that a client that does not read cannot block the
// server.
func (c *conn) writeLoop() {
	for isLast := false; !isLast; {
		var out []byte
		out, isLast = c.waitForOutput()
		_ = c.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
		if _, err := c.socket.Write(out); err != nil {
			break
		}
	}
	c.socket.Close()

	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	c.closeAfterFlush()
	s.conns = slices.DeleteFunc(s.conns, func(other *conn) bool { return other == c })
}

// waitForOutput waits until there is data to send or the connection must close. A partition
// delays both.
func (c *conn) waitForOutput() (out []byte, isLast bool) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	for {
		if !c.isPartitioned() && (c.isClosing || len(c.writeBuffer) > 0) {
			out = c.writeBuffer
			c.writeBuffer = nil
			c.stateChanged.Broadcast()
			return out, c.isClosing
		}
		if c.isReadClosed {
			return nil, true
		}
		c.stateChanged.Wait()
	}
}

// sendFrame queues one frame that contains values.
func (c *conn) sendFrame(values ...any) {
	c.writeBuffer = appendValues(c.writeBuffer, appendValues(nil, values...))
	c.stateChanged.Broadcast()
}

// closeAfterFlush removes the watches of c, and closes the connection once writeBuffer is
// sent.
func (c *conn) closeAfterFlush() {
	if !c.isClosing {
		c.isClosing = true
		c.server.watches.removeConn(c)
	}
	c.stateChanged.Broadcast()
}

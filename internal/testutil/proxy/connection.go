package proxy

import (
	"io"
	"net"
	"sync"
)

const bufferSize = 32 << 10

// A connection is one client socket and the corresponding socket to the server.
type connection struct {
	proxy          *Proxy
	id             int
	client, server net.Conn

	opsByXid map[int32]Op // the opcodes of outstanding requests by xid; guarded by proxy.hookMu

	// Guarded by proxy.mu.
	isStalled [2]bool // by Direction
	isClosed  bool
}

// run forwards both directions until c is closed.
func (c *connection) run() {
	var goroutines sync.WaitGroup
	goroutines.Go(func() { c.forwardDirection(Requests, c.server, c.client) })
	replies := io.Reader(c.server)
	if c.proxy.roundTrip > 0 {
		delayed := newDelayReader(c.proxy.roundTrip)
		goroutines.Go(func() { delayed.readSource(c.server) })
		replies = delayed
	}
	c.forwardDirection(Replies, c.client, replies)
	goroutines.Wait()
}

// forwardDirection copies src to dst until reading fails, and then closes c. It keeps reading after
// a failed write: the other direction will detect that socket's closure, and may have blocked data
// to deliver first.
func (c *connection) forwardDirection(d Direction, dst io.Writer, src io.Reader) {
	var limiter rateLimiter
	forward := func(data []byte) {
		for len(data) > 0 && c.waitUntilUnblocked(d) {
			n := limiter.waitForBytes(len(data), int(c.proxy.bandwidth.Load()))
			_, _ = dst.Write(data[:n])
			data = data[n:]
		}
	}
	if c.proxy.isFramed {
		c.readFrames(d, src, forward)
	} else {
		readChunks(src, forward)
	}
	c.waitUntilUnblocked(d)
	c.close(false)
	_, _ = io.Copy(io.Discard, src) // a delayReader must be read until EOF
}

// readChunks calls handleChunk with each chunk of src. The slice is valid only during the call.
func readChunks(src io.Reader, handleChunk func([]byte)) {
	buf := make([]byte, bufferSize)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			handleChunk(buf[:n])
		}
		if err != nil {
			return
		}
	}
}

// waitUntilUnblocked waits while direction d is blocked or stalled, and reports whether c is open.
func (c *connection) waitUntilUnblocked(d Direction) bool {
	p := c.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	for !c.isClosed && (p.isBlocked[d] || c.isStalled[d]) {
		p.stateChanged.Wait()
	}
	return !c.isClosed
}

func (c *connection) setStalled(d Direction, isStalled bool) {
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	c.isStalled[d] = isStalled
}

func (c *connection) close(shouldReset bool) {
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	c.closeLocked(shouldReset)
}

func (c *connection) closeLocked(shouldReset bool) {
	c.isClosed = true
	delete(c.proxy.connections, c)
	for _, socket := range []net.Conn{c.client, c.server} {
		if shouldReset {
			resetSocket(socket)
		} else {
			socket.Close()
		}
	}
	c.proxy.stateChanged.Broadcast()
}

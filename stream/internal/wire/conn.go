package wire

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
)

// MaxRequestBytes bounds a request. The server closes the connection on one of 1 MiB.
const MaxRequestBytes = 640 << 10

// A Handler supplies the calls of a Conn, and receives its watch events.
type Handler interface {
	// NextCall returns the next call to send. After it returns nil, it is not called again
	// until [Conn.Resume].
	NextCall() *Call
	// OnWatchEvent and each Call.OnReply run one at a time, in the order of the server's
	// frames. path is absolute.
	OnWatchEvent(path string, event WatchEventType)
}

// A WatchEventType is the change to a watched znode.
type WatchEventType int32

// The types of watch event.
const (
	NodeCreated WatchEventType = iota + 1
	NodeDeleted
	NodeDataChanged
	NodeChildrenChanged
)

// A Conn turns the blocking calls of the library into an ordered pipeline. Each call runs in
// its own goroutine. The next call starts once the library has written the frame of the
// previous one, and no frame is processed before the previous OnReply has returned.
type Conn struct {
	session     *Session
	policy      *ACLPolicy
	handler     Handler
	socket      net.Conn // with TLS, if any
	closeSocket func()   // closes the TCP connection, without a TLS alert that could block

	library        *zk.Conn
	libraryEvents  <-chan zk.Event // closed when the library has stopped
	callGoroutines sync.WaitGroup  // the goroutines of calls
	ctx            context.Context // its cause is why the connection ended
	lastReadTime   atomic.Pointer[time.Time]

	mu            sync.Mutex
	cancel        context.CancelCauseFunc
	unwrittenCall *Call   // passed to the library, which has not yet written its frame
	inFlight      []*Call // written and without a reply, oldest first
}

// Open takes ownership of socket, on which the handshake of session has completed. It does not
// call handler.NextCall before [Conn.Resume].
func Open(socket net.Conn, closeSocket func(), session *Session, policy *ACLPolicy, handler Handler) (*Conn, error) {
	c := &Conn{session: session, policy: policy, handler: handler, socket: socket, closeSocket: sync.OnceFunc(closeSocket)}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.lastReadTime.Store(new(time.Time))
	virtual := &virtualConn{Conn: socket, conn: c, unread: session.connectResponse}
	virtual.reader = bufio.NewReaderSize(timestampingReader{c}, bufferBytes)
	var err error
	// The address is never dialled. It is a literal, so it is not looked up either.
	c.library, c.libraryEvents, err = zk.Connect([]string{"127.0.0.1"}, session.Timeout,
		zk.WithDialer(func(string, string, time.Duration) (net.Conn, error) { return virtual, nil }),
		zk.WithMaxConnBufferSize(MaxRequestBytes),
		zk.WithLogger(log.New(io.Discard, "", 0)))
	return c, err
}

// Resume makes c call Handler.NextCall again. That runs in another goroutine, so that a transaction
// includes the requests that are queued in the meantime.
func (c *Conn) Resume() {
	c.StartGoroutine(func() {
		runtime.Gosched() // a new goroutine would run before callers that are about to queue theirs
		call := c.handler.NextCall()
		if call != nil {
			c.runCall(call)
		}
	})
}

// StartGoroutine runs f in a goroutine that Close waits for, unless the connection has ended.
func (c *Conn) StartGoroutine(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.callGoroutines.Go(f)
	}
}

// runCall passes call to the library, waits for its reply and calls OnReply.
func (c *Conn) runCall(call *Call) {
	call.finished = make(chan struct{})
	defer close(call.finished)
	c.mu.Lock()
	c.unwrittenCall = call
	c.mu.Unlock()

	err := call.invoke(c.library, c.policy)
	switch {
	case !call.hasReply.Load():
		c.Abort(fmt.Errorf("go-zookeeper/zk returned from a request with opcode %d before its reply: %w", call.OpCode, err))
	case err != nil && call.IsRead() && call.reply.Code == OK:
		c.Abort(fmt.Errorf("%w: %w", errMalformedResponse, err))
	default:
		call.OnReply(call.reply)
	}
}

// markWritten assigns an xid to the call whose frame the library has just written, and moves
// it to inFlight.
func (c *Conn) markWritten(libraryXid int32, opCode OpCode) (*Call, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := c.unwrittenCall
	if call == nil || call.getLibraryOpCode() != opCode {
		return nil, fmt.Errorf("this version of go-zookeeper/zk sent an unexpected request, with opcode %d", opCode)
	}
	call.xid = c.session.allocateXid()
	call.libraryXid = libraryXid
	c.unwrittenCall = nil
	c.inFlight = append(c.inFlight, call)
	return call, nil
}

// popInFlight removes and returns the oldest call in flight, which must have the given xid.
func (c *Conn) popInFlight(xid int32) (*Call, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.inFlight) == 0 {
		return nil, fmt.Errorf("unexpected response xid %d, with no request in flight", xid)
	}
	call := c.inFlight[0]
	if call.xid != xid {
		return nil, fmt.Errorf("unexpected response xid %d, expected %d", xid, call.xid)
	}
	c.inFlight[0] = nil
	c.inFlight = c.inFlight[1:]
	return call, nil
}

// A timestampingReader reads the socket, and records the time of each read in lastReadTime.
type timestampingReader struct{ *Conn }

func (r timestampingReader) Read(p []byte) (int, error) {
	n, err := r.socket.Read(p)
	now := time.Now()
	r.lastReadTime.Store(&now)
	return n, err
}

// LastReadTime returns when the last read of the socket returned.
func (c *Conn) LastReadTime() time.Time { return *c.lastReadTime.Load() }

// Done returns a channel that is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Abort ends the connection. Only the first cause is recorded.
func (c *Conn) Abort(cause error) {
	c.mu.Lock()
	c.cancel(cause)
	c.mu.Unlock()
	c.closeSocket() // outside mu: a custom net.Conn may be slow to close, and must not block Resume
}

// Close aborts the connection, and waits until no callback is running or can start. It returns
// the first cause that was recorded.
func (c *Conn) Close(cause error) error {
	c.Abort(cause)
	c.library.Close()
	for range c.libraryEvents { // drains the channel
	}
	c.callGoroutines.Wait()
	return context.Cause(c.ctx)
}

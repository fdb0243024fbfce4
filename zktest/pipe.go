package zktest

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A pipe is one end of a connection in memory. Unlike with [net.Pipe], a write
// never waits for the reader. A read waits on a [sync.Cond], which lets the
// clock of a synctest bubble advance.
type pipe struct {
	changed *sync.Cond // shared by both ends; its lock guards them both
	peer    *pipe

	unread                      bytes.Buffer
	isClosed                    bool
	readDeadline, writeDeadline time.Time
}

func newPipe() (a, b *pipe) {
	changed := sync.NewCond(new(sync.Mutex))
	a = &pipe{changed: changed}
	b = &pipe{changed: changed}
	a.peer = b
	b.peer = a
	return a, b
}

func (p *pipe) Read(b []byte) (int, error) {
	p.changed.L.Lock()
	defer p.changed.L.Unlock()
	for {
		switch {
		case p.isClosed:
			return 0, net.ErrClosed
		case isDeadlineExceeded(p.readDeadline):
			return 0, os.ErrDeadlineExceeded
		case p.unread.Len() > 0 || len(b) == 0:
			return p.unread.Read(b)
		case p.peer.isClosed:
			return 0, io.EOF
		}
		p.waitLocked()
	}
}

// waitLocked returns at the next change, or at the read deadline.
func (p *pipe) waitLocked() {
	if !p.readDeadline.IsZero() {
		timer := time.AfterFunc(time.Until(p.readDeadline), func() { p.update(func() {}) })
		defer timer.Stop()
	}
	p.changed.Wait()
}

func (p *pipe) Write(b []byte) (n int, err error) {
	p.update(func() {
		switch {
		case p.isClosed:
			err = net.ErrClosed
		case isDeadlineExceeded(p.writeDeadline):
			err = os.ErrDeadlineExceeded
		case p.peer.isClosed:
			err = io.ErrClosedPipe
		default:
			n, err = p.peer.unread.Write(b)
		}
	})
	return n, err
}

func (p *pipe) Close() error {
	p.update(func() { p.isClosed = true })
	return nil
}

func (p *pipe) SetDeadline(t time.Time) error {
	p.update(func() {
		p.readDeadline = t
		p.writeDeadline = t
	})
	return nil
}

func (p *pipe) SetReadDeadline(t time.Time) error {
	p.update(func() { p.readDeadline = t })
	return nil
}

func (p *pipe) SetWriteDeadline(t time.Time) error {
	p.update(func() { p.writeDeadline = t })
	return nil
}

func (*pipe) LocalAddr() net.Addr  { return pipeAddr{} }
func (*pipe) RemoteAddr() net.Addr { return pipeAddr{} }

// update calls change with the lock held, and wakes the blocked readers.
func (p *pipe) update(change func()) {
	p.changed.L.Lock()
	defer p.changed.L.Unlock()
	change()
	p.changed.Broadcast()
}

func isDeadlineExceeded(deadline time.Time) bool {
	return !deadline.IsZero() && !time.Now().Before(deadline)
}

type pipeAddr struct{}

func (pipeAddr) Network() string { return "memory" }
func (pipeAddr) String() string  { return "zktest" }

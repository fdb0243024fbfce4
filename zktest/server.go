// Package zktest is a ZooKeeper server for tests and examples. It is standalone and in memory,
// implements the real wire protocol, and can inject faults: disconnections, partitions,
// session expiry, dropped replies and restarts.
//
//	srv := zktest.Start(t)
//	client, err := rxlock.Connect(ctx, srv.Addr(),
//		rxlock.WithDialer(srv.Dial), rxlock.WithIdentity("worker"))
//	...
//	srv.Expire("worker")
//
// The same code works inside a [testing/synctest] bubble, where time is simulated. Start the
// server and its clients in the same bubble.
//
// The server follows ZooKeeper 3.9. It grants session timeouts from 100 ms to 40 s, and treats
// every client's address as 127.0.0.1. It has no storage, TLS, quotas or TTL nodes. It stores ACL
// entries of the scheme "sasl", but has no SASL authentication, so they match no client.
package zktest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"
)

// bubbleAddr is the placeholder address of a server that has no listener.
const bubbleAddr = "zktest.invalid:2181"

const acceptRetryDelay = 50 * time.Millisecond

// A Server is a running ZooKeeper server. It is safe for concurrent use.
type Server struct {
	listener     net.Listener // nil in a synctest bubble
	startedAt    time.Time
	reportMisuse func(message string) // fails the caller's test, or panics
	goroutines   sync.WaitGroup

	mu               sync.Mutex // guards the fields below, and every conn and session
	isClosed         bool
	tree             *dataTree
	watches          watchTable
	conns            []*conn // oldest first
	sessions         map[int64]*session
	lastSessionID    int64
	closedSessionIDs []int64        // oldest first
	replyDrops       []replyDrop    // oldest first
	partitionCounts  map[string]int // the number of active partitions, by identity
	sweepTimer       *time.Timer    // nil while no container sweep is scheduled
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s, err := New()
	if err != nil {
		t.Fatal(err)
	}
	s.reportMisuse = func(message string) { t.Error(message) }
	t.Cleanup(func() { s.Close() })
	return s
}

// New runs a server on a free loopback port until [Server.Close].
func New() (*Server, error) {
	if isInBubble() {
		// A goroutine waiting on a real socket would stop the bubble's clock.
		return newServer(), nil
	}
	return Listen("127.0.0.1:0")
}

// Listen runs a server on a TCP address, as [net.Listen] defines it, until [Server.Close]. It
// must not be called in a synctest bubble.
func Listen(address string) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("zktest: %w", err)
	}
	s := newServer()
	s.listener = listener
	s.goroutines.Go(s.acceptLoop)
	return s, nil
}

func newServer() *Server {
	return &Server{
		startedAt:       time.Now(),
		reportMisuse:    func(message string) { panic(message) },
		tree:            newDataTree(),
		watches:         watchTable{},
		sessions:        map[int64]*session{},
		lastSessionID:   getInitialSessionID(),
		partitionCounts: map[string]int{},
	}
}

// isInBubble reports whether the caller runs under testing/synctest, whose clock is the only
// one without a monotonic reading.
func isInBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores the monotonic reading.
}

// Addr returns the server's host and port. In a synctest bubble it is a placeholder, and only
// [Server.Dial] reaches the server.
func (s *Server) Addr() string {
	if s.listener == nil {
		return bubbleAddr
	}
	return s.listener.Addr().String()
}

// Dial connects to the server in memory, and ignores the network and address. It has the
// signature of [net.Dialer.DialContext].
func (s *Server) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	client, server := newPipe()
	if err := s.serveConn(server); err != nil {
		return nil, err
	}
	return client, nil
}

// Close closes every connection and waits for the server to stop. It is idempotent.
func (s *Server) Close() error {
	defer s.goroutines.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed {
		return nil
	}
	s.isClosed = true
	for _, c := range s.conns {
		c.socket.Close()
		c.closeAfterFlush()
	}
	for _, sess := range s.sessions {
		sess.expiryTimer.Stop()
	}
	if s.sweepTimer != nil {
		s.sweepTimer.Stop()
	}
	if s.listener == nil {
		return nil
	}
	return s.listener.Close()
}

func (s *Server) acceptLoop() {
	for {
		socket, err := s.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // the process may be out of file descriptors until a connection closes
			time.Sleep(acceptRetryDelay)
		default:
			_ = s.serveConn(socket) // it fails only after Close
		}
	}
}

// serveConn takes ownership of socket.
func (s *Server) serveConn(socket net.Conn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed {
		socket.Close()
		return fmt.Errorf("zktest: the server has stopped: %w", net.ErrClosed)
	}
	c := &conn{server: s, socket: socket, stateChanged: sync.NewCond(&s.mu)}
	s.conns = append(s.conns, c)
	s.goroutines.Go(c.readLoop)
	s.goroutines.Go(c.writeLoop)
	return nil
}

// afterFunc runs f with s.mu held after delay, unless the server is closed by then.
func (s *Server) afterFunc(delay time.Duration, f func()) *time.Timer {
	return time.AfterFunc(delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.isClosed {
			f()
		}
	})
}

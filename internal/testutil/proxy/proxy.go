// Package proxy is a TCP proxy on loopback that injects faults and latency
// between a client and a server.
//
// Faults are cumulative and remain until [Proxy.ClearFaults]. They apply to bytes, so they work
// with any protocol. A proxy created [WithFrames] also parses ZooKeeper's framing, and can inject a
// fault at one request or reply: see [Proxy.Intercept].
package proxy

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Direction is one half of a connection.
type Direction int

// The two directions.
const (
	Requests Direction = iota // from the client to the server
	Replies                   // from the server to the client
)

func (d Direction) String() string {
	if d == Requests {
		return "request"
	}
	return "reply"
}

// An Option configures a Proxy.
type Option func(*Proxy)

// WithRoundTrip adds d to every round trip, without limiting throughput. The whole delay is applied
// to replies, which clients cannot distinguish from an even split and which needs one timer instead
// of two.
func WithRoundTrip(d time.Duration) Option { return func(p *Proxy) { p.roundTrip = d } }

// WithFrames declares that connections carry ZooKeeper's client protocol without TLS, which
// [Proxy.Intercept] requires.
func WithFrames() Option { return func(p *Proxy) { p.isFramed = true } }

// WithListener makes the proxy accept on the TCP listener l, which it then owns, instead of a free
// port of 127.0.0.1.
func WithListener(l net.Listener) Option { return func(p *Proxy) { p.listener = l } }

// WithDialRetries makes the proxy redial a target that does not listen yet, for up to timeout. A client
// cannot retry by itself, since its connection to the proxy has succeeded.
func WithDialRetries(timeout time.Duration) Option {
	return func(p *Proxy) { p.dialRetryTimeout = timeout }
}

// A Proxy forwards connections to one target. It is safe for concurrent use.
type Proxy struct {
	listener         net.Listener
	target           string
	roundTrip        time.Duration
	dialRetryTimeout time.Duration
	isFramed         bool
	bandwidth        atomic.Int64 // in bytes per second; 0 is unlimited
	goroutines       sync.WaitGroup

	hookMu sync.Mutex // held while the hook runs
	hook   Hook

	mu            sync.Mutex
	stateChanged  *sync.Cond // signalled when faults are cleared or a connection is closed
	connections   map[*connection]struct{}
	isBlocked     [2]bool // by Direction
	isRefusing    bool
	isClosed      bool
	acceptedCount int
}

// New starts a proxy to target, a host and port. The caller must Close it.
func New(target string, opts ...Option) (*Proxy, error) {
	p := &Proxy{target: target, connections: map[*connection]struct{}{}}
	p.stateChanged = sync.NewCond(&p.mu)
	for _, opt := range opts {
		opt(p)
	}
	if p.listener == nil {
		var err error
		p.listener, err = net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, fmt.Errorf("proxy to %s: %w", target, err)
		}
	}
	p.goroutines.Go(p.acceptConnections)
	return p, nil
}

// Start is New for tests: the proxy closes when t ends.
func Start(t testing.TB, target string, opts ...Option) *Proxy {
	t.Helper()
	p, err := New(target, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// Addr returns the host and port that clients dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// AcceptedCount returns the number of connections that clients have made, including refused ones.
func (p *Proxy) AcceptedCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.acceptedCount
}

// OpenCount returns the number of open connections, including blocked ones.
func (p *Proxy) OpenCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.connections)
}

// ResetConnections resets both sockets of each open connection. Blocked data is discarded.
func (p *Proxy) ResetConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.connections {
		c.closeLocked(true)
	}
}

// RefuseConnections resets each new connection. Open connections are not affected.
func (p *Proxy) RefuseConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isRefusing = true
}

// RefuseAndReset refuses new connections and resets open ones, which simulates a server crash.
func (p *Proxy) RefuseAndReset() {
	p.RefuseConnections()
	p.ResetConnections()
}

// BlockDirection blocks direction d on open and new connections, including the propagation of EOF.
// ClearFaults delivers the blocked data in order.
func (p *Proxy) BlockDirection(d Direction) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isBlocked[d] = true
}

// Blackhole blocks both directions: each end receives no data and no error.
func (p *Proxy) Blackhole() {
	p.BlockDirection(Requests)
	p.BlockDirection(Replies)
}

// Throttle limits each direction of each connection to bytesPerSecond. A long frame then arrives
// incrementally, and the remainder waits in the socket buffers.
func (p *Proxy) Throttle(bytesPerSecond int) { p.bandwidth.Store(int64(bytesPerSecond)) }

// ClearFaults stops refusing, blocking and throttling, and resumes frames after a [Stall]. It keeps the hook.
func (p *Proxy) ClearFaults() {
	p.Throttle(0)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isRefusing = false
	p.isBlocked = [2]bool{}
	for c := range p.connections {
		c.isStalled = [2]bool{}
	}
	p.stateChanged.Broadcast()
}

// Close resets all connections and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.isClosed = true
	p.mu.Unlock()
	p.listener.Close()
	p.ResetConnections()
	p.goroutines.Wait()
}

func (p *Proxy) acceptConnections() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.goroutines.Go(func() {
			if c := p.connectToTarget(client); c != nil {
				c.run()
			}
		})
	}
}

// connectToTarget pairs client with a new socket to p.target. On failure or refusal it resets
// client, and returns nil.
func (p *Proxy) connectToTarget(client net.Conn) *connection {
	server, err := p.dialTarget()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.acceptedCount++
	if err != nil {
		resetSocket(client)
		return nil
	}
	c := &connection{proxy: p, id: p.acceptedCount, client: client, server: server, opsByXid: map[int32]Op{}}
	if p.isRefusing || p.isClosed {
		c.closeLocked(true)
		return nil
	}
	p.connections[c] = struct{}{}
	return c
}

// dialTarget connects to p.target, and retries until p.dialRetryTimeout has passed.
func (p *Proxy) dialTarget() (net.Conn, error) {
	deadline := time.Now().Add(p.dialRetryTimeout)
	for {
		server, err := net.DialTimeout("tcp", p.target, 5*time.Second)
		if err == nil || !time.Now().Before(deadline) {
			return server, err
		}
		time.Sleep(25 * time.Millisecond)
	}
}

// resetSocket closes socket with a TCP reset.
func resetSocket(socket net.Conn) {
	_ = socket.(*net.TCPConn).SetLinger(0) // fails only if socket is closed already
	socket.Close()
}

package testenv

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/rxlock/rxlock"
)

// A FaultyConn relays all connections of one client to the server. It can add latency,
// limit bandwidth, stall either direction and fail dials, and it works in a synctest bubble.
type FaultyConn struct {
	RequestCounter
	ByteCount     atomic.Int64 // in both directions
	Bandwidth     atomic.Int64 // of each direction, in bytes per second; 0 is unlimited
	IsUnreachable atomic.Bool  // while true, dials fail
	Outbound      Direction    // from the client to the server
	Inbound       Direction    // from the server to the client

	// RewriteReplies, if not nil, transforms each chunk of inbound bytes.
	RewriteReplies func(replies []byte) []byte

	roundTrip time.Duration
}

// A Direction is one direction of a FaultyConn.
type Direction struct{ resumed atomic.Pointer[chan struct{}] }

// Stall delays all data in this direction until resume is called.
func (d *Direction) Stall() (resume func()) {
	resumed := make(chan struct{})
	d.resumed.Store(&resumed)
	return func() { close(resumed) }
}

// Reset ends the stall for later connections. One that is already blocked stays blocked.
func (d *Direction) Reset() { d.resumed.Store(nil) }

// NewUnreachableConn returns a FaultyConn with IsUnreachable set.
func NewUnreachableConn() *FaultyConn {
	conn := new(FaultyConn)
	conn.IsUnreachable.Store(true)
	return conn
}

// NewDelayedConn returns a FaultyConn that adds roundTrip of latency.
func NewDelayedConn(roundTrip time.Duration) *FaultyConn { return &FaultyConn{roundTrip: roundTrip} }

// MustConnectFaulty is MustConnect over a new FaultyConn that adds roundTrip of latency.
func (env *Env) MustConnectFaulty(identity string, roundTrip time.Duration) (*rxlock.Client, *FaultyConn) {
	env.Helper()
	conn := NewDelayedConn(roundTrip)
	return env.MustConnect(identity, env.WithFaultyConn(conn)), conn
}

// WithFaultyConn returns the option that makes a client dial through conn.
func (env *Env) WithFaultyConn(conn *FaultyConn) rxlock.Option {
	// The last delayed bytes must arrive before a bubble ends.
	env.Cleanup(func() { env.Sleep(2 * conn.roundTrip) })
	return rxlock.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if conn.IsUnreachable.Load() {
			return nil, errors.New("injected dial failure")
		}
		server, err := env.Dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		clientEnd, relayEnd := net.Pipe()
		go conn.relayData(env.Ctx, server, relayEnd, &conn.Outbound, nil)
		go conn.relayData(env.Ctx, relayEnd, server, &conn.Inbound, conn.RewriteReplies)
		return &countingConn{Conn: clientEnd, counter: &conn.RequestCounter}, nil
	})
}

// relayData copies src to dst with a delay of half a round trip, and then closes dst.
func (c *FaultyConn) relayData(testCtx context.Context, dst, src net.Conn, direction *Direction, rewrite func([]byte) []byte) {
	type packet struct {
		data         []byte
		deliveryTime time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		buffer := make([]byte, 32<<10)
		for {
			n, err := src.Read(buffer)
			if err != nil {
				return
			}
			c.ByteCount.Add(int64(n))
			if bandwidth := c.Bandwidth.Load(); bandwidth > 0 {
				time.Sleep(time.Duration(n) * time.Second / time.Duration(bandwidth))
			}
			packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(c.roundTrip / 2)}
		}
	}()
	defer dst.Close()
	for p := range packets {
		time.Sleep(time.Until(p.deliveryTime))
		if resumed := direction.resumed.Load(); resumed != nil {
			select {
			case <-*resumed:
			case <-testCtx.Done():
			}
		}
		if rewrite != nil {
			p.data = rewrite(p.data)
		}
		_, _ = dst.Write(p.data) // the opposite direction detects that dst is closed
	}
}

// MakeUnreachable disconnects the client named identity, and sets conn.IsUnreachable so that it cannot reconnect.
func (env *Env) MakeUnreachable(identity string, conn *FaultyConn) {
	conn.IsUnreachable.Store(true)
	env.Server.Disconnect(identity)
	env.Sleep(conn.roundTrip)
}

// CountRequests returns the number of requests that action causes on conn. It sleeps before
// and after action, so that pending requests complete.
func (env *Env) CountRequests(conn *FaultyConn, action func()) int {
	env.Sleep(8 * conn.roundTrip)
	before := conn.RequestCount.Load()
	action()
	env.Sleep(8 * conn.roundTrip)
	return int(conn.RequestCount.Load() - before)
}

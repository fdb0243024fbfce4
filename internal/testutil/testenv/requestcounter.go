package testenv

import (
	"context"
	"encoding/binary"
	"net"
	"sync/atomic"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// A RequestCounter counts the requests that a client sends.
type RequestCounter struct {
	RequestCount atomic.Int64
	WriteCount   atomic.Int64 // create, delete, setData and multi requests
}

// MustConnectCounting is MustConnect for a client whose requests are counted.
func (env *Env) MustConnectCounting(identity string) (*rxlock.Client, *RequestCounter) {
	counter := new(RequestCounter)
	return env.MustConnect(identity, rxlock.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := env.Dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &countingConn{Conn: conn, counter: counter}, nil
	})), counter
}

// A countingConn adds each frame that is written to it to counter.
type countingConn struct {
	net.Conn
	counter  *RequestCounter
	unparsed []byte // the start of an incomplete frame
}

func (c *countingConn) Write(p []byte) (int, error) {
	const headerSize = 12 // length, xid and opcode; a handshake has zeros at the opcode's offset
	c.unparsed = append(c.unparsed, p...)
	for len(c.unparsed) >= headerSize {
		frameSize := 4 + int(binary.BigEndian.Uint32(c.unparsed))
		if len(c.unparsed) < frameSize {
			break
		}
		c.counter.RequestCount.Add(1)
		switch proxy.Op(binary.BigEndian.Uint32(c.unparsed[8:])) {
		case proxy.OpCreate, proxy.OpCreateContainer, proxy.OpDelete, proxy.OpSetData, proxy.OpMulti:
			c.counter.WriteCount.Add(1)
		}
		c.unparsed = c.unparsed[frameSize:]
	}
	return c.Conn.Write(p)
}

package proxy_test

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// startEchoProxy starts a proxy to an echo server.
func startEchoProxy(t testing.TB, opts ...proxy.Option) *proxy.Proxy {
	return proxy.Start(t, startEchoServer(t, "127.0.0.1:0").String(), opts...)
}

func startEchoServer(t testing.TB, addr string) net.Addr {
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
			}()
		}
	}()
	return listener.Addr()
}

// A testClient sends frames that consist of an xid and an opcode.
type testClient struct {
	testing.TB
	conn net.Conn
}

// dialProxy connects to p, and exchanges the frame that the proxy treats as the handshake.
func dialProxy(t testing.TB, p *proxy.Proxy) testClient {
	conn, err := net.Dial("tcp", p.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	c := testClient{t, conn}
	c.sendFrame(0, 0)
	c.requireFrame(0)
	return c
}

func (c testClient) sendFrame(xid int32, op proxy.Op) {
	require.NoError(c, binary.Write(c.conn, binary.BigEndian, []int32{8, xid, int32(op)}))
}

func (c testClient) receiveFrame(timeout time.Duration) (xid int32, err error) {
	require.NoError(c, c.conn.SetReadDeadline(time.Now().Add(timeout)))
	frame := make([]int32, 3)
	err = binary.Read(c.conn, binary.BigEndian, frame)
	return frame[1], err
}

func (c testClient) requireFrame(expectedXid int32) {
	xid, err := c.receiveFrame(time.Minute)
	require.NoError(c, err)
	require.Equal(c, expectedXid, xid)
}

func (c testClient) requireNoFrame() {
	_, err := c.receiveFrame(50 * time.Millisecond)
	require.ErrorIs(c, err, os.ErrDeadlineExceeded)
}

func (c testClient) requireClosed() {
	_, err := c.receiveFrame(time.Minute)
	require.Error(c, err)
	require.NotErrorIs(c, err, os.ErrDeadlineExceeded)
}

func TestDialRetriesReachATargetThatListensLater(t *testing.T) {
	port, err := zkserver.ReservePort()
	require.NoError(t, err)
	defer port.Release()
	conn, err := net.Dial("tcp", proxy.Start(t, port.Addr(), proxy.WithDialRetries(time.Minute)).Addr())
	require.NoError(t, err)
	defer conn.Close()
	c := testClient{t, conn}
	c.sendFrame(1, proxy.OpPing)
	c.requireNoFrame()
	startEchoServer(t, port.Addr())
	c.requireFrame(1)
}

func TestBlockedBytesArriveAfterClearFaults(t *testing.T) {
	for _, d := range []proxy.Direction{proxy.Requests, proxy.Replies} {
		p := startEchoProxy(t)
		c := dialProxy(t, p)
		p.BlockDirection(d)
		c.sendFrame(1, proxy.OpPing)
		c.requireNoFrame()
		p.ClearFaults()
		c.requireFrame(1)
	}
}

func TestRefuseAndResetClosesOpenAndNewConnections(t *testing.T) {
	p := startEchoProxy(t)
	c := dialProxy(t, p)
	p.RefuseAndReset()
	c.requireClosed()
	if conn, err := net.Dial("tcp", p.Addr()); err == nil { // the reset may arrive before Dial returns
		defer conn.Close()
		testClient{t, conn}.requireClosed()
	}
	p.ClearFaults()
	dialProxy(t, p)
	require.Equal(t, 1, p.OpenCount())
}

func TestInterceptNthAffectsOneFrame(t *testing.T) {
	p := startEchoProxy(t, proxy.WithFrames())
	c := dialProxy(t, p)

	triggered := p.InterceptNth(2, proxy.MatchFrames(proxy.Replies, proxy.OpDelete), proxy.ConstantHook(proxy.Drop))
	for i, op := range []proxy.Op{proxy.OpDelete, proxy.OpCreate, proxy.OpDelete, proxy.OpDelete} {
		c.sendFrame(int32(i+1), op)
	}
	c.requireFrame(1)
	c.requireFrame(2)
	c.requireFrame(4)
	<-triggered

	triggered = p.InterceptNth(1, proxy.MatchFrames(proxy.Requests), proxy.ConstantHook(proxy.Stall))
	c.sendFrame(5, proxy.OpCreate)
	<-triggered
	dialProxy(t, p) // other connections are not stalled
	c.requireNoFrame()
	p.ClearFaults()
	c.requireFrame(5)

	p.InterceptNth(1, proxy.MatchFrames(proxy.Requests), proxy.ConstantHook(proxy.Reset))
	c.sendFrame(6, proxy.OpCreate)
	c.requireClosed()
}

func TestRoundTripDelaysAndKeepsOrder(t *testing.T) {
	const roundTrip = 20 * time.Millisecond
	c := dialProxy(t, startEchoProxy(t, proxy.WithRoundTrip(roundTrip)))
	start := time.Now()
	for xid := range int32(100) {
		c.sendFrame(xid, proxy.OpPing)
	}
	c.requireFrame(0)
	require.GreaterOrEqual(t, time.Since(start), roundTrip)
	for xid := range int32(99) {
		c.requireFrame(xid + 1)
	}
}

func TestHookReplacesAFrame(t *testing.T) {
	p := startEchoProxy(t, proxy.WithFrames())
	first := dialProxy(t, p)
	second := dialProxy(t, p)
	p.Intercept(func(f proxy.Frame) proxy.Action {
		if f.Direction == proxy.Requests && f.ConnectionID == 2 {
			f.ReplaceBody(append(binary.BigEndian.AppendUint32(nil, uint32(f.Xid()+100)), f.Body[4:]...))
		}
		return proxy.Forward
	})
	first.sendFrame(1, proxy.OpCreate)
	first.requireFrame(1)
	second.sendFrame(1, proxy.OpCreate)
	second.requireFrame(101)
}

func TestThrottleLimitsBandwidthUntilClearFaults(t *testing.T) {
	const frameCount, frameBytes, transferTime = 100, 12, 200 * time.Millisecond
	p := startEchoProxy(t)
	c := dialProxy(t, p)
	p.Throttle(frameCount * frameBytes * int(time.Second/transferTime))
	start := time.Now()
	for xid := range int32(frameCount) {
		c.sendFrame(xid, proxy.OpPing)
	}
	for xid := range int32(frameCount) {
		c.requireFrame(xid)
	}
	require.Greater(t, time.Since(start), transferTime/2)

	p.Throttle(1)
	for xid := range int32(frameCount) {
		c.sendFrame(xid, proxy.OpPing)
	}
	c.requireNoFrame()
	p.ClearFaults()
	for xid := range int32(frameCount) {
		c.requireFrame(xid)
	}
}

// BenchmarkRoundTrip compares the measured delay with the configured one.
func BenchmarkRoundTrip(b *testing.B) {
	for _, d := range []time.Duration{0, 2 * time.Millisecond} {
		b.Run(d.String(), func(b *testing.B) {
			c := dialProxy(b, startEchoProxy(b, proxy.WithRoundTrip(d)))
			for b.Loop() {
				c.sendFrame(1, proxy.OpPing)
				c.requireFrame(1)
			}
		})
	}
}

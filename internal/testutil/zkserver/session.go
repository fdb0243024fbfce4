package zkserver

import (
	"context"
	"io"
	"log"
	"net"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
)

// sessionTimeout exceeds any scheduling delay on a loaded machine.
const sessionTimeout = 30 * time.Second

// OpenSession connects go-zookeeper to addr until t ends, so that a test can read or modify the tree
// without rxlock.
func OpenSession(t testing.TB, addr string) *zk.Conn {
	t.Helper()
	// Close does not interrupt a handshake, to which a restarting server may never respond.
	ctx, closeSockets := context.WithCancel(context.Background())
	t.Cleanup(closeSockets)
	dial := func(network, addr string, _ time.Duration) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil {
			context.AfterFunc(ctx, func() { socket.Close() })
		}
		return socket, err
	}
	conn, events, err := zk.Connect([]string{addr}, sessionTimeout, zk.WithDialer(dial), zk.WithLogger(log.New(io.Discard, "", 0)))
	SkipOrFailOnError(t, err)
	t.Cleanup(func() {
		conn.Close()
		closeSockets()
		for isOpen := true; isOpen; {
			_, isOpen = <-events
		}
	})
	for deadline := time.Now().Add(startTimeout); conn.State() != zk.StateHasSession; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("no session at %s after %v", addr, startTimeout)
		}
	}
	return conn
}

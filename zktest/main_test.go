package zktest_test

import (
	"context"
	"io"
	"log"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/zktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	sessionTimeout = 10 * time.Second
	testTimeout    = time.Minute
)

var openACL = zk.WorldACL(zk.PermAll)

// A testClient is a go-zookeeper connection that records its watch events.
type testClient struct {
	*zk.Conn
	t *testing.T

	mu        sync.Mutex
	events    []string
	isExpired bool
}

// newDialer adapts the server's Dial to go-zookeeper.
func newDialer(server *zktest.Server) zk.Dialer {
	return func(network, addr string, _ time.Duration) (net.Conn, error) {
		return server.Dial(context.Background(), network, addr)
	}
}

func mustConnect(t *testing.T, addr string, dial zk.Dialer) *testClient {
	t.Helper()
	c := &testClient{t: t}
	conn, states, err := zk.Connect([]string{addr}, sessionTimeout,
		zk.WithDialer(dial), zk.WithEventCallback(c.recordEvent), zk.WithLogger(log.New(io.Discard, "", 0)))
	require.NoError(t, err)
	t.Cleanup(func() {
		conn.Close()
		for range states { // It closes when the client has stopped.
		}
	})
	c.Conn = conn
	return c
}

func (c *testClient) recordEvent(e zk.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.Type != zk.EventSession {
		c.events = append(c.events, e.Type.String()+" "+e.Path)
	} else if e.State == zk.StateExpired {
		c.isExpired = true
	}
}

// drainEvents returns the watch events that have arrived since the last call.
func (c *testClient) drainEvents() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	events := c.events
	c.events = nil
	return events
}

func (c *testClient) hasExpired() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isExpired
}

func (c *testClient) mustCreate(path, data string, flags int32) string {
	c.t.Helper()
	created, err := c.Create(path, []byte(data), flags, openACL)
	require.NoError(c.t, err)
	return created
}

// mustStat returns nil if there is no znode at path.
func (c *testClient) mustStat(path string) *zk.Stat {
	c.t.Helper()
	found, stat, err := c.Exists(path)
	require.NoError(c.t, err)
	if !found {
		return nil
	}
	return stat
}

func getError[T any](_ T, err error) error { return err }

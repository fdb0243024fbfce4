package zktest_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/zktest"
)

// A testEnv is a server in a synctest bubble, where sleeping takes no real time.
type testEnv struct {
	*zktest.Server
	t *testing.T
}

func runInBubble(t *testing.T, test func(*testing.T, testEnv)) {
	synctest.Test(t, func(t *testing.T) { test(t, testEnv{zktest.Start(t), t}) })
}

// connectClient connects a client whose identity is name, the data of its ephemeral znode
// /name.
func (env testEnv) connectClient(name string) *testClient {
	c := mustConnect(env.t, "127.0.0.1:2181", newDialer(env.Server))
	c.mustCreate("/"+name, name, zk.FlagEphemeral)
	return c
}

func (env testEnv) dialRaw() rawConn {
	conn, err := env.Dial(env.t.Context(), "tcp", env.Addr())
	return newRawConn(env.t, conn, err)
}

func formatIdentityPath(identity string) string {
	return "/rxlock-client/" + hex.EncodeToString([]byte(identity))
}

func requireNoData(c rawConn) {
	c.t.Helper()
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(time.Second)))
	_, err := c.Read(make([]byte, 1))
	require.ErrorIs(c.t, err, os.ErrDeadlineExceeded)
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(testTimeout)))
}

func TestSessionExpiresAfterExactlyItsTimeout(t *testing.T) {
	for requested, granted := range map[int32]int32{1: 100, 3000: 3000, 90000: 40000} {
		runInBubble(t, func(t *testing.T, env testEnv) {
			c := env.dialRaw()
			require.Equal(t, granted, c.mustHandshake(connectResponse{TimeoutMillis: requested}).TimeoutMillis)
			time.Sleep(50 * time.Millisecond)
			c.mustCall(opPing)
			lastRequestAt := time.Now()
			c.requireClosed()
			require.Equal(t, time.Duration(granted)*time.Millisecond, time.Since(lastRequestAt))
		})
	}
}

func TestExpire(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		a := env.connectClient("a")
		b := env.connectClient("b")
		env.Expire("a")
		require.Nil(t, b.mustStat("/a"))
		time.Sleep(2 * sessionTimeout)
		require.True(t, a.hasExpired())
		require.NotNil(t, b.mustStat("/b"))
	})
}

func TestDisconnectKeepsTheSession(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		a := env.connectClient("a")
		env.Disconnect("a")
		synctest.Wait()
		require.NotEqual(t, zk.StateHasSession, a.State())
		time.Sleep(2 * sessionTimeout)
		require.Equal(t, a.SessionID(), a.mustStat("/a").EphemeralOwner)
	})
}

func TestPartitionBlocksTrafficUntilAllAreHealed(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		a := env.connectClient("a")
		b := env.connectClient("b")
		_, _, _, err := a.GetW("/b")
		require.NoError(t, err)
		first := env.Partition("a")
		second := env.Partition("a")
		require.NoError(t, b.Delete("/b", -1))
		created := make(chan error)
		go func() { created <- getError(a.Create("/late", nil, 0, openACL)) }()
		first()
		first()
		time.Sleep(time.Second)
		require.Empty(t, a.drainEvents())
		require.Nil(t, b.mustStat("/late"))

		second()
		require.NoError(t, <-created)
		require.Equal(t, []string{"EventNodeDeleted /b"}, a.drainEvents())
	})
}

func TestPartitionHidesSessionExpiry(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		a := env.connectClient("a")
		b := env.connectClient("b")
		heal := env.Partition("a")
		time.Sleep(20 * sessionTimeout)
		require.Nil(t, b.mustStat("/a"))
		require.False(t, a.hasExpired())
		heal()
		time.Sleep(sessionTimeout)
		require.True(t, a.hasExpired())
	})
}

func TestPartitionAppliesToNewSessions(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		old := env.dialRaw()
		newConn := env.dialRaw()
		old.mustHandshake(connectResponse{TimeoutMillis: 5000})
		old.mustCall(opSync, formatIdentityPath("a/é"))
		heal := env.Partition("a/é")
		newConn.mustHandshake(connectResponse{TimeoutMillis: 5000})
		newConn.mustSend(encodeFrame(int32(7), opSync, formatIdentityPath("a/é")))
		requireNoData(newConn)
		heal()
		var h replyHeader
		newConn.mustReceive(&h)
		require.EqualValues(t, 7, h.Xid)
	})
}

// An errorRecorder is a testing.TB that records the calls of Error.
type errorRecorder struct {
	testing.TB
	messages []string
}

func (c *errorRecorder) Error(args ...any) { c.messages = append(c.messages, fmt.Sprint(args...)) }

func TestUnknownIdentityFailsTheTest(t *testing.T) {
	test := &errorRecorder{TB: t}
	env := testEnv{zktest.Start(test), t}
	env.connectClient("worker")
	env.Expire("w")
	env.Disconnect("w")
	env.Partition("w")()
	require.Len(t, test.messages, 3)
	require.Equal(t, `zktest: Expire("w"): no client has connected with that identity; known: ["worker"]`, test.messages[0])

	server, err := zktest.New()
	require.NoError(t, err)
	defer server.Close()
	require.Panics(t, func() { server.Expire("w") })
}

func TestEmptyContainersAreDeletedOnceAMinute(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		c := env.connectClient("a")
		for _, path := range []string{"/unused", "/outer", "/outer/inner"} {
			require.NoError(t, getError(c.CreateContainer(path, nil, zk.FlagContainer, openACL)))
		}
		c.mustCreate("/plain", "", zk.FlagContainer)
		require.NoError(t, c.Delete(c.mustCreate("/plain/x", "", 0), -1))
		require.NoError(t, c.Delete(c.mustCreate("/outer/inner/x", "", 0), -1))

		time.Sleep(59 * time.Second)
		require.NotNil(t, c.mustStat("/outer/inner"))
		time.Sleep(2 * time.Second)
		require.Nil(t, c.mustStat("/outer/inner"))
		require.NotNil(t, c.mustStat("/outer"))
		time.Sleep(time.Minute)
		require.Nil(t, c.mustStat("/outer"))
		require.NotNil(t, c.mustStat("/unused"))
		require.NotNil(t, c.mustStat("/plain"))
	})
}

func TestWatchEventRequiresReadPermission(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		c := env.connectClient("a")
		_, _, _, err := c.GetW("/a")
		require.NoError(t, err)
		require.NoError(t, getError(c.SetACL("/a", zk.WorldACL(zk.PermWrite), -1)))
		require.NoError(t, getError(c.Set("/a", nil, -1)))
		require.Empty(t, c.drainEvents())
	})
}

func TestDialedConnection(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		c := env.dialRaw()
		c.mustSend(encodeConnectRequest(0, connectResponse{TimeoutMillis: 5000}))
		for range 1000 { // the replies are not read yet
			c.mustSend(encodeFrame(int32(-2), opPing))
		}
		c.mustReceive(new(connectResponse))
		_, err := io.CopyN(io.Discard, c, 1000*int64(len(encodeFrame(replyHeader{}))))
		require.NoError(t, err)

		read := make(chan error)
		go func() { read <- getError(c.Read(make([]byte, 1))) }()
		synctest.Wait()
		require.NoError(t, c.SetDeadline(time.Now()))
		require.ErrorIs(t, <-read, os.ErrDeadlineExceeded)
		require.ErrorIs(t, getError(c.Write([]byte{0})), os.ErrDeadlineExceeded)
		require.NoError(t, c.Close())
		require.ErrorIs(t, getError(c.Read(make([]byte, 1))), net.ErrClosed)

		cancelledCtx, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, getError(env.Dial(cancelledCtx, "tcp", "")), context.Canceled)
	})
}

func TestCloseDisconnectsPartitionedClient(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		c := env.dialRaw()
		c.mustHandshake(connectResponse{TimeoutMillis: 5000})
		c.mustCall(opSync, formatIdentityPath("a"))
		heal := env.Partition("a")
		require.NoError(t, env.Close())
		c.requireClosed()
		heal()
		require.ErrorIs(t, getError(env.Dial(t.Context(), "tcp", "")), net.ErrClosed)
	})
}

package zktest_test

import (
	"io"
	"net"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/zktest"
)

func measureHeapBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsBoundedOverManySessions(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		const sessionCount = 2500
		// runSessions leaves a watch and an ephemeral znode to each session, and lets it expire.
		runSessions := func(prefix string) {
			for i := range sessionCount {
				name := prefix + strconv.Itoa(i)
				conn, err := env.Dial(t.Context(), "tcp", "")
				require.NoError(t, err)
				c := rawConn{conn, t}
				c.mustHandshake(connectResponse{TimeoutMillis: 100})
				c.mustCall(opSync, formatIdentityPath(name))
				c.mustCall(opExists, "/missing-"+name, true)
				c.mustCall(opCreate, encodeCreateRequest("/"+name, zk.FlagEphemeral))
				c.requireClosed()
			}
			synctest.Wait()
		}
		runSessions("a")
		before := measureHeapBytes()
		runSessions("b")
		require.Less(t, (measureHeapBytes()-before)/sessionCount, int64(40), "bytes for each session")
	})
}

func TestMemoryIsBoundedOverManyEphemeralZnodes(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		const znodeCount = 2000
		c := env.connectClient("a")
		before := measureHeapBytes()
		for i := range znodeCount {
			require.NoError(t, c.Delete(c.mustCreate("/n", strings.Repeat("x", 1000)+strconv.Itoa(i), zk.FlagEphemeral), -1))
		}
		require.Less(t, (measureHeapBytes()-before)/znodeCount, int64(500), "bytes for each znode")
	})
}

func TestConnectionWithNoHandshakeIsClosed(t *testing.T) {
	runInBubble(t, func(_ *testing.T, env testEnv) {
		c := env.dialRaw()
		c.mustSend([]byte{0, 0})
		c.requireClosed()
	})
}

func TestClientThatDoesNotReadIsPaused(t *testing.T) {
	const requestCount, dataBytes = 200, 500_000
	addr := zktest.Start(t).Addr()
	observer := mustConnect(t, addr, net.DialTimeout)
	observer.mustCreate("/large", strings.Repeat("x", dataBytes), 0)
	c := protocolEnv{testClient: observer, addr: addr}.dialRaw()
	c.mustHandshake(connectResponse{TimeoutMillis: 1000})
	c.mustCall(opCreate, encodeCreateRequest("/ephemeral", zk.FlagEphemeral))
	c.mustSend([]byte(strings.Repeat(string(encodeFrame(int32(1), opGetData, "/large", false)), requestCount)))

	require.Eventually(t, func() bool { return observer.mustStat("/ephemeral") == nil }, testTimeout, 10*time.Millisecond)
	byteCount, _ := io.Copy(io.Discard, c) // the connection may end with a reset
	require.Less(t, byteCount, int64(requestCount*dataBytes/2))
}

func TestRepliesAboveTheBufferLimitAreAllSent(t *testing.T) {
	const requestCount = 40
	addr := zktest.Start(t).Addr()
	env := protocolEnv{testClient: mustConnect(t, addr, net.DialTimeout), addr: addr}
	env.mustCreate("/large", strings.Repeat("x", 500_000), 0)
	c := env.openRawSession()
	c.mustSend([]byte(strings.Repeat(string(encodeFrame(int32(1), opGetData, "/large", false)), requestCount)))
	for range requestCount {
		require.Greater(t, len(c.mustReceive(new(replyHeader))), 500_000)
	}
}

package zktest_test

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/zktest"
)

// A connectFunc connects an rxlock client until the test ends.
type connectFunc func(identity string) *rxlock.Client

// runOnEachTransport runs test over TCP, over Dial, and over Dial in a synctest bubble.
func runOnEachTransport(t *testing.T, test func(*testing.T, *zktest.Server, connectFunc)) {
	runTest := func(t *testing.T, useTCP bool) {
		server := zktest.Start(t)
		dial := server.Dial
		if useTCP {
			dial = new(net.Dialer).DialContext
		}
		test(t, server, func(identity string) *rxlock.Client {
			client, err := rxlock.Connect(t.Context(), server.Addr(), rxlock.WithDialer(dial), rxlock.WithIdentity(identity), rxlock.WithLogger(nil))
			require.NoError(t, err)
			t.Cleanup(func() { client.Close() })
			return client
		})
	}
	t.Run("tcp", func(t *testing.T) { runTest(t, true) })
	t.Run("dial", func(t *testing.T) { runTest(t, false) })
	t.Run("synctest", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { runTest(t, false) }) })
}

func mustLock(t *testing.T, client *rxlock.Client) *rxlock.Hold {
	t.Helper()
	hold, err := client.Mutex("/lock").Lock(t.Context())
	require.NoError(t, err)
	return hold
}

func requireData(t *testing.T, client *rxlock.Client, path, expected string) {
	t.Helper()
	data, err := client.Get(t.Context(), path)
	require.NoError(t, err)
	require.Equal(t, expected, string(data))
}

func TestRestartKeepsDataAndHolds(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, server *zktest.Server, connect connectFunc) {
		client := connect("a")
		hold := mustLock(t, client)
		require.NoError(t, hold.Commit(t.Context(), rxlock.Put("/state", []byte("1"))))
		server.Restart()
		requireData(t, client, "/state", "1")
		require.Eventually(t, func() bool { return client.Stats().Reconnects == 1 }, testTimeout, time.Millisecond)
		require.NoError(t, hold.Commit(t.Context(), rxlock.Put("/state", []byte("2"))))
		require.ErrorIs(t, getError(connect("b").Mutex("/lock").TryLock(t.Context())), rxlock.ErrBusy)
	})
}

func TestRestartEmptyLosesDataAndHolds(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, server *zktest.Server, connect connectFunc) {
		client := connect("a")
		for range 10 {
			require.NoError(t, mustLock(t, client).Release(t.Context()))
		}
		hold := mustLock(t, client)
		require.NoError(t, hold.Commit(t.Context(), rxlock.Put("/state", []byte("1"))))
		server.RestartEmpty()
		<-hold.Done()
		require.ErrorIs(t, hold.Check(), rxlock.ErrLost)
		require.ErrorIs(t, getError(client.Get(t.Context(), "/state")), rxlock.ErrNotFound)
		require.Less(t, mustLock(t, client).Token(), hold.Token())
	})
}

func TestRestartResetsSessionTimeouts(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		c := env.dialRaw()
		c.mustHandshake(connectResponse{TimeoutMillis: 5000})
		c.mustCall(opCreate, encodeCreateRequest("/ephemeral", zk.FlagEphemeral))
		time.Sleep(4 * time.Second)
		env.Restart()
		c.requireClosed()
		observer := env.connectClient("observer")
		time.Sleep(5*time.Second - time.Millisecond)
		require.NotNil(t, observer.mustStat("/ephemeral"))
		time.Sleep(2 * time.Millisecond)
		require.Nil(t, observer.mustStat("/ephemeral"))
	})
}

func TestRestartEmptyKeepsPartitionsAndReusesNoSessionID(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		c := env.dialRaw()
		session := c.mustHandshake(connectResponse{TimeoutMillis: 5000})
		h, _ := c.mustCall(opSync, formatIdentityPath("a"))
		heal := env.Partition("a")
		env.RestartEmpty()
		resuming := env.dialRaw()
		resuming.mustSend(encodeConnectRequest(h.Zxid, session))
		requireNoData(resuming)
		heal()
		resuming.requireClosed() // its zxid is later than the server's
		require.Greater(t, env.dialRaw().mustHandshake(connectResponse{TimeoutMillis: 5000}).SessionID, session.SessionID)
		require.Zero(t, env.dialRaw().mustHandshake(session).SessionID)
	})
}

func TestDropReplyGivesAnUnknownOutcome(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, server *zktest.Server, connect connectFunc) {
		// The second client assumes that /state/a is new, so the server rejects its first transaction.
		for _, identity := range []string{"first", "second"} {
			client := connect(identity)
			server.DropReply(identity, "/state/a")
			hold := mustLock(t, client)
			require.NoError(t, hold.Commit(t.Context(), rxlock.Put("/state/ab", nil)))
			require.ErrorIs(t, hold.Commit(t.Context(), rxlock.Put("/state/a", []byte(identity))), rxlock.ErrOutcomeUnknown)
			requireData(t, client, "/state/a", identity)
			require.NoError(t, hold.Commit(t.Context(), rxlock.Put("/state/a", nil)))
			require.NoError(t, hold.Release(t.Context()))
		}
	})
}

func TestDropReplyIgnoresHeartbeatsAndOtherClients(t *testing.T) {
	runInBubble(t, func(t *testing.T, env testEnv) {
		client, err := rxlock.Connect(t.Context(), env.Addr(), rxlock.WithDialer(env.Dial), rxlock.WithIdentity("a"), rxlock.WithLogger(nil))
		require.NoError(t, err)
		defer client.Close()
		hold := mustLock(t, client)
		env.DropReply("a", "/")
		env.DropReply("a", "/")
		env.connectClient("b").mustCreate("/state", "b", 0)
		time.Sleep(time.Minute)
		require.Zero(t, client.Stats().Reconnects)
		require.ErrorIs(t, hold.Commit(t.Context(), rxlock.Delete("/state")), rxlock.ErrOutcomeUnknown)
		require.ErrorIs(t, hold.Commit(t.Context(), rxlock.Put("/state", nil)), rxlock.ErrOutcomeUnknown)
		require.NoError(t, hold.Commit(t.Context(), rxlock.Put("/state", nil)))
	})
}

func TestDropReplyRejectsInvalidArguments(t *testing.T) {
	test := &errorRecorder{TB: t}
	env := testEnv{zktest.Start(test), t}
	env.connectClient("a")
	env.DropReply("b", "/state")
	env.DropReply("a", "state")
	require.Len(t, test.messages, 2)
}

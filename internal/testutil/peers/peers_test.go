package peers_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/testutil/peers"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPeersExecuteCommands(t *testing.T) {
	addr := zkserver.Start(t).Addr()
	curator := peers.StartCurator(t, addr).NewPeer()
	kazoo := peers.StartKazoo(t, addr).NewPeer()
	require.NoError(t, kazoo.AddPattern("-lock-"))

	require.NoError(t, curator.Lock(peers.Mutex, "/a lock", time.Minute))
	require.ErrorIs(t, kazoo.Lock(peers.Mutex, "/a lock", 50*time.Millisecond), peers.ErrBusy)
	require.NoError(t, curator.Revoke("/a lock"))
	require.NoError(t, curator.WaitForRevocation("/a lock"))
	require.NoError(t, curator.Unlock("/a lock"))
	require.NoError(t, kazoo.Lock(peers.Mutex, "/a lock", time.Minute))
	require.NoError(t, kazoo.Unlock("/a lock"))

	require.ErrorContains(t, kazoo.Unlock("/never held"), "KeyError")
	require.ErrorContains(t, curator.Lock("no such kind", "/a lock", 0), "no such kind")
}

func TestDisconnectInvalidatesHold(t *testing.T) {
	addr := zkserver.Start(t).Addr()
	for name, build := range map[string]func(string) (peers.Program, error){"curator": peers.BuildCurator, "zklock": peers.BuildZKLock} {
		t.Run(name, func(t *testing.T) {
			program, err := build(t.TempDir())
			zkserver.SkipOrFailOnError(t, err)
			library, err := program.Start()
			require.NoError(t, err)
			t.Cleanup(library.Close)
			link := proxy.Start(t, addr)
			session := peers.SessionConfig{Servers: link.Addr(), Timeout: 30 * time.Second}
			peer := library.NewPeer()
			path := "/" + name
			isValid := func() bool {
				isValid, err := peer.IsHoldValid(path)
				assert.NoError(t, err)
				return isValid
			}

			require.NoError(t, peer.Connect(session))
			require.NoError(t, peer.Lock(peers.Mutex, path, time.Minute))
			require.True(t, isValid())
			link.ResetConnections()
			require.Eventually(t, func() bool { return !isValid() }, time.Minute, 10*time.Millisecond)
		})
	}
}

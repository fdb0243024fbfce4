//go:build unix

package snapshots

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
)

const (
	// testTimeout bounds each wait for something that must happen.
	testTimeout = 60 * time.Second
	// sessionTimeout exceeds any scheduling delay on a loaded machine.
	sessionTimeout = 30 * time.Second
	// lockDirectory is the persistent znode above every lock path.
	lockDirectory = paddedPath + "/team"
)

var openACL = zk.WorldACL(zk.PermAll)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newContext returns a context that ends after testTimeout.
func newContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

// connectClient returns a client that is closed at the end of t, if not before.
func connectClient(t *testing.T, addr string, opts ...rxlock.Option) *rxlock.Client {
	t.Helper()
	client, err := rxlock.Connect(newContext(t), addr, slices.Concat([]rxlock.Option{
		rxlock.WithSessionTimeout(sessionTimeout),
		rxlock.WithLogger(slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))),
	}, opts)...)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func acquireMutex(t *testing.T, client *rxlock.Client, path string) *rxlock.Hold {
	t.Helper()
	hold, err := client.Mutex(path).Lock(newContext(t))
	require.NoError(t, err)
	return hold
}

func createZnode(t *testing.T, admin *zk.Conn, path string, acl []zk.ACL) {
	t.Helper()
	_, err := admin.Create(path, nil, 0, acl)
	require.NoError(t, err, path)
}

// deleteParent deletes the empty znode at path, if it exists, as the server's container sweep does.
func deleteParent(t *testing.T, admin *zk.Conn, path string) {
	t.Helper()
	_, err := admin.Sync(path)
	require.NoError(t, err)
	if err := admin.Delete(path, -1); !errors.Is(err, zk.ErrNoNode) {
		require.NoError(t, err, path)
	}
}

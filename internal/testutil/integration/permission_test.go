package integration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

const user, password = "team", "correct-horse-battery"

var (
	teamACL      = zk.DigestACL(zk.PermAll, user, password)
	otherTeamACL = zk.DigestACL(zk.PermAll, "other-team", "other")
)

// useRestrictedSubtree creates a subtree on which only user has permissions, under a znode on which
// it has none. It sets env.path to two missing levels below that subtree.
func (env *testEnv) useRestrictedSubtree() {
	parent := env.path
	team := env.path + "/team"
	env.createZnode(parent, "")
	_, err := env.admin.Create(team, nil, 0, teamACL)
	require.NoError(env, err)
	_, err = env.admin.SetACL(parent, otherTeamACL, -1)
	require.NoError(env, err)
	require.NoError(env, env.admin.AddAuth("digest", []byte(user+":"+password)))
	env.path = team + "/a/b"
}

// requireACL checks that the holder's znode has the ACL expected, and that its two parents have the
// same without the write permission.
func (env *testEnv) requireACL(expected []zk.ACL) {
	env.Helper()
	parents := slices.Clone(expected)
	for i := range parents {
		parents[i].Perms &^= zk.PermWrite
	}
	for node, expected := range map[string][]zk.ACL{env.listQueue()[0]: expected, env.path: parents, path.Dir(env.path): parents} {
		acl, _, err := env.admin.GetACL(node)
		require.NoError(env, err)
		require.ElementsMatch(env, expected, acl, node)
	}
}

func TestPermissionsOnlyOnASubtree(t *testing.T) {
	env := newTestEnv(t)
	env.useRestrictedSubtree()
	env.mustLock(env.newClient("A", rxlock.WithDigestAuth(user, password)).Mutex(env.path))
	env.requireACL(teamACL)
}

// The lease needs writes, and they must not depend on permissions near the root.
func TestLeaseIsRenewedWithoutPermissionsOnTheRoot(t *testing.T) {
	env, _ := newTestEnvWithServer(t)
	env.useRestrictedSubtree()
	_, err := env.admin.SetACL("/", otherTeamACL, -1)
	require.NoError(t, err)
	a, p := env.newProxiedClient("A", rxlock.WithDigestAuth(user, password), rxlock.WithSessionTimeout(longSessionTimeout/3))
	h := env.mustLock(a.Mutex(env.path))
	p.ResetConnections()
	env.requireLeaseRenewed(a, h)
	env.mustRelease(h)
}

func TestConfiguredACLIsUsed(t *testing.T) {
	env := newTestEnv(t)
	env.useRestrictedSubtree()
	env.mustLock(env.newClient("A", rxlock.WithDigestAuth(user, password), rxlock.WithACL(
		rxlock.ACL{Scheme: "digest", ID: teamACL[0].ID, Perms: rxlock.PermAll},
		rxlock.ACL{Scheme: "world", ID: "anyone", Perms: rxlock.PermRead},
	)).Mutex(env.path))
	env.requireACL(append(zk.WorldACL(zk.PermRead), teamACL...))
}

func TestWrongPasswordIsRejectedAndNotLogged(t *testing.T) {
	env := newTestEnv(t)
	env.useRestrictedSubtree()
	logFile, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer logFile.Close()
	logger := rxlock.WithLogger(slog.New(slog.NewTextHandler(logFile, &slog.HandlerOptions{Level: slog.LevelDebug})))

	const wrong = password + "-staple"
	unauthorized, p := env.newProxiedClient("unauthorized", logger, rxlock.WithDigestAuth(user, wrong))
	requireDenied := func() {
		_, err := unauthorized.Mutex(env.path).Lock(env.ctx)
		require.ErrorIs(t, err, rxlock.ErrPermission)
		require.ErrorContains(t, err, env.path)
		fmt.Fprintf(logFile, "%v %+v\n", err, err)
	}
	requireDenied() // the path is missing
	exists, _, err := env.admin.Exists(path.Dir(env.path))
	require.NoError(t, err)
	require.False(t, exists)

	env.mustLock(env.newClient("A", logger, rxlock.WithDigestAuth(user, password)).Mutex(env.path))
	// A reset during authentication makes the client log a message.
	p.InterceptNth(1, proxy.MatchFrames(proxy.Requests, proxy.OpAuth), proxy.ConstantHook(proxy.Reset))
	p.ResetConnections()
	requireDenied() // the path is held
	env.waitForQueue("A")

	require.NoError(t, unauthorized.Close())
	text, err := os.ReadFile(logFile.Name())
	require.NoError(t, err)
	require.Contains(t, string(text), "level=")
	login := []byte(user + ":" + password)
	for _, secret := range []string{
		password, fmt.Sprintf("%x", login), strings.Trim(fmt.Sprintf("%d", login), "[]"),
		teamACL[0].ID, zk.DigestACL(0, user, wrong)[0].ID,
	} {
		require.NotContains(t, string(text), secret)
	}
}

// A failingConn fails the write that decrements countdown to zero.
type failingConn struct {
	net.Conn
	countdown *atomic.Int64
}

func (c failingConn) Write(data []byte) (int, error) {
	remaining := c.countdown.Add(-1)
	if remaining == 0 {
		return 0, errors.New("injected write failure")
	}
	return c.Conn.Write(data)
}

func TestFailedWriteAfterAReconnectKeepsCredentials(t *testing.T) {
	t.Parallel()
	for n := range int64(4) {
		t.Run(fmt.Sprint("write ", n+1), func(t *testing.T) {
			env := newTestEnv(t)
			env.useRestrictedSubtree()
			var countdown atomic.Int64
			var isArmed atomic.Bool
			a, p := env.newProxiedClient("A", rxlock.WithDigestAuth(user, password), rxlock.WithDialer(
				func(ctx context.Context, network, addr string) (net.Conn, error) {
					conn, err := new(net.Dialer).DialContext(ctx, network, addr)
					if err != nil || !isArmed.Load() {
						return conn, err
					}
					return failingConn{conn, &countdown}, nil
				}))
			h := env.mustLock(a.Mutex(env.path))

			countdown.Store(n + 1)
			isArmed.Store(true)
			p.ResetConnections()
			env.waitUntil("the write has failed", func() bool { return countdown.Load() <= 0 })
			env.mustRelease(h)
			env.mustLock(a.Mutex(env.path))
			env.requireACL(teamACL)
			require.Zero(t, a.Stats().Expiries)
		})
	}
}

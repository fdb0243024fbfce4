package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// The passwords differ in how they are hashed: as ASCII, ISO 8859-1 and UTF-8.
var saslUsers = map[string]string{"app": `s3"cr\et, =`, "café": "pass: wörd", "batch": "東京"}

var sharedSASLServer = zkserver.Share(zkserver.WithTick(250*time.Millisecond), zkserver.WithConfig("maxSessionTimeout=60000"),
	zkserver.WithJVMFlags("-Dfile.encoding=UTF-8"), zkserver.WithSASLDigest(saslUsers), zkserver.RequireSASL())

// newSASLTestEnv uses a server that requires SASL, so its admin is nil.
func newSASLTestEnv(t *testing.T) *testEnv {
	addr := sharedSASLServer.Get(t).Addr()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*testTimeout)
	t.Cleanup(cancel)
	return &testEnv{T: t, ctx: ctx, addr: addr, path: fmt.Sprint("/test", testEnvCount.Add(1))}
}

func withSASLUser(user string) rxlock.Option {
	return rxlock.WithSASL(rxlock.SASLDigest(user, saslUsers[user]))
}

var withWrongPassword = rxlock.WithSASL(rxlock.SASLDigest("app", "incorrect-secret"))

// assertPermissionDenied checks that Connect fails promptly with ErrPermission, and an error that
// contains cause.
func (env *testEnv) assertPermissionDenied(cause, servers string, opts ...rxlock.Option) {
	env.Helper()
	err := env.mustFailToConnect(servers, opts...)
	assert.ErrorIs(env, err, rxlock.ErrPermission)
	assert.ErrorContains(env, err, cause)
	assert.NotContains(env, err.Error(), "incorrect-secret")
}

func TestSASLHoldSurvivesAReconnect(t *testing.T) {
	env := newSASLTestEnv(t)
	a, p := env.newProxiedClient("A", withSASLUser("app"))
	h := env.mustLock(a.Mutex(env.path))
	next := env.newClient("B", withSASLUser("app")).Mutex(env.path).Acquire(env.ctx)

	interrupted := p.InterceptNth(2, proxy.MatchFrames(proxy.Requests, proxy.OpSASL), proxy.ConstantHook(proxy.Reset))
	p.ResetConnections()
	mustReceive(env, interrupted, "the reset of a SASL exchange")
	env.waitForReconnect(a)
	require.NoError(t, h.SetNodeData(env.ctx, "still here"))
	env.mustRelease(h)
	assert.Greater(t, env.requireGranted(next).Token(), h.Token())
}

func TestSASLZnodesAreRestrictedToTheirUser(t *testing.T) {
	env := newSASLTestEnv(t)
	env.mustLock(env.newClient("A", withSASLUser("café")).ReadLock(env.path))
	env.mustLockAndRelease(env.newClient("the same user", withSASLUser("café")).ReadLock(env.path))
	_, err := env.newClient("B", withSASLUser("batch")).ReadLock(env.path).Lock(env.ctx)
	require.ErrorIs(t, err, rxlock.ErrPermission)

	lockBoth := rxlock.WithACL(rxlock.ACL{Scheme: "sasl", ID: "app", Perms: rxlock.PermAll}, rxlock.ACL{Scheme: "sasl", ID: "batch", Perms: rxlock.PermAll})
	env.path += "-shared"
	env.mustLock(env.newClient("C", withSASLUser("app"), lockBoth).ReadLock(env.path))
	env.mustLockAndRelease(env.newClient("D", withSASLUser("batch"), lockBoth).ReadLock(env.path))
}

func TestSASLRejectsInvalidCredentials(t *testing.T) {
	env := newSASLTestEnv(t)
	env.assertPermissionDenied("the user or the password", env.addr, withWrongPassword)
	env.assertPermissionDenied("the user or the password", env.addr, rxlock.WithSASL(rxlock.SASLDigest("unknown-user", "incorrect-secret")))
	env.checkRejectionAfterNew(env.addr, func(err error, call string) { assert.ErrorIs(t, err, rxlock.ErrPermission, call) }, withWrongPassword)
}

func TestSASLServerMustKnowThePassword(t *testing.T) {
	env := newSASLTestEnv(t)
	p := proxy.Start(t, env.addr, proxy.WithFrames())
	p.Intercept(func(f proxy.Frame) proxy.Action {
		if before, proof, ok := bytes.Cut(f.Body, []byte("rspauth=")); ok {
			f.ReplaceBody(fmt.Appendf(nil, "%srspauth=%0*d", before, len(proof), 0))
		}
		return proxy.Forward
	})
	env.assertPermissionDenied("did not prove", p.Addr(), withSASLUser("app"))
}

func TestStalledSASLExchangeDoesNotBlockClose(t *testing.T) {
	env := newSASLTestEnv(t)
	p := proxy.Start(t, env.addr, proxy.WithFrames())
	stalled := p.InterceptNth(1, proxy.MatchFrames(proxy.Replies, proxy.OpSASL), proxy.ConstantHook(proxy.Stall))
	c, err := rxlock.New(p.Addr(), withSASLUser("app"), rxlock.WithSessionTimeout(time.Hour))
	require.NoError(t, err)
	mustReceive(env, stalled, "the challenge")
	closed := make(chan error, 1)
	go func() { closed <- c.Close() }()
	require.NoError(t, mustReceive(env, closed, "Close"))
}

// Each handshake of a rejected client renews its session, though it can delete nothing.
func TestHolderRejectedBySASLOnReconnectFreesTheLock(t *testing.T) {
	env := newSASLTestEnv(t)
	a, p := env.newProxiedClient("A", withSASLUser("app"), rxlock.WithSessionTimeout(3*time.Second))
	h := env.mustLock(a.Mutex(env.path))
	next := env.newClient("B", withSASLUser("app")).Mutex(env.path).Acquire(env.ctx)
	p.Intercept(func(f proxy.Frame) proxy.Action {
		f.ReplaceBody(bytes.Replace(f.Body, []byte(`username="app"`), []byte(`username="old"`), 1))
		return proxy.Forward
	})
	p.ResetConnections()
	env.mustRelease(env.requireLostBeforeGrant(h, next))

	p.Intercept(nil)
	env.waitUntil("the client is authenticated again", func() bool { return a.Ready(env.ctx) == nil })
	env.mustLockAndRelease(a.Mutex(env.path))
}

func TestServerWithoutSASLIsRejected(t *testing.T) {
	env := newTestEnv(t)
	env.assertPermissionDenied("anonymous: it is not set up for SASL", env.addr, withSASLUser("app"))
}

func TestServerWhereSASLIsOptional(t *testing.T) {
	certs, err := zkserver.NewCerts(t.TempDir(), "zk.test")
	require.NoError(t, err)
	env, server := newTestEnvWithServer(t, zkserver.WithSASLDigest(saslUsers), zkserver.WithMutualTLS(certs),
		zkserver.WithJVMFlags("-Dzookeeper.allowSaslFailedClients=true"))
	env.assertPermissionDenied("anonymous (allowSaslFailedClients)", env.addr, withWrongPassword)

	certificate := rxlock.WithTLS(&tls.Config{RootCAs: certs.Roots, ServerName: "zk.test", Certificates: []tls.Certificate{certs.Client}})
	digest := rxlock.WithDigestAuth(user, password)
	env.mustLock(env.newClientAt(server.TLSAddr(), "all three", withSASLUser("app"), digest, certificate).ReadLock(env.path))
	env.mustLockAndRelease(env.newClient("SASL", withSASLUser("app")).ReadLock(env.path))
	env.mustLockAndRelease(env.newClient("digest", digest).ReadLock(env.path))
	env.mustLockAndRelease(env.newClientAt(server.TLSAddr(), "certificate", certificate).ReadLock(env.path))
	_, err = env.newClient("anonymous").ReadLock(env.path).Lock(env.ctx)
	assert.ErrorIs(t, err, rxlock.ErrPermission)
}

func TestFIPSModeIsReportedAsTheCause(t *testing.T) {
	server := zkserver.Start(t, zkserver.WithSASLDigest(saslUsers), zkserver.WithJVMFlags("-Dzookeeper.fips-mode=true"))
	t.Parallel()
	env := newTestEnvAt(t, server.Addr())
	version, err := server.SendCommand("srvr")
	require.NoError(t, err)
	if strings.Contains(version, "version: 3.8.0") { // it has no FIPS mode
		env.mustLockAndRelease(env.newClient("A", withSASLUser("app")).Mutex(env.path))
		return
	}
	env.assertPermissionDenied("fips-mode=false", env.addr, withSASLUser("app"))
}

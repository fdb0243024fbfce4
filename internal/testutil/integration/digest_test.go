package integration

import (
	"crypto/tls"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// requireOnlyOwnerHasAccess checks that a client with owner can use the lock that another such
// client has created, and that one with otherUser cannot.
func (env *testEnv) requireOnlyOwnerHasAccess(addr string, owner, otherUser []rxlock.Option) {
	env.Helper()
	env.mustLock(env.newClientAt(addr, "A", owner...).ReadLock(env.path))
	env.mustLockAndRelease(env.newClientAt(addr, "B", owner...).ReadLock(env.path))
	_, err := env.newClientAt(addr, "C", otherUser...).ReadLock(env.path).Lock(env.ctx)
	require.ErrorIs(env, err, rxlock.ErrPermission)
}

func TestDigestUserOwnsItsZnodesWhateverTheServersHash(t *testing.T) {
	env, server := newTestEnvWithServer(t, zkserver.WithoutLocale(), zkserver.WithJVMFlags("-Dzookeeper.DigestAuthenticationProvider.digestAlg=SHA-256"))
	for user, password := range map[string]string{"app": "grün-42", "café": "ascii", "team": "ascii"} {
		env.path += "x"
		env.requireOnlyOwnerHasAccess(server.Addr(), []rxlock.Option{rxlock.WithDigestAuth(user, password)}, []rxlock.Option{rxlock.WithDigestAuth(user, "wrong")})
	}
}

func TestDigestUserWithACertificate(t *testing.T) {
	certs, err := zkserver.NewCerts(t.TempDir(), "127.0.0.1")
	require.NoError(t, err)
	env, server := newTestEnvWithServer(t, zkserver.WithoutLocale(), zkserver.WithMutualTLS(certs))
	withCertificate := rxlock.WithTLS(&tls.Config{RootCAs: certs.Roots, Certificates: []tls.Certificate{certs.Client}})
	env.requireOnlyOwnerHasAccess(server.TLSAddr(),
		[]rxlock.Option{withCertificate, rxlock.WithDigestAuth("app", "ascii")},
		[]rxlock.Option{withCertificate, rxlock.WithDigestAuth("other", "ascii")})

	env.path += "x"
	lock := env.newClientAt(server.TLSAddr(), "A", withCertificate, rxlock.WithDigestAuth("app", "grün-42")).Mutex(env.path)
	env.mustLockAndRelease(lock)
	env.mustLock(lock)
	_, _, err = env.admin.Children(env.path)
	require.ErrorIs(t, err, zk.ErrNoAuth)
}

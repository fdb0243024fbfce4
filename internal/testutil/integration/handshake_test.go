package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// mustFailToConnect returns the error of a Connect that must fail in less than half its session timeout.
func (env *testEnv) mustFailToConnect(servers string, opts ...rxlock.Option) error {
	env.Helper()
	start := time.Now()
	_, err := env.connectClient(servers, "refused", opts...)
	require.Error(env, err)
	require.Less(env, time.Since(start), longSessionTimeout/2, "%v", err)
	return err
}

// assertUnreachableWithCause checks that Connect fails with an error that contains cause. It
// retries with a longer timeout, since a loaded machine may not respond within the first.
func (env *testEnv) assertUnreachableWithCause(cause, servers string, opts ...rxlock.Option) {
	env.Helper()
	var err error
	for timeout := time.Second; timeout < testTimeout/4; timeout *= 2 {
		ctx, cancel := context.WithTimeout(env.ctx, timeout)
		var c *rxlock.Client
		c, err = rxlock.Connect(ctx, servers, opts...)
		cancel()
		if err == nil {
			c.Close()
		}
		require.ErrorIs(env, err, rxlock.ErrUnreachable)
		if strings.Contains(err.Error(), cause) {
			break
		}
	}
	assert.ErrorContains(env, err, cause)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	for name, isMutual := range map[string]bool{"server only": false, "mutual": true} {
		t.Run(name, func(t *testing.T) {
			certs, err := zkserver.NewCerts(t.TempDir(), "zk.test")
			require.NoError(t, err)
			config := &tls.Config{RootCAs: certs.Roots}
			tlsOption := zkserver.WithTLS(certs)
			if isMutual {
				config.Certificates = []tls.Certificate{certs.Client}
				tlsOption = zkserver.WithMutualTLS(certs)
			}
			env, server := newTestEnvWithServer(t, tlsOption)
			p := proxy.Start(t, server.TLSAddr())
			var hosts hostTable
			hosts.setAddress("zk.test", p.Addr())
			hosts.setAddress("mismatch.test", p.Addr())
			dialer := rxlock.WithDialer(hosts.dial)

			a := env.newClientAt("zk.test", "A", dialer, rxlock.WithTLS(config))
			h := env.mustLock(a.Mutex(env.path))
			b := env.enqueueWaiter(env.ctx, env.newMutex("B"))
			p.ResetConnections()
			env.requireLeaseRenewed(a, h)
			env.mustRelease(h)
			env.requireGranted(b)

			require.ErrorAs(t, env.mustFailToConnect("mismatch.test", dialer, rxlock.WithTLS(config)), new(x509.HostnameError))
			withoutRoots := rxlock.WithTLS(&tls.Config{RootCAs: x509.NewCertPool()})
			require.ErrorAs(t, env.mustFailToConnect("zk.test", dialer, withoutRoots), new(x509.UnknownAuthorityError))
			if isMutual {
				anonymous := rxlock.WithTLS(&tls.Config{RootCAs: certs.Roots})
				require.ErrorContains(t, env.mustFailToConnect("zk.test", dialer, anonymous), "certificate")
			} else {
				env.runSubtest("a plaintext client reports the cause", func(env *testEnv) { env.assertUnreachableWithCause("TLS", server.TLSAddr()) })
			}
		})
	}
}

func TestTLSClientOfAPlaintextServerReportsTheCause(t *testing.T) {
	env := newTestEnv(t)
	env.assertUnreachableWithCause("TLS", env.addr, rxlock.WithTLS(&tls.Config{}))
}

func TestClientOverTheConnectionLimitReportsTheCause(t *testing.T) {
	env, _ := newTestEnvWithServer(t, zkserver.WithConfig("maxClientCnxns=2"))
	lastClient := env.newClient("last") // env.admin has the other connection
	env.assertUnreachableWithCause("maxClientCnxns", env.addr)
	require.NoError(t, lastClient.Close())
	env.mustLockAndRelease(env.newMutex("next"))
}

func TestServerThatRequiresSASL(t *testing.T) {
	env := newSASLTestEnv(t)
	for _, opts := range [][]rxlock.Option{nil, {rxlock.WithDigestAuth(user, password)}} {
		err := env.mustFailToConnect(env.addr, opts...)
		require.ErrorIs(t, err, rxlock.ErrPermission)
		require.ErrorContains(t, err, "SASL")
		require.NotContains(t, err.Error(), password)
	}
}

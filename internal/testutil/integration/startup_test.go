package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// checkRejectionAfterNew creates a client while target is unreachable. Once the server rejects the
// client, both pending and later calls must return an error that passes check.
func (env *testEnv) checkRejectionAfterNew(target string, check func(err error, call string), opts ...rxlock.Option) {
	p := proxy.Start(env, target)
	p.RefuseConnections()
	c, err := rxlock.New(p.Addr(), append(opts, rxlock.WithSessionTimeout(longSessionTimeout))...)
	require.NoError(env, err)
	defer c.Close()
	l := c.Mutex(env.path)
	calls := map[string]func() error{
		"Ready":       func() error { return c.Ready(env.ctx) },
		"Do":          func() error { return l.Do(env.ctx, noopWork) },
		"TryDo":       func() error { return l.TryDo(env.ctx, noopWork) },
		"WatchLeader": func() error { return (<-l.WatchLeader(env.ctx)).Err },
		"Get": func() error {
			_, err := c.Get(env.ctx, env.path)
			return err
		},
	}
	for range 2 {
		results := map[string]chan error{}
		for name, call := range calls {
			result := make(chan error, 1)
			results[name] = result
			go func() { result <- call() }()
		}
		env.waitUntil("the client has tried twice", func() bool { return p.AcceptedCount() >= 2 })
		p.ClearFaults()
		for name, result := range results {
			err := mustReceive(env, result, name)
			require.NotErrorIs(env, err, context.DeadlineExceeded, name)
			check(err, name)
		}
	}
}

func TestRejectedCredentialsFailEveryCallAfterNew(t *testing.T) {
	env := newSASLTestEnv(t)
	env.checkRejectionAfterNew(env.addr, func(err error, call string) {
		assert.ErrorIs(t, err, rxlock.ErrPermission, call)
	}, rxlock.WithDigestAuth(user, password))
}

func TestRejectedCertificateFailsEveryCallAfterNew(t *testing.T) {
	certs, err := zkserver.NewCerts(t.TempDir(), "zk.test")
	require.NoError(t, err)
	env, server := newTestEnvWithServer(t, zkserver.WithTLS(certs))
	env.checkRejectionAfterNew(server.TLSAddr(), func(err error, call string) {
		assert.ErrorAs(t, err, new(x509.UnknownAuthorityError), call)
	}, rxlock.WithTLS(&tls.Config{RootCAs: x509.NewCertPool(), ServerName: "zk.test"}))
}

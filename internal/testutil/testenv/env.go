package testenv

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/zktest"
)

// SessionTimeout is the clients' default session timeout. It exceeds any stall of a loaded machine.
const SessionTimeout = 32 * time.Second

// An Env is one test and its server. Its clients share a chroot that no other test uses.
type Env struct {
	*testing.T
	Ctx    context.Context // canceled when the test ends
	Addr   string
	Chroot string
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Server *zktest.Server // nil on real ZooKeeper

	isInBubble bool
	rawConn    *zk.Conn // nil until GetRawConn
}

var envCount atomic.Int64

func newEnv(t *testing.T, addr string) *Env {
	return &Env{T: t, Ctx: t.Context(), Addr: addr, Chroot: fmt.Sprint("/tests", envCount.Add(1)), Dial: new(net.Dialer).DialContext}
}

// NewClient returns a client that is closed when the test ends. It does not wait for a session.
func (env *Env) NewClient(identity string, opts ...rxlock.Option) *rxlock.Client {
	env.Helper()
	defaults := []rxlock.Option{
		rxlock.WithDialer(env.Dial), rxlock.WithIdentity(identity), rxlock.WithSessionTimeout(SessionTimeout), rxlock.WithLogger(nil),
	}
	client, err := rxlock.New(env.Addr+env.Chroot, append(defaults, opts...)...)
	require.NoError(env, err)
	env.Cleanup(func() { client.Close() })
	return client
}

// MustConnect is NewClient, and asserts that the client gets a session.
func (env *Env) MustConnect(identity string, opts ...rxlock.Option) *rxlock.Client {
	env.Helper()
	client := env.NewClient(identity, opts...)
	ctx, cancel := context.WithTimeout(env.Ctx, TestTimeout)
	defer cancel()
	require.NoError(env, client.Ready(ctx))
	return client
}

// NewCancelContext returns a cancelable child of env.Ctx.
func (env *Env) NewCancelContext() (context.Context, context.CancelFunc) {
	return context.WithCancel(env.Ctx)
}

// NewTimeoutContext returns a child of env.Ctx that expires after timeout.
func (env *Env) NewTimeoutContext(timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(env.Ctx, timeout)
	env.Cleanup(cancel)
	return ctx
}

package integration

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// A hostTable replaces DNS: it maps host names to addresses on loopback.
type hostTable struct{ addrs sync.Map }

func (hosts *hostTable) setAddress(host, addr string) { hosts.addrs.Store(host, addr) }

func (hosts *hostTable) dial(ctx context.Context, network, server string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(server)
	if err != nil {
		return nil, err
	}
	addr, ok := hosts.addrs.Load(host)
	if !ok {
		return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	return new(net.Dialer).DialContext(ctx, network, addr.(string))
}

// requireLeaseRenewed waits until c has reconnected, and checks that the lease of h is then extended.
func (env *testEnv) requireLeaseRenewed(c *rxlock.Client, h *rxlock.Hold) {
	env.Helper()
	env.waitForReconnect(c)
	lease := h.ValidUntil()
	env.waitUntil("the lease is renewed", func() bool { return h.Check() != nil || h.ValidUntil().After(lease) })
	require.NoError(env, h.Check())
}

func TestFailoverSkipsAnUnavailableServer(t *testing.T) {
	t.Parallel()
	for name, setUpBadServer := range map[string]func(*testing.T, *hostTable){
		"unresponsive": func(t *testing.T, hosts *hostTable) { hosts.setAddress("bad.test", startUnresponsiveListener(t)) },
		"closed":       func(t *testing.T, hosts *hostTable) { hosts.setAddress("bad.test", reserveClosedPort(t)) },
		"unresolved":   func(*testing.T, *hostTable) {},
	} {
		for failure, fail := range map[string]func(*proxy.Proxy){
			"crash": (*proxy.Proxy).RefuseAndReset, "blackhole": (*proxy.Proxy).Blackhole,
		} {
			t.Run(name+" after a "+failure, func(t *testing.T) {
				env := newTestEnv(t)
				one := proxy.Start(t, env.addr)
				two := proxy.Start(t, env.addr)
				var hosts hostTable
				hosts.setAddress("one.test", one.Addr())
				hosts.setAddress("two.test", two.Addr())
				setUpBadServer(t, &hosts)
				a := env.newClientAt("bad.test,one.test,two.test", "A",
					rxlock.WithDialer(hosts.dial), rxlock.WithSessionTimeout(longSessionTimeout/2))
				h := env.mustLock(a.Mutex(env.path))

				if one.OpenCount() > 0 {
					fail(one)
				} else {
					fail(two)
				}
				env.requireLeaseRenewed(a, h)
				env.mustRelease(h)
			})
		}
	}
}

func TestHostIsResolvedAgainOnReconnect(t *testing.T) {
	env := newTestEnv(t)
	old := proxy.Start(t, env.addr)
	var hosts hostTable
	hosts.setAddress("zk.test", old.Addr())
	a := env.newClientAt("zk.test:2181", "A", rxlock.WithDialer(hosts.dial))
	h := env.mustLock(a.Mutex(env.path))

	old.RefuseAndReset()
	env.waitForRetries(old)
	hosts.setAddress("zk.test", env.addr)
	env.requireLeaseRenewed(a, h)
	env.mustRelease(h)
}

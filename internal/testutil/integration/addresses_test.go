package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// startThreeProxies returns a host name and port that resolve to three proxies to env.addr.
func (env *testEnv) startThreeProxies() (server string, proxies []*proxy.Proxy) {
	port, err := zkserver.ReservePort()
	require.NoError(env, err)
	env.Cleanup(port.Release)
	for _, ip := range ensembleIPs {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip, Port: port.Number})
		if errors.Is(err, syscall.EADDRNOTAVAIL) {
			err = fmt.Errorf("the loopback address %v is %w", ip, zkserver.ErrNotInstalled)
		}
		zkserver.SkipOrFailOnError(env, err)
		proxies = append(proxies, proxy.Start(env, env.addr, proxy.WithListener(listener)))
	}
	return fmt.Sprint(ensembleName, ":", port.Number), proxies
}

// The deadline allows one connect timeout on the unresponsive address, but not two. The test is not
// parallel: the other tests saturate this process's scheduler, and a connect to a healthy address
// can then exceed its timeout of longSessionTimeout/10.
func TestConnectSkipsOneUnresponsiveAddressOfAHost(t *testing.T) {
	env := newTestEnvAt(t, sharedServer.Get(t).Addr())
	server, proxies := env.startThreeProxies()
	proxies[0].Blackhole()
	runConcurrently(t, 60, func(int) error {
		ctx, cancel := context.WithTimeout(env.ctx, longSessionTimeout/4)
		defer cancel()
		c, err := rxlock.Connect(ctx, server, rxlock.WithSessionTimeout(longSessionTimeout))
		if err != nil {
			return err
		}
		return c.Close()
	})
	for i, p := range proxies {
		require.Positive(t, p.AcceptedCount(), "clients must be distributed over the addresses, but none tried %v", ensembleIPs[i])
	}
}

func TestHoldersFailOverFromOneUnresponsiveAddressOfAHost(t *testing.T) {
	env := newTestEnv(t)
	server, proxies := env.startThreeProxies()
	unresponsive := proxies[0]
	others := proxies[1:]
	for _, p := range others {
		p.RefuseConnections()
	}
	holds := map[*rxlock.Client]*rxlock.Hold{}
	for i := range 20 {
		c := env.newClientAt(server, fmt.Sprint(i), rxlock.WithSessionTimeout(longSessionTimeout*2/3))
		holds[c] = env.mustLock(c.Mutex(fmt.Sprint(env.path, "/", i)))
	}
	for _, p := range others {
		p.ClearFaults()
	}

	unresponsive.Blackhole()
	t.Cleanup(unresponsive.ClearFaults)
	since := time.Now()
	acceptedBefore := unresponsive.AcceptedCount()
	for c, h := range holds {
		env.waitUntil("the lease is renewed through another address", func() bool {
			stats := c.Stats()
			return h.Check() != nil || stats.Reconnects > 0 && h.ValidUntil().After(since.Add(stats.SessionTimeout))
		})
		assert.NoError(t, h.Check())
	}
	// A holder whose lease is about to expire has no time for a second connect timeout.
	require.Zero(t, unresponsive.AcceptedCount()-acceptedBefore, "reconnects to the unresponsive address")
}

package kerberos

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/zktest"
)

const (
	testTimeout  = 45 * time.Second
	pollInterval = 10 * time.Millisecond
	realm        = zkserver.Realm
	// shortLifetime is the lifetime of the tickets whose expiry a test waits for.
	shortLifetime = "3s"
)

// The server maps the principal app/db1@REALM to the id app.
var sharedServers = zkserver.ShareKerberized(zkserver.WithJVMFlags(
	"-Dzookeeper.kerberos.removeHostFromPrincipal=true", "-Dzookeeper.kerberos.removeRealmFromPrincipal=true"))

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "16"); err != nil { // the tests mostly wait
		panic(err)
	}
	goleak.VerifyTestMain(sharedServers.Main(m))
}

var envCount atomic.Int64

// A testEnv has its own lock path, user name and directory, and proxies to the KDC and the
// server.
type testEnv struct {
	*testing.T
	ctx                   context.Context
	kdc                   *zkserver.KDC
	kdcProxy, serverProxy *proxy.Proxy
	dns                   *fakeDNS
	dir, krb5Conf         string
	user, path            string
}

func newTestEnv(t *testing.T) *testEnv {
	servers := sharedServers.Get(t)
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*testTimeout)
	t.Cleanup(cancel)
	user := fmt.Sprint("user", envCount.Add(1))
	env := &testEnv{
		T: t, ctx: ctx, kdc: servers.KDC, dns: newFakeDNS(t), dir: t.TempDir(), user: user, path: "/" + user,
		kdcProxy: proxy.Start(t, servers.KDC.Addr()), serverProxy: proxy.Start(t, servers.Addr(), proxy.WithFrames()),
	}
	env.krb5Conf = mustWriteFile(t, env.dir, "krb5.conf", zkserver.FormatKrb5Conf(env.kdcProxy.Addr()))
	return env
}

func mustWriteFile(t *testing.T, dir, name, text string) string {
	name = filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}

// addPrincipal creates the principal env.user+suffix, and returns the path of a new keytab for
// it.
func (env *testEnv) addPrincipal(suffix string, options ...string) string {
	env.Helper()
	file := filepath.Join(env.TempDir(), "keytab")
	require.NoError(env, env.kdc.AddPrincipal(env.user+suffix, file, options...))
	return file
}

func (env *testEnv) runKadmin(request ...string) {
	env.Helper()
	require.NoError(env, env.kdc.RunKadmin(realm, request...))
}

// runKinit fills the test's ticket cache, and returns its name.
func (env *testEnv) runKinit(keytab, principal, lifetime string) string {
	env.Helper()
	cache := "FILE:" + filepath.Join(env.dir, "cache")
	require.NoError(env, env.kdc.RunTool("kinit", "-c", cache, "-l", lifetime, "-k", "-t", keytab, principal))
	return cache
}

func (env *testEnv) newSASL(cfg Config) rxlock.SASL {
	env.Helper()
	cfg.Krb5Conf = env.krb5Conf
	m, err := New(cfg)
	require.NoError(env, err)
	m.(opaque)().resolver.Dial = env.dns.dial
	return m
}

// startClient returns a client that may have no session yet.
func (env *testEnv) startClient(m rxlock.SASL, opts ...rxlock.Option) *rxlock.Client {
	env.Helper()
	c, err := rxlock.New(env.serverProxy.Addr(), append([]rxlock.Option{rxlock.WithSASL(m), rxlock.WithSessionTimeout(40 * time.Second)}, opts...)...)
	require.NoError(env, err)
	env.Cleanup(func() { c.Close() })
	return c
}

func (env *testEnv) mustReadLock(c *rxlock.Client) *rxlock.Hold {
	env.Helper()
	h, err := c.ReadLock(env.path).Lock(env.ctx)
	require.NoError(env, err)
	return h
}

// requireHoldSurvivesReconnect resets the connection of c, and requires that h is still valid
// after the reconnect.
func (env *testEnv) requireHoldSurvivesReconnect(c *rxlock.Client, h *rxlock.Hold) {
	env.Helper()
	before := c.Stats().Reconnects
	env.serverProxy.ResetConnections()
	require.Eventually(env, func() bool { return c.Stats().Reconnects > before }, testTimeout, pollInterval)
	_, err := c.ReadLock(env.path).Contenders(env.ctx)
	require.NoError(env, err)
	require.NoError(env, h.Check())
}

// assertDenied asserts that Lock fails with ErrPermission and expectedMessage.
func (env *testEnv) assertDenied(cfg Config, expectedMessage string) {
	env.Helper()
	c := env.startClient(env.newSASL(cfg))
	defer c.Close()
	_, err := c.Mutex(env.path).Lock(env.ctx)
	assert.ErrorIs(env, err, rxlock.ErrPermission)
	assert.ErrorContains(env, err, expectedMessage)
}

// waitForReadyError waits until the error of c.Ready contains expectedMessage, and returns
// that error.
func (env *testEnv) waitForReadyError(c *rxlock.Client, expectedMessage string) (err error) {
	env.Helper()
	require.EventuallyWithT(env, func(t *assert.CollectT) {
		ctx, cancel := context.WithTimeout(env.ctx, pollInterval)
		defer cancel()
		err = c.Ready(ctx)
		assert.ErrorContains(t, err, expectedMessage)
	}, testTimeout, pollInterval)
	return err
}

// waitForTicketExpiry waits until the cached ticket of m has expired, which it detects by a
// Login that fails while the KDC refuses connections.
func (env *testEnv) waitForTicketExpiry(m rxlock.SASL) {
	env.Helper()
	env.kdcProxy.RefuseConnections()
	defer env.kdcProxy.ClearFaults()
	require.Eventually(env, func() bool {
		_, err := m.Login(env.ctx, "127.0.0.1")
		return err != nil
	}, testTimeout, 5*pollInterval)
}

func TestHoldSurvivesAReconnectWithoutTheKDC(t *testing.T) {
	env := newTestEnv(t)
	m := env.newSASL(Config{Keytab: env.addPrincipal("@"+realm, "+requires_preauth")})
	c := env.startClient(m)
	h := env.mustReadLock(c)
	kdcConnectionCount := env.kdcProxy.AcceptedCount()
	env.kdcProxy.Blackhole()
	env.requireHoldSurvivesReconnect(c, h)
	assert.Equal(t, kdcConnectionCount, env.kdcProxy.AcceptedCount())
	require.NoError(t, h.Release(env.ctx))
	assert.Regexp(t, `^0x\w+ \(kerberos.opaque\)\(0x\w+\)$`, fmt.Sprintf("%+v %#[1]v", m))
}

func TestKeytabLogsInAgainWithItsNewestKey(t *testing.T) {
	env := newTestEnv(t)
	keytab := env.addPrincipal("@"+realm, "+requires_preauth", "-maxlife", shortLifetime)
	m := env.newSASL(Config{Keytab: keytab, Principal: env.user})
	c := env.startClient(m)
	h := env.mustReadLock(c)
	env.runKadmin("ktadd", "-k", keytab, env.user)
	env.waitForTicketExpiry(m)
	kdcConnectionCount := env.kdcProxy.AcceptedCount()
	env.requireHoldSurvivesReconnect(c, h)
	assert.Greater(t, env.kdcProxy.AcceptedCount(), kdcConnectionCount)
}

func TestCacheIsReadAgainAfterKinit(t *testing.T) {
	env := newTestEnv(t)
	keytab := env.addPrincipal("@" + realm)
	otherKeytab := env.addPrincipal("-other@" + realm)
	cache := env.runKinit(keytab, env.user, "1h")
	m := env.newSASL(Config{Cache: cache})
	c := env.startClient(m)
	h := env.mustReadLock(c)
	env.requireHoldSurvivesReconnect(c, h)

	env.runKinit(keytab, env.user, shortLifetime)
	m = env.newSASL(Config{Cache: cache})
	_, _ = m.Login(env.ctx, "127.0.0.1") // on a busy machine it may have expired already
	env.waitForTicketExpiry(m)
	c = env.startClient(m)
	assert.ErrorIs(t, env.waitForReadyError(c, "expired at"), rxlock.ErrPermission)
	env.runKinit(otherKeytab, env.user+"-other", "1h")
	assert.ErrorIs(t, env.waitForReadyError(c, "belongs to "+env.user+"-other"), rxlock.ErrPermission)
	env.runKinit(keytab, env.user, "1h")
	require.Eventually(t, func() bool { return c.Ready(env.ctx) == nil }, testTimeout, pollInterval)
	env.mustReadLock(c)
}

func TestACLUsesTheServerMappedPrincipal(t *testing.T) {
	env := newTestEnv(t)
	env.mustReadLock(env.startClient(env.newSASL(Config{Keytab: env.addPrincipal("/db1@" + realm)})))
	env.mustReadLock(env.startClient(env.newSASL(Config{Keytab: env.addPrincipal("/db2@" + realm), Service: zkserver.ServicePrincipal})))
	_, err := env.startClient(env.newSASL(Config{Keytab: env.addPrincipal("-other@" + realm)})).ReadLock(env.path).Lock(env.ctx)
	var pathErr *rxlock.PathError
	require.ErrorAs(t, err, &pathErr)
	assert.ErrorIs(t, err, rxlock.ErrPermission)
	assert.NotContains(t, err.Error(), "SASL", "the ACL must be the cause")
}

func TestCrossRealmAuthentication(t *testing.T) {
	env := newTestEnv(t)
	keytab := env.addPrincipal("@" + zkserver.PartnerRealm)
	env.mustReadLock(env.startClient(env.newSASL(Config{Keytab: keytab, Service: "zookeeper@" + realm})))
	env.krb5Conf = mustWriteFile(t, env.dir, "mapped.conf", zkserver.FormatKrb5Conf(env.kdc.Addr())+"[domain_realm]\nlocalhost = "+realm)
	env.mustReadLock(env.startClient(env.newSASL(Config{Keytab: keytab})))
}

func TestEachEncryptionType(t *testing.T) {
	env := newTestEnv(t)
	env.addPrincipal("@"+realm, "+requires_preauth")
	for _, encryptionType := range []string{"aes128-sha1", "aes256-sha1", "aes128-sha2", "aes256-sha2"} {
		keytab := filepath.Join(env.dir, encryptionType)
		env.runKadmin("ktadd", "-k", keytab, "-e", encryptionType+":normal", env.user)
		env.mustReadLock(env.startClient(env.newSASL(Config{Keytab: keytab})))
	}
}

func TestPermissionErrors(t *testing.T) {
	env := newTestEnv(t)
	cfg := Config{Keytab: env.addPrincipal("@" + realm)}
	env.addPrincipal("/127.0.0.1@" + realm)
	env.assertDenied(Config{Keytab: cfg.Keytab, Service: env.user}, "the server rejected the Kerberos ticket for "+env.user+"/127.0.0.1@"+realm)
	env.assertDenied(Config{Keytab: cfg.Keytab, Service: "nosuch"}, "Server not found")
	env.assertDenied(Config{Keytab: cfg.Keytab, Service: "zookeeper/127.0.0.1@ELSEWHERE.TEST"}, "Server not found")

	env.runKadmin("cpw", "-randkey", env.user)
	env.assertDenied(cfg, "is wrong or out of date")
	env.runKadmin("modprinc", "+requires_preauth", env.user)
	env.assertDenied(cfg, "is wrong or out of date")
	env.runKadmin("delprinc", env.user)
	env.assertDenied(cfg, "Client not found")
	env.krb5Conf = mustWriteFile(t, env.dir, "empty.conf", "[libdefaults]\ndns_lookup_kdc = no")
	env.assertDenied(cfg, "no kdc of "+realm)

	assert.ErrorContains(t, env.startClient(rxlock.SASLDigest("app", "password")).Ready(env.ctx), "it requires Kerberos")
}

func TestServerWithoutSASL(t *testing.T) {
	env := newTestEnv(t)
	server := zktest.Start(t)
	err := env.startClient(env.newSASL(Config{Keytab: env.addPrincipal("@" + realm)}), rxlock.WithDialer(server.Dial)).Ready(env.ctx)
	assert.ErrorIs(t, err, rxlock.ErrPermission)
	assert.ErrorContains(t, err, "anonymous")
}

// corruptToken is a proxy hook that changes the last byte of a token, which its checksum
// covers.
func corruptToken(f proxy.Frame) proxy.Action {
	body := bytes.Clone(f.Body)
	body[len(body)-1]++
	f.ReplaceBody(body)
	return proxy.Forward
}

func TestServerMustAuthenticate(t *testing.T) {
	env := newTestEnv(t)
	env.serverProxy.Intercept(func(f proxy.Frame) proxy.Action {
		if proxy.MatchFrames(proxy.Replies, proxy.OpSASL)(f) {
			return corruptToken(f)
		}
		return proxy.Forward
	})
	env.assertDenied(Config{Keytab: env.addPrincipal("@" + realm)}, "did not prove")
}

func TestRejectedCachedTicketIsReplaced(t *testing.T) {
	env := newTestEnv(t)
	c := env.startClient(env.newSASL(Config{Keytab: env.addPrincipal("@" + realm)}))
	h := env.mustReadLock(c)
	waiter := c.Mutex(env.path).Acquire(env.ctx)
	kdcConnectionCount := env.kdcProxy.AcceptedCount()
	env.serverProxy.InterceptNth(1, proxy.MatchFrames(proxy.Requests, proxy.OpSASL), corruptToken)
	env.requireHoldSurvivesReconnect(c, h)
	assert.Greater(t, env.kdcProxy.AcceptedCount(), kdcConnectionCount)
	h.Unlock()
	assert.NoError(t, (<-waiter).Err)
}

func TestWaitersSurviveUnreachableKDC(t *testing.T) {
	for name, fault := range map[string]func(*proxy.Proxy){"closed": (*proxy.Proxy).RefuseConnections, "unresponsive": (*proxy.Proxy).Blackhole} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			fault(env.kdcProxy)
			c := env.startClient(env.newSASL(Config{Keytab: env.addPrincipal("@" + realm)}), rxlock.WithSessionTimeout(10*time.Second))
			waiter := c.Mutex(env.path).Acquire(env.ctx)
			err := env.waitForReadyError(c, "no KDC of "+realm+" is reachable ("+env.kdcProxy.Addr())
			assert.ErrorIs(t, err, rxlock.ErrUnreachable)
			assert.NotErrorIs(t, err, rxlock.ErrPermission)
			assert.Zero(t, env.serverProxy.AcceptedCount(), "a handshake would keep a session alive")
			env.kdcProxy.ClearFaults()
			assert.NoError(t, (<-waiter).Err)
		})
	}
}

// Each server has a principal of its own, and the client has a ticket for only one.
func TestUnresponsiveKDCIsContactedOncePerRound(t *testing.T) {
	env := newTestEnv(t)
	m := env.newSASL(Config{Keytab: env.addPrincipal("@" + realm)})
	servers := env.serverProxy.Addr() + ",127.0.0.2,127.0.0.3,127.0.0.4" // the KDC knows none of these, so none is dialled
	c, err := rxlock.Connect(env.ctx, servers, rxlock.WithSASL(m), rxlock.WithSessionTimeout(40*time.Second))
	require.NoError(t, err)
	defer c.Close()
	h := env.mustReadLock(c)
	kdcConnectionCount := env.kdcProxy.AcceptedCount()
	env.kdcProxy.Blackhole()
	env.requireHoldSurvivesReconnect(c, h)
	assert.Equal(t, kdcConnectionCount+1, env.kdcProxy.AcceptedCount())
}

func TestWrongKeyIsNotTriedAgainUntilItIsReplaced(t *testing.T) {
	env := newTestEnv(t)
	keytab := env.addPrincipal("@"+realm, "+requires_preauth")
	env.runKadmin("cpw", "-randkey", env.user)
	m := env.newSASL(Config{Keytab: keytab})
	var connectionCounts []int
	for range 2 {
		_, err := m.Login(env.ctx, "127.0.0.1")
		require.ErrorContains(t, err, "wrong or out of date")
		connectionCounts = append(connectionCounts, env.kdcProxy.AcceptedCount())
	}
	assert.Equal(t, connectionCounts[0], connectionCounts[1])
	env.runKadmin("ktadd", "-k", keytab, env.user)
	env.mustReadLock(env.startClient(m))
}

func TestCloseCancelsRequestToUnresponsiveKDC(t *testing.T) {
	env := newTestEnv(t)
	env.kdcProxy.Blackhole()
	c := env.startClient(env.newSASL(Config{Keytab: env.addPrincipal("@" + realm)}), rxlock.WithSessionTimeout(time.Hour))
	require.Eventually(t, func() bool { return env.kdcProxy.AcceptedCount() > 0 }, testTimeout, pollInterval)
	closed := make(chan error, 1)
	go func() { closed <- c.Close() }()
	require.Eventually(t, func() bool { return len(closed) > 0 }, testTimeout, pollInterval)
}

// startFakeKDC starts a server that replies to each connection with response, and returns its
// address.
func startFakeKDC(t *testing.T, response string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var serving sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			_, _ = io.WriteString(conn, response)
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	})
	return listener.Addr().String()
}

func TestFaultyKDCsAreSkipped(t *testing.T) {
	env := newTestEnv(t)
	keytab := env.addPrincipal("@" + realm)
	env.kdcProxy.Blackhole()
	env.krb5Conf = mustWriteFile(t, env.dir, "three.conf", zkserver.FormatKrb5Conf(env.kdcProxy.Addr(), startFakeKDC(t, "HTTP/1.1 400 Bad Request\r\n"), "tcp/"+env.kdc.Addr()))
	env.mustReadLock(env.startClient(env.newSASL(Config{Keytab: keytab}), rxlock.WithSessionTimeout(15*time.Second)))

	env.krb5Conf = mustWriteFile(t, env.dir, "malformed.conf", zkserver.FormatKrb5Conf(startFakeKDC(t, string(binary.BigEndian.AppendUint32(nil, 2))+"no")))
	assert.NotErrorIs(t, env.waitForReadyError(env.startClient(env.newSASL(Config{Keytab: keytab})), "malformed KDC reply"), rxlock.ErrPermission)
}

func TestInvalidCredentialFiles(t *testing.T) {
	env := newTestEnv(t)
	keytab := env.addPrincipal("@" + realm)
	cache := env.runKinit(keytab, env.user, "1h")
	copyTruncated := func(name string) string {
		data, err := os.ReadFile(name)
		require.NoError(t, err)
		return mustWriteFile(t, env.dir, "truncated-"+filepath.Base(name), string(data[:len(data)-9]))
	}
	for cfg, expectedMessage := range map[Config]string{
		{Keytab: keytab, Cache: cache}:                          "not both",
		{Keytab: keytab + "x"}:                                  "no such file",
		{Keytab: env.dir}:                                       "not a regular file",
		{Keytab: env.krb5Conf}:                                  "is not a keytab, or is damaged$",
		{Keytab: copyTruncated(keytab)}:                         "is not a keytab, or is damaged$", // the message must not contain a key
		{Keytab: keytab, Principal: "x"}:                        "no AES key of x@" + realm + ".*" + env.user,
		{Cache: cache + "x"}:                                    "no such file.*kinit",
		{Cache: copyTruncated(filepath.Join(env.dir, "cache"))}: "is not a ticket cache",
		{Cache: mustWriteFile(t, env.dir, "empty", "")}:         "is not a ticket cache",
		{Cache: cache, Principal: "x"}:                          "belongs to " + env.user,
		{Cache: "KEYRING:persistent:1000"}:                      "KEYRING:persistent:1000 is not supported.*FILE:",
		{Cache: "MEMORY:x"}:                                     "MEMORY:x is not supported",
		{Cache: "API:"}:                                         "API: is not supported",
		{Cache: "MSLSA:"}:                                       "MSLSA: is not supported",
		{Keytab: "MEMORY:x"}:                                    "keytab MEMORY:x is not supported",
		{Cache: "DIR:" + env.dir}:                               "tkt: no such file.*kinit",
		{Cache: "DIR:" + env.dir + "x"}:                         "DIR:.*no such file",
		{Cache: "DIR:" + filepath.Dir(mustWriteFile(t, env.dir, "collection/primary", "../cache\n"))}: "starts with tkt",
		{Keytab: keytab, Principal: `x\`}:    "malformed principal",
		{Keytab: keytab, Service: "a@b@c@d"}: "malformed principal",
		{Cache: "KCM:"}:                      "KCM: is not supported",
	} {
		cfg.Krb5Conf = env.krb5Conf
		_, err := New(cfg)
		require.ErrorIs(t, err, rxlock.ErrInvalidArgument, expectedMessage)
		assert.Regexp(t, expectedMessage, err.Error())
	}
}

//go:build unix

package main

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	krbflags "github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	krbkeytab "github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

var saslUsers = map[string]string{"ops": "pass: word"}

func TestSASLDigest(t *testing.T) {
	env := newTestEnv(t)
	env.mustAcquire(env.connect("owner", rxlock.WithSASL(rxlock.SASLDigest("ops", saslUsers["ops"]))).ReadLock(env.path))
	env.startScript("true", "-s").requireExit(exitPermission)

	env.environ = append(env.environ, "RXLOCK_SASL=ops:mistaken")
	stderr := env.startScript("true", "-s").requireExit(exitPermission).stderr.String()
	assert.Contains(t, stderr, "the user or the password")
	assert.NotContains(t, stderr, "mistaken")
	file := env.writeFile("sasl", "\ufeffops:pass: word\r\n", 0o600)
	env.startScript("true", "-s", "--sasl-file", file).requireExit(0)
	assert.Contains(t, env.startScript("true", "--sasl-file", file, "--kerberos").requireExit(exitUsage).stderr.String(), "choose one")

	env.environ = append(env.environ, "RXLOCK_SASL=mistaken")
	assert.Contains(t, env.startScript("true").requireExit(exitUsage).stderr.String(), "RXLOCK_SASL must contain one line")
	env.environ = append(env.environ, "RXLOCK_SASL=ops:pass: word")
	env.startScript("true", "-s").requireExit(0)
}

func TestKerberos(t *testing.T) {
	servers := kerberosServer.Get(t)
	env := newTestEnv(t)
	keytab := filepath.Join(env.dir, "keytab")
	cache := "FILE:" + filepath.Join(env.dir, "cache")
	name := filepath.Base(filepath.Dir(env.dir))
	db1 := name + "/db1@" + zkserver.Realm
	db2 := name + "/db2@" + zkserver.Realm
	require.NoError(t, servers.KDC.AddPrincipal(db1, keytab))
	require.NoError(t, servers.KDC.AddPrincipal(db2, keytab))
	kdcProxy := proxy.Start(t, servers.KDC.Addr())
	env.environ = append(env.environ, "RXLOCK_SERVERS="+servers.Addr(), "KRB5CCNAME="+cache, "KRB5_CONFIG="+env.writeFile("krb5.conf", zkserver.FormatKrb5Conf(kdcProxy.Addr()), 0o600))
	assertFailure := func(code int, cause string, flags ...string) {
		t.Helper()
		assert.Contains(t, env.startScript("true", flags...).requireExit(code).stderr.String(), cause)
	}

	assertFailure(exitPermission, "demands SASL")
	assertFailure(exitUsage, "kinit", "--kerberos")
	assertFailure(exitPermission, "nosuch/127.0.0.1", "--kerberos-keytab", keytab, "--kerberos-service", "nosuch")

	// Each host is a separate user, until an ACL names both.
	require.NoError(t, servers.KDC.RunTool("kinit", "-c", cache, "-k", "-t", keytab, db2))
	env.startScript("echo in; "+loopForever, "-s", "--kerberos-keytab", keytab).requireOutput("in")
	assertFailure(exitPermission, "--acl", "-s", "--kerberos")
	env.path += "-shared"
	env.startScript("echo in; "+loopForever, "-s", "--kerberos-keytab", keytab, "--acl", "sasl:"+db1+":cdrwa,sasl:"+db2+":cdrwa").requireOutput("in")
	env.startScript("true", "-s", "--kerberos-keytab", keytab, "--kerberos-principal", db2).requireExit(0)

	kdcProxy.RefuseConnections()
	assertFailure(exitUnreachable, "no KDC", "--kerberos", "--session-timeout", "2")
}

// A kerberosEnv is a testEnv on the server that requires Kerberos, with a principal of its own.
// The server is listed by address, and its principal has the name from /etc/hosts.
type kerberosEnv struct {
	*testEnv
	kdc                    *zkserver.KDC
	user, keytab, krb5Conf string
}

func newKerberosEnv(t *testing.T) *kerberosEnv {
	servers := kerberosServer.Get(t)
	env := &kerberosEnv{testEnv: newTestEnv(t), kdc: servers.KDC}
	env.user = filepath.Base(filepath.Dir(env.dir))
	env.keytab = filepath.Join(env.dir, "keytab")
	require.NoError(t, env.kdc.AddPrincipal(env.user+"@"+zkserver.Realm, env.keytab))
	env.krb5Conf = filepath.Join(env.dir, "krb5.conf")
	env.writeKrb5Conf("default_ccache_name = " + filepath.Join(env.dir, "cache"))
	env.environ = append(env.environ, "RXLOCK_SERVERS="+servers.Addr(), "KRB5_CONFIG="+env.krb5Conf)
	return env
}

func (env *kerberosEnv) writeKrb5Conf(libdefaults string) {
	env.writeFile("krb5.conf", zkserver.FormatKrb5Conf(env.kdc.Addr())+"[libdefaults]\n"+libdefaults+"\n", 0o600)
}

// runKinit runs kinit with the test's krb5.conf and keytab.
func (env *kerberosEnv) runKinit(args ...string) {
	env.Helper()
	require.NoError(env, env.kdc.RunToolWithConfig(env.krb5Conf, "kinit", append([]string{"-k", "-t", env.keytab}, args...)...))
}

func (env *kerberosEnv) assertFailure(code int, cause string, flags ...string) {
	env.Helper()
	assert.Contains(env, env.startScript("true", flags...).requireExit(code).stderr.String(), cause)
}

func TestKerberosHostPlaceholder(t *testing.T) {
	env := newKerberosEnv(t)
	hostname, err := os.Hostname()
	require.NoError(t, err)
	require.NoError(t, env.kdc.AddPrincipal(env.user+"/"+strings.ToLower(hostname)+".example.test@"+zkserver.Realm, env.keytab))
	env.startScript("true", "--kerberos-keytab", env.keytab,
		"--kerberos-principal", env.user+"/_HOST@"+zkserver.Realm, "--kerberos-service", "zookeeper/_HOST@"+zkserver.Realm).requireExit(0)
}

func TestKerberosServerListedByAddress(t *testing.T) {
	env := newKerberosEnv(t)
	env.startScript("true", "--kerberos-keytab", env.keytab).requireExit(0)
	env.writeKrb5Conf("rdns = false")
	env.assertFailure(exitPermission, "disables rdns", "--kerberos-keytab", env.keytab)
	env.environ = append(env.environ, "RXLOCK_SERVERS="+strings.Replace(kerberosServer.Get(t).Addr(), "127.0.0.1", "localhost", 1))
	env.startScript("true", "--kerberos-keytab", env.keytab).requireExit(0)
}

func TestKerberosDefaultCacheName(t *testing.T) {
	env := newKerberosEnv(t)
	for _, name := range []string{
		"FILE:" + env.dir + "/cc_%{username}",
		"%{TEMP}/.." + env.dir + "/cc_%{uid}_%{euid}_%{USERID}%{null}",
		"DIR:" + env.dir + "/collection_%{uid}",
	} {
		env.writeKrb5Conf("default_ccache_name = " + name)
		env.runKinit(env.user)
		env.startScript("true", "--kerberos").requireExit(0)
	}
	env.writeKrb5Conf("default_ccache_name = KEYRING:persistent:%{uid}")
	env.assertFailure(exitUsage, "KEYRING:persistent:", "--kerberos")
	env.writeKrb5Conf("default_ccache_name = %{LIBDIR}/cache")
	env.assertFailure(exitUsage, "cannot expand %{LIBDIR}", "--kerberos")
}

func TestKerberosDefaultClientKeytab(t *testing.T) {
	env := newKerberosEnv(t)
	env.writeKrb5Conf("default_ccache_name = KCM:\ndefault_client_keytab_name = FILE:%{null}" + env.keytab)
	env.startScript("true", "--kerberos").requireExit(0)
	env.environ = append(env.environ, "KRB5_CLIENT_KTNAME=missing")
	env.assertFailure(exitUsage, "the default client keytab is unusable", "--kerberos")

	// The cache has no ticket for the server, so the keytab supplies it.
	env.writeKrb5Conf("default_ccache_name = " + filepath.Join(env.dir, "cache"))
	env.runKinit("-S", env.user, env.user)
	env.assertFailure(exitPermission, "run kinit", "--kerberos")
	env.environ = append(env.environ, "KRB5_CLIENT_KTNAME="+env.keytab)
	env.startScript("true", "--kerberos").requireExit(0)
}

func TestKerberosCacheWithoutTGT(t *testing.T) {
	env := newKerberosEnv(t)
	env.runKinit("-S", zkserver.ServicePrincipal, env.user)
	env.startScript("true", "--kerberos").requireExit(0)
}

// startAliasingKDC starts a relay to the KDC, and returns its address. Like Active Directory,
// it maps an enterprise name to an account, env.user, if the request has the flag canonicalize.
func (env *kerberosEnv) startAliasingKDC() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(env, err)
	var serving sync.WaitGroup
	env.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			env.relayAliasedRequest(conn)
		}
	})
	return listener.Addr().String()
}

// relayAliasedRequest ignores I/O errors, after which the client retries.
func (env *kerberosEnv) relayAliasedRequest(client net.Conn) {
	defer client.Close()
	readMessage := func(conn net.Conn) []byte {
		var size uint32
		_ = binary.Read(conn, binary.BigEndian, &size)
		message, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
		return message
	}
	writeMessage := func(conn net.Conn, message []byte) {
		_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
	}
	message := readMessage(client)
	if len(message) == 0 {
		return
	}
	var request messages.ASReq
	err := request.Unmarshal(message)
	if err == nil && request.ReqBody.CName.NameType == nametype.KRB_NT_ENTERPRISE && types.IsFlagSet(&request.ReqBody.KDCOptions, krbflags.Canonicalize) {
		request.ReqBody.CName = types.NewPrincipalName(nametype.KRB_NT_PRINCIPAL, env.user)
		message, _ = request.Marshal()
	}
	kdc, err := net.Dial("tcp", env.kdc.Addr())
	if err != nil {
		return
	}
	defer kdc.Close()
	writeMessage(kdc, message)
	writeMessage(client, readMessage(kdc))
}

func TestKerberosEscapedAtSign(t *testing.T) {
	env := newKerberosEnv(t)
	name := env.user + `\@corp.test@` + zkserver.Realm
	keys, err := krbkeytab.Load(env.keytab) // of the account env.user
	require.NoError(t, err)
	require.NoError(t, env.kdc.AddPrincipal(name, env.keytab))
	env.runKinit(name)
	env.assertFailure(exitPermission, "ZooKeeper cannot parse the principal "+name, "--kerberos")

	// The keytab has the enterprise name, and the KDC issues tickets for the account.
	for i := range keys.Entries {
		keys.Entries[i].Principal.Components = []string{env.user + "@corp.test"}
	}
	data, err := keys.Marshal()
	require.NoError(t, err)
	env.writeFile("keytab", string(data), 0o600)
	env.writeFile("krb5.conf", zkserver.FormatKrb5Conf(env.startAliasingKDC()), 0o600)
	env.startScript("true", "--kerberos-keytab", env.keytab, "--kerberos-principal", name).requireExit(0)
}

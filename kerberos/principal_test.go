package kerberos

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

func TestParsePrincipal(t *testing.T) {
	for text, expected := range map[string]principal{
		"":                       {},
		"app/db1":                {name: "app/db1"},
		`\app\/x/\\@A\@B`:        {`app\/x/\\`, "A@B"},
		"a\t" + `\n\t\b\0@R`:     {`a\t\n\t\b\0`, "R"},
		`u1\@corp.test`:          {name: `u1\@corp.test`},
		`u1\@corp.test@LAB.TEST`: {`u1\@corp.test`, "LAB.TEST"},
		`u1@corp.test@LAB.TEST`:  {`u1\@corp.test`, "LAB.TEST"},
	} {
		actual, err := parsePrincipal(text)
		require.NoError(t, err, text)
		assert.Equal(t, expected, actual)
	}
}

// MIT's tools parse each name, and its KDC checks the result. The KDC of release 1.20 denies
// most of them a TGS exchange, also with kvno, so the cache gets its service ticket from kinit.
func TestEscapedPrincipalsObtainTickets(t *testing.T) {
	env := newTestEnv(t)
	cache := filepath.Join(env.dir, "cache")
	for _, suffix := range []string{`\@corp.test`, `\/x/y\@z`, `\\x`, `\t\n\b`, " grün"} {
		name := env.user + suffix + "@" + realm
		keytab := env.addPrincipal(suffix + "@" + realm)
		require.NoError(t, env.kdc.RunTool("kinit", "-c", cache, "-S", zkserver.ServicePrincipal, "-k", "-t", keytab, name))
		for _, pattern := range []string{"", name, env.user + suffix} {
			tgt, err := env.newSASL(Config{Keytab: keytab, Principal: pattern}).(opaque)().credentials.fetchTGT(env.ctx)
			require.NoError(t, err)
			assert.Equal(t, name, tgt.client.String())
			m := env.newSASL(Config{Cache: cache, Principal: pattern})
			assert.Equal(t, name, m.Principal())
			_, err = m.Login(env.ctx, "localhost")
			assert.NoError(t, err)
		}
	}
}

// MIT's KDC keeps an enterprise name in the ticket.
func TestPrincipalThatZooKeeperCannotParse(t *testing.T) {
	env := newTestEnv(t)
	keytab := env.addPrincipal(`\@corp.test@`+realm, "+requires_preauth")
	cache := filepath.Join(env.dir, "cache")
	require.NoError(t, env.kdc.RunTool("kinit", "-E", "-c", cache, "-k", "-t", keytab, env.user+"@corp.test"))
	expectedMessage := "ZooKeeper cannot parse the principal " + env.user + `\@corp.test@` + realm
	env.assertDenied(Config{Cache: cache}, expectedMessage)
	env.assertDenied(Config{Keytab: keytab, Principal: env.user + "@corp.test@" + realm}, expectedMessage)
	env.assertDenied(Config{Keytab: env.addPrincipal("/a/b@" + realm)}, "ZooKeeper cannot parse")
}

func TestHostPlaceholderInService(t *testing.T) {
	env := newTestEnv(t)
	keytab := env.addPrincipal("@" + realm)
	for _, service := range []string{"zookeeper/_HOST@" + realm, "zookeeper/_host", "zookeeper/_Host@" + realm} {
		m := env.newSASL(Config{Keytab: keytab, Service: service})
		assert.Equal(t, principal{"zookeeper/zk.test", realm}, m.(opaque)().getServicePrincipal("ZK.test."))
		env.mustReadLock(env.startClient(m))
	}
}

func TestHostPlaceholderInClient(t *testing.T) {
	env := newTestEnv(t)
	hostname, err := os.Hostname()
	require.NoError(t, err)
	name := env.user + "/" + strings.ToLower(hostname)
	keytab := env.addPrincipal("/other.test@" + realm)
	cfg := Config{Keytab: keytab, Principal: env.user + "/_host", Krb5Conf: env.krb5Conf}
	require.NoError(t, env.kdc.AddPrincipal(name+"x.a.test@"+realm, keytab))
	_, err = New(cfg)
	assert.ErrorContains(t, err, "no AES key of "+name+"@"+realm)

	for _, expected := range []string{name + "@" + realm, name + ".a.test@" + realm} {
		require.NoError(t, env.kdc.AddPrincipal(expected, keytab))
		assert.Equal(t, expected, env.newSASL(cfg).Principal())
		assert.Equal(t, expected, env.newSASL(Config{Cache: env.runKinit(keytab, expected, "1h"), Principal: cfg.Principal}).Principal())
	}
	require.NoError(t, env.kdc.AddPrincipal(name+".b.test@"+realm, keytab))
	_, err = New(cfg)
	assert.ErrorContains(t, err, "specify one")
}

package kerberos

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

func TestCacheWithoutTGT(t *testing.T) {
	env := newTestEnv(t)
	keytab := env.addPrincipal("@" + realm)
	cache := filepath.Join(env.dir, "service-cache")
	env.kdcProxy.RefuseConnections()
	require.NoError(t, env.kdc.RunTool("kinit", "-c", cache, "-S", zkserver.ServicePrincipal, "-k", "-t", keytab, env.user))
	env.mustReadLock(env.startClient(env.newSASL(Config{Cache: cache})))
	env.assertDenied(Config{Cache: cache, Service: "other"}, "has no unexpired ticket for krbtgt/"+realm)

	// With -S, kvno leaves the realm to the KDC, as GSSAPI applications do.
	require.NoError(t, env.kdc.RunTool("kvno", "-c", env.runKinit(keytab, env.user, "1h"), "--out-cache", cache, "-S", "zookeeper", "localhost"))
	env.mustReadLock(env.startClient(env.newSASL(Config{Cache: cache})))
}

func TestCachedServiceTicketIsUsedOnlyWithoutTheKDC(t *testing.T) {
	env := newTestEnv(t)
	cache := env.runKinit(env.addPrincipal("@"+realm), env.user, "1h")
	require.NoError(t, env.kdc.RunTool("kvno", "-c", cache, zkserver.ServicePrincipal))
	cfg := Config{Cache: cache, Service: zkserver.ServicePrincipal}
	env.mustReadLock(env.startClient(env.newSASL(cfg)))
	assert.Positive(t, env.kdcProxy.AcceptedCount())
	env.kdcProxy.Blackhole()
	env.mustReadLock(env.startClient(env.newSASL(cfg)))
}

func TestCacheCollection(t *testing.T) {
	env := newTestEnv(t)
	dir := filepath.Join(env.dir, "collection")
	config := mustWriteFile(t, env.dir, "collection.conf", "[libdefaults]\ndefault_ccache_name = DIR:"+dir+"\n")
	first := env.user + "/first@" + realm
	second := env.user + "/second@" + realm
	require.NoError(t, env.kdc.RunToolWithConfig(config, "kinit", "-k", "-t", env.addPrincipal("/first@"+realm), first))
	require.NoError(t, env.kdc.RunToolWithConfig(config, "kinit", "-k", "-t", env.addPrincipal("/second@"+realm), second))
	mustWriteFile(t, dir, "tkt0", "damaged")

	m := env.newSASL(Config{Cache: "DIR:" + dir})
	assert.Equal(t, first, env.newSASL(Config{Cache: "DIR:" + dir, Principal: first}).Principal())
	require.NoError(t, env.kdc.RunToolWithConfig(config, "kswitch", "-p", first))
	env.mustReadLock(env.startClient(m))
	assert.Equal(t, second, m.Principal())
	assert.Equal(t, first, env.newSASL(Config{Cache: "DIR:" + dir}).Principal())

	member := "DIR::" + filepath.Join(dir, "tktmember")
	require.NoError(t, env.kdc.RunTool("kinit", "-c", member, "-k", "-t", env.addPrincipal("@"+realm), env.user))
	env.mustReadLock(env.startClient(env.newSASL(Config{Cache: member})))
}

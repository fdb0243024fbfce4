//go:build unix

package main

import (
	"path"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

func TestDigestAuth(t *testing.T) {
	env := newTestEnv(t)
	owner := env.connect("owner", rxlock.WithDigestAuth("ops", "pass: wörd"))
	env.mustAcquire(owner.ReadLock(env.path))
	env.startScript("true", "-s").requireExit(exitPermission)
	env.startRxlock("ls", env.path).requireExit(exitPermission)
	env.startRxlock("watch", env.path).requireExit(exitPermission)

	env.environ = append(env.environ, "RXLOCK_AUTH=ops:mistaken")
	assert.NotContains(t, env.startScript("true", "-s").requireExit(exitPermission).stderr.String(), "mistaken")
	for _, content := range []string{"ops:pass: wörd", "ops:pass: wörd\n", "\ufeffops:pass: wörd\r\n", "\nops:pass: wörd \n\n", encodeUTF16("ops:pass: wörd\r\n")} {
		env.startScript("true", "-s", "--auth-file", env.writeFile("auth", content, 0o600)).requireExit(0)
	}
	env.environ = append(env.environ, "RXLOCK_AUTH=ops:pass: wörd")
	env.startScript("true", "-s").requireExit(0)
}

func TestParseACL(t *testing.T) {
	const user = "ops:9Wn4fWQz0bJdmMBzFXBYH0NvMK8="
	acl, err := parseACL("auth::cdrwa, world:anyone:R,x509:CN=db 1,OU=a:b c,O=Shop\\, Inc.:cd,digest:" + user + ":w,ip:::1:a")
	require.NoError(t, err)
	assert.Equal(t, []rxlock.ACL{
		{Scheme: "auth", Perms: rxlock.PermAll},
		{Scheme: "world", ID: "anyone", Perms: rxlock.PermRead},
		{Scheme: "x509", ID: `CN=db 1,OU=a:b c,O=Shop\, Inc.`, Perms: rxlock.PermCreate | rxlock.PermDelete},
		{Scheme: "digest", ID: user, Perms: rxlock.PermWrite},
		{Scheme: "ip", ID: "::1", Perms: rxlock.PermAdmin},
	}, acl)
}

// startTwoUsers makes user a hold a lock with the given flags, and starts user b on another
// lock with the same parent.
func (env *testEnv) startTwoUsers(flags ...string) (b *process) {
	env.Helper()
	env.environ = append(env.environ, "RXLOCK_AUTH=a:one")
	env.startScript("echo in; "+loopForever, flags...).requireOutput("in")
	env.environ = append(env.environ, "RXLOCK_AUTH=b:two")
	return env.startRxlock("run", path.Dir(env.path)+"/b", "true")
}

func TestPermissionErrorNamesItsCause(t *testing.T) {
	env := newTestEnv(t)
	stderr := env.startTwoUsers().requireExit(exitPermission).stderr.String()
	assert.Contains(t, stderr, `under "`+path.Dir(env.path)+`"`)
	assert.Contains(t, stderr, "--acl")
}

func TestACLLetsDigestUsersShareAParent(t *testing.T) {
	env := newTestEnv(t)
	b := zk.DigestACL(zk.PermAll, "b", "two")[0].ID
	env.startTwoUsers("--acl", "auth::cdrwa", "--acl", "digest:"+b+":cdr").requireExit(0)
	env.startRxlock("revoke", env.path).requireExit(exitPermission)
	env.environ = append(env.environ, "RXLOCK_AUTH=c:three")
	env.startRxlock("run", path.Dir(env.path)+"/c", "true").requireExit(exitPermission)
}

func TestACLThatTheServerRejects(t *testing.T) {
	env := newTestEnv(t)
	for _, acl := range []string{"auth::cdrwa", "nosuch:id:cdrwa", "ip:300.1.1.1:cdrwa"} {
		p := env.startScript("echo ran", "--acl", acl).requireExit(exitUsage)
		assert.Regexp(t, "invalid ACL.*--acl", p.stderr.String(), acl)
		assert.Empty(t, p.stdout.String(), acl)
	}
}

func TestACLDeniesAnonymousClientsUnderMutualTLS(t *testing.T) {
	env, withTLSFlags := newTLSTestEnv(t)
	const subject = "x509:CN=test client:cdrwa"
	for _, acl := range []string{subject, subject + ",world:anyone:r", "auth::cdrwa,x509:CN=other,O=Shop:r"} {
		env.path += "x"
		p := env.startScript("echo in; "+loopForever, withTLSFlags("--acl", acl)...)
		p.requireOutput("in")
		assert.Contains(t, env.startRxlock("revoke", env.path).requireExit(exitPermission).stderr.String(), "--acl")
		if strings.Contains(acl, "world") {
			assert.False(t, env.listContenders()[0].Revoked)
			assert.ErrorIs(t, env.connectRaw().Delete(env.path+"/"+env.listContenders()[0].Node, -1), zk.ErrNoAuth)
		}
		env.startRxlock(withTLSFlags("revoke", env.path)...).requireExit(0)
		p.requireExit(128 + 15)
	}
}

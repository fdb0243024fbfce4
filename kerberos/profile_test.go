package kerberos

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProfileParsesDistributionSyntax(t *testing.T) {
	dir := t.TempDir()
	mustWriteFile(t, dir, "conf.d/site", "\ufeff[realms]\r\nA.TEST = {\r\n kdc = first.test\r\n}\r\n")
	mustWriteFile(t, dir, "conf.d/x.y.conf", "[libdefaults]\rdefault_realm = A.TEST")
	mustWriteFile(t, dir, "conf.d/site.rpmsave", "[libdefaults]\nbroken")
	includedPath := mustWriteFile(t, dir, "more", "[domain_realm]\n.b.test = B.TEST\nzk.b.test = C.TEST\na.test = A.TEST")
	mainPath := mustWriteFile(t, dir, "krb5.conf", `Anything may come before the first section.
includedir `+dir+`/conf.d/
[libdefaults]
  # a comment
  ; and another
  dns_canonicalize_hostname = fallback
  qualify_shortname = ""
  default_realm = LATER.TEST
  default_ccache_name = "FILE:/run/my tickets/%{uid}"
[realms]
  A.TEST = {
    auth_to_local = RULE:[2:$1](a{1,2}=b)s/x//
    auth_to_local_names = {
      kdc = nobody
    }
    kdc=second.test:750  # the old port
    kdc = https://proxy.test/KdcProxy
    kdc = [::1]
  }*
  B.TEST =
  {
    kdc = tcp/b.test
  }
include `+includedPath)
	t.Setenv("KRB5_CONFIG", filepath.Join(dir, "missing")+string(filepath.ListSeparator)+mainPath)
	p, err := loadProfile("")
	require.NoError(t, err)
	assert.Equal(t, "A.TEST", p.getValue("libdefaults", "default_realm"))
	for realm, expected := range map[string][]string{"A.TEST": {"first.test:88", "second.test:750", "[::1]:88"}, "B.TEST": {"b.test:88"}} {
		require.NotEmpty(t, p.getValues("realms", realm, "kdc"), "the lookup would fall back to DNS")
		addresses, err := (&kdcClient{profile: p}).findAddresses(t.Context(), realm)
		require.NoError(t, err)
		assert.Equal(t, expected, addresses)
	}

	m := mechanism{profile: p, service: principal{name: "zk/_HOST"}, credentials: &credentialSource{client: principal{"app", "HOME.TEST"}}}
	for host, expected := range map[string]string{
		"ZK.b.test.": "zk/zk.b.test@C.TEST", "x.y.b.test": "zk/x.y.b.test@B.TEST", "b.test": "zk/b.test@HOME.TEST", "x.a.test": "zk/x.a.test@A.TEST",
	} {
		assert.Equal(t, expected, m.getServicePrincipal(host).String())
	}

	t.Setenv("KRB5CCNAME", "")
	cache, err := p.getStoreName("KRB5CCNAME", "default_ccache_name")
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprint("FILE:/run/my tickets/", os.Getuid()), cache)
	t.Setenv("KRB5CCNAME", "FILE:/%{uid}")
	cache, err = p.getStoreName("KRB5CCNAME", "default_ccache_name")
	require.NoError(t, err)
	assert.Equal(t, "FILE:/%{uid}", cache)
}

func TestProfileListWithDirectoryAndFinalSections(t *testing.T) {
	dir := t.TempDir()
	mustWriteFile(t, dir, "conf.d/1.conf", "[libdefaults]*\nx = \"a\\\\b\\t#\" # comment\n[realms]\nA* = {\nkdc = a\n}\nB = {\nkdc = b\n}*\nBC = {\nkdc = c\n}")
	mustWriteFile(t, dir, "conf.d/1.conf~", "[libdefaults]\nbroken")
	later := mustWriteFile(t, dir, "later", "[libdefaults]\nrdns = no\n[realms]\nA = {\nkdc = x\n}\nB = {\nkdc = x\n}\nBC = {\nkdc = x\n}")
	p, err := loadProfile(strings.Join([]string{os.DevNull, filepath.Join(dir, "conf.d"), later}, string(filepath.ListSeparator)))
	require.NoError(t, err)
	assert.Equal(t, profile{"libdefaults x": {"a\\b\t#"}, "realms A kdc": {"a"}, "realms B kdc": {"b"}, "realms BC kdc": {"c", "x"}}, p)
}

func TestUnsupportedParametersAreNamed(t *testing.T) {
	t.Setenv("KRB5CCNAME", "")
	for _, parameter := range []string{"%{LIBDIR}", "%{BINDIR}", "%{SBINDIR}", "%{APPDATA}", "%{UID}", "%{}", "%{uid"} {
		p := profile{"libdefaults default_ccache_name": {"FILE:%{TEMP}/" + parameter}}
		_, err := p.getStoreName("KRB5CCNAME", "default_ccache_name")
		assert.ErrorContains(t, err, "cannot expand "+parameter+" in default_ccache_name")
	}
}

func TestInvalidProfiles(t *testing.T) {
	dir := t.TempDir()
	for text, expectedMessage := range map[string]string{
		"[realms]\nA.TEST\n":             "krb5.conf:2: expected",
		"module /lib/profile.so:x":       "krb5.conf:1: the module directive",
		"[realms]\n}":                    "krb5.conf:2: expected",
		"include " + dir + "/missing":    "krb5.conf:1: .*missing",
		"includedir " + dir + "/missing": "krb5.conf:1: .*missing",
		"includedir " + dir:              "include cycle",
	} {
		_, err := loadProfile(mustWriteFile(t, dir, "krb5.conf", text))
		require.Error(t, err, text)
		assert.Regexp(t, expectedMessage, err.Error())
	}
	_, err := loadProfile(filepath.Join(dir, "missing"))
	assert.ErrorContains(t, err, "there is no krb5.conf at")
}

func TestRootPackageDoesNotImportGokrb5(t *testing.T) {
	t.Parallel()
	packages, err := exec.Command("go", "list", "-deps", "..").Output()
	require.NoError(t, err)
	assert.Contains(t, strings.Fields(string(packages)), "github.com/rxlock/rxlock")
	assert.NotContains(t, string(packages), "gokrb5")
}

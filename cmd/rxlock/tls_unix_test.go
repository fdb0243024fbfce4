//go:build unix

package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// newTLSTestEnv returns a testEnv with the files ca.pem, client.pem and client.key.
// withTLSFlags prepends the flags for mutual TLS to its arguments.
func newTLSTestEnv(t *testing.T) (env *testEnv, withTLSFlags func(args ...string) []string) {
	env = newTestEnv(t)
	for name, source := range map[string]string{
		"ca.pem": certs.CAFile, "client.pem": certs.ClientCertFile, "client.key": certs.ClientKeyFile,
	} {
		require.NoError(t, os.Symlink(source, env.dir+"/"+name))
	}
	return env, func(args ...string) []string {
		return append([]string{
			"--servers=" + sharedServer.Get(t).TLSAddr(), "--tls-server-name=zk.test",
			"--tls-ca=ca.pem", "--tls-cert=client.pem", "--tls-key=client.key",
		}, args...)
	}
}

// runOpenSSL runs a script that needs OpenSSL, and returns what it printed.
func (env *testEnv) runOpenSSL(script string) string {
	env.Helper()
	if _, err := exec.LookPath("openssl"); err != nil {
		env.Skip("openssl is not installed")
	}
	return env.newProcess("sh", "-ec", script).start().requireExit(0).stdout.String()
}

// createOtherCAScript is a script that creates other.pem and other.key.
const createOtherCAScript = `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other \
	-set_serial -5 -keyout other.key -out other.pem; `

// encodeUTF16 returns text as PowerShell saves it.
func encodeUTF16(text string) string {
	data, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return data
}

func TestMutualTLS(t *testing.T) {
	env, withTLSFlags := newTLSTestEnv(t)
	env.startScript("true", withTLSFlags()...).requireExit(0)
	for _, flag := range []string{"--tls-ca=", "--tls-server-name="} {
		assert.Contains(t, env.startScript("true", withTLSFlags(flag)...).requireExit(exitUnreachable).stderr.String(), "certificate")
	}
	p := env.startScript("true", "--tls", "--servers", sharedServer.Get(t).TLSAddr())
	assert.Contains(t, p.requireExit(exitUnreachable).stderr.String(), "certificate")
}

func TestAuthoritiesAreThoseThatOpenSSLTrusts(t *testing.T) {
	env, withTLSFlags := newTLSTestEnv(t)
	env.runOpenSSL(createOtherCAScript)
	for second, isTrusted := range map[string]bool{
		`cat ca.pem`:                        true,
		`printf '\357\273\277'; cat ca.pem`: true,
		`printf 'Soci\351t\351\n'; cat ca.pem; printf '\032'`: true,
		`awk '{ printf "%s \t\r\r\n", $0 }' ca.pem`:           true,
		`sed 's/ CERT/ X509 CERT/' ca.pem`:                    true,
		`cat other.key; openssl x509 -text -in ca.pem`:        true,
		`openssl x509 -in ca.pem -trustout`:                   true,
		`openssl x509 -in ca.pem -addtrust serverAuth`:        true,
		`openssl x509 -in ca.pem -addreject emailProtection`:  true,
		`openssl x509 -in ca.pem -addreject serverAuth`:       false,
		`openssl x509 -in ca.pem -addtrust emailProtection`:   false,
		`sed 's/^/# /' ca.pem`:                                false,
	} {
		verifyOutput := env.runOpenSSL(`{ cat other.pem; ` + second + `; } >bundle
			openssl verify -purpose sslserver -CAfile bundle client.pem || true`)
		assert.Equal(t, isTrusted, strings.Contains(verifyOutput, "client.pem: OK"), second)
		p := env.startScript("true", withTLSFlags("--tls-ca=bundle")...)
		if isTrusted {
			assert.Empty(t, p.requireExit(0).stderr.String(), second)
		} else {
			p.requireExit(exitUnreachable)
		}
	}
}

func TestInvalidCACertificateIsReportedAndSkipped(t *testing.T) {
	env, withTLSFlags := newTLSTestEnv(t)
	env.runOpenSSL(`{ cat ca.pem; sed 3d ca.pem; } >bundle`)
	assert.Contains(t, env.startScript("true", withTLSFlags("--tls-ca=bundle")...).requireExit(0).stderr.String(), "number 2")
}

func TestOneFileForCertificateAndKey(t *testing.T) {
	env, withTLSFlags := newTLSTestEnv(t)
	cert := env.runOpenSSL("cat client.pem ca.pem")
	key := env.runOpenSSL("openssl ecparam -name prime256v1; openssl ec -in client.key")
	for _, both := range []string{
		cert + key,
		strings.ReplaceAll("\ufeff"+key+"\ufeff"+cert, "\n", "\r\n"),
		strings.ReplaceAll(cert+key, "\n", "\r"),
		encodeUTF16(cert + key),
		env.runOpenSSL("openssl pkcs12 -export -in client.pem -inkey client.key -passout pass: | openssl pkcs12 -nodes -passin pass:"),
	} {
		env.startScript("true", withTLSFlags("--tls-key=", "--tls-cert", env.writeFile("both", both, 0o600))...).requireExit(0)
	}
}

func TestUnsupportedFileFormatErrorsGiveTheFix(t *testing.T) {
	env, withTLSFlags := newTLSTestEnv(t)
	env.runOpenSSL(createOtherCAScript + `
		openssl pkey -in client.key -aes128 -passout pass:secret -out encrypted
		openssl ec -in client.key -aes128 -passout pass:secret -out encrypted-old
		openssl pkcs8 -topk8 -in client.key -passout pass:secret -outform DER -out encrypted.der
		openssl pkey -in client.key -outform DER -out key.der
		openssl x509 -in client.pem -outform DER -out cert.der
		openssl pkcs12 -export -in client.pem -inkey client.key -passout pass:secret -out p12
		openssl crl2pkcs7 -nocrl -certfile ca.pem -out p7b
		openssl ecparam -name secp256k1 -genkey -out unsupported.key
		printf '\376\355\376\355\0\0\0\2' >jks
		cat ca.pem client.pem >reversed
		head -3 client.pem >truncated`)
	for flag, advice := range map[string]string{
		"--tls-key=encrypted":       "encrypted key.*openssl pkey",
		"--tls-key=encrypted-old":   "encrypted key.*openssl pkey",
		"--tls-key=encrypted.der":   "is DER.*openssl pkey",
		"--tls-key=key.der":         "key in DER.*openssl pkey",
		"--tls-cert=cert.der":       "certificate in DER.*openssl x509",
		"--tls-ca=cert.der":         "certificate in DER.*openssl x509",
		"--tls-cert=p12":            "PKCS#12.*openssl pkcs12",
		"--tls-ca=p7b":              "PKCS#7.*openssl pkcs7",
		"--tls-ca=jks":              "Java keystore.*keytool",
		"--tls-cert=reversed":       "wrong order.*number 2; put that one first",
		"--tls-cert=client.key":     "no PEM certificate.*PRIVATE KEY",
		"--tls-key=client.pem":      "no private key",
		"--tls-key=other.key":       "belongs to no certificate in client.pem",
		"--tls-key=unsupported.key": "not for RSA",
		"--tls-ca=/dev/null":        "is empty",
		"--tls-cert=truncated":      "whole blocks",
	} {
		message := env.startScript("true", withTLSFlags(flag)...).requireExit(exitUsage).stderr.String()
		assert.Regexp(t, strings.Replace(flag, "=", ": ", 1)+" .*"+advice, message)
		assert.NotRegexp(t, goIdentifierPattern, message)
	}
}

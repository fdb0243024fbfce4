package pemfile

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// The command's tests compare this package with OpenSSL. These tests need only Go.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// mustGenerateKeyPair returns a self-signed certificate and its PKCS#8 key.
func mustGenerateKeyPair(t *testing.T) (certDER, keyDER []byte) {
	t.Helper()
	publicKey, privateKey, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "test"}}
	certDER, err = x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey)
	require.NoError(t, err)
	keyDER, err = x509.MarshalPKCS8PrivateKey(privateKey)
	require.NoError(t, err)
	return certDER, keyDER
}

func encodeBlock(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

func mustParse(t *testing.T, name, text string) *File {
	t.Helper()
	file, err := Parse("--flag", name, []byte(text))
	require.NoError(t, err)
	return file
}

func mustMarshal(t *testing.T, value any) []byte {
	t.Helper()
	der, err := asn1.Marshal(value)
	require.NoError(t, err)
	return der
}

func assertPoolEquals(t *testing.T, actual *x509.CertPool, expectedDER []byte) {
	t.Helper()
	certs, err := x509.ParseCertificates(expectedDER)
	require.NoError(t, err)
	expected := x509.NewCertPool()
	for _, cert := range certs {
		expected.AddCert(cert)
	}
	assert.True(t, expected.Equal(actual), "expected a pool of %d given certificates", len(certs))
}

func TestParseIgnoresCommentsAndLineEndings(t *testing.T) {
	certDER, _ := mustGenerateKeyPair(t)
	block := encodeBlock("CERTIFICATE", certDER)
	for name, text := range map[string]string{
		"comments":            "# first\n" + block + "Soci\xe9t\xe9\n" + block + "\x1a",
		"byte order marks":    "\ufeff" + block + "\ufeff" + block,
		"CR":                  strings.ReplaceAll(block+block, "\n", "\r"),
		"trailing whitespace": strings.ReplaceAll(block+block, "\n", " \t\r\r\n"),
	} {
		blocks := mustParse(t, name, text).blocks
		require.Len(t, blocks, 2, name)
		assert.Equal(t, certDER, blocks[0].Bytes, name)
		assert.Equal(t, certDER, blocks[1].Bytes, name)
	}
}

func TestParseNamesOtherFormats(t *testing.T) {
	certDER, keyDER := mustGenerateKeyPair(t)
	type contentInfo struct{ Type asn1.ObjectIdentifier }
	content := contentInfo{asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}}
	pkcs12 := struct {
		Version int
		Content contentInfo
	}{3, content}
	for expected, data := range map[string][]byte{
		"is empty":                    nil,
		"is PKCS#12":                  mustMarshal(t, pkcs12),
		"is a certificate in DER":     certDER,
		"is a key in DER":             keyDER,
		"is a Java keystore":          {0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2},
		"is DER":                      mustMarshal(t, content),
		"contains no PEM certificate": []byte(encodeBlock("CERTIFICATE", certDER)[:80]),
	} {
		_, err := Parse("--flag", "file", data)
		assert.ErrorContains(t, err, "--flag: file "+expected)
	}
}

func TestBuildCertPoolAppliesTrustSettings(t *testing.T) {
	type usageList = []asn1.ObjectIdentifier
	type trustSettings struct {
		Trusted  usageList `asn1:"optional"`
		Rejected usageList `asn1:"optional,tag:0"`
	}
	server := usageList{{1, 3, 6, 1, 5, 5, 7, 3, 1}}
	email := usageList{{1, 3, 6, 1, 5, 5, 7, 3, 4}}
	anyUsage := usageList{{2, 5, 29, 37, 0}}
	certDER, _ := mustGenerateKeyPair(t)
	for name, test := range map[string]struct{ settings, expectedDER []byte }{
		"no settings":        {nil, certDER},
		"server trusted":     {mustMarshal(t, trustSettings{Trusted: server}), certDER},
		"any usage trusted":  {mustMarshal(t, trustSettings{Trusted: anyUsage}), certDER},
		"email rejected":     {mustMarshal(t, trustSettings{Rejected: email}), certDER},
		"only email trusted": {mustMarshal(t, trustSettings{Trusted: email}), nil},
		"server rejected":    {mustMarshal(t, trustSettings{Trusted: server, Rejected: server}), nil},
		"malformed settings": {[]byte{0xff}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			file := mustParse(t, "ca", encodeBlock("TRUSTED CERTIFICATE", slices.Concat(certDER, test.settings)))
			pool, warnings, err := file.BuildCertPool()
			require.NoError(t, err)
			assert.Empty(t, warnings)
			assertPoolEquals(t, pool, test.expectedDER)
		})
	}
}

func TestBuildCertPoolSkipsAMalformedCertificate(t *testing.T) {
	firstDER, _ := mustGenerateKeyPair(t)
	lastDER, _ := mustGenerateKeyPair(t)
	bundle := encodeBlock("CERTIFICATE", firstDER) + encodeBlock("CERTIFICATE", firstDER[:20]) + encodeBlock("X509 CERTIFICATE", lastDER)
	pool, warnings, err := mustParse(t, "ca", bundle).BuildCertPool()
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	assert.ErrorContains(t, warnings[0], "ca has a certificate, number 2,")
	assertPoolEquals(t, pool, slices.Concat(firstDER, lastDER))
}

func TestBuildCertPoolFailsWithoutACertificate(t *testing.T) {
	for label, expected := range map[string]string{"PKCS7": "is PKCS#7", "PRIVATE KEY": "only a block of type PRIVATE KEY"} {
		_, _, err := mustParse(t, "ca", encodeBlock(label, []byte{0})).BuildCertPool()
		assert.ErrorContains(t, err, expected)
	}
}

func TestBuildKeyPairFromOneFile(t *testing.T) {
	certDER, keyDER := mustGenerateKeyPair(t)
	issuerDER, _ := mustGenerateKeyPair(t)
	file := mustParse(t, "both", encodeBlock("CERTIFICATE", certDER)+encodeBlock("PRIVATE KEY", keyDER)+encodeBlock("CERTIFICATE", issuerDER))
	pair, err := BuildKeyPair(file, file)
	require.NoError(t, err)
	assert.Equal(t, [][]byte{certDER, issuerDER}, pair.Certificate)
}

func TestBuildKeyPairErrorsNameTheFile(t *testing.T) {
	certDER, keyDER := mustGenerateKeyPair(t)
	otherDER, _ := mustGenerateKeyPair(t)
	cert := encodeBlock("CERTIFICATE", certDER)
	otherCert := encodeBlock("CERTIFICATE", otherDER)
	key := encodeBlock("PRIVATE KEY", keyDER)
	legacyEncryptedKey := string(pem.EncodeToMemory(&pem.Block{
		Type: "EC PRIVATE KEY", Headers: map[string]string{"DEK-Info": "AES-128-CBC,00"}, Bytes: keyDER,
	}))
	for _, test := range []struct{ certText, keyText, expected string }{
		{key, key, "cert contains no PEM certificate"},
		{otherCert + cert, key, "cert has its chain in the wrong order: the key belongs to certificate number 2"},
		{encodeBlock("CERTIFICATE", certDER[:20]), key, "cert has a certificate that is malformed"},
		{cert, cert, "key contains no private key"},
		{cert, encodeBlock("ENCRYPTED PRIVATE KEY", keyDER), "key has an encrypted key"},
		{cert, legacyEncryptedKey, "key has an encrypted key"},
		{cert, encodeBlock("PRIVATE KEY", keyDER[:20]), "key has a key that is malformed"},
		{otherCert, key, "key has a key that belongs to no certificate in cert"},
	} {
		_, err := BuildKeyPair(mustParse(t, "cert", test.certText), mustParse(t, "key", test.keyText))
		assert.ErrorContains(t, err, "--flag: "+test.expected)
	}
}

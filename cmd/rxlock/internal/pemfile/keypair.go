package pemfile

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
)

// BuildKeyPair combines the certificate chain in certFile with the first private key in
// keyFile, which may be the same file. The key must match the first certificate.
func BuildKeyPair(certFile, keyFile *File) (pair tls.Certificate, err error) {
	chain, err := certFile.listCertificates()
	if err != nil {
		return pair, err
	}
	key, err := keyFile.findPrivateKey()
	if err != nil {
		return pair, err
	}

	matchIndex := slices.IndexFunc(chain, func(cert certificate) bool { return isParsed(parseKeyPair(key, cert)) })
	switch {
	case matchIndex == 0:
		return parseKeyPair(key, chain...)
	case matchIndex > 0:
		return pair, certFile.errorf("has its chain in the wrong order: the key belongs to certificate number %d; "+
			"put that one first, and then each one's issuer", matchIndex+1)
	case !isParsed(x509.ParseCertificate(chain[0].der)):
		return pair, certFile.errorf("has a certificate that is malformed, or is not for RSA, Ed25519 or a NIST curve")
	case !isPrivateKey(key.Bytes):
		return pair, keyFile.errorf("has a key that is malformed, or is not for RSA, Ed25519 or a NIST curve")
	}
	return pair, keyFile.errorf("has a key that belongs to no certificate in %s; use the key that was issued with it", certFile.name)
}

// findPrivateKey returns the first private key in f. It fails if that key is encrypted.
func (f *File) findPrivateKey() (*pem.Block, error) {
	for _, block := range f.blocks {
		switch {
		case block.Type == "ENCRYPTED PRIVATE KEY", block.Headers["DEK-Info"] != "":
			return nil, f.errorf("has an encrypted key, and rxlock does not prompt for a passphrase; " +
				"decrypt it with: openssl pkey -in FILE -out NEW.key")
		case strings.HasSuffix(block.Type, "PRIVATE KEY"):
			return block, nil
		}
	}
	return nil, f.errorf("contains no private key; specify the key file with --tls-key")
}

func parseKeyPair(key *pem.Block, chain ...certificate) (tls.Certificate, error) {
	var chainPEM []byte
	for _, cert := range chain {
		chainPEM = append(chainPEM, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.der})...)
	}
	return tls.X509KeyPair(chainPEM, pem.EncodeToMemory(key))
}

func isPrivateKey(der []byte) bool {
	return isParsed(x509.ParsePKCS8PrivateKey(der)) || isParsed(x509.ParsePKCS1PrivateKey(der)) || isParsed(x509.ParseECPrivateKey(der))
}

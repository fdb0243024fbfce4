package pemfile

import (
	"crypto/x509"
	"encoding/asn1"
	"slices"
)

// The object identifiers of the extended key usages that cover a TLS server.
const (
	serverAuthOID = "1.3.6.1.5.5.7.3.1"
	anyUsageOID   = "2.5.29.37.0"
)

type certificate struct {
	der       []byte
	isTrusted bool // its trust settings allow it as the root of a server's chain
}

// BuildCertPool returns the certificates in f that are trusted to authenticate servers.
// It skips a certificate that cannot be parsed and returns a warning for it, so that one
// such certificate does not invalidate a large bundle.
func (f *File) BuildCertPool() (pool *x509.CertPool, warnings []error, err error) {
	certs, err := f.listCertificates()
	if err != nil {
		return nil, nil, err
	}
	pool = x509.NewCertPool()
	for i, cert := range certs {
		parsed, err := x509.ParseCertificate(cert.der)
		switch {
		case err != nil:
			warnings = append(warnings, f.errorf("has a certificate, number %d, that is malformed or of an unsupported type; skipping it", i+1))
		case cert.isTrusted:
			pool.AddCert(parsed)
		}
	}
	return pool, warnings, nil
}

// listCertificates returns the blocks with any certificate label that OpenSSL accepts. It
// fails if there is none.
func (f *File) listCertificates() (certs []certificate, err error) {
	for _, block := range f.blocks {
		switch block.Type {
		case "CERTIFICATE", "X509 CERTIFICATE":
			certs = append(certs, certificate{der: block.Bytes, isTrusted: true})
		case "TRUSTED CERTIFICATE":
			certs = append(certs, parseTrustedCertificate(block.Bytes))
		}
	}
	switch {
	case len(certs) > 0:
		return certs, nil
	case f.blocks[0].Type == "PKCS7":
		return nil, f.errorf("is PKCS#7; convert it with: openssl pkcs7 -print_certs -in FILE -out NEW.pem")
	}
	return nil, f.errorf("contains no PEM certificate, only a block of type %s", f.blocks[0].Type)
}

// parseTrustedCertificate parses a certificate that is followed by OpenSSL's lists of
// trusted and rejected usages. Some systems ship distrusted certificates in this form.
func parseTrustedCertificate(data []byte) certificate {
	var cert asn1.RawValue
	var usages struct {
		Trusted  []asn1.ObjectIdentifier `asn1:"optional"`
		Rejected []asn1.ObjectIdentifier `asn1:"optional,tag:0"`
	}
	rest, err := asn1.Unmarshal(data, &cert)
	if err == nil && len(rest) > 0 {
		_, err = asn1.Unmarshal(rest, &usages)
	}
	isAllowed := len(usages.Trusted) == 0 || slices.ContainsFunc(usages.Trusted, isServerUsage)
	isRejected := slices.ContainsFunc(usages.Rejected, isServerUsage)
	return certificate{der: cert.FullBytes, isTrusted: err == nil && isAllowed && !isRejected}
}

func isServerUsage(usage asn1.ObjectIdentifier) bool {
	return usage.String() == serverAuthOID || usage.String() == anyUsageOID
}

package zkserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Certs is a temporary certificate authority, with one server and one client certificate.
type Certs struct {
	CAFile, ClientCertFile, ClientKeyFile string // in PEM

	Roots  *x509.CertPool  // for tls.Config.RootCAs
	Client tls.Certificate // for tls.Config.Certificates

	serverFile string // key and certificate
}

// NewCerts writes certificates into dir. The server certificate is valid for exactly hosts, which
// are host names or IP addresses.
func NewCerts(dir string, hosts ...string) (*Certs, error) {
	ca, err := issueCertificate(nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "test server"}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	server, err := issueCertificate(ca, template)
	if err != nil {
		return nil, err
	}
	client, err := issueCertificate(ca, &x509.Certificate{Subject: pkix.Name{CommonName: "test client"}})
	if err != nil {
		return nil, err
	}

	c := &Certs{
		CAFile:         filepath.Join(dir, "ca.pem"),
		ClientCertFile: filepath.Join(dir, "client.pem"),
		ClientKeyFile:  filepath.Join(dir, "client.key"),
		serverFile:     filepath.Join(dir, "server.pem"),
		Roots:          x509.NewCertPool(),
	}
	c.Roots.AppendCertsFromPEM(ca.certPEM)
	c.Client, err = tls.X509KeyPair(client.certPEM, client.keyPEM)
	return c, errors.Join(err,
		os.WriteFile(c.CAFile, ca.certPEM, 0o600),
		os.WriteFile(c.ClientCertFile, client.certPEM, 0o600),
		os.WriteFile(c.ClientKeyFile, client.keyPEM, 0o600),
		os.WriteFile(c.serverFile, slices.Concat(server.keyPEM, server.certPEM), 0o600),
	)
}

type credential struct {
	template        *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM []byte
}

// issueCertificate generates a key and a certificate, which is self-signed if issuer is nil.
func issueCertificate(issuer *credential, template *x509.Certificate) (*credential, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	c := &credential{template: template, key: key}
	if issuer == nil {
		issuer = c
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().Add(24 * time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.template, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	c.certPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	c.keyPEM = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return c, nil
}

// OpenSSL accepts a certificate with a negative serial number, and old CAs have them.
//go:debug x509negativeserial=1

package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"

	"github.com/spf13/pflag"

	"github.com/rxlock/rxlock/cmd/rxlock/internal/pemfile"
)

type tlsFlags struct {
	isEnabled                             bool
	caPath, certPath, keyPath, serverName string
}

func (f *tlsFlags) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.isEnabled, "tls", false, "connect with TLS; any --tls-* flag implies it")
	flags.StringVar(&f.caPath, "tls-ca", "", "PEM `file` of the CA certificates to trust (default: the system's)")
	flags.StringVar(&f.certPath, "tls-cert", "", "PEM `file` of the client certificate")
	flags.StringVar(&f.keyPath, "tls-key", "", "PEM `file` of its key (default: the --tls-cert file)")
	flags.StringVar(&f.serverName, "tls-server-name", "", "`name` to expect in the server's certificate (default: its host)")
}

func (f *tlsFlags) buildConfig() (config *tls.Config, err error) {
	config = &tls.Config{ServerName: f.serverName}
	if f.caPath != "" {
		config.RootCAs, err = f.loadRootCAs()
		if err != nil {
			return nil, err
		}
	}
	if f.certPath != "" || f.keyPath != "" {
		pair, err := f.loadKeyPair()
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (f *tlsFlags) loadRootCAs() (*x509.CertPool, error) {
	file, err := readPEMFile("--tls-ca", f.caPath)
	if err != nil {
		return nil, err
	}
	pool, warnings, err := file.BuildCertPool()
	for _, warning := range warnings {
		printMessage("%v", warning)
	}
	return pool, err
}

func (f *tlsFlags) loadKeyPair() (pair tls.Certificate, err error) {
	if f.certPath == "" {
		return pair, errors.New("--tls-key needs --tls-cert")
	}
	certFile, err := readPEMFile("--tls-cert", f.certPath)
	if err != nil {
		return pair, err
	}
	keyFile := certFile
	if f.keyPath != "" {
		keyFile, err = readPEMFile("--tls-key", f.keyPath)
		if err != nil {
			return pair, err
		}
	}
	return pemfile.BuildKeyPair(certFile, keyFile)
}

func readPEMFile(flag, name string) (*pemfile.File, error) {
	data, err := readFile(flag, name)
	if err != nil {
		return nil, err
	}
	return pemfile.Parse(flag, name, data)
}

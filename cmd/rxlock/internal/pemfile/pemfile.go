// Package pemfile parses the PEM files of the command's --tls flags. It accepts what
// OpenSSL accepts. For a file in another format, its error gives the command that
// converts the file.
package pemfile

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"regexp"
)

// A File is a parsed PEM file, with at least one block.
type File struct {
	flag, name string // the prefix of error messages
	blocks     []*pem.Block
}

// ignoredBytes matches what OpenSSL skips but would make package pem drop a block: the
// byte order mark of each file that was concatenated into a bundle, and whitespace or
// unprintable bytes at the end of a line.
var ignoredBytes = regexp.MustCompile(`(?m)^\x{feff}|[^!-~\n]+$`)

// Parse parses data, the content of the file name, which is the value of flag. Every
// error about the file starts with flag and name.
func Parse(flag, name string, data []byte) (*File, error) {
	f := &File{flag: flag, name: name}
	text := bytes.ReplaceAll(ignoredBytes.ReplaceAll(data, nil), []byte("\r"), []byte("\n"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		f.blocks = append(f.blocks, block)
	}
	if len(f.blocks) == 0 {
		return nil, f.errorf("%s", describeFormat(data))
	}
	return f, nil
}

func (f *File) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s %s", f.flag, f.name, fmt.Sprintf(format, args...))
}

// describeFormat names the format of data, which has no PEM block, and says how to convert it.
func describeFormat(data []byte) string {
	switch {
	case len(data) == 0:
		return "is empty"
	case isPKCS12(data):
		return "is PKCS#12, not PEM; convert it with: openssl pkcs12 -nodes -in FILE -out NEW.pem"
	case isParsed(x509.ParseCertificates(data)):
		return "is a certificate in DER, not PEM; convert it with: openssl x509 -inform DER -in FILE -out NEW.pem"
	case isPrivateKey(data):
		return "is a key in DER, not PEM; convert it with: openssl pkey -inform DER -in FILE -out NEW.pem"
	case bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}):
		return "is a Java keystore, not PEM; convert it with: keytool -importkeystore -srckeystore FILE " +
			"-destkeystore NEW.p12 -deststoretype PKCS12 && openssl pkcs12 -nodes -in NEW.p12 -out NEW.pem"
	case isParsed(asn1.Unmarshal(data, &struct{}{})):
		return "is DER, not PEM; convert it with openssl pkey or openssl pkcs7, and -inform DER"
	}
	return "contains no PEM certificate or key: expected whole blocks, from a line that starts with -----BEGIN to one with -----END"
}

// isPKCS12 reports whether data starts like a PKCS#12 archive. A PKCS#8 key starts with
// the same types, but its version is 0 or 1.
func isPKCS12(data []byte) bool {
	const pkcs12Version = 3
	var header struct {
		Version int
		Content struct{ Type asn1.ObjectIdentifier }
	}
	_, err := asn1.Unmarshal(data, &header)
	return err == nil && header.Version == pkcs12Version
}

// isParsed reports whether the results of a parser indicate success.
func isParsed[T any](_ T, err error) bool { return err == nil }

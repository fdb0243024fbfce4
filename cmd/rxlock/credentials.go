package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rxlock/rxlock"
)

// maxFileSize is enough for a bundle of every public certificate authority.
const maxFileSize = 4 << 20

// credentialFlags holds the flags for TLS, digest authentication, SASL and ACLs. No flag
// takes a password, since any user of the machine can read a command line.
type credentialFlags struct {
	authFile string
	sasl     saslFlags
	tls      tlsFlags
	acl      []string
}

func (c *credentialFlags) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&c.authFile, "auth-file", "", "`file` with user:password for digest auth; or put that in $RXLOCK_AUTH")
	c.sasl.addFlags(flags)
	flags.StringArrayVar(&c.acl, "acl", nil, "ACL `list` for the znodes that run creates, as in auth::cdrwa,world:anyone:r")
	c.tls.addFlags(flags)
}

func (c *credentialFlags) buildOptions() ([]rxlock.Option, error) {
	var opts []rxlock.Option
	if c.tls != (tlsFlags{}) {
		config, err := c.tls.buildConfig()
		if err != nil {
			return nil, err
		}
		opts = append(opts, rxlock.WithTLS(config))
	}
	if len(c.acl) > 0 {
		acl, err := parseACL(strings.Join(c.acl, ","))
		if err != nil {
			return nil, err
		}
		opts = append(opts, rxlock.WithACL(acl...))
	}

	mechanism, err := c.sasl.buildMechanism()
	if err != nil {
		return nil, err
	}
	if mechanism != nil {
		opts = append(opts, rxlock.WithSASL(mechanism))
	}
	user, password, err := readPassword("--auth-file", c.authFile, "RXLOCK_AUTH")
	if user == "" {
		return opts, err
	}
	return append(opts, rxlock.WithDigestAuth(user, password)), nil
}

// readPassword reads "user:password" from file, which is the value of flag, or else from the
// environment variable. It returns an empty user if neither is set, and after an error.
func readPassword(flag, file, variable string) (user, password string, err error) {
	source := variable
	text := os.Getenv(variable)
	if file != "" {
		data, err := readFile(flag, file)
		if err != nil {
			return "", "", err
		}
		source = file
		text = string(data)
	} else if text == "" {
		return "", "", nil
	}
	user, password, ok := splitUserPassword(text)
	if !ok {
		return "", "", fmt.Errorf("%s must contain one line, user:password", source)
	}
	return user, password, nil
}

// splitUserPassword parses "user:password". The password may contain colons.
func splitUserPassword(text string) (user, password string, ok bool) {
	text = strings.TrimSpace(text)
	user, password, _ = strings.Cut(text, ":")
	return user, password, user != "" && password != "" && !strings.ContainsFunc(text, unicode.IsControl)
}

// readFile reads the file name, which is the value of flag. If the file starts with a byte
// order mark, it is decoded to UTF-8.
func readFile(flag, name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, encoding.BOMOverride(transform.Nop)), maxFileSize+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", flag, err)
	case len(data) > maxFileSize:
		return nil, fmt.Errorf("%s: %s is larger than %d MiB", flag, name, maxFileSize>>20)
	}
	return data, nil
}

package rxlock

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/rxlock/rxlock/internal/digestmd5"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/stream"
)

// A SASL is an authentication mechanism, created by [SASLDigest] or by the package
// [github.com/rxlock/rxlock/kerberos]. Clients may share one. Its methods
// serve this module, and may change with any release.
type SASL = stream.SASL

// WithSASL authenticates each connection. A server that rejects the client, or that
// would leave it anonymous, gives [ErrPermission].
//
// Unless [WithACL] is given, new znodes are accessible only to the client, under the
// name that the server gives it. If it also has [WithDigestAuth] or a TLS
// certificate, they are accessible to each of those identities too.
func WithSASL(m SASL) Option {
	return func(c *config) error {
		switch m := m.(type) {
		case nil:
			return lockerr.NewInvalidArgument("the SASL mechanism is nil")
		case saslDigest:
			user, password := m()
			if user == "" || password == "" || len(user)+len(password) > maxSASLBytes || !utf8.ValidString(user+":"+password) {
				return lockerr.NewInvalidArgument("SASL needs a user and a password, of at most %d bytes of UTF-8 together", maxSASLBytes)
			}
		}
		c.SASL = m
		return nil
	}
}

const fipsHint = "it runs in FIPS mode, which is the default of ZooKeeper 3.9.6 and which -Dzookeeper.fips-mode=false turns off"

// maxSASLBytes keeps a response within the 4,096 bytes that DIGEST-MD5 allows.
const maxSASLBytes = 1024

// SASLDigest is DIGEST-MD5, for a user in the server's JAAS file. It is unrelated
// to [WithDigestAuth].
func SASLDigest(user, password string) SASL {
	return saslDigest(func() (string, string) { return user, password })
}

// A saslDigest is a function so that no format verb prints the password.
type saslDigest func() (user, password string)

func (d saslDigest) Login(context.Context, string) (stream.SASLExchange, error) {
	return d.runExchange, nil
}

func (d saslDigest) Principal() string {
	user, _ := d()
	return user
}

func (d saslDigest) runExchange(sendToken func([]byte) ([]byte, error)) error {
	challenge, err := sendToken(nil)
	switch {
	case errors.Is(err, ErrPermission):
		return fmt.Errorf("%w: the server refuses DIGEST-MD5: either it requires Kerberos, or %s", ErrPermission, fipsHint)
	case err != nil:
		return err
	case len(challenge) == 0:
		return fmt.Errorf("%w: the server would leave the client anonymous: it is not set up for SASL with DIGEST-MD5", ErrPermission)
	}
	user, password := d()
	response, expectedProof, err := digestmd5.Respond(challenge, "zookeeper/zk-sasl-md5", user, password, rand.Text())
	if err != nil {
		return fmt.Errorf("%w: %w", ErrPermission, err)
	}
	proof, err := sendToken(response)
	switch {
	case errors.Is(err, ErrPermission):
		return fmt.Errorf("%w: the server rejected the user or the password", ErrPermission)
	case err != nil:
		return err
	case len(proof) == 0:
		return fmt.Errorf("%w: the server rejected the user or the password, and would leave the client anonymous (allowSaslFailedClients)", ErrPermission)
	case subtle.ConstantTimeCompare(proof, expectedProof) == 0:
		return fmt.Errorf("%w: the server did not prove that it knows the password", ErrPermission)
	}
	return nil
}

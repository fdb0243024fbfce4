package rxlock

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/stream"
)

const (
	defaultSessionTimeout = 15 * time.Second
	minSessionTimeout     = 10 * time.Millisecond
	maxSessionTimeout     = 24 * time.Hour
	maxIdentityBytes      = 1024
	maxCredentialBytes    = 4096 // of the digest credentials, and of an ACL
	aclEntryHeaderBytes   = 12   // the permissions and two lengths
)

// An Option configures [New] or [Connect], which report an invalid one with [ErrInvalidArgument].
type Option func(*config) error

type config struct {
	stream.Config
	logger          *slog.Logger
	deadlockTimeout time.Duration // 0 for no detection
	waitHooks       []func(context.Context, *Lock) func(Acquired)
}

func newConfig(servers string, opts []Option) (cfg config, err error) {
	host, _ := os.Hostname()
	cfg = config{logger: slog.Default(), Timeout: defaultSessionTimeout, Identity: fmt.Sprintf("%s:%d", host, os.Getpid())}
	for _, opt := range opts {
		if opt == nil {
			return cfg, lockerr.NewInvalidArgument("an option is nil")
		}
		if err := opt(&cfg); err != nil {
			return cfg, err
		}
	}
	if cfg.ACL == nil {
		cfg.ACL = cfg.selectDefaultACL()
	}
	cfg.Servers, cfg.Chroot, err = stream.ParseServers(servers)
	if err != nil {
		return cfg, lockerr.NewInvalidArgument("%v", err)
	}
	if _, err := resolvePath("", cfg.Chroot); cfg.Chroot != "" && err != nil {
		return cfg, fmt.Errorf("%w: the chroot: %w", ErrInvalidArgument, err)
	}
	return cfg, nil
}

// selectDefaultACL returns the ACL that allows only the client's identity, or nil if it has none.
//
// Only the server knows that identity: it may drop a principal's host and realm, and it hashes a
// password in its own charset. It substitutes the identity for the scheme "auth".
func (c *config) selectDefaultACL() []stream.ACL {
	user, password, hasDigest := strings.Cut(c.Digest, ":")
	hasCertificate := c.TLS != nil && (len(c.TLS.Certificates) > 0 || c.TLS.GetClientCertificate != nil)
	isASCII := len(c.Digest) == utf8.RuneCountInString(c.Digest)
	switch {
	case c.SASL == nil && !hasDigest:
		return nil
	case c.SASL == nil && hasCertificate && isASCII:
		// "auth" would also admit every other user of the certificate. ASCII is the same in each charset.
		return stream.DigestACL(user, password)
	}
	return []stream.ACL{{Scheme: "auth", Perms: int32(PermAll)}}
}

// WithSessionTimeout requests a session timeout: how long the locks of a crashed
// process stay held. The default is 15 s, and it may be from 10 ms to 24 h. The
// server can grant a different one, which [Stats] reports.
func WithSessionTimeout(d time.Duration) Option {
	return func(c *config) error {
		if d < minSessionTimeout || d > maxSessionTimeout {
			return lockerr.NewInvalidArgument("the session timeout is %v; expected %v to %v", d, minSessionTimeout, maxSessionTimeout)
		}
		c.Timeout = d
		return nil
	}
}

// WithIdentity names this client to tools that inspect its locks, in up to
// 1,024 bytes of UTF-8. The default is host:pid.
func WithIdentity(identity string) Option {
	return func(c *config) error {
		c.Identity = identity
		return checkNodeData("the identity", identity, maxIdentityBytes)
	}
}

// checkNodeData returns an error, which starts with description, if data is not valid node data.
func checkNodeData(description, data string, maxBytes int) error {
	switch {
	case data == "" || len(data) > maxBytes || !utf8.ValidString(data):
		return lockerr.NewInvalidArgument("%s has %d bytes; it must be 1 to %d bytes of UTF-8", description, len(data), maxBytes)
	case data == contender.RevokeData:
		return lockerr.NewInvalidArgument("%s %s is reserved for revocation requests", description, data)
	}
	return nil
}

// WithLogger sets the logger for lost locks, disconnects and other faults. The default
// is [slog.Default] at the time that the client is created; nil disables logging.
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) error {
		c.logger = logger
		return nil
	}
}

// WithWaitHook calls hook when an attempt on a lock begins, and then the function that
// hook returns, unless that is nil, when the wait is over: with nil for a grant. Both
// run on other goroutines than the caller's, and the attempt queues without waiting for
// hook. The attempt gets its result after done has returned, or 50 ms after the wait
// is over if that is earlier. So a slow hook delays a grant or a deadline by at most
// 50 ms, and keeps running in the background.
//
// A [MultiLock] and [Any] make an attempt for each lock. A client may have several hooks.
func WithWaitHook(hook func(ctx context.Context, l *Lock) (done func(error))) Option {
	if hook == nil {
		return WithAcquireHook(nil)
	}
	return WithAcquireHook(func(ctx context.Context, l *Lock) func(Acquired) func(error) {
		done := hook(ctx, l)
		if done == nil {
			return nil
		}
		return func(result Acquired) func(error) {
			done(result.Err)
			return nil
		}
	})
}

// WithAcquireHook is [WithWaitHook] for the hold as well as the wait. The hold that done gets
// belongs to the attempt's caller, so done must not release it.
//
// If done gets a hold and returns a function, that is called on a new goroutine when the hold
// ends, with the cause of [Hold.Context]. [Client.Shutdown] waits for it, and for a done that has
// got a hold, until each has run for a second.
func WithAcquireHook(hook func(ctx context.Context, l *Lock) (done func(Acquired) (ended func(cause error)))) Option {
	return func(c *config) error {
		if hook == nil {
			return lockerr.NewInvalidArgument("the wait hook is nil")
		}
		c.waitHooks = append(c.waitHooks, func(ctx context.Context, l *Lock) func(Acquired) {
			done := hook(ctx, l)
			if done == nil {
				return nil
			}
			return func(result Acquired) {
				ended := done(result)
				if ended != nil && result.Hold != nil {
					result.Hold.state.AddEndHook(ended)
				}
			}
		})
		return nil
	}
}

// WithDialer sets how connections are made. It is given each server's name as
// listed, on every reconnect, and must return when ctx ends. The default is TCP,
// with each address of a name as a server of its own.
func WithDialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) Option {
	return func(c *config) error {
		if dial == nil {
			return lockerr.NewInvalidArgument("the dialer is nil")
		}
		c.Dial = dial
		return nil
	}
}

// WithTLS encrypts connections, which by default are plain. Unless tlsConfig has
// a ServerName, each certificate is checked against the server's name as listed.
func WithTLS(tlsConfig *tls.Config) Option {
	return func(c *config) error {
		if tlsConfig == nil {
			return lockerr.NewInvalidArgument("the TLS configuration is nil")
		}
		c.TLS = tlsConfig.Clone()
		return nil
	}
}

// WithDigestAuth authenticates the client. Its new znodes are then accessible only
// to that user, unless [WithACL] is given. The server accepts a wrong
// password, which is reported later as [ErrPermission].
//
// The server computes the user's hash, except for a client that also has a TLS certificate and
// ASCII credentials. That client names the user by the default hash, SHA-1, since the server would
// also admit the other users of its certificate.
func WithDigestAuth(user, password string) Option {
	return func(c *config) error {
		switch {
		case user == "" || strings.Contains(user, ":"):
			return lockerr.NewInvalidArgument("the digest user must be a name without a colon")
		case len(user)+len(password) > maxCredentialBytes || !utf8.ValidString(user+":"+password):
			return lockerr.NewInvalidArgument("the digest credentials must be at most %d bytes of UTF-8", maxCredentialBytes)
		}
		c.Digest = user + ":" + password
		return nil
	}
}

// An ACL grants permissions to an identity, such as "world" and "anyone".
type ACL struct {
	Scheme, ID string
	Perms      Perm
}

// Perm is a set of ZooKeeper's permissions.
type Perm int32

// The permissions. Those to create and delete a znode come from its parent.
const (
	PermRead Perm = 1 << iota
	PermWrite
	PermCreate
	PermDelete
	PermAdmin
	PermAll = PermRead | PermWrite | PermCreate | PermDelete | PermAdmin
)

// WithACL sets the ACL of the znodes and parents that the client creates, except that
// such a parent has no write permission. The default allows all clients, or only the user
// of [WithDigestAuth] or [WithSASL].
func WithACL(acl ...ACL) Option {
	return func(c *config) error {
		c.ACL = nil
		byteCount := 0
		for i, entry := range acl {
			if entry.Scheme == "" || entry.Perms == 0 || entry.Perms&^PermAll != 0 {
				return lockerr.NewInvalidArgument("entry %d of the ACL needs a scheme and known permissions; it has the permissions %#x", i, entry.Perms)
			}
			byteCount += aclEntryHeaderBytes + len(entry.Scheme) + len(entry.ID)
			c.ACL = append(c.ACL, stream.ACL{Scheme: entry.Scheme, ID: entry.ID, Perms: int32(entry.Perms)})
		}
		if byteCount == 0 || byteCount > maxCredentialBytes {
			return lockerr.NewInvalidArgument("the ACL has %d bytes; it must have an entry, and at most %d bytes", byteCount, maxCredentialBytes)
		}
		return nil
	}
}

// Package kerberos authenticates rxlock's clients with Kerberos, from a keytab or a
// ticket cache.
//
//	login, err := kerberos.New(kerberos.Config{Keytab: "/etc/app.keytab"})
//	...
//	client, err := rxlock.Connect(ctx, "zk1.example.com", rxlock.WithSASL(login))
//
// The service ticket for a server is cached until it expires. The next connection then reads
// the keytab or the ticket cache again, and sends a request to the KDC. A request that the KDC
// rejects, and an expired ticket cache, cause [rxlock.ErrPermission]. While no KDC is
// reachable, or the file cannot be read, calls wait as they do for an unreachable server.
//
// KDCs are reached over TCP, and keys must be AES. The servers' realm must be the
// client's, or trust it directly. A cache must be of type FILE or DIR: KEYRING, KCM, MEMORY,
// API and MSLSA are not supported.
package kerberos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/stream"
)

// Config selects the client's credentials and the servers' principal. The zero value uses the
// ticket cache of kinit, or else the keytab in $KRB5_CLIENT_KTNAME or in
// default_client_keytab_name of krb5.conf.
//
// Principals have MIT's syntax, in which a backslash escapes "@", "/" and itself.
type Config struct {
	// Keytab is the file of keys to log in with. Without one, Cache is used.
	Keytab string
	// Cache is the ticket cache, which another program must renew. The default is $KRB5CCNAME,
	// then default_ccache_name in krb5.conf, then /tmp/krb5cc_<uid>. It needs a ticket-granting
	// ticket, or a ticket for each server.
	Cache string
	// Principal is the client, such as "app/db1@EXAMPLE.COM" or, in the default realm,
	// "app/db1". In "app/_HOST", _HOST is the name of this host. The default is the keytab's
	// first, or the cache's own.
	Principal string
	// Service is the servers' principal, by default "zookeeper/_HOST". _HOST is each server's
	// host as it appears in the server list or, if there is no such principal, its canonical
	// name from DNS. A name without a host, such as "zookeeper", implies "/_HOST". Unless it
	// ends in "@REALM", its realm is that of domain_realm, or else the client's.
	Service string
	// Krb5Conf is a list of files and directories, separated as in $PATH. The default is
	// $KRB5_CONFIG, then /etc/krb5.conf.
	Krb5Conf string
}

// New validates the files that cfg names, and returns a mechanism for [rxlock.WithSASL]. It
// does not contact a KDC, and the result needs no cleanup. Its errors match
// [rxlock.ErrInvalidArgument].
func New(cfg Config) (rxlock.SASL, error) {
	m, err := newMechanism(cfg)
	if err != nil {
		return nil, fmt.Errorf("kerberos: %w: %w", rxlock.ErrInvalidArgument, err)
	}
	return opaque(func() *mechanism { return m }), nil
}

// An opaque wraps a mechanism in a function, so that no fmt verb can print its keys.
type opaque func() *mechanism

func (o opaque) Login(ctx context.Context, host string) (stream.SASLExchange, error) {
	return o().login(ctx, host)
}

func (o opaque) Principal() string { return o().credentials.client.String() }

type mechanism struct {
	profile        profile
	resolver       *net.Resolver
	credentials    *credentialSource
	service        principal // its host may be _HOST, and its realm may be empty
	serviceTickets sync.Map  // of *ticket, by the service's principal
	// canonicalServices holds the principal of each listed host that needed its canonical name,
	// so that a reconnect does not wait for DNS.
	canonicalServices sync.Map
}

// A ticket is a Kerberos ticket with its session key and expiry time.
type ticket struct {
	message    messages.Ticket
	client     principal // as the KDC named it in the ticket
	sessionKey types.EncryptionKey
	expiresAt  time.Time
}

func (t *ticket) isExpired() bool { return !time.Now().Before(t.expiresAt) }

func newMechanism(cfg Config) (m *mechanism, err error) {
	m = &mechanism{resolver: &net.Resolver{PreferGo: true, Dial: dial}}
	m.profile, err = loadProfile(cfg.Krb5Conf)
	if err != nil {
		return nil, err
	}
	m.service, err = parsePrincipal(cfg.Service)
	if err != nil {
		return nil, err
	}
	m.service.name = cmp.Or(m.service.name, "zookeeper")
	if m.service.getHost() == "" {
		m.service = m.service.withHost("_HOST")
	}
	m.credentials, err = newCredentialSource(cfg, m.profile, &kdcClient{profile: m.profile, resolver: m.resolver})
	return m, err
}

// getServicePrincipal returns the principal of the server on host.
func (m *mechanism) getServicePrincipal(host string) principal {
	service := m.service
	if service.hasHostPlaceholder() {
		service = service.withHost(host)
	}
	service.realm = cmp.Or(service.realm, m.profile.lookupRealm(service.getHost()), m.credentials.client.realm)
	return service
}

// login tries the principal with the listed host first, since DNS is not authenticated.
func (m *mechanism) login(ctx context.Context, host string) (stream.SASLExchange, error) {
	service := m.getServicePrincipal(host)
	if known, ok := m.canonicalServices.Load(host); ok {
		service = known.(principal)
	}
	exchange, err := m.loginToService(ctx, host, service)
	if !isUnknownService(err) || !m.service.hasHostPlaceholder() {
		return exchange, err
	}
	m.canonicalServices.Delete(host)
	canonicalHost, lookupErr := lookupCanonicalHost(ctx, m.resolver, m.profile, host)
	if errors.Is(lookupErr, errNoCanonicalName) {
		return nil, fmt.Errorf("%w (%w)", err, lookupErr)
	}
	if lookupErr != nil { // a retry may succeed, so the error must not match ErrPermission
		return nil, fmt.Errorf("there is no ticket for %s, and the lookup of the canonical name failed: %w", service, lookupErr)
	}
	canonicalService := m.getServicePrincipal(canonicalHost)
	if canonicalService == service {
		return nil, err
	}
	exchange, err = m.loginToService(ctx, host, canonicalService)
	if err != nil {
		return nil, fmt.Errorf("%w (tried after %s)", err, service)
	}
	m.canonicalServices.Store(host, canonicalService)
	return exchange, nil
}

// isUnknownService reports whether a ticket may be available under another name of the service.
func isUnknownService(err error) bool {
	kdcErr, ok := errors.AsType[kdcError](err)
	return errors.Is(err, errNotInCache) || ok && kdcErr.ErrorCode == errorcode.KDC_ERR_S_PRINCIPAL_UNKNOWN
}

// loginToService returns the exchange that authenticates to host as service.
func (m *mechanism) loginToService(ctx context.Context, host string, service principal) (stream.SASLExchange, error) {
	cached, _ := m.serviceTickets.Load(service)
	t, isCached := cached.(*ticket)
	isCached = isCached && !t.isExpired()
	if !isCached {
		var err error
		t, err = m.credentials.fetchTicket(ctx, service)
		if err != nil {
			return nil, fmt.Errorf("%s has no ticket for %s: %w", m.credentials.client, service, err)
		}
		m.serviceTickets.Store(service, t)
	}
	return func(exchangeToken func([]byte) ([]byte, error)) error {
		err := authenticateGSSAPI(exchangeToken, service, t)
		if errors.Is(err, rxlock.ErrPermission) {
			m.serviceTickets.CompareAndDelete(service, t)
			m.canonicalServices.CompareAndDelete(host, service)
			if isCached { // the server's key or name may have changed, so the error must not match ErrPermission
				return fmt.Errorf("the server rejected the cached ticket for %s", service)
			}
		}
		return err
	}, nil
}

// recoverAsError sets *err to replacement after a panic. It is deferred around gokrb5's
// decoders, which panic on malformed input.
func recoverAsError(err *error, replacement error) {
	panicValue := recover()
	if panicValue != nil {
		*err = replacement
	}
}

func newPermissionError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", rxlock.ErrPermission, fmt.Sprintf(format, args...))
}

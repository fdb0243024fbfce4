package kerberos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
)

// A credentialSource obtains the tickets of one client from a ticket cache, a keytab, or both.
type credentialSource struct {
	kdcClient *kdcClient
	// client never changes: as another principal, it could not delete its own znodes.
	client        principal
	cache, keytab string // either may be empty
}

// newCredentialSource selects the client principal and its files.
func newCredentialSource(cfg Config, p profile, k *kdcClient) (*credentialSource, error) {
	pattern, err := parsePrincipal(cfg.Principal)
	if err != nil {
		return nil, err
	}
	if pattern.name != "" {
		pattern.realm = cmp.Or(pattern.realm, p.getValue("libdefaults", "default_realm"))
	}
	s := &credentialSource{kdcClient: k}
	switch {
	case cfg.Keytab != "" && cfg.Cache != "":
		err = errors.New("specify a keytab or a ticket cache, not both")
	case cfg.Keytab != "":
		err = s.useKeytab(cfg.Keytab, pattern)
	case cfg.Cache != "":
		err = s.useCache(cfg.Cache, pattern)
	default:
		err = s.useDefaults(p, pattern)
	}
	return s, err
}

func (s *credentialSource) useKeytab(name string, pattern principal) error {
	client, _, err := readKeytab(name, pattern)
	if err != nil {
		return err
	}
	s.client = client
	s.keytab = name
	return nil
}

func (s *credentialSource) useCache(name string, pattern principal) error {
	cache, err := readCache(name, pattern)
	if err != nil {
		return err
	}
	s.client = cache.client
	s.cache = name
	return nil
}

// useDefaults selects the default cache and the default client keytab, of which one must be
// usable. As in MIT's GSSAPI, the cache determines the principal if both are.
func (s *credentialSource) useDefaults(p profile, pattern principal) error {
	cache, cacheErr := p.getStoreName("KRB5CCNAME", "default_ccache_name")
	if cacheErr == nil {
		cacheErr = s.useCache(cmp.Or(cache, "/tmp/krb5cc_"+strconv.Itoa(os.Getuid())), pattern)
	}
	keytab, keytabErr := p.getStoreName("KRB5_CLIENT_KTNAME", "default_client_keytab_name")
	if keytabErr == nil && keytab == "" {
		return cacheErr
	}
	if keytabErr == nil {
		keytabErr = s.useKeytab(keytab, cmp.Or(s.client, pattern))
	}
	if cacheErr != nil && keytabErr != nil {
		return fmt.Errorf("%w; and the default client keytab is unusable: %w", cacheErr, keytabErr)
	}
	return nil
}

// fetchTicket returns a ticket for service. It prefers a new one from the KDC to one in the
// cache, which may predate a change of the service's key.
func (s *credentialSource) fetchTicket(ctx context.Context, service principal) (*ticket, error) {
	t, err := s.requestTicket(ctx, service)
	if err == nil || s.cache == "" {
		return t, err
	}
	t, cacheErr := readCachedTicket(s.cache, s.client, service)
	if cacheErr == nil {
		return t, nil
	}
	return nil, err
}

// requestTicket requests a ticket for service, with a cross-realm TGT if its realm is not the
// client's.
func (s *credentialSource) requestTicket(ctx context.Context, service principal) (t *ticket, err error) {
	defer recoverAsError(&err, errors.New("malformed KDC reply"))
	var tgt *ticket
	if service.realm == s.client.realm {
		tgt, err = s.fetchTGT(ctx)
	} else {
		tgt, err = s.fetchTicket(ctx, s.getTGSPrincipal(service.realm))
	}
	if err != nil {
		return nil, err
	}
	return s.kdcClient.requestServiceTicket(ctx, tgt, service)
}

// fetchTGT returns a ticket-granting ticket from the cache, or else from the KDC.
func (s *credentialSource) fetchTGT(ctx context.Context) (*ticket, error) {
	if s.cache != "" {
		tgt, err := readCachedTicket(s.cache, s.client, s.getTGSPrincipal(s.client.realm))
		if err == nil || s.keytab == "" {
			return tgt, err
		}
	}
	return s.kdcClient.requestTGT(ctx, s.keytab, s.client)
}

// getTGSPrincipal returns the principal of the ticket-granting service of realm, in the
// client's realm.
func (s *credentialSource) getTGSPrincipal(realm string) principal {
	return newPrincipal([]string{"krbtgt", realm}, s.client.realm)
}

package kerberos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// errNoCanonicalName means that a host has no canonical name, and that a retry would find none.
var errNoCanonicalName = errors.New("no canonical name")

// lookupCanonicalHost returns the canonical name of host, which is a name or an address. Like
// MIT's library, it prefers the name from a reverse lookup to the target of a CNAME.
func lookupCanonicalHost(ctx context.Context, resolver *net.Resolver, p profile, host string) (string, error) {
	if p.isDisabled("dns_canonicalize_hostname") {
		return "", fmt.Errorf("%w: krb5.conf disables dns_canonicalize_hostname", errNoCanonicalName)
	}
	if address, err := netip.ParseAddr(host); err == nil {
		if p.isDisabled("rdns") {
			return "", fmt.Errorf("%w: krb5.conf disables rdns, so list the server by name", errNoCanonicalName)
		}
		return lookupConfirmedName(ctx, resolver, address)
	}
	if !p.isDisabled("rdns") {
		name, err := lookupCommonName(ctx, resolver, host)
		if !errors.Is(err, errNoCanonicalName) {
			return name, err
		}
	}
	name, err := resolver.LookupCNAME(ctx, host)
	return normalizeHost(name), classifyDNSError(err)
}

// lookupCommonName returns the name to which all addresses of host map. There is none if host
// names a whole ensemble, whose servers would reject each other's tickets.
func lookupCommonName(ctx context.Context, resolver *net.Resolver, host string) (commonName string, err error) {
	addresses, err := lookupAddresses(ctx, resolver, host)
	if err != nil {
		return "", err
	}
	for _, address := range addresses {
		name, err := lookupConfirmedName(ctx, resolver, address)
		if err != nil {
			return "", err
		}
		if commonName != "" && name != commonName {
			return "", errNoCanonicalName
		}
		commonName = name
	}
	return commonName, nil
}

// lookupConfirmedName returns the first name of address that resolves back to it, so that the
// owner of the reverse zone alone cannot select the server's principal.
func lookupConfirmedName(ctx context.Context, resolver *net.Resolver, address netip.Addr) (string, error) {
	names, err := resolver.LookupAddr(ctx, address.String())
	if err != nil {
		return "", classifyDNSError(err)
	}
	for _, name := range names {
		addresses, err := lookupAddresses(ctx, resolver, name)
		if err != nil && !errors.Is(err, errNoCanonicalName) {
			return "", err
		}
		if slices.Contains(addresses, address.Unmap()) {
			return normalizeHost(name), nil
		}
	}
	return "", fmt.Errorf("%w: the reverse lookup of %s returned %v, which does not resolve to that address", errNoCanonicalName, address, names)
}

// lookupAddresses uses LookupHost, since LookupNetIP leaves a goroutine running when ctx ends.
func lookupAddresses(ctx context.Context, resolver *net.Resolver, host string) (addresses []netip.Addr, err error) {
	texts, err := resolver.LookupHost(ctx, host)
	for _, text := range texts {
		address, _ := netip.ParseAddr(text) // the resolver has formatted it
		addresses = append(addresses, address.Unmap())
	}
	return addresses, classifyDNSError(err)
}

// classifyDNSError makes err match errNoCanonicalName if the record does not exist.
func classifyDNSError(err error) error {
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		return fmt.Errorf("%w: %s is not in DNS", errNoCanonicalName, dnsErr.Name)
	}
	return err
}

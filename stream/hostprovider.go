package stream

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
)

// A hostProvider orders the servers to try. The initial order is random. After that, both
// names and the addresses of each name are tried in round-robin order.
type hostProvider struct {
	names         []string
	shouldResolve bool
	addresses     map[string][]string // of each name, from its last successful lookup
}

func newHostProvider(servers []string, shouldResolve bool) *hostProvider {
	return &hostProvider{names: copyShuffled(servers), shouldResolve: shouldResolve, addresses: map[string][]string{}}
}

func copyShuffled(s []string) []string {
	s = slices.Clone(s)
	rand.Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] })
	return s
}

// rotate moves the first element of s to its end, and returns that element.
func rotate(s []string) string {
	first := s[0]
	copy(s, s[1:])
	s[len(s)-1] = first
	return first
}

// resolveName returns the addresses of name, for the caller to rotate. One name often resolves
// to a whole ensemble, in which a server may accept connections without serving them. If the
// lookup fails, it returns the previous addresses, if any.
func (p *hostProvider) resolveName(ctx context.Context, name string) ([]string, error) {
	if !p.shouldResolve {
		return []string{name}, nil
	}
	previous := p.addresses[name]
	host, port, _ := net.SplitHostPort(name)
	resolved, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil && len(previous) == 0 {
		return nil, err
	}
	if err != nil {
		return previous, nil
	}
	for i, ip := range resolved {
		resolved[i] = net.JoinHostPort(ip, port)
	}
	resolved = copyShuffled(resolved)
	// New addresses come first, and the others keep their order.
	slices.SortStableFunc(resolved, func(a, b string) int { return slices.Index(previous, a) - slices.Index(previous, b) })
	p.addresses[name] = resolved
	return resolved, nil
}

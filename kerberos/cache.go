package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/rxlock/rxlock"
)

// A ticketCache is the content of one cache file.
type ticketCache struct {
	name    string
	client  principal
	tickets map[principal]*ticket // the ticket with the latest expiry, by service
}

// readCache returns the first cache in name whose principal matches pattern. Only a DIR
// collection has more than one, and an empty pattern selects its primary cache.
func readCache(name string, pattern principal) (*ticketCache, error) {
	files, err := listCacheFiles(name)
	if err != nil {
		return nil, fmt.Errorf("the ticket cache %s: %w", name, err)
	}
	if pattern == (principal{}) {
		files = files[:1]
	}
	var caches []*ticketCache
	var clients []principal
	var readErr error
	for _, file := range files {
		cache, err := readCacheFile(file)
		if err != nil {
			readErr = cmp.Or(readErr, err)
			continue
		}
		caches = append(caches, cache)
		clients = append(clients, cache.client)
	}
	pattern, err = expandLocalHost(pattern, clients)
	if err != nil {
		return nil, err
	}
	for _, cache := range caches {
		if cache.client.matches(pattern) {
			return cache, nil
		}
	}
	if readErr != nil { // that file may be the one for pattern
		return nil, readErr
	}
	return nil, newPermissionError("the ticket cache %s belongs to %s, not to %s", name, strings.Trim(fmt.Sprint(clients), "[]"), pattern)
}

// listCacheFiles returns the names of the caches in name, of which the first is the primary.
func listCacheFiles(name string) ([]string, error) {
	dir, isCollection := strings.CutPrefix(name, "DIR:")
	if !isCollection {
		return []string{name}, nil
	}
	if file, isMember := strings.CutPrefix(dir, ":"); isMember {
		return []string{"FILE:" + file}, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	const filePrefix = "tkt"
	content, err := readRegularFile(filepath.Join(dir, "primary"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	primary := cmp.Or(strings.TrimSpace(string(content)), filePrefix)
	if !strings.HasPrefix(primary, filePrefix) || primary != filepath.Base(primary) {
		return nil, fmt.Errorf("its file primary must contain a file name that starts with %s", filePrefix)
	}
	files := []string{"FILE:" + filepath.Join(dir, primary)}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), filePrefix) && e.Name() != primary {
			files = append(files, "FILE:"+filepath.Join(dir, e.Name()))
		}
	}
	return files, nil
}

func readCacheFile(name string) (*ticketCache, error) {
	var file credentials.CCache
	if err := decodeStore("ticket cache", name, file.Unmarshal); err != nil {
		return nil, fmt.Errorf("%w; kinit -c FILE:name creates one", err)
	}
	client := newPrincipal(file.GetClientPrincipalName().NameString, file.GetClientRealm())
	cache := &ticketCache{name: name, client: client, tickets: map[principal]*ticket{}}
	for _, c := range file.GetEntries() {
		t := &ticket{client: newPrincipal(c.Client.PrincipalName.NameString, c.Client.Realm), sessionKey: c.Key, expiresAt: c.EndTime}
		// The cache may also hold user-to-user tickets, postdated ones, and those of impersonated users.
		if t.client != client || c.IsSKey || types.IsFlagSet(&c.TicketFlags, flags.Invalid) {
			continue
		}
		if err := t.message.Unmarshal(c.Ticket); err != nil {
			continue
		}
		// MIT stores a ticket under an empty realm if the request left the realm to the KDC.
		service := newPrincipal(c.Server.PrincipalName.NameString, cmp.Or(c.Server.Realm, t.message.Realm))
		// Any session key serves for a request to the KDC, but GSSAPI needs AES.
		isUsable := strings.HasPrefix(service.name, "krbtgt/") || slices.Contains(aesEncryptionTypes, c.Key.KeyType)
		if other := cache.tickets[service]; isUsable && (other == nil || t.expiresAt.After(other.expiresAt)) {
			cache.tickets[service] = t
		}
	}
	if len(cache.tickets) == 0 {
		return nil, fmt.Errorf("the ticket cache %s has no usable ticket; run kinit", name)
	}
	return cache, nil
}

// errNotInCache is the cause when a cache has unexpired tickets, but none for a service.
var errNotInCache = fmt.Errorf("%w", rxlock.ErrPermission)

// readCachedTicket returns the unexpired ticket of client for service from the cache name.
func readCachedTicket(name string, client, service principal) (*ticket, error) {
	cache, err := readCache(name, client)
	if err != nil {
		return nil, err
	}
	latest := slices.MaxFunc(slices.Collect(maps.Values(cache.tickets)), func(a, b *ticket) int { return a.expiresAt.Compare(b.expiresAt) })
	if latest.isExpired() {
		return nil, newPermissionError("the tickets in %s expired at %s; run kinit", cache.name, latest.expiresAt.Format(time.RFC3339))
	}
	t := cache.tickets[service]
	if t == nil || t.isExpired() {
		return nil, fmt.Errorf("%w: the ticket cache %s has no unexpired ticket for %s; run kinit", errNotInCache, cache.name, service)
	}
	return t, nil
}

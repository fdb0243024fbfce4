package zktest

import (
	"crypto/sha1"
	"encoding/base64"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

type permission int32

const (
	permRead permission = 1 << iota
	permWrite
	permCreate
	permDelete
	permAdmin
	permAll = permAdmin<<1 - 1
)

type aclEntry struct {
	perms      permission
	scheme, id string
}

// credentials are the digest ids, "user:hash", that a connection has presented.
type credentials []string

// addAuth accepts any password. A wrong one yields an id that matches no ACL. The scheme "ip"
// adds nothing, since every connection has its address as an id.
func (auth *credentials) addAuth(scheme, secret string) errorCode {
	if scheme == "ip" {
		return codeOK
	}
	if scheme != "digest" {
		return codeAuthFailed
	}
	user, _, _ := strings.Cut(secret, ":")
	hash := sha1.Sum([]byte(secret))
	if id := user + ":" + base64.StdEncoding.EncodeToString(hash[:]); !slices.Contains(*auth, id) {
		*auth = append(*auth, id)
	}
	return codeOK
}

// hasPermission reports whether acl grants auth any permission in required.
func (auth credentials) hasPermission(required permission, acl []aclEntry) bool {
	return slices.ContainsFunc(acl, func(e aclEntry) bool { return e.perms&required != 0 && auth.matchesEntry(e) })
}

func (auth credentials) matchesEntry(e aclEntry) bool {
	switch e.scheme {
	case "digest":
		return slices.Contains(auth, e.id)
	case "ip":
		return parseIPPrefix(e.id).Contains(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	default:
		return e.scheme == "world"
	}
}

// resolveACL returns a requested ACL as it is stored, with the scheme "auth"
// replaced by the caller's ids, and whether it is valid.
func (auth credentials) resolveACL(requested []aclEntry) (acl []aclEntry, ok bool) {
	seen := map[aclEntry]bool{}
	for _, e := range requested {
		if seen[e] {
			continue
		}
		seen[e] = true
		switch {
		case e.hasValidID():
			acl = append(acl, e)
		case e.scheme == "auth" && len(auth) > 0:
			for _, id := range auth {
				acl = append(acl, aclEntry{e.perms, "digest", id})
			}
		default:
			return nil, false
		}
	}
	return acl, len(acl) > 0
}

// kerberosNamePattern matches a name with no realm, or service[/host]@realm.
var kerberosNamePattern = regexp.MustCompile(`^([^@]*|[^/@]*(/[^/@]*)?@[^/@]*)$`)

// hasValidID reports whether e can be stored as it is.
func (e aclEntry) hasValidID() bool {
	switch e.scheme {
	case "world":
		return e.id == "anyone"
	case "digest":
		return strings.Count(strings.TrimRight(e.id, ":"), ":") == 1 // Java's split drops trailing empty fields
	case "ip":
		return parseIPPrefix(e.id).IsValid()
	case "sasl":
		return kerberosNamePattern.MatchString(e.id)
	default:
		return false
	}
}

// redactACL hides the password hashes in acl, unless it grants auth the admin permission.
func (auth credentials) redactACL(acl []aclEntry) []aclEntry {
	if auth.hasPermission(permAdmin, acl) {
		return acl
	}
	acl = slices.Clone(acl)
	for i, e := range acl {
		if e.scheme == "digest" {
			user, _, _ := strings.Cut(e.id, ":")
			acl[i].id = user + ":x"
		}
	}
	return acl
}

// parseIPPrefix parses the id of an "ip" entry. It returns the zero Prefix for a malformed id.
func parseIPPrefix(id string) netip.Prefix {
	if !strings.Contains(id, "/") {
		id += "/32"
	}
	prefix, _ := netip.ParsePrefix(id)
	return prefix
}

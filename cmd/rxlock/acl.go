package main

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/rxlock/rxlock"
)

// aclHint is appended to an ErrPermission that an ACL caused.
const aclHint = "check your credentials, or have the creator of that znode grant you access with 'rxlock run --acl'"

const rejectedACLHint = "each entry of --acl needs a scheme and an id that the server supports, and the scheme auth needs credentials"

var permissionsByLetter = map[rune]rxlock.Perm{
	'c': rxlock.PermCreate, 'd': rxlock.PermDelete, 'r': rxlock.PermRead, 'w': rxlock.PermWrite, 'a': rxlock.PermAdmin,
}

// aclEntryPattern matches "scheme:id:permissions". The id may contain colons.
var aclEntryPattern = regexp.MustCompile(`^(\w+):(.*):([A-Za-z]+)$`)

// parseACL parses a list in the notation of ZooKeeper's shell, such as
// "auth::cdrwa,world:anyone:r". Its errors never include an id, which may be a password that
// was typed by mistake.
func parseACL(list string) (acl []rxlock.ACL, err error) {
	for parts := strings.Split(list, ","); len(parts) > 0; {
		text := strings.TrimSpace(parts[0])
		parts = parts[1:]
		// The subject of a certificate may contain commas.
		for strings.HasPrefix(text, "x509:") && !aclEntryPattern.MatchString(text) && len(parts) > 0 {
			text = text + "," + parts[0]
			parts = parts[1:]
		}
		entry, err := parseACLEntry(text)
		if err != nil {
			return nil, fmt.Errorf("--acl: entry %d: %w", len(acl)+1, err)
		}
		acl = append(acl, entry)
	}
	return acl, nil
}

func parseACLEntry(text string) (entry rxlock.ACL, err error) {
	fields := aclEntryPattern.FindStringSubmatch(text)
	if fields == nil {
		return entry, errors.New("expected scheme:id:permissions, as in world:anyone:r or auth::cdrwa")
	}
	entry.Scheme = fields[1]
	entry.ID = fields[2]
	for _, letter := range strings.ToLower(fields[3]) {
		if permissionsByLetter[letter] == 0 {
			return entry, errors.New("it must end in permissions, which are letters out of cdrwa")
		}
		entry.Perms |= permissionsByLetter[letter]
	}
	switch {
	case entry.Scheme == "world" && entry.ID != "anyone":
		return entry, errors.New("the only id of the scheme world is anyone")
	case entry.Scheme == "digest" && !isDigestID(entry.ID):
		// The server would accept the id, match no user to it, and show it to every reader.
		return entry, errors.New("digest takes user:hash, not the password; write auth::cdrwa for yourself, " +
			"or get a hash with: printf %s user:password | openssl sha1 -binary | base64")
	}
	return entry, nil
}

func isDigestID(id string) bool {
	const minHashSize = 20 // of SHA-1
	_, hash, _ := strings.Cut(id, ":")
	sum, err := base64.StdEncoding.DecodeString(hash)
	return err == nil && len(sum) >= minHashSize
}

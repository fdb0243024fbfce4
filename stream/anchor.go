package stream

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// A server drops the id of an ACL with the last znode that has it. A znode that is then
// created with that ACL during a snapshot refers to an id that the snapshot lacks, and no
// server can start from it (ZOOKEEPER-4689). So a connection ensures that each ACL of its
// ephemeral and container znodes is also that of a persistent znode: its anchor.
//
// An anchor goes in the shallowest directory above a lock, from the chroot down, where
// the client may create it. If there is none, the client cannot create parents either.
// It then sets the ACL of each znode again right after the create, and replaying that
// repairs the id.

// AnchorPrefix starts the name of every anchor. PathEscape gives no such name.
const AnchorPrefix = "%rxlock-acl-"

const anchorData = "rxlock keeps this znode so that the server keeps its ACL (ZOOKEEPER-4689)"

// An anchor is the persistent znode for one ACL.
type anchor struct {
	name string
	kind OpKind // the operation that creates a znode with that ACL
}

// newAnchors returns an anchor for each distinct ACL of policy.
func newAnchors(cfg *Config, policy *wire.ACLPolicy) []anchor {
	anchors := []anchor{{formatAnchorName(cfg, policy.NodeACL()), OpCreate}}
	if acl := policy.ContainerACL(); len(acl) > 0 && !slices.Equal(acl, policy.NodeACL()) {
		anchors = append(anchors, anchor{formatAnchorName(cfg, acl), wire.OpCreateUnwritable})
	}
	return anchors
}

// formatAnchorName returns a name that differs between ACLs, as the server stores them.
// Others can list it, so passwords contribute only 12 bits, too few to confirm a guess.
func formatAnchorName(cfg *Config, acl []ACL) string {
	var public, secrets []string
	addCredentials := func(credentials string) {
		user, secret, _ := strings.Cut(credentials, ":")
		public = append(public, user)
		secrets = append(secrets, secret)
	}
	for _, entry := range acl {
		public = append(public, fmt.Sprint(entry.Perms), entry.Scheme)
		switch entry.Scheme {
		case "digest":
			addCredentials(entry.ID)
		case "auth": // the server replaces it with the client's identities
			addCredentials(cfg.Digest)
			public = append(public, cfg.listPrincipals()...)
		default:
			public = append(public, entry.ID)
		}
	}
	hash := func(parts []string) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts))) }
	return AnchorPrefix + hash(public)[:13] + hash(slices.Concat(public, secrets))[:3]
}

// listPrincipals returns the client's identities from SASL and TLS.
func (cfg *Config) listPrincipals() (principals []string) {
	if cfg.SASL != nil {
		principals = append(principals, cfg.SASL.Principal())
	}
	if cfg.TLS != nil {
		for _, certificate := range cfg.TLS.Certificates {
			if certificate.Leaf != nil {
				principals = append(principals, certificate.Leaf.Subject.String())
			}
		}
	}
	return principals
}

// An anchorState is what a connection knows of its anchors. It is guarded by Connection.mu.
type anchorState struct {
	missing         []anchor // not known to exist
	searchCount     int      // the searches for a directory that are in progress
	hasSearched     bool
	unanchoredPaths []string // the znodes that were created since the searches began
	isSetACLDenied  bool     // the server has denied a SetACL
}

// findAnchors checks whether the anchors exist in the chroot, which is their usual location.
func (conn *Connection) findAnchors() {
	for _, a := range conn.client.anchors {
		conn.enqueueCalls(&conn.priorityCalls, conn.newCall(&Exists{Path: Child(conn.client.config.Chroot, a.name)}, func(r Result) {
			if r.Err == nil {
				conn.mu.Lock()
				defer conn.mu.Unlock()
				conn.anchors.markFound(a)
			}
		}))
	}
}

func (s *anchorState) markFound(found anchor) {
	s.missing = slices.DeleteFunc(s.missing, func(a anchor) bool { return a == found })
}

// searchBeforeFirstCreateLocked makes the anchors precede r, if r is the connection's first
// create. Replaying the log then gives new ACLs the ids that they had.
func (conn *Connection) searchBeforeFirstCreateLocked(r *Create) {
	if !conn.anchors.hasSearched {
		conn.anchors.hasSearched = true
		conn.startSearchesLocked(Parent(r.Dir))
	}
}

// startSearchesLocked searches for a directory for each missing anchor, down to deepest.
func (conn *Connection) startSearchesLocked(deepest string) {
	conn.anchors.searchCount = len(conn.anchors.missing)
	for _, a := range conn.anchors.missing {
		conn.createAnchorLocked(a, listDirectories(conn.client.config.Chroot, deepest))
	}
}

// ensureAnchors follows the success of r, which created the znode at path. It runs before
// the result is emitted, so its requests precede the delete of that znode.
func (conn *Connection) ensureAnchors(r *Create, path string) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	s := &conn.anchors
	if len(s.missing) == 0 {
		return
	}
	// A create of parents shows a directory that an earlier search may not have had, such as a new chroot.
	if s.searchCount == 0 && r.ParentCount > 0 {
		conn.startSearchesLocked(Ancestor(r.Dir, r.ParentCount))
	}
	s.unanchoredPaths = append(s.unanchoredPaths, path)
	conn.repairUnanchoredLocked()
	conn.resumeLocked()
}

// listDirectories returns the chroot, and then each level below it down to deepest.
func listDirectories(chroot, deepest string) (directories []string) {
	top := cmp.Or(chroot, "/")
	for dir := deepest; len(dir) > len(top); dir = Parent(dir) {
		directories = append(directories, dir)
	}
	directories = append(directories, top)
	slices.Reverse(directories)
	return directories
}

// createAnchorLocked creates a in the first of directories that allows it.
func (conn *Connection) createAnchorLocked(a anchor, directories []string) {
	create := Op{Kind: a.kind, Path: Child(directories[0], a.name), Data: []byte(anchorData)}
	conn.locks.urgentCalls = append(conn.locks.urgentCalls, conn.newCall(&Multi{Ops: []Op{create}}, func(r Result) {
		conn.mu.Lock()
		defer conn.mu.Unlock()
		switch {
		case r.Err == nil, errors.Is(r.Err, ErrNodeExists):
			conn.anchors.markFound(a)
			conn.anchors.searchCount--
		case len(directories) > 1 && !errors.Is(r.Err, ErrNoNode):
			conn.createAnchorLocked(a, directories[1:])
		default:
			conn.anchors.searchCount--
		}
		conn.repairUnanchoredLocked()
		conn.resumeLocked()
	}))
}

// repairUnanchoredLocked sets the ACL of new znodes again, if the searches have ended and
// found no directory for its anchor.
func (conn *Connection) repairUnanchoredLocked() {
	s := &conn.anchors
	if s.searchCount > 0 {
		return
	}
	paths := s.unanchoredPaths
	s.unanchoredPaths = nil
	if s.isSetACLDenied || !slices.Contains(s.missing, conn.client.anchors[0]) {
		return
	}
	for _, path := range paths {
		c := &call{
			Call:      wire.Call{OpCode: wire.OpSetACL, Path: path},
			byteCount: smallReplyBytes + conn.client.EstimateSize([]Op{{Kind: OpCreate, Path: path}}),
		}
		c.onResult = func(reply wire.Reply) {
			if reply.Code == wire.NoAuth {
				conn.mu.Lock()
				defer conn.mu.Unlock()
				s.isSetACLDenied = true
			}
		}
		conn.locks.urgentCalls = append(conn.locks.urgentCalls, c)
	}
}

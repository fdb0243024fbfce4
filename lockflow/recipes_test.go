package lockflow_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// This file models the recipes of other libraries, and checks the machines that share a path
// with them.

// recipes maps the name of a recipe to the subpath of its queue and the suffix of its znode names.
var recipes = map[string]struct{ subpath, suffix string }{
	"mutex": {"", "-lock-"}, "writer": {"", "-__WRIT__"}, "reader": {"", "-__READ__"}, "latch": {"", "-latch-"},
	"kazoo": {"", "__lock__"}, "kazoo-reader": {"", "__rlock__"}, "kazoo-semaphore": {},
	"lease": {"/leases", "-lease-"}, "guard": {"/locks", "-lock-"},
}

// compatibleRecipes lists the recipes that can share a path with each dialect.
var compatibleRecipes = map[contender.Dialect][]string{
	contender.NoDialect:        {"mutex", "guard"},
	contender.CuratorReadWrite: {"writer", "writer", "reader", "guard"},
	contender.CuratorLatch:     {"latch", "guard"},
	contender.CuratorSemaphore: {"lease", "guard"},
	contender.Kazoo:            {"kazoo", "kazoo-reader", "guard"},
}

// A peer is the znode of another library's recipe.
type peer struct {
	*znode
	recipe, lockPath string
	visibleSince     map[*client]time.Time // the first time after its creation at which each client had no message in flight
}

// enqueuePeer appends a znode of recipe to the queue of lockPath. permits applies only to a lease.
func (env *testEnv) enqueuePeer(recipe, lockPath string, permits contender.Mode) {
	dir := lockPath + recipes[recipe].subpath
	env.createForeignPath(dir, "", 0)
	env.createPeer(recipe, lockPath, dir, permits, env.nodes[dir].sequence)
}

func (env *testEnv) createPeer(recipe, lockPath, dir string, permits contender.Mode, sequence int32) *peer {
	name := fmt.Sprintf("_c_%08x-0000-4000-0000-%012x%s%010d", 'j', len(env.peers)+1, recipes[recipe].suffix, sequence)
	n := &znode{path: dir + "/" + name, owner: &session{client: new(client), isClosing: true}}
	n.Node, _ = contender.Parse(name)
	switch recipe {
	case "lease":
		n.Mode = permits
	case "kazoo-semaphore":
		n.path = fmt.Sprintf("%s/%032x", dir, len(env.peers))
		n.owner = nil
		n.isEphemeral = true
	}
	env.zxid++
	env.addZnode(n)
	env.peers = append(env.peers, &peer{n, recipe, lockPath, map[*client]time.Time{}})
	return env.peers[len(env.peers)-1]
}

// downgradePeer replaces a writer of Curator's with a reader that has the same sequence number.
func (env *testEnv) downgradePeer(writer *znode) {
	parent := writer.parent
	reader := env.createPeer("reader", parent.path, parent.path, 0, int32(writer.Sequence))
	parent.children = slices.Insert(parent.children[:len(parent.children)-1], slices.Index(parent.children, writer), reader.znode)
	env.deleteExternally(writer)
}

// stepPeer adds, downgrades or deletes a random peer.
func (s *simulation) stepPeer(*client) {
	p := pickRandom(s, slices.DeleteFunc(slices.Clone(s.peers), func(p *peer) bool { return p.isDeleted }))
	switch {
	case p == nil || s.IntN(3) == 0:
		recipe := pickRandom(s, compatibleRecipes[s.dialects[0]])
		lockPath := pickRandom(s, s.dirs)
		if s.IntN(3) < s.arbitraryPeerThirds {
			recipe = pickRandom(s, []string{"mutex", "writer", "reader", "latch", "kazoo", "kazoo-semaphore", "lease", "lease"})
		}
		s.tryEnqueuePeer(recipe, lockPath)
	case p.recipe == "writer" && p.wasAdmissible && s.IntN(4) > 0:
		s.logAction("downgrade %s", abbreviateNames(p.path))
		s.downgradePeer(p.znode)
	default:
		s.logAction("delete peer %s", abbreviateNames(p.path))
		s.deleteExternally(p.znode)
	}
}

// tryEnqueuePeer does nothing under a parent whose sequence numbers are nearly exhausted.
func (s *simulation) tryEnqueuePeer(recipe, lockPath string) {
	if dir := s.nodes[lockPath+recipes[recipe].subpath]; dir == nil || uint32(dir.sequence) < lockflow.MaxSequence/2 {
		s.logAction("add-peer %s on %s", recipe, lockPath)
		s.enqueuePeer(recipe, lockPath, s.modes[0])
	}
}

// getQueuePath returns the parent of the znode of req.
func (req *request) getQueuePath() string {
	if req.Dialect == contender.CuratorSemaphore {
		return req.Dir + "/leases"
	}
	return req.Dir
}

// isIncompatibleWith reports whether p is on the lock of req, and cannot see its znode.
func (p *peer) isIncompatibleWith(req *request) bool {
	return p.lockPath == req.Dir && !slices.Contains(compatibleRecipes[req.Dialect], p.recipe)
}

func (env *testEnv) hasHadIncompatiblePeer(req *request) bool {
	return slices.ContainsFunc(env.peers, func(p *peer) bool { return p.isIncompatibleWith(req.getOutermost()) })
}

// mustDetectConflict reports whether p cannot see req, and the client of req must detect p.
func (env *testEnv) mustDetectConflict(p *peer, req *request) bool {
	return !p.isDeleted && p.isIncompatibleWith(req) && !env.mayDropEvents
}

// recordPeerVisibility updates visibleSince. It is called before the clock advances.
func (env *testEnv) recordPeerVisibility() {
	for _, p := range env.peers {
		for _, c := range env.clients {
			if _, isVisible := p.visibleSince[c]; !isVisible && c.connection != nil && !c.connection.isClosed && len(c.connection.requests)+len(c.connection.events) == 0 {
				p.visibleSince[c] = env.now
			}
		}
	}
}

// checkGrantAgainstPeers checks the first grant on a znode against the incompatible peers.
func (env *testEnv) checkGrantAgainstPeers(req *request) {
	for _, p := range env.peers {
		since, isVisible := p.visibleSince[req.client]
		switch {
		case !env.mustDetectConflict(p, req):
		case p.czxid < req.node.czxid:
			env.failf("%s was granted despite the older incompatible peer %s", req.name, abbreviateNames(p.path))
		case env.isHandlingDeletion && isVisible && env.now.Sub(since) > 600*time.Millisecond:
			env.failf("%s was granted on a listing that is too old to show %s", req.name, abbreviateNames(p.path))
		}
	}
}

// checkAndDeletePeers gives holders one second to detect incompatible peers, and then deletes
// every peer.
func (env *testEnv) checkAndDeletePeers() {
	if env.addLatePeer != nil {
		env.runHealthy(600 * time.Millisecond)
		env.addLatePeer()
	}
	for range 4 {
		env.runHealthy(250 * time.Millisecond)
	}
	for _, p := range env.peers {
		for _, req := range env.requests {
			if req.state == lockflow.Granted && req.outer == nil && env.mustDetectConflict(p, req) {
				env.failf("%s still holds despite the incompatible peer %s", req.name, abbreviateNames(p.path))
			}
		}
	}
	if !env.mayDropEvents {
		env.checkGuards()
	}
	for _, p := range env.peers {
		if !p.isDeleted {
			env.deleteExternally(p.znode)
		}
	}
}

// checkGuards fails on a lease that waits while its client is not first at the guard. Curator
// counts such a znode, and could wait for it indefinitely.
func (env *testEnv) checkGuards() {
	for _, n := range env.listZnodes() {
		if n.Dialect != contender.CuratorSemaphore || n.Role == contender.RoleUnknown || n.wasAdmissible || n.isDeleteIssued || n.owner.isClosing {
			continue
		}
		guard := env.nodes[path.Join(n.path, "../../locks")]
		if guard == nil || !slices.ContainsFunc(guard.children, func(g *znode) bool { return g.owner == n.owner && g.wasAdmissible && !g.isDeleteIssued }) {
			env.failf("lease %s waits, but its client is not first at the guard", abbreviateNames(n.path))
		}
	}
}

// isPlaceholder reports whether n is in a guard's queue for a waiting request.
func (env *testEnv) isPlaceholder(n *znode) bool {
	lockPath, isAtGuard := strings.CutSuffix(stream.Parent(n.path), "/locks")
	return isAtGuard && slices.ContainsFunc(env.requests, func(req *request) bool {
		return req.client == n.owner.client && req.Dir == lockPath && req.state == lockflow.Queued
	})
}

// waitsForOtherLevel reports whether n is a lease, and the lock's own path has a znode that is
// held or awaits deletion, or had one within the last 500 ms.
func (env *testEnv) waitsForOtherLevel(n *znode) bool {
	if n.Dialect != contender.CuratorSemaphore {
		return false
	}
	lockPath := n.parent.parent
	return env.hasMixedSpecs && env.now.Sub(lockPath.childrenChangeTime) <= 500*time.Millisecond || slices.ContainsFunc(lockPath.children, func(above *znode) bool {
		return above.isDeleteIssued || slices.ContainsFunc(env.requests, func(req *request) bool { return req.node == above })
	})
}

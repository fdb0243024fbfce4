package watcher

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// A viewKey selects the contenders that a watcher of a lock receives.
type viewKey struct {
	scope Scope
	mode  contender.Mode // that of the watcher's Lock
}

// A contenderCache reads a lock's queue, and keeps the node data that need not be read again.
type contenderCache struct {
	client      *Client
	dir         string // the lock's path on the server
	setsWatches bool   // its reads set watches that report the next change

	needsSync         bool // a sync must precede the next listing
	dependsOnChildren bool // a change of the lock's children invalidates the last result
	hasExistsWatch    bool // it has set a watch on dir, which did not exist

	// The keys of these maps are paths relative to dir.
	entries      map[string]*cacheEntry
	watchedNames map[string]bool // the znodes on which it may have set a watch
}

type cacheEntry struct {
	Contender
	isValid       bool
	isWatched     bool
	isOverwritten bool // the znode is rxlock's, and a revocation request has replaced its data
}

func newContenderCache(client *Client, dir string) *contenderCache {
	return &contenderCache{client: client, dir: dir, needsSync: true, entries: map[string]*cacheEntry{}}
}

func newWatchingCache(client *Client, dir string) cache[viewKey, []Contender] {
	c := newContenderCache(client, dir)
	c.setsWatches = true
	c.watchedNames = map[string]bool{}
	return c
}

// readQueue returns all contenders, holders first.
func (c *contenderCache) readQueue(ctx context.Context, mode contender.Mode) ([]Contender, error) {
	listing, err := c.listChildren(ctx, false)
	if err != nil {
		return nil, err
	}
	return c.readNodes(ctx, listing.selectNodes(viewKey{scope: ScopeQueue, mode: mode}))
}

// readViews implements [cache]. If all keys have ScopeLeader, it watches the children only if there
// is no leader, or the client may not read it.
func (c *contenderCache) readViews(ctx context.Context, keys, newKeys []viewKey, publish func(viewKey, []Contender)) error {
	slices.SortFunc(keys, func(a, b viewKey) int { return cmp.Compare(a.scope, b.scope) })
	c.needsSync = len(newKeys) > 0
	c.dependsOnChildren = keys[len(keys)-1].scope == ScopeQueue
	for {
		listing, err := c.listChildren(ctx, c.dependsOnChildren)
		if err != nil {
			return err
		}
		nodesByKey := c.applyListing(listing, keys, newKeys)
		c.dependsOnChildren = false
		for _, key := range keys {
			nodes := nodesByKey[key]
			isListedEmpty := len(nodes) == 0
			contenders, err := c.readNodes(ctx, nodes)
			if err != nil {
				return err
			}
			hasLeader := len(contenders) > 0
			if key.scope == ScopeQueue || !hasLeader || !c.entries[contenders[0].Node].isWatched {
				c.dependsOnChildren = true
			}
			// A leader that was deleted after the listing may have a successor.
			if key.scope == ScopeQueue || hasLeader || isListedEmpty && listing.isWatched {
				publish(key, contenders)
			}
		}
		if listing.isWatched || !c.dependsOnChildren {
			return nil
		}
	}
}

// applyListing returns the znodes of each of keys. It evicts the entries of all other znodes, and
// invalidates those of newKeys.
func (c *contenderCache) applyListing(listing listing, keys, newKeys []viewKey) map[viewKey][]contender.Node {
	nodesByKey := make(map[viewKey][]contender.Node, len(keys))
	entries := map[string]*cacheEntry{}
	for _, key := range keys {
		nodesByKey[key] = listing.selectNodes(key)
		isNew := slices.Contains(newKeys, key)
		for _, n := range nodesByKey[key] {
			if entry := c.entries[n.Name]; entry != nil {
				entry.isValid = entry.isValid && !isNew
				entries[n.Name] = entry
			}
		}
	}
	c.entries = entries

	listedNames := listing.collectNames()
	maps.DeleteFunc(c.watchedNames, func(name string, _ bool) bool { return !listedNames[name] })
	return nodesByKey
}

// readNodes returns the contenders of those nodes that still exist.
func (c *contenderCache) readNodes(ctx context.Context, nodes []contender.Node) (queue []Contender, _ error) {
	if err := c.refreshEntries(ctx, nodes); err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(n contender.Node) bool { return c.entries[n.Name] == nil })
	holderCount := contender.CountHolders(nodes)
	for i, n := range nodes {
		queue = append(queue, c.entries[n.Name].Contender)
		queue[i].Held = i < holderCount
		queue[i].setMode(n.Mode)
	}
	return queue, nil
}

// refreshEntries leaves c.entries with a valid entry for each of nodes that exists, and with none
// for the rest of nodes. If c.setsWatches is set, it watches the holders.
func (c *contenderCache) refreshEntries(ctx context.Context, nodes []contender.Node) error {
	var reads []stream.Request
	var readNodes []contender.Node
	holderCount := contender.CountHolders(nodes)
	for i, n := range nodes {
		entry := c.entries[n.Name]
		needsWatch := c.setsWatches && i < holderCount
		if entry != nil && entry.isValid && (entry.isWatched || !needsWatch) {
			continue
		}
		reads = append(reads, &stream.GetData{Path: stream.Child(c.dir, n.Name), Watch: needsWatch})
		readNodes = append(readNodes, n)
		if needsWatch {
			c.watchedNames[n.Name] = true
		}
	}
	if len(reads) == 0 {
		return nil
	}

	results, err := c.client.sendRequests(ctx, reads...)
	for i, result := range results {
		c.updateEntry(readNodes[i], result)
	}
	return err
}

// updateEntry applies the result of a GetData of n.
func (c *contenderCache) updateEntry(n contender.Node, read stream.Result) {
	if errors.Is(read.Err, stream.ErrNoNode) {
		delete(c.entries, n.Name)
		return
	}
	previous := cmp.Or(c.entries[n.Name], &cacheEntry{})
	c.entries[n.Name] = &cacheEntry{
		Contender:     c.client.buildContender(n, read, previous.Identity),
		isValid:       true,
		isWatched:     read.Request.(*stream.GetData).Watch && read.Err == nil,
		isOverwritten: read.Data == contender.RevokeData && !n.IsForeign(),
	}
}

// buildContender describes n, given the result of its GetData. It omits the fields that depend on
// the rest of the queue: Held, Permits and Weight. The Identity is previousIdentity if a revocation
// request has overwritten the node data.
func (c *Client) buildContender(n contender.Node, read stream.Result, previousIdentity string) Contender {
	identity := read.Data
	if identity == contender.RevokeData {
		identity = previousIdentity
	}
	return Contender{
		Node:     n.Name,
		Identity: identity,
		Shared:   n.Mode == contender.Shared,
		Cached:   n.Role == contender.RoleCached,
		Own:      c.cfg.OwnsNode(path.Base(n.Name)),
		Revoked:  n.IsRevoked(read.Data, read.Stat.Version),
		Since:    read.Stat.Ctime,
		MinToken: n.GetMinToken(read.Stat.Czxid),
	}
}

// evictOverwritten removes the entries whose holders are about to restore their node data.
func (c *contenderCache) evictOverwritten() (evictedCount int) {
	previousCount := len(c.entries)
	maps.DeleteFunc(c.entries, func(_ string, entry *cacheEntry) bool { return entry.isOverwritten })
	return previousCount - len(c.entries)
}

func (c *contenderCache) invalidatePath(serverPath string) bool {
	name := strings.TrimPrefix(serverPath, c.dir+"/")
	if entry := c.entries[name]; entry != nil {
		entry.isValid = false
		return true
	}
	return c.dependsOnChildren && (serverPath == c.dir || contender.IsNestedQueue(name))
}

func (c *contenderCache) invalidateWatched() {
	for _, entry := range c.entries {
		if entry.isWatched {
			entry.isValid = false
		}
	}
}

func (c *contenderCache) invalidateAll() {
	for _, entry := range c.entries {
		entry.isValid = false
	}
}

// removeWatches implements [cache]. The server keeps one watch of each type for a znode and a
// connection, which the client's locks use too, so two kinds stay until they fire. A holder needs
// the watch on its own znode. A cached znode is sealed by any event of the watch on the children.
func (c *contenderCache) removeWatches() {
	c.removeExistsWatch()
	for name := range c.watchedNames {
		if !c.client.cfg.OwnsNode(path.Base(name)) {
			c.client.cfg.Stream.RemoveWatch(stream.Child(c.dir, name))
		}
	}
}

// removeExistsWatch removes the watch on a path that does not exist, which would otherwise stay on
// the server until the connection ends.
func (c *contenderCache) removeExistsWatch() {
	if c.hasExistsWatch {
		c.hasExistsWatch = false
		c.client.cfg.Stream.RemoveWatch(c.dir)
	}
}

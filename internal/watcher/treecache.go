package watcher

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

const (
	// treeChunkSize is how many znodes a treeCache lists together.
	treeChunkSize = 1024

	// dirsPerRecheck limits the cost of the periodic scan, which finds the changes whose events the
	// server has dropped for lack of permission. It runs once in a session timeout for each
	// dirsPerRecheck znodes that the last scan listed.
	dirsPerRecheck = 250
)

// A treeCache is the [cache] of the first holders of the locks in a subtree. A scan lists every
// znode that is not a contender. After that, a recursive watch shows which locks to read again.
// Nothing is kept about waiters or free locks.
type treeCache struct {
	subtree
	changes    *stream.TreeWatch
	readNeeded chan struct{}

	needsWatch bool // AddWatch must be sent, and a scan started
	holders    shrinkingMap[*Contender]
	dirtyDirs  map[string]bool // the locks that the next read must include
	readOwners []Owner         // since the last publication

	// The current scan, or the last.
	unscannedDirs  []string        // a stack
	unverifiedDirs map[string]bool // the keys of holders that have not been read since it began
	scannedCount   int
	recheckCount   int // the calls of invalidateWatched since it began
}

func newTreeCache(client *Client, rootDir string) *treeCache {
	c := &treeCache{subtree: subtree{client, rootDir}, readNeeded: make(chan struct{}, 1), needsWatch: true, dirtyDirs: map[string]bool{}}
	c.changes = client.cfg.Stream.WatchTree(rootDir, mayAffectHolder, func() { notify(c.readNeeded) })
	return c
}

// mayAffectHolder reports whether event is that of a contender, or of the watch on the children of
// a lock whose holder is unreadable.
func mayAffectHolder(event stream.WatchEvent) bool {
	_, isContender := contender.Parse(path.Base(event.Path))
	return isContender || event.Type == stream.ChildrenChanged
}

// readViews implements [cache]. It reads the locks that have changed and one chunk of the scan, so
// that a scan does not delay changes, and requests another read if anything is left.
func (c *treeCache) readViews(ctx context.Context, _, newKeys []struct{}, publish func(struct{}, treeUpdate)) error {
	if err := c.readOnce(ctx, len(newKeys) > 0); err != nil {
		c.invalidateAll()
		// The next scan reads the held locks again, but has no record of those that were released.
		c.readOwners = slices.DeleteFunc(c.readOwners, func(owner Owner) bool { return owner.Holder != nil })
		return err
	}
	publish(struct{}{}, treeUpdate{readOwners: c.readOwners, allOwners: c.yieldVerifiedOwners})
	c.readOwners = nil
	if len(c.dirtyDirs)+len(c.unscannedDirs) > 0 {
		notify(c.readNeeded)
	}
	return nil
}

// readOnce reads the dirty locks and one chunk of the scan. If needsSync is set, that includes every
// change that preceded the call.
func (c *treeCache) readOnce(ctx context.Context, needsSync bool) error {
	if needsSync {
		if _, err := c.client.sendRequests(ctx, &stream.Sync{Path: c.rootDir}); err != nil {
			return err
		}
	}
	changedPaths, hasGap := c.changes.TakeChanges()
	for changedPath := range changedPaths {
		c.invalidatePath(changedPath)
	}
	if hasGap || c.needsWatch {
		if err := c.addWatch(ctx); err != nil {
			return err
		}
		c.startScan()
	}

	dirtyDirs := slices.Collect(maps.Keys(c.dirtyDirs))
	c.dirtyDirs = map[string]bool{}
	for dirs := range slices.Chunk(dirtyDirs, treeChunkSize) {
		if _, err := c.readLocks(ctx, dirs); err != nil {
			return err
		}
	}
	return c.continueScan(ctx)
}

func (c *treeCache) addWatch(ctx context.Context) error {
	results, err := c.client.sendRequests(ctx, &stream.AddWatch{Path: c.rootDir})
	if err != nil {
		return err
	}
	c.needsWatch = false
	return results[0].Err
}

func (c *treeCache) startScan() {
	c.unscannedDirs = []string{c.rootDir}
	c.scannedCount = 0
	c.recheckCount = 0
	c.unverifiedDirs = make(map[string]bool, len(c.holders.entries))
	for dir := range c.holders.entries {
		c.unverifiedDirs[dir] = true
	}
}

// continueScan reads the next chunk of the scan, if one is in progress.
func (c *treeCache) continueScan(ctx context.Context) error {
	if len(c.unscannedDirs) == 0 {
		return nil
	}
	remainingCount := max(len(c.unscannedDirs)-treeChunkSize, 0)
	dirs := slices.Clone(c.unscannedDirs[remainingCount:])
	c.unscannedDirs = c.unscannedDirs[:remainingCount]
	c.scannedCount += len(dirs)
	listings, err := c.readLocks(ctx, dirs)
	if err != nil {
		return err
	}
	c.unscannedDirs = append(c.unscannedDirs, c.listSubdirs(listings, dirs)...)
	if len(c.unscannedDirs) == 0 {
		c.unscannedDirs = nil
		maps.Copy(c.dirtyDirs, c.unverifiedDirs) // the scan has not found them
	}
	return nil
}

// readLocks updates the holder of each of dirs, and returns their children.
func (c *treeCache) readLocks(ctx context.Context, dirs []string) (treeListings, error) {
	listings := make(treeListings, len(dirs))
	if err := c.listDirs(ctx, listings, dirs, c.hasUnreadableHolder); err != nil {
		return nil, err
	}
	if err := c.listDirs(ctx, listings, listings.findMissingQueues(c.rootDir), c.hasUnreadableHolder); err != nil {
		return nil, err
	}

	var reads []stream.Request
	var heldDirs []string
	var nodes []contender.Node
	for _, dir := range dirs {
		n, isHeld := listings.findHolder(dir, c.rootDir)
		if isHeld && c.mayBeLock(dir) {
			reads = append(reads, &stream.GetData{Path: stream.Child(dir, n.Name)})
			heldDirs = append(heldDirs, dir)
			nodes = append(nodes, n)
		} else if c.holders.entries[dir] != nil {
			c.setHolder(dir, nil)
		}
	}
	if len(reads) == 0 {
		return listings, nil
	}
	results, err := c.client.sendRequests(ctx, reads...)
	for i, result := range results {
		c.updateHolder(heldDirs[i], nodes[i], result)
	}
	return listings, err
}

func (c *treeCache) hasUnreadableHolder(dir string) bool { return isUnreadable(c.holders.entries[dir]) }

// isUnreadable reports whether the client may not read the znode of holder. The server then drops
// its events, so the lock needs a watch on its children.
func isUnreadable(holder *Contender) bool { return holder != nil && holder.Since.IsZero() }

// updateHolder applies the result of a GetData of n, which was listed first in the queue of dir.
func (c *treeCache) updateHolder(dir string, n contender.Node, read stream.Result) {
	if errors.Is(read.Err, stream.ErrNoNode) {
		c.dirtyDirs[dir] = true // it may have a successor
		return
	}
	previous := c.holders.entries[dir]
	var previousIdentity string
	if previous != nil && previous.Node == n.Name {
		previousIdentity = previous.Identity
	}
	holder := new(c.client.buildContender(n, read, previousIdentity))
	holder.Held = true
	holder.setMode(n.Mode)
	if isUnreadable(holder) && !isUnreadable(previous) {
		c.dirtyDirs[dir] = true // the listing has set no watch
	}
	if previous != nil && *previous == *holder {
		holder = previous
	}
	c.setHolder(dir, holder)
}

// setHolder records the result of reading the lock at dir. holder is nil if that is free.
func (c *treeCache) setHolder(dir string, holder *Contender) {
	if holder == nil {
		c.holders.remove(dir)
	} else {
		c.holders.set(dir, holder)
	}
	delete(c.unverifiedDirs, dir)
	if len(c.unverifiedDirs) == 0 {
		c.unverifiedDirs = nil
	}
	c.readOwners = append(c.readOwners, Owner{Dir: dir, Holder: holder})
}

// yieldVerifiedOwners omits the locks that have yet to be read, and so to be published.
func (c *treeCache) yieldVerifiedOwners(yield func(Owner) bool) {
	for dir, holder := range c.holders.entries {
		isVerified := !c.unverifiedDirs[dir] && !c.dirtyDirs[dir]
		if isVerified && !yield(Owner{Dir: dir, Holder: holder}) {
			return
		}
	}
}

func (c *treeCache) invalidatePath(serverPath string) bool {
	previousCount := len(c.dirtyDirs)
	dir := stream.Parent(serverPath)
	n, isContender := contender.Parse(path.Base(serverPath))
	lockDir, guardDir := n.FindLock(dir)
	holder := c.holders.entries[dir]
	switch {
	case !isContender: // its children have changed
		c.markDirty(serverPath)
	case guardDir != "" && dir != c.rootDir: // a lease of Curator's semaphore
		c.markDirty(lockDir)
		c.markDirty(guardDir)
		c.markDirty(dir)
	case holder == nil, holder.Node == n.Name, isUnreadable(holder): // otherwise n is behind holder
		c.markDirty(dir)
	}
	// The guard's queue shows whether the last lease waits, which can change the permit count.
	if isContender && path.Base(dir) == contender.GuardName && c.holders.entries[stream.Parent(dir)] != nil {
		c.markDirty(stream.Parent(dir))
	}
	return len(c.dirtyDirs) > previousCount
}

func (c *treeCache) markDirty(dir string) {
	if c.mayBeLock(dir) {
		c.dirtyDirs[dir] = true
	}
}

// invalidateWatched implements [cache]. It starts the periodic scan when that is due.
func (c *treeCache) invalidateWatched() {
	c.recheckCount++
	if len(c.unscannedDirs) == 0 && c.recheckCount*dirsPerRecheck >= c.scannedCount {
		c.startScan()
	}
	for dir, holder := range c.holders.entries {
		if isUnreadable(holder) {
			c.markDirty(dir)
		}
	}
}

func (c *treeCache) invalidateAll() { c.needsWatch = true }
func (c *treeCache) removeWatches() { c.changes.Close() }

package watcher

import (
	"context"
	"errors"
	"strings"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// A subtree lists rootDir and the znodes below it.
type subtree struct {
	client  *Client
	rootDir string
}

// listAll lists t.rootDir and each znode below it that is not a contender.
func (t subtree) listAll(ctx context.Context) (treeListings, error) {
	if _, err := t.client.sendRequests(ctx, &stream.Sync{Path: t.rootDir}); err != nil {
		return nil, err
	}
	listings := treeListings{}
	for pendingDirs := []string{t.rootDir}; len(pendingDirs) > 0; {
		dirs := pendingDirs[:min(len(pendingDirs), treeChunkSize)]
		pendingDirs = pendingDirs[len(dirs):]
		if err := t.listDirs(ctx, listings, dirs, func(string) bool { return false }); err != nil {
			return nil, err
		}
		pendingDirs = append(pendingDirs, t.listSubdirs(listings, dirs)...)
	}
	return listings, nil
}

// listDirs adds the children of dirs to listings. A znode that is missing or unreadable has none,
// but an unreadable root is an error.
func (t subtree) listDirs(ctx context.Context, listings treeListings, dirs []string, needsWatch func(dir string) bool) error {
	if len(dirs) == 0 {
		return nil
	}
	requests := make([]stream.Request, len(dirs))
	for i, dir := range dirs {
		requests[i] = &stream.GetChildren{Dir: dir, Watch: needsWatch(dir)}
	}
	results, err := t.client.sendRequests(ctx, requests...)
	for i, result := range results {
		if dirs[i] == t.rootDir && result.Err != nil && !errors.Is(result.Err, stream.ErrNoNode) {
			return result.Err
		}
		listings[dirs[i]] = result.Children
	}
	return err
}

// listSubdirs returns the children of dirs that may be locks, or have locks below them.
func (t subtree) listSubdirs(listings treeListings, dirs []string) (subdirs []string) {
	for _, dir := range dirs {
		for _, name := range listings[dir] {
			_, isContender := contender.Parse(name)
			if child := stream.Child(dir, name); !isContender && t.mayBeLock(child) {
				subdirs = append(subdirs, child)
			}
		}
	}
	return subdirs
}

// mayBeLock reports whether dir is a valid path of a lock, and within the subtree.
func (t subtree) mayBeLock(dir string) bool {
	isInSubtree := len(dir) >= len(t.rootDir) && len(dir) > len(t.client.cfg.Stream.Chroot())
	return isInSubtree && stream.CheckPath(dir) == nil && !strings.HasPrefix(dir+"/", "/zookeeper/")
}

package rxlock

import (
	"context"
	"strings"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/internal/watcher"
)

// An OwnerChange is the new first holder of one lock, as [Client.WatchTree] yields it. Found is
// false if the lock has become free.
type OwnerChange struct {
	Path string // the lock's path; if Err is set, the root of the watch
	Leader
}

// WatchTree yields the first holder of each held lock at root or below it, of any process or
// library, and then each change. The root may be "/", and need not exist. Each Leader is the one
// that [Lock.WatchLeader] yields for a mutex at that Path. To keep a map of the held locks, store
// each value with Found set, and delete the Path of any other.
//
// A slow reader gets the latest owner of each path, not every one, and a hold that ends before it
// is read yields nothing. The values of different paths have no order.
//
// Within a session timeout of losing contact with the ensemble's quorum, WatchTree yields each held
// lock again with Stale set. After it reconnects, it yields the current state of those, and the
// locks that were acquired meanwhile.
//
// A change of holder costs a few requests, however many locks there are, and memory is proportional
// to the held locks. All watchers of a root share their requests. While a client watches any root,
// it has a second session and connection, so that the events of a busy subtree do not delay its
// locks.
//
// Locks that the client may not list are omitted. The server sends no event for a znode that the
// client may not read, so such a holder can be noticed as late as the next scan of the subtree.
// Scans are one session timeout apart for each 250 paths.
//
// The channel is closed when ctx ends, or after a value with an error: [ErrClosed], [ErrPermission]
// if the client may not list root, or [errors.ErrUnsupported] if the server has no recursive
// watches. Those need ZooKeeper 3.6 or later, without WatchManagerOptimized.
func (c *Client) WatchTree(ctx context.Context, root string) <-chan OwnerChange {
	rootDir, err := c.resolveRoot(ctx, root)
	if err != nil {
		return newClosedChannel(ctx, OwnerChange{Path: root, Err: err})
	}
	return c.watcher.WatchTree(ctx, rootDir, c.convertOwner, func(err error) OwnerChange {
		return OwnerChange{Path: root, Err: wrapPathError(root, err)}
	})
}

// TreeObservable is [Client.WatchTree] as an RxGo source of [OwnerChange] values, like
// [Lock.Observable].
func (c *Client) TreeObservable(root string) rxgo.Observable {
	return newObservable(c.engine.Stopped(), func(ctx context.Context) <-chan OwnerChange { return c.WatchTree(ctx, root) })
}

func (c *Client) convertOwner(owner watcher.Owner) OwnerChange {
	change := OwnerChange{Path: strings.TrimPrefix(owner.Dir, c.chroot)}
	if owner.Holder != nil {
		change.Leader = convertLeader(owner.Dir, *owner.Holder)
	}
	change.Stale = owner.IsStale
	return change
}

package rxlock

import (
	"context"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/assign"
	"github.com/rxlock/rxlock/internal/watcher"
)

// A Contender is a znode in a lock's queue, of any process and any library. One
// znode can represent several goroutines of its process. A writer's is also reported as the
// holder while readers of its process hold between two of its writers.
type Contender struct {
	// Node is its path relative to the lock's. That is only its name, unless the lock is
	// Curator's semaphore, whose znodes are one level deeper.
	Node string
	// Identity is the node data. It is empty if that is unreadable, or if a revocation
	// request has overwritten it and the holder has not restored it, as rxlock does.
	Identity string
	Shared   bool // a reader
	Permits  int  // above 0 for a semaphore; where no znode shows the count, the Lock's or else the number of holders
	Weight   int  // how many of those permits it takes
	Held     bool // no predecessor blocks it
	Cached   bool // it was created WithCaching, so it may be idle and have no holder
	Own      bool // a znode of this client
	Revoked  bool // revocation of its current hold has been requested
	Since    time.Time
}

// Contenders returns the lock's queue, holders first. It neither joins the
// queue nor creates anything.
func (l *Lock) Contenders(ctx context.Context) ([]Contender, error) {
	if err := l.checkUsable(ctx); err != nil {
		return nil, err
	}
	queue, err := l.client.watcher.ReadContenders(ctx, l.getWatcherLock())
	return l.convertContenders(queue), l.wrapError(err)
}

func (l *Lock) getWatcherLock() watcher.Lock { return watcher.Lock{Dir: l.cfg.Dir, Mode: l.cfg.Mode} }

// convertContenders returns a copy of queue, or nil if that is empty.
func (l *Lock) convertContenders(queue []watcher.Contender) []Contender {
	if len(queue) == 0 {
		return nil
	}
	contenders := make([]Contender, len(queue))
	for i, c := range queue {
		contenders[i] = convertContender(l.cfg.Dir, c)
	}
	return contenders
}

// convertContender converts a contender of the lock whose path on the server is dir.
func convertContender(dir string, c watcher.Contender) Contender {
	converted := Contender(c.Description)
	converted.Identity = assign.CutIdentity(dir, c.Identity)
	return converted
}

// resolveRoot returns the path on the server of the root of a subtree, which may be "/". It fails
// if root is invalid or ctx has ended.
func (c *Client) resolveRoot(ctx context.Context, root string) (string, error) {
	rootLock := c.Mutex(root)
	if root == "/" {
		rootLock.cfg.Dir = "/" + strings.TrimPrefix(c.chroot, "/")
		rootLock.err = nil
	}
	return rootLock.cfg.Dir, rootLock.checkUsable(ctx)
}

// Locks returns the sorted paths that have contenders, at root or below it.
// The root may be "/". Subtrees that the client may not read are omitted.
func (c *Client) Locks(ctx context.Context, root string) ([]string, error) {
	rootDir, err := c.resolveRoot(ctx, root)
	if err != nil {
		return nil, err
	}
	dirs, err := c.watcher.ListLocks(ctx, rootDir)
	var paths []string
	for _, dir := range dirs {
		paths = append(paths, strings.TrimPrefix(dir, c.chroot))
	}
	return paths, wrapPathError(root, err)
}

// A QueueSummary is the first holder of a lock and the length of its queue. It counts znodes, and
// one znode can represent several goroutines of its process.
type QueueSummary struct {
	Path string
	// Holder has no Identity and no Since if the client may not read its znode, or if that was
	// deleted just after the queue was listed, as is common on a busy lock.
	Holder                   Contender
	HolderCount, WaiterCount int
}

// A TreeSummary is the result of [Client.SummarizeQueues].
type TreeSummary struct {
	Queues      []QueueSummary // sorted by path
	ListedCount int            // the znodes that were listed, locks or not; pace repeated calls by it
}

// SummarizeQueues returns a summary of each lock that [Client.Locks] would return. It costs a listing
// of each path and a read of each first holder, however long the queues are. Those are pipelined,
// and set no watch. The locks are not all read at one instant.
func (c *Client) SummarizeQueues(ctx context.Context, root string) (TreeSummary, error) {
	rootDir, err := c.resolveRoot(ctx, root)
	if err != nil {
		return TreeSummary{}, err
	}
	queues, listedCount, err := c.watcher.SummarizeQueues(ctx, rootDir)
	summary := TreeSummary{ListedCount: listedCount}
	for _, queue := range queues {
		summary.Queues = append(summary.Queues, QueueSummary{
			Path:        strings.TrimPrefix(queue.Dir, c.chroot),
			Holder:      convertContender(queue.Dir, queue.Holder),
			HolderCount: queue.HolderCount,
			WaiterCount: queue.WaiterCount,
		})
	}
	return summary, wrapPathError(root, err)
}

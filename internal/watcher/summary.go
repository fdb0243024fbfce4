package watcher

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// A QueueSummary is the first holder of a lock and the length of its queue.
type QueueSummary struct {
	Dir                      string // the lock's path on the server
	Holder                   Contender
	HolderCount, WaiterCount int
}

// ListLocks returns the sorted paths of the held locks at or below rootDir.
func (c *Client) ListLocks(ctx context.Context, rootDir string) ([]string, error) {
	heldDirs, _, err := c.findLocks(ctx, rootDir)
	return heldDirs, err
}

// SummarizeQueues reads each lock of [Client.ListLocks] once. It also returns how many znodes it
// has listed.
func (c *Client) SummarizeQueues(ctx context.Context, rootDir string) (summaries []QueueSummary, listedCount int, _ error) {
	heldDirs, listings, err := c.findLocks(ctx, rootDir)
	if err != nil {
		return nil, 0, err
	}
	for dirs := range slices.Chunk(heldDirs, treeChunkSize) {
		chunk, err := c.readSummaries(ctx, listings, dirs)
		if err != nil {
			return nil, 0, err
		}
		summaries = append(summaries, chunk...)
	}
	return summaries, len(listings), nil
}

func (c *Client) findLocks(ctx context.Context, rootDir string) (heldDirs []string, _ treeListings, _ error) {
	tree := subtree{c, rootDir}
	listings, err := tree.listAll(ctx)
	heldDirs = slices.DeleteFunc(slices.Sorted(maps.Keys(listings)), func(dir string) bool {
		_, isHeld := listings.findHolder(dir, rootDir)
		return !isHeld || !tree.mayBeLock(dir)
	})
	return heldDirs, listings, err
}

// readSummaries reads the first holder of each of dirs, which listings shows as held. It omits a
// lock whose only contender has been deleted since.
func (c *Client) readSummaries(ctx context.Context, listings treeListings, dirs []string) (summaries []QueueSummary, _ error) {
	queues := make([][]contender.Node, len(dirs))
	reads := make([]stream.Request, len(dirs))
	for i, dir := range dirs {
		queues[i] = listings.getListing(dir).selectNodes(viewKey{scope: ScopeQueue, mode: contender.Exclusive})
		reads[i] = &stream.GetData{Path: stream.Child(dir, queues[i][0].Name)}
	}
	results, err := c.sendRequests(ctx, reads...)
	for i, result := range results {
		queue := queues[i]
		if len(queue) == 1 && errors.Is(result.Err, stream.ErrNoNode) {
			continue
		}
		holder := c.buildContender(queue[0], result, "")
		holder.Held = true
		holder.setMode(queue[0].Mode)
		holderCount := contender.CountHolders(queue)
		summaries = append(summaries, QueueSummary{Dir: dirs[i], Holder: holder, HolderCount: holderCount, WaiterCount: len(queue) - holderCount})
	}
	return summaries, err
}

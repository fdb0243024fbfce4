package rxlock

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/stream"
)

// This file saves a Commit the round trip of inspectPaths, where its paths are known to exist or
// are likely to be new.

// maxCachedPaths bounds a pathCache.
const maxCachedPaths = 4096

// A pathCache has paths at which the client has put data, and which therefore need no
// inspection before the next Put. It is safe for concurrent use.
type pathCache struct {
	mu    sync.Mutex
	paths map[string]bool

	// missCount is how many consecutive commits of unknown paths needed other operations than
	// creating exactly those.
	missCount atomic.Int64
}

// findUnknownPaths returns the path of each Put among writes that c does not have.
func (c *pathCache) findUnknownPaths(writes []Write) map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	unknownPaths := map[string]bool{}
	for _, w := range writes {
		if !w.isDelete && !c.paths[w.path] {
			unknownPaths[w.path] = true
		}
	}
	return unknownPaths
}

// recordWrites applies writes that have been committed.
func (c *pathCache) recordWrites(writes []Write) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range writes {
		switch {
		case w.isDelete:
			delete(c.paths, w.path)
		case c.paths[w.path]:
		case c.paths == nil, len(c.paths) >= maxCachedPaths:
			c.paths = map[string]bool{w.path: true}
		default:
			c.paths[w.path] = true
		}
	}
}

// The limits of optimistic commits, which bound the cost of a wrong assumption.
const (
	maxOptimisticMisses    = 2       // after that many, paths are inspected first until they are new again
	maxOptimisticDataBytes = 8 << 10 // the data that may be sent twice, plus inspectionBytes for each write
	inspectionBytes        = 128     // approximately what the inspection of one path transfers
	maxConcurrentWrites    = 8       // the inspection of more writes would delay their transaction

	// maxOptimisticCommits bounds those of one client that are in progress. More would fill the
	// connection's window and the server's queue, and so delay each round trip of a lock.
	maxOptimisticCommits = 64
)

// commitUnknownPaths applies writes, which put data at unknownPaths. If those are likely to be new,
// it first sends a transaction that creates them, which takes one round trip and cannot write to
// a container. It inspects the paths concurrently, so a failure costs no further round trip.
func (h *Hold) commitUnknownPaths(ctx context.Context, writes []Write, unknownPaths map[string]bool) error {
	select {
	case h.client.optimisticCommits <- struct{}{}:
	case <-h.Done():
		return h.state.Cause()
	case <-ctx.Done():
		return h.wrapError(lockerr.CheckContext(ctx))
	}
	missingPaths, isDone, err := h.commitOrInspect(ctx, writes, unknownPaths)
	<-h.client.optimisticCommits // before a transaction that may be large
	if isDone {
		return err
	}
	return h.commitWithRetries(ctx, writes, missingPaths)
}

// commitOrInspect either ends the commit, with err, or returns the paths that are missing.
func (h *Hold) commitOrInspect(ctx context.Context, writes []Write, unknownPaths map[string]bool) (missingPaths map[string]bool, isDone bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	defer cancel()
	inspectOnce := sync.OnceValues(func() (map[string]bool, error) { return h.inspectPaths(ctx, writes) })

	missCount := &h.client.writtenPaths.missCount
	optimisticOps := buildCommitOps(writes, unknownPaths)
	if missCount.Load() < maxOptimisticMisses && isCheapToResend(writes) && h.checkCommitSize(optimisticOps) == nil {
		if len(writes) <= maxConcurrentWrites {
			goroutines.Go(func() { _, _ = inspectOnce() })
		}
		rejection, err := h.sendCommit(ctx, optimisticOps)
		if rejection == nil {
			missCount.Store(0)
			return nil, true, err
		}
	}

	missingPaths, err = inspectOnce()
	if err != nil {
		return nil, true, err
	}
	if slices.EqualFunc(optimisticOps, buildCommitOps(writes, missingPaths), isSameOperation) {
		missCount.Store(0)
	} else {
		missCount.Add(1)
	}
	return missingPaths, false, nil
}

func isCheapToResend(writes []Write) bool {
	var dataBytes int
	for _, w := range writes {
		dataBytes += len(w.data)
	}
	return dataBytes <= maxOptimisticDataBytes+inspectionBytes*len(writes)
}

func isSameOperation(a, b stream.Op) bool { return a.Kind == b.Kind && a.Path == b.Path }

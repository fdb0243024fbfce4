package shardgroup

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
)

// ErrRebalanced is the cause of a shard's context when the shard has moved or was removed.
var ErrRebalanced = errors.New("the shard was reassigned")

// workers are the goroutines of a member's shards.
type workers struct {
	goroutines *sync.WaitGroup
	runShard   func(ctx context.Context, shard string)
	byShard    map[string]worker // the latest of each shard that is assigned, or whose goroutine runs
}

type worker struct {
	cancel context.CancelCauseFunc // nil once the shard is no longer assigned
	done   chan struct{}
}

func newWorkers(goroutines *sync.WaitGroup, runShard func(context.Context, string)) *workers {
	return &workers{goroutines: goroutines, runShard: runShard, byShard: map[string]worker{}}
}

// applyAssignment starts those of shards that are new, and cancels the workers of all others.
// shards must be sorted.
func (w *workers) applyAssignment(ctx context.Context, shards []string) {
	for shard, current := range w.byShard {
		if _, isAssigned := slices.BinarySearch(shards, shard); !isAssigned && current.cancel != nil {
			current.cancel(ErrRebalanced)
			w.byShard[shard] = worker{done: current.done}
		}
	}
	maps.DeleteFunc(w.byShard, func(_ string, current worker) bool { return current.cancel == nil && current.hasReturned() })
	for _, shard := range shards {
		if w.byShard[shard].cancel == nil {
			w.startWorker(ctx, shard)
		}
	}
}

func (w worker) hasReturned() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

// startWorker runs shard once its previous goroutine has returned, which may have lost its lock.
func (w *workers) startWorker(ctx context.Context, shard string) {
	ctx, cancel := context.WithCancelCause(ctx)
	previousDone := w.byShard[shard].done
	done := make(chan struct{})
	w.byShard[shard] = worker{cancel: cancel, done: done}
	w.goroutines.Go(func() {
		defer close(done)
		if previousDone != nil {
			<-previousDone
		}
		w.runShard(ctx, shard)
	})
}

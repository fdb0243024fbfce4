package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rxlock/rxlock"
)

// A shardTracker records which member owns each shard. It is safe for concurrent use.
type shardTracker struct {
	mu          sync.Mutex
	holds       map[string]*rxlock.Hold // by shard
	shardCounts map[int]int             // by member; no entry for a member with no shard
	lastOwners  map[string]int          // by shard: its current or most recent owner
	moveCount   int                     // of a shard from one member to another
	changeTime  time.Time
}

func newShardTracker() *shardTracker {
	return &shardTracker{holds: make(map[string]*rxlock.Hold), shardCounts: make(map[int]int), lastOwners: make(map[string]int)}
}

// newWorkFunc returns a member's work for ShardGroup.Run, which fails if its shard already has an owner.
func (t *shardTracker) newWorkFunc(member int) func(context.Context, string, *rxlock.Hold) error {
	return func(ctx context.Context, shard string, h *rxlock.Hold) error {
		isAdded := t.addOwner(member, shard, h)
		if !isAdded {
			return fmt.Errorf("%w on shard %s", errOverlap, shard)
		}
		defer t.removeOwner(member, shard)
		<-ctx.Done()
		return context.Cause(ctx)
	}
}

func (t *shardTracker) addOwner(member int, shard string, h *rxlock.Hold) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, isOwned := t.holds[shard]; isOwned {
		return false
	}
	if last, hadOwner := t.lastOwners[shard]; hadOwner && last != member {
		t.moveCount++
	}
	t.holds[shard] = h
	t.lastOwners[shard] = member
	t.changeTime = time.Now()
	t.shardCounts[member]++
	return true
}

func (t *shardTracker) removeOwner(member int, shard string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.holds, shard)
	t.shardCounts[member]--
	if t.shardCounts[member] == 0 {
		delete(t.shardCounts, member)
	}
	t.changeTime = time.Now()
}

// getHolds returns the holds of the shards that member owns.
func (t *shardTracker) getHolds(member int) (holds []*rxlock.Hold) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for shard, h := range t.holds {
		if t.lastOwners[shard] == member {
			holds = append(holds, h)
		}
	}
	return holds
}

// stableDuration is how long a balanced assignment must stay unchanged to count as stable.
const stableDuration = 300 * time.Millisecond

// waitUntilStable waits until shardTotal shards are balanced over memberTotal members, and
// stable. It returns the time of the last change, and the number of moves since the previous call.
func (t *shardTracker) waitUntilStable(ctx context.Context, shardTotal, memberTotal int) (changeTime time.Time, moveCount int, err error) {
	for ; ctx.Err() == nil; sleep(ctx, 20*time.Millisecond) {
		changeTime, moveCount, isStable := t.pollStable(shardTotal, memberTotal)
		if isStable {
			return changeTime, moveCount, nil
		}
	}
	return changeTime, 0, context.Cause(ctx)
}

// pollStable resets moveCount if the assignment is stable.
func (t *shardTracker) pollStable(shardTotal, memberTotal int) (changeTime time.Time, moveCount int, isStable bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	isStable = len(t.holds) == shardTotal && len(t.shardCounts) == min(memberTotal, shardTotal) && time.Since(t.changeTime) >= stableDuration
	for _, load := range t.shardCounts {
		isStable = isStable && (load == shardTotal/memberTotal || load == shardTotal/memberTotal+1)
	}
	if isStable {
		moveCount = t.moveCount
		t.moveCount = 0
	}
	return t.changeTime, moveCount, isStable
}

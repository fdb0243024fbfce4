//go:build unix

package main

import "sync"

// An idleNodeTracker tracks one client's workers on one path, to distinguish a grant on a cached
// znode from a grant on a znode that another worker has kept in use.
type idleNodeTracker struct {
	mu           sync.Mutex
	attemptCount int    // in progress, from the call to the release
	lastNode     string // the znode of the attempt that ended last; empty if it was not granted
}

// beginAttempt returns the znode that the client last held, if no other attempt is in progress.
// Only caching can have kept that znode.
func (t *idleNodeTracker) beginAttempt() (idleNode string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.attemptCount++
	if t.attemptCount > 1 {
		return ""
	}
	return t.lastNode
}

func (t *idleNodeTracker) endAttempt(node string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.attemptCount--
	t.lastNode = node
}

package watcher

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/rxlock/rxlock/stream"
)

// An Owner is the first holder of one lock of a subtree.
type Owner struct {
	Dir     string     // the lock's path on the server
	Holder  *Contender // nil if the lock is free; shared, so it must not be modified
	IsStale bool       // there is no connection, and Holder is the last that was read
}

// A treeUpdate is the value of a subtree's topic. A treeCache keeps a Holder's pointer while its
// value is unchanged, so owners can be compared with ==.
type treeUpdate struct {
	readOwners []Owner         // of the locks that were read since the last update, changed or not
	allOwners  iter.Seq[Owner] // of the held locks; valid only while the update is being delivered
}

// WatchTree returns a channel with the owner of each held lock at or below rootDir, and then with
// each change, until ctx ends. It does not block. A slow reader gets the latest owner of each
// lock. If the watch fails, the last value is that of convertError.
func (c *Client) WatchTree[T any](ctx context.Context, rootDir string, convert func(Owner) T, convertError func(error) T) <-chan T {
	output := make(chan T, 1)
	queue := newOwnerQueue()
	c.treeTopics.subscribe(ctx, rootDir, struct{}{}, Observer[treeUpdate]{ReportsStale: true, OnUpdate: queue.applyUpdate, OnClose: queue.close})
	c.cfg.Spawn(func() {
		defer close(output)
		if err := queue.sendOwners(output, convert); err != nil {
			ReplaceBuffered(output, convertError(err))
		}
	})
	return output
}

// runTreeWatch is runWatch for a subtree.
func (c *Client) runTreeWatch(ctx context.Context, t *topic[struct{}, treeUpdate]) {
	sessionClient := c.treeSession.acquire(c.cfg)
	defer c.treeSession.release()
	cache := newTreeCache(sessionClient, t.path)
	w := &watch[struct{}, treeUpdate]{client: sessionClient, topic: t, cache: cache, readNeeded: cache.readNeeded}
	w.run(ctx, sessionClient.cfg.Stream.Sessions())
}

// A treeSession is the second session, which a client has while it watches any subtree.
//
// A recursive watch cannot share a connection with locks. The server sends its events without flow
// control, so they would delay the replies that grant locks and extend the lease. Before 3.9, it
// and a one-shot watch on the same path replace each other. And a server before 3.6 closes the
// connection that requests one.
type treeSession struct {
	mu        sync.Mutex
	userCount int
	client    *Client // nil while userCount is 0
}

// acquire returns a client that is like one with cfg, but uses the second session. It is valid
// until release is called.
func (s *treeSession) acquire(cfg Config) *Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.userCount++
	if s.client == nil {
		cfg.Stream = cfg.Stream.StartSecondary()
		cfg.LogOutages(cfg.Stream)
		cfg.GetSession = func() (bool, time.Duration, <-chan struct{}) {
			status, outdated := cfg.Stream.GetStatus()
			connected, isConnected := status.(stream.Connected)
			return isConnected, connected.Timeout, outdated
		}
		s.client = New(cfg)
	}
	return s.client
}

func (s *treeSession) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.userCount--
	if s.userCount == 0 {
		s.client.cfg.Stream.Close()
		s.client = nil
	}
}

// Package watcher reads the contenders of a lock, the holders of a subtree or the data of a znode,
// once or after each change. It never joins a queue, and does not use the lock state machine. All
// watchers of a path share one cache, one set of server watches and one goroutine that reads.
//
// A [registry] tracks the subscribers of each path, and a [watch] decides when to read. Neither
// depends on what is read: that is the job of a [cache], such as [contenderCache].
package watcher

import (
	"context"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/rpc"
	"github.com/rxlock/rxlock/stream"
)

// Config describes the client whose connection is used.
type Config struct {
	Stream *stream.Client
	// OwnsNode reports whether the client created the znode of that name.
	OwnsNode func(name string) bool
	// GetSession returns the state of the client's session, and a channel that is closed when
	// that changes.
	GetSession func() (isConnected bool, timeout time.Duration, outdated <-chan struct{})
	// Spawn runs f in a goroutine that the client waits for when it is closed. After that, it may
	// run f synchronously.
	Spawn func(f func())
	// LogOutages logs, until it is closed, when a second session cannot connect.
	LogOutages func(*stream.Client)
}

// A Client serves the reads and watches of one rxlock client. It is safe for concurrent use.
type Client struct {
	cfg         Config
	quorumCheck quorumCheck
	lockTopics  registry[viewKey, []Contender]
	dataTopics  registry[struct{}, Znode]
	treeTopics  registry[struct{}, treeUpdate]
	treeSession treeSession
}

// New returns a client, which has no goroutine until it has a watch.
func New(cfg Config) *Client {
	c := &Client{cfg: cfg}
	c.lockTopics = registry[viewKey, []Contender]{
		startPublisher: func(ctx context.Context, t *topic[viewKey, []Contender]) {
			cfg.Spawn(func() { c.runWatch(ctx, t, newWatchingCache(c, t.path)) })
		},
		isEqual: slices.Equal[[]Contender],
		topics:  map[string]*topic[viewKey, []Contender]{},
	}
	c.dataTopics = registry[struct{}, Znode]{
		startPublisher: func(ctx context.Context, t *topic[struct{}, Znode]) {
			cfg.Spawn(func() { c.runWatch(ctx, t, cache[struct{}, Znode](&dataCache{client: c, path: t.path})) })
		},
		isEqual: func(a, b Znode) bool { return a == b },
		topics:  map[string]*topic[struct{}, Znode]{},
	}
	c.treeTopics = registry[struct{}, treeUpdate]{
		startPublisher: func(ctx context.Context, t *topic[struct{}, treeUpdate]) {
			cfg.Spawn(func() { c.runTreeWatch(ctx, t) })
		},
		isEqual: func(update, _ treeUpdate) bool { return len(update.readOwners) == 0 },
		topics:  map[string]*topic[struct{}, treeUpdate]{},
	}
	return c
}

// A Lock identifies the queue to read.
type Lock struct {
	Dir  string         // the lock's path on the server
	Mode contender.Mode // gives the permit count if no znode name shows it
}

// A Contender is a znode in a lock's queue.
type Contender struct {
	Description
	MinToken int64 // the lowest token that a hold on it can have, or 0 if that is unknown
}

func (c *Contender) setMode(mode contender.Mode) {
	c.Permits = mode.Permits()
	c.Weight = min(mode.Weight(), mode.Permits())
}

// A Description converts to the public type Contender, which documents the fields.
type Description struct {
	Node     string
	Identity string
	Shared   bool
	Permits  int
	Weight   int
	Held     bool
	Cached   bool
	Own      bool
	Revoked  bool
	Since    time.Time
}

// A Scope is the part of a queue that a watch reports.
type Scope uint8

// The scopes, in the order in which they are read, so that no leader waits for the data of waiters.
const (
	ScopeLeader Scope = iota // the first holder, if there is one
	ScopeQueue               // all contenders, holders first
)

// Watch gives observer the lock's contenders in scope, now and after each change, until ctx ends.
// It does not block. The watch also ends with the error of a read, or with [stream.ErrClosed].
func (c *Client) Watch(ctx context.Context, lock Lock, scope Scope, observer Observer[[]Contender]) {
	c.lockTopics.subscribe(ctx, lock.Dir, viewKey{scope: scope, mode: lock.Mode}, observer)
}

// ListNodes returns the znodes of the lock's queue in order, without reading their data. Their
// names are relative to lock.Dir.
func (c *Client) ListNodes(ctx context.Context, lock Lock) ([]contender.Node, error) {
	cache := newContenderCache(c, lock.Dir)
	listing, err := cache.listChildren(ctx, false)
	if err != nil {
		return nil, err
	}
	return listing.selectNodes(viewKey{scope: ScopeQueue, mode: lock.Mode}), nil
}

// The backoff of ReadContenders.
const (
	initialRereadDelay = 5 * time.Millisecond
	maxRereadDelay     = 200 * time.Millisecond
)

// ReadContenders returns the lock's queue, holders first. A revocation request overwrites a
// holder's node data, and an rxlock holder restores that promptly, so such a znode is read again.
func (c *Client) ReadContenders(ctx context.Context, lock Lock) ([]Contender, error) {
	cache := newContenderCache(c, lock.Dir)
	for delay := initialRereadDelay; ; delay *= 2 {
		queue, err := cache.readQueue(ctx, lock.Mode)
		if err != nil {
			return nil, err
		}
		evictedCount := cache.evictOverwritten()
		if evictedCount == 0 || delay > maxRereadDelay {
			return queue, nil
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return queue, nil
		}
	}
}

func (c *Client) sendRequests(ctx context.Context, requests ...stream.Request) ([]stream.Result, error) {
	return rpc.Send(ctx, c.cfg.Stream, requests...)
}

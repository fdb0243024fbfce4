package rxlock

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/deadlock"
	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/internal/rpc"
	"github.com/rxlock/rxlock/internal/watcher"
	"github.com/rxlock/rxlock/stream"
)

// A Client owns one ZooKeeper session, and replaces it when it expires. While it
// watches a subtree it has a second. It is safe for concurrent use; a process needs only one.
type Client struct {
	ensemble  string // the sorted server list
	chroot    string
	identity  string
	waitHooks []func(context.Context, *Lock) func(Acquired)

	stream       *stream.Client
	engine       *engine.Engine
	watcher      *watcher.Client
	writtenPaths pathCache

	optimisticCommits chan struct{} // a semaphore: a send acquires a permit
}

// New validates its input, and returns a client that connects in the background.
// Calls that are made meanwhile wait for a session within their own deadlines.
//
// The servers are listed as a ZooKeeper connection string, such as
// "zk1:2181,zk2:2181/chroot"; the port defaults to 2181.
func New(servers string, opts ...Option) (*Client, error) {
	cfg, err := newConfig(servers, opts)
	if err != nil {
		return nil, fmt.Errorf("rxlock: %w", err)
	}
	return startClient(cfg), nil
}

// Connect is [New] and then [Client.Ready]. The context bounds only this call. If
// it has no deadline, Connect times out after 15 s, or the session timeout if that
// is longer.
func Connect(ctx context.Context, servers string, opts ...Option) (*Client, error) {
	cfg, err := newConfig(servers, opts)
	if err == nil {
		err = lockerr.CheckContext(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("rxlock: %w", err)
	}
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(cfg.Timeout, defaultSessionTimeout))
		defer cancel()
	}
	c := startClient(cfg)
	if err := c.Ready(ctx); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func startClient(cfg config) *Client {
	c := &Client{
		ensemble:  strings.Join(slices.Sorted(slices.Values(cfg.Servers)), ","),
		chroot:    cfg.Chroot,
		identity:  cfg.Identity,
		waitHooks: cfg.waitHooks,
		stream:    stream.New(cfg.Config),

		optimisticCommits: make(chan struct{}, maxOptimisticCommits),
	}
	c.engine = engine.Start(engine.Config{
		Stream:       c.stream,
		Ensemble:     c.ensemble,
		Identity:     cfg.Identity,
		Chroot:       cfg.Chroot,
		Logger:       cfg.logger,
		Constructors: engine.Constructors{NewHold: c.allocateHold, ConvertPathError: convertPathError},
	})
	c.watcher = watcher.New(watcher.Config{
		Stream:     c.stream,
		OwnsNode:   c.engine.OwnsNode,
		Spawn:      c.engine.Spawn,
		LogOutages: c.engine.LogOutages,
		GetSession: func() (bool, time.Duration, <-chan struct{}) {
			session := c.engine.GetSession()
			return session.IsConnected, session.Timeout, session.Outdated()
		},
	})
	if cfg.deadlockTimeout > 0 {
		deadlock.Start(deadlock.Config{Engine: c.engine, Stream: c.stream, Identity: cfg.Identity, Chroot: cfg.Chroot, Timeout: cfg.deadlockTimeout})
	}
	return c
}

// Ready returns nil once the client has a session. If ctx ends first, the error
// matches [ErrUnreachable] and the context's, and includes the cause. If every
// server rejects the credentials or a certificate, Ready returns that at once, as do
// the attempts that wait. The client keeps retrying until it is closed.
func (c *Client) Ready(ctx context.Context) error {
	if err := c.engine.WaitUntilConnected(ctx, nil); err != nil {
		return fmt.Errorf("rxlock: %w", err)
	}
	return nil
}

// sendRequests sends idempotent requests, and waits for their results.
func (c *Client) sendRequests(ctx context.Context, requests ...stream.Request) ([]stream.Result, error) {
	return rpc.Send(ctx, c.stream, requests...)
}

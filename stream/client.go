package stream

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/internal/pubsub"
	"github.com/rxlock/rxlock/stream/internal/wire"
)

// Config holds the servers, the credentials and the session timeout of a [Client].
type Config struct {
	Servers  []string // host:port
	Chroot   string   // the prefix of the path of every request
	Timeout  time.Duration
	Identity string
	// Dial receives each entry of Servers unresolved. If it is nil, the client resolves host
	// names, and treats each address as a server.
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	TLS    *tls.Config
	Digest string // user:password, or empty
	SASL   SASL   // or nil
	ACL    []ACL  // of the znodes that the client creates; empty means world:anyone
}

// A Client maintains a session and a [Connection] to it, and replaces either when it ends.
type Client struct {
	config        Config
	aclPolicy     *wire.ACLPolicy
	anchors       []anchor
	ordered       chan rxgo.Item // nil for a secondary client
	treeWatches   treeWatchSet
	isLeaseNeeded atomic.Bool
	ctx           context.Context // canceled by Close
	cancel        context.CancelFunc
	stopped       chan struct{}

	// Only the goroutine of run accesses these fields.
	hosts              *hostProvider
	session            wire.Session
	isSessionAnnounced bool      // Connected has been emitted for session, and Expired has not
	disconnectedAt     time.Time // when the previous connection ended

	mu            sync.Mutex
	sessionTopics pubsub.Topics[Event] // has one topic, named ""
	watchTopics   pubsub.Topics[Event] // by path
	status        SessionEvent         // the latest
	statusChanged chan struct{}        // closed when status is replaced
}

// The number of events by which an observer may lag before it skips to the latest state.
const (
	sessionEventMaxLag = 1 << 30 // in effect, unlimited
	watchEventMaxLag   = 1024
)

// New returns a Client that does not connect until [Client.Start].
func New(cfg Config) *Client {
	c := newClient(context.Background(), cfg)
	c.ordered = make(chan rxgo.Item, 256)
	c.anchors = newAnchors(&cfg, c.aclPolicy)
	return c
}

// newClient returns a Client that stops when ctx ends.
func newClient(ctx context.Context, cfg Config) *Client {
	c := &Client{
		config:        cfg,
		aclPolicy:     wire.NewACLPolicy(cfg.ACL),
		hosts:         newHostProvider(cfg.Servers, cfg.Dial == nil),
		stopped:       make(chan struct{}),
		status:        Disconnected{},
		statusChanged: make(chan struct{}),
	}
	c.ctx, c.cancel = context.WithCancel(ctx)
	c.sessionTopics.MaxLag = sessionEventMaxLag
	c.watchTopics.MaxLag = watchEventMaxLag
	return c
}

// Start connects in the background. The caller must observe [Client.Ordered] until it
// completes.
func (c *Client) Start() { go c.run(c.ctx) }

// StartSecondary starts a client with the configuration of c and a session of its own. It must
// create no znode, and has no [Client.Ordered]. It stops when c is closed, but only its own Close
// waits for that.
func (c *Client) StartSecondary() *Client {
	secondary := newClient(c.ctx, c.config)
	secondary.Start()
	return secondary
}

// Chroot returns Config.Chroot.
func (c *Client) Chroot() string { return c.config.Chroot }

// SetLeaseNeeded sets whether heartbeats must extend the lease, which costs the ensemble one
// write for each. If not, the client's next write starts a lease.
func (c *Client) SetLeaseNeeded(needed bool) { c.isLeaseNeeded.Store(needed) }

// Close closes the session if a server is reachable, and then completes every observable.
func (c *Client) Close() {
	c.cancel()
	<-c.stopped
}

// minConnectionLifetime is the lifetime below which a connection is followed by a backoff. A
// server that accepts connections and then drops them must not get hundreds a second.
const minConnectionLifetime = time.Second

func (c *Client) run(ctx context.Context) {
	defer close(c.stopped)
	if c.ordered != nil {
		defer close(c.ordered)
	}
	var retryBackoff backoff
	var disconnectErr error
	for {
		conn := c.connect(ctx, disconnectErr)
		if conn == nil {
			return
		}
		connectedAt := time.Now()
		conn.runHeartbeats(ctx)
		if ctx.Err() != nil {
			conn.closeSession()
			_ = conn.wire.Close(ErrClosed)
			return
		}
		disconnectErr = conn.wire.Close(ErrClosed)
		c.disconnectedAt = time.Now()
		c.emit(Disconnected{Err: disconnectErr})
		if conn.hasRequestedClose.Load() {
			c.discardSession() // the server may still process the closeSession request
		}
		if time.Since(connectedAt) < minConnectionLifetime {
			retryBackoff.sleep(ctx, c.getSessionTimeout())
		} else {
			retryBackoff = 0
		}
	}
}

// emitExpired emits Expired, if Connected was emitted for the session.
func (c *Client) emitExpired() {
	if c.isSessionAnnounced {
		c.isSessionAnnounced = false
		c.emit(Expired{})
	}
}

// discardSession makes the next handshake open a new session.
func (c *Client) discardSession() {
	c.emitExpired()
	c.session = wire.Session{}
}

// getSessionTimeout returns the negotiated session timeout, or config.Timeout if there is no
// session.
func (c *Client) getSessionTimeout() time.Duration {
	if c.session.ID == 0 {
		return c.config.Timeout
	}
	return c.session.Timeout
}

package stream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// A backoff is an exponential retry delay. Its upper bound is a small part of the lease.
type backoff time.Duration

// nextDelay doubles b, and returns it with jitter.
func (b *backoff) nextDelay(sessionTimeout time.Duration) time.Duration {
	delay := max(min(2*time.Duration(*b), sessionTimeout/16, time.Second), 10*time.Millisecond)
	*b = backoff(delay)
	return delay/2 + rand.N(delay)
}

func (b *backoff) sleep(ctx context.Context, sessionTimeout time.Duration) {
	select {
	case <-time.After(b.nextDelay(sessionTimeout)):
	case <-ctx.Done():
	}
}

// A connectAttempt is the state of one call of connect. It proceeds in rounds, each of which
// tries every server once.
type connectAttempt struct {
	stepTimeout       time.Duration // for one DNS lookup, or one dial with its handshake
	err               error         // the latest error, where a denial takes precedence over other errors
	hasTimedOut       bool          // a step of this round exceeded stepTimeout
	login             loginState
	hasTransientError bool // a step of this round failed with an error that is not a denial
}

// connect tries the servers in turn until one yields a connection, and emits Connected. It
// returns nil when ctx ends. disconnectErr is why the previous connection ended.
func (c *Client) connect(ctx context.Context, disconnectErr error) *Connection {
	attempt := connectAttempt{stepTimeout: max(c.getSessionTimeout()/10, 100*time.Millisecond)}
	var retryBackoff backoff
	for ctx.Err() == nil {
		attempt.hasTimedOut = false
		attempt.hasTransientError = false
		attempt.login.hasTimedOut = false
		for range c.hosts.names {
			name := rotate(c.hosts.names)
			conn := c.tryServer(ctx, &attempt, name)
			if conn == nil {
				continue
			}
			if c.isSessionAnnounced && errors.Is(disconnectErr, wire.SessionExpired) {
				c.emit(Unreachable{Err: errLocalSession, Denied: true})
			}
			c.isSessionAnnounced = true
			c.emit(Connected{Connection: conn, Server: name, Timeout: c.session.Timeout})
			return conn
		}
		if ctx.Err() == nil {
			c.emit(Unreachable{Err: attempt.err, AllServersTried: true, Denied: !attempt.hasTransientError})
		}
		if attempt.hasTimedOut {
			attempt.stepTimeout = min(2*attempt.stepTimeout, max(attempt.stepTimeout, c.getSessionTimeout()))
		}
		retryBackoff.sleep(ctx, c.getSessionTimeout())
	}
	return nil
}

// errLocalSession explains why a request failed with SessionExpired although the next
// handshake resumed the session.
var errLocalSession = errors.New("the leader does not know this session, which is a local session of one server; the servers need localSessionsUpgradingEnabled")

// tryServer tries each address of name, an entry of Config.Servers. It returns nil if all
// fail.
func (c *Client) tryServer(ctx context.Context, attempt *connectAttempt, name string) (conn *Connection) {
	exchange, ok := c.loginToServer(ctx, attempt, name)
	if !ok {
		return nil
	}
	var addresses []string
	c.runStep(ctx, attempt, name, func(ctx context.Context) (err error) {
		addresses, err = c.hosts.resolveName(ctx, name)
		return err
	})
	for i := 0; i < len(addresses) && conn == nil; i++ {
		c.runStep(ctx, attempt, name, func(ctx context.Context) (err error) {
			address := rotate(addresses)
			conn, err = c.dial(ctx, name, address, exchange)
			return err
		})
	}
	return conn
}

// runStep runs step with attempt.stepTimeout, and reports its error.
func (c *Client) runStep(ctx context.Context, attempt *connectAttempt, name string, step func(context.Context) error) {
	if ctx.Err() != nil {
		return
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, attempt.stepTimeout)
	defer cancel()
	err := step(timeoutCtx)
	if err == nil || ctx.Err() != nil {
		return
	}
	if timeoutCtx.Err() != nil {
		attempt.hasTimedOut = true
		err = fmt.Errorf("no response within %v", attempt.stepTimeout)
	}
	c.reportFailure(attempt, name, err)
}

// reportFailure records that the server name failed with err, and emits Unreachable.
func (c *Client) reportFailure(attempt *connectAttempt, name string, err error) {
	attempt.hasTransientError = attempt.hasTransientError || !isDenial(err)
	if errors.Is(err, ErrPermission) {
		attempt.err = fmt.Errorf("%s: %w", name, err)
	} else if isDenial(err) || !isDenial(attempt.err) {
		attempt.err = fmt.Errorf("%w: %s: %w", ErrUnreachable, name, err)
	}
	c.emit(Unreachable{Err: attempt.err})
}

// isDenial reports whether err is a failure of authentication or of TLS, which a retry cannot
// fix.
func isDenial(err error) bool {
	_, isBadCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	op, isOpError := errors.AsType[*net.OpError](err)
	isTLSAlert := isOpError && op.Op == "remote error"
	return isTLSAlert || isBadCertificate || errors.Is(err, ErrPermission)
}

// dial opens a connection to address. It opens a new session if the previous one has expired.
func (c *Client) dial(ctx context.Context, name, address string, exchange SASLExchange) (*Connection, error) {
	socket, closeSocket, err := c.openSocket(ctx, name, address)
	if err != nil {
		return nil, err
	}
	stopCloseOnCancel := context.AfterFunc(ctx, closeSocket)
	defer stopCloseOnCancel()
	sentAt := time.Now()
	requestedID := c.session.ID
	err = c.session.Handshake(socket, c.config.Timeout)
	repliedAt := time.Now()
	switch {
	case errors.Is(err, wire.ErrSessionExpired):
		closeSocket()
		c.discardSession()
		return c.dial(ctx, name, address, exchange)
	case err != nil:
		closeSocket()
		return nil, c.explainHandshakeError(err)
	case c.session.ID != requestedID:
		c.emitExpired() // the previous session may still exist, but nothing renews it
	}
	if exchange != nil {
		if err := c.authenticate(socket, exchange); err != nil {
			closeSocket()
			return nil, err
		}
	}
	stopCloseOnCancel() // initialize handles the cancellation of ctx itself

	conn := &Connection{
		client:   c,
		isPaused: true,
		anchors:  anchorState{missing: slices.Clone(c.anchors)},
		window:   newWindow(c.session.Timeout),
		lease:    newLease(c.session.Timeout, sentAt, repliedAt),
	}
	conn.initLanes()
	conn.wire, err = wire.Open(socket, closeSocket, &c.session, c.aclPolicy, connectionHandler{conn})
	if err != nil {
		closeSocket()
		return nil, err
	}
	if err := conn.initialize(ctx); err != nil {
		return nil, conn.wire.Close(err)
	}
	return conn, nil
}

// openSocket dials address. closeSocket closes the TCP connection without TLS's close_notify
// alert, whose write could block.
func (c *Client) openSocket(ctx context.Context, name, address string) (socket net.Conn, closeSocket func(), err error) {
	dial := c.config.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	tcpConn, err := dial(ctx, "tcp", address)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) { // the server closed it before dial returned
		return nil, nil, c.explainHandshakeError(err)
	}
	if err != nil {
		return nil, nil, err
	}
	socket = tcpConn
	if c.config.TLS != nil {
		tlsConfig := c.config.TLS.Clone()
		if tlsConfig.ServerName == "" {
			tlsConfig.ServerName, _, _ = net.SplitHostPort(name)
		}
		socket = tls.Client(tcpConn, tlsConfig)
	}
	return socket, func() { _ = tcpConn.Close() }, nil
}

// explainHandshakeError wraps err. If the server closed the connection, which it does without
// a reason, the message lists the likely causes.
func (c *Client) explainHandshakeError(err error) error {
	_, isOpError := errors.AsType[*net.OpError](err)
	isClosed := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || isOpError
	if !isClosed || isDenial(err) {
		return fmt.Errorf("handshake: %w", err)
	}
	tlsHint := "expects TLS"
	if c.config.TLS != nil {
		tlsHint = "does not accept TLS on this port or requires another client certificate"
	}
	return fmt.Errorf("the server closed the connection during the handshake (%w); perhaps it %s, has reached its limit of connections (maxClientCnxns), or has no quorum", err, tlsHint)
}

package stream

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"
)

// A SASL is a mechanism with its credentials. Its errors, and those of its exchanges, match
// [ErrPermission] if a retry cannot fix them.
type SASL interface {
	// Login obtains the credentials for host, and returns early when ctx ends. If it needs no
	// network request, it succeeds even after ctx has ended.
	Login(ctx context.Context, host string) (SASLExchange, error)
	// Principal returns the name under which the client authenticates.
	Principal() string
}

// A SASLExchange authenticates one connection each time that it is called. exchangeToken sends
// a token and returns the server's. The exchange succeeds only if the server has proven that
// it authenticated the client, since a server that has not may still reply OK.
type SASLExchange func(exchangeToken func(token []byte) ([]byte, error)) error

// A loginState is the state of the SASL logins of a connectAttempt. The timeout starts short,
// so that an unreachable KDC is reported early and uses little of the lease.
type loginState struct {
	timeout     time.Duration
	hasTimedOut bool // a login of this round exceeded timeout
}

// loginToServer obtains the exchange for the server name, and returns false if that fails. It
// precedes the handshake for two reasons: a handshake would renew the session and its znodes
// for a client that cannot use them, and the first lease counts from the handshake.
func (c *Client) loginToServer(ctx context.Context, attempt *connectAttempt, name string) (_ SASLExchange, ok bool) {
	if c.config.SASL == nil {
		return nil, true
	}
	attempt.login.timeout = cmp.Or(attempt.login.timeout, min(attempt.stepTimeout, 500*time.Millisecond))
	loginTimeout := attempt.login.timeout
	if attempt.login.hasTimedOut {
		loginTimeout = 0 // for the rest of the round, only logins that need no new ticket succeed
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	host, _, _ := net.SplitHostPort(name)
	exchange, err := c.config.SASL.Login(timeoutCtx, host)
	if err != nil && loginTimeout > 0 && ctx.Err() == nil {
		attempt.login.hasTimedOut = timeoutCtx.Err() != nil
		if attempt.login.hasTimedOut {
			attempt.login.timeout = min(2*loginTimeout, max(loginTimeout, c.getSessionTimeout()))
		}
		c.reportFailure(attempt, name, fmt.Errorf("cannot log in: %w", err))
	}
	return exchange, err == nil
}

// authenticate runs exchange on socket, after the handshake.
//
// Each handshake renews the session, so a client that is rejected repeatedly would block other
// clients indefinitely. It therefore discards a session that would otherwise have expired, but
// not earlier, since the next server may accept the client.
func (c *Client) authenticate(socket net.Conn, exchange SASLExchange) error {
	err := exchange(func(token []byte) ([]byte, error) { return c.session.ExchangeSASLToken(socket, token) })
	if err == nil {
		return nil
	}
	if c.isSessionAnnounced && time.Since(c.disconnectedAt) > c.session.Timeout {
		c.discardSession()
	}
	return fmt.Errorf("SASL: %w", err)
}

package main

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/stream"
)

const (
	// retryPollInterval is long enough to try the other servers of a list, and for a dev-server
	// that was started on the previous line to listen.
	retryPollInterval = 500 * time.Millisecond

	// slowConnectDelay is how long a failure other than that of a dial goes unreported, since
	// the link or the KDC may only be slow.
	slowConnectDelay = 3 * time.Second
)

// printRetryNotice prints once why client cannot connect, and returns. It prints nothing if the
// client connects or is denied first, or if ctx ends.
func (c *connectionFlags) printRetryNotice(ctx context.Context, client *rxlock.Client) {
	startTime := time.Now()
	for {
		pollCtx, cancel := context.WithTimeout(ctx, retryPollInterval)
		err := client.Ready(pollCtx)
		isRetrying := err != nil && pollCtx.Err() != nil && ctx.Err() == nil
		cancel()
		if !isRetrying {
			return
		}
		if opErr, ok := errors.AsType[*net.OpError](err); ok && opErr.Op == "dial" {
			printMessage("%v; retrying%s", err, c.formatDevServerHint(opErr.Addr))
			return
		}
		if time.Since(startTime) >= slowConnectDelay {
			printMessage("%v; retrying", err)
			return
		}
	}
}

// formatDevServerHint returns the suffix for a message that dialing address failed. It is empty
// unless dev-server could replace that server: the only one, on loopback, with no TLS or SASL.
func (c *connectionFlags) formatDevServerHint(address net.Addr) string {
	const prefix = ". To try rxlock without ZooKeeper, run: rxlock dev-server"
	servers, _, _ := stream.ParseServers(c.servers)
	tcpAddress, isTCP := address.(*net.TCPAddr)
	hasSASL := c.sasl != (saslFlags{}) || os.Getenv("RXLOCK_SASL") != ""
	switch {
	case len(servers) != 1, !isTCP, !tcpAddress.IP.IsLoopback(), c.tls != (tlsFlags{}), hasSASL:
		return ""
	case servers[0] == defaultServers:
		return prefix
	default:
		return prefix + " --listen " + servers[0]
	}
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock"
)

const (
	defaultServers        = "127.0.0.1:2181"
	defaultSessionTimeout = 15 * time.Second

	// A longer timeout is almost certainly a number of milliseconds, the unit of ZooKeeper's
	// own settings.
	maxSessionTimeout = 15 * time.Minute
)

// connectionFlags holds the flags that configure the connection to ZooKeeper.
type connectionFlags struct {
	servers        string
	sessionTimeout durationFlag
	identity       string
	credentialFlags
}

func newConnectionFlags(root *cobra.Command) *connectionFlags {
	c := &connectionFlags{sessionTimeout: durationFlag(defaultSessionTimeout)}
	flags := root.PersistentFlags()
	flags.StringVar(&c.servers, "servers", cmp.Or(os.Getenv("RXLOCK_SERVERS"), defaultServers),
		"ZooKeeper `list`, as in zk1:2181,zk2:2181/chroot; also $RXLOCK_SERVERS")
	flags.Var(&c.sessionTimeout, "session-timeout", "how long a crashed holder keeps its lock")
	flags.StringVar(&c.identity, "id", "", "the `name` that identifies this process to other clients (default host:pid)")
	c.addFlags(root)
	return c
}

// getConnectTimeout returns how long to retry servers that do not respond.
func (c *connectionFlags) getConnectTimeout() time.Duration { return time.Duration(c.sessionTimeout) }

// getMinResponseTimeout returns the lower bound on the timeout of a request, however short
// --wait is: the time in which the library skips one unresponsive server, plus a second.
func (c *connectionFlags) getMinResponseTimeout() time.Duration {
	return c.getConnectTimeout()/10 + time.Second
}

func (c *connectionFlags) buildOptions() ([]rxlock.Option, error) {
	timeout := time.Duration(c.sessionTimeout)
	if timeout > maxSessionTimeout {
		return nil, fmt.Errorf("--session-timeout is %v, over the limit of %v; for milliseconds write 30000ms",
			timeout, maxSessionTimeout)
	}
	if timeout == 0 {
		return nil, errors.New("--session-timeout must be above 0")
	}
	opts, err := c.credentialFlags.buildOptions()
	if err != nil {
		return nil, err
	}
	if c.identity != "" {
		opts = append(opts, rxlock.WithIdentity(c.identity))
	}
	return append(opts, rxlock.WithSessionTimeout(timeout), rxlock.WithLogger(nil)), nil
}

// connect returns a connected client, or fails after connectTimeout. At a terminal it reports
// that it is retrying; otherwise it is silent, so that cron sends no mail.
func (c *connectionFlags) connect(ctx context.Context, connectTimeout time.Duration) (*rxlock.Client, error) {
	opts, err := c.buildOptions()
	if err != nil {
		return nil, &exitError{exitUsage, err}
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	client, err := rxlock.New(c.servers, opts...)
	if err != nil {
		return nil, err
	}
	if isTerminal(os.Stderr) {
		c.printRetryNotice(ctx, client)
	}
	err = client.Ready(ctx)
	if err == nil {
		return client, nil
	}
	client.Close()
	if errors.Is(err, rxlock.ErrPermission) {
		return nil, &exitError{exitPermission, err} // authentication failed, so aclHint does not apply
	}
	return nil, err
}

// runQuery connects and calls query, whose context is canceled if the client then stays
// disconnected for the connect timeout. It has no deadline, since listing a large tree can
// take long.
func (c *connectionFlags) runQuery(ctx context.Context, query func(context.Context, *rxlock.Client) error) error {
	client, err := c.connect(ctx, c.getConnectTimeout())
	if err != nil {
		return err
	}
	defer client.Close()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	outageTimer := time.AfterFunc(c.getConnectTimeout(), func() { cancel(rxlock.ErrUnreachable) })
	outageTimer.Stop()
	go watchConnectionState(ctx, client, func(isConnected bool) {
		if isTerminal(os.Stderr) {
			printConnectionState(isConnected)
		}
		if isConnected {
			outageTimer.Stop()
		} else {
			outageTimer.Reset(c.getConnectTimeout())
		}
	})
	err = query(ctx, client)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// watchConnectionState calls onChange each time that client disconnects or reconnects, until
// ctx is done.
func watchConnectionState(ctx context.Context, client *rxlock.Client, onChange func(isConnected bool)) {
	isConnected := true
	for event := range client.Events(ctx) {
		switch {
		case isConnected && (event.Kind == rxlock.SessionDisconnected || event.Kind == rxlock.SessionExpired),
			!isConnected && event.Kind == rxlock.SessionConnected:
			isConnected = !isConnected
			onChange(isConnected)
		}
	}
}

// printConnectionState reports a disconnect or a reconnect on standard error.
func printConnectionState(isConnected bool) {
	if isConnected {
		printMessage("reconnected to ZooKeeper")
	} else {
		printMessage("disconnected from ZooKeeper; retrying")
	}
}

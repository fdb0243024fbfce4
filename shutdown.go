package rxlock

import (
	"context"
	"fmt"
)

// Close is [Client.Shutdown] with no bound, and always returns nil. Work that runs
// under one of the client's locks must call Shutdown with its context instead,
// because Close would wait a session timeout for that work.
func (c *Client) Close() error { return c.Shutdown(context.Background()) }

// Shutdown fails every wait and ends every hold with [ErrClosed]. It gives running
// [Lock.Do] work up to a session timeout to return before it releases that work's
// lock, and then ends the session. If no server responds within two seconds, the
// session is left to expire. Shutdown may be called any number of times, and returns
// nil once the client has stopped. If ctx ends first, it returns the context's error
// and the shutdown continues in the background.
//
// If ctx carries a hold, even one that has ended, Shutdown does not wait for the work
// of that hold, of the holds that enclose it, or of any hold whose context has also
// been passed to Shutdown. It returns nil once all other work has returned. The
// remaining work keeps its locks until it returns, and the client stops after that.
// The end of a hold cancels its context. Shutdown ignores that cancellation, which
// hides any later one, but still observes the deadline of ctx.
func (c *Client) Shutdown(ctx context.Context) error {
	if err := c.engine.Shutdown(ctx); err != nil {
		return fmt.Errorf("rxlock: %w", err)
	}
	return nil
}

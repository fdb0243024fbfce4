package stream

import (
	"time"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// A retryQueue holds the calls that a connection must resend because the server throttled
// them. An overloaded server throttles a request that has waited for longer than
// throttled_op_wait_time, and a reconnect would only add to its load.
type retryQueue struct {
	calls        []*call // sent before everything except priorityCalls
	backoff      backoff
	isBackingOff bool // only priorityCalls are sent

	// throttledBarrierCount counts the throttled Sync and Multi requests. A read that was in
	// flight behind one may be stale, so it is resent too.
	throttledBarrierCount int
}

// retryIfThrottled queues c again and returns true if its reply, which has the given code,
// must be discarded.
func (conn *Connection) retryIfThrottled(c *call, code wire.Code) bool {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	q := &conn.retries
	switch {
	case code == wire.Throttled:
		if c.proof != provesNothing && c.writeCount == 0 {
			q.throttledBarrierCount++
		}
		conn.startBackoffLocked()
	case c.IsRead() && c.throttledBarrierCount != q.throttledBarrierCount:
		// A barrier was throttled while c was in flight.
	default:
		if len(q.calls) == 0 {
			q.backoff /= 2
		}
		return false
	}
	q.calls = append(q.calls, &call{
		Call: c.Clone(), onResult: c.onResult, proof: c.proof,
		writeCount: c.writeCount, byteCount: c.byteCount, replySize: c.replySize,
	})
	conn.resumeLocked()
	return true
}

// startBackoffLocked sets isBackingOff for the next backoff delay, unless it is set already.
func (conn *Connection) startBackoffLocked() {
	if conn.retries.isBackingOff {
		return
	}
	conn.retries.isBackingOff = true
	time.AfterFunc(conn.retries.backoff.nextDelay(conn.lease.sessionTimeout), func() {
		conn.mu.Lock()
		defer conn.mu.Unlock()
		conn.retries.isBackingOff = false
		conn.resumeLocked()
	})
}

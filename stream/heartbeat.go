package stream

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// initialize prepares a new connection. Its write brings the server up to date, fences the
// writes of earlier connections and completes the first lease.
func (conn *Connection) initialize(ctx context.Context) error {
	cfg := &conn.client.config
	if cfg.Digest != "" {
		conn.enqueueCalls(&conn.priorityCalls, &call{Call: wire.Call{OpCode: wire.OpAuth, Path: cfg.Digest}, onResult: func(wire.Reply) {}})
	}
	// A server ignores the path of a sync, so this one carries the client's identity for
	// zktest.
	conn.sendWithPriority(&Sync{Path: "/rxlock-client/" + hex.EncodeToString([]byte(cfg.Identity))})
	conn.findAnchors()
	timingSelected := make(chan struct{})
	conn.enqueueCalls(&conn.priorityCalls, conn.newCall(&GetData{Path: "/zookeeper/config"}, func(config Result) {
		conn.selectTiming(config)
		close(timingSelected)
	}))
	// If the server throttles the read, the reply to the write arrives first.
	writeDone := conn.sendWithPriority(emptyWrite)
	for _, done := range []<-chan struct{}{writeDone, timingSelected} {
		select {
		case <-done:
		case <-conn.wire.Done():
			return errors.New("the connection failed during initialization") // wire.Conn.Close returns the cause
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// selectTiming selects the two-hop timing if config, the result of reading /zookeeper/config,
// lists an observer or is denied. It cannot show whether this server is behind an observer
// master, only whether it might be.
func (conn *Connection) selectTiming(config Result) {
	if strings.Contains(config.Data, ":observer") || errors.Is(config.Err, ErrPermission) {
		conn.mu.Lock()
		defer conn.mu.Unlock()
		conn.lease.timing = newTwoHopTiming(conn.lease.sessionTimeout)
	}
}

// emptyWrite changes nothing. Even if it fails with NoAuth, the leader has processed it.
var emptyWrite = &Multi{Ops: []Op{{Kind: OpCheck, Path: "/", Version: AnyVersion}}}

// NewReadBarrier returns a request after which reads show every write that was committed
// before it was sent. A [Sync] is not enough, since a deposed leader replies to it without a
// quorum.
func NewReadBarrier() Request { return &readBarrier{Ops: emptyWrite.Ops} }

type readBarrier struct{ Ops []Op }

func (*readBarrier) isRequest() {}

// sendWithPriority sends r ahead of all queued requests. The channel is closed when its reply
// arrives.
func (conn *Connection) sendWithPriority(r Request) <-chan struct{} {
	done := make(chan struct{})
	conn.enqueueCalls(&conn.priorityCalls, conn.newCall(r, func(Result) { close(done) }))
	return done
}

// runHeartbeats sends heartbeats until the connection fails or ctx ends. A heartbeat is a
// sync, followed by a write if the lease is needed and no other write has extended it.
func (conn *Connection) runHeartbeats(ctx context.Context) {
	timing := conn.lease.timing
	ticker := time.NewTicker(timing.interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-conn.wire.Done():
			return
		case <-ctx.Done():
			return
		}
		conn.waitForReply(ctx, conn.sendWithPriority(&Sync{Path: "/"}), timing.readTimeout)
		conn.mu.Lock()
		needsWrite := conn.lease.needsWrite()
		conn.mu.Unlock()
		if needsWrite && conn.client.isLeaseNeeded.Load() {
			conn.waitForReply(ctx, conn.sendWithPriority(emptyWrite), timing.readTimeout)
		}
	}
}

// waitForReply waits until done is closed, and aborts the connection if no byte arrives for
// readTimeout. So neither a backlog on the server nor a long reply causes a timeout.
func (conn *Connection) waitForReply(ctx context.Context, done <-chan struct{}, readTimeout time.Duration) {
	var resumedAt time.Time // when this process last resumed after a suspension
	remaining := readTimeout
	for remaining > 0 {
		deadline := time.Now().Add(remaining)
		select {
		case <-time.After(remaining):
			if time.Since(deadline) > readTimeout { // the reply may be waiting in the socket
				resumedAt = time.Now()
			}
		case <-done:
			return
		case <-conn.wire.Done():
			return
		case <-ctx.Done():
			return
		}
		idleTime := min(time.Since(conn.wire.LastReadTime()), time.Since(resumedAt))
		remaining = readTimeout - idleTime
	}
	conn.wire.Abort(fmt.Errorf("read timeout: no data from the server for %v", readTimeout))
}

// closeSession sends CloseSession, whose reply ends the connection, and waits at most a second
// for that.
func (conn *Connection) closeSession() {
	conn.sendWithPriority(&CloseSession{})
	select {
	case <-conn.wire.Done():
	case <-time.After(min(conn.lease.timing.readTimeout, time.Second)):
	}
}

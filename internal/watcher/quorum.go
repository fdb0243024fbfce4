package watcher

import (
	"context"
	"sync"
	"time"

	"github.com/rxlock/rxlock/internal/rpc"
)

// A quorumCheck sends an empty write every T/2 while a client has watches.
//
// A deposed leader still answers reads and heartbeats, but cannot commit a write. A
// server replies in order, so that write also blocks the next heartbeat, and the
// connection closes within T/8 + T/5. Watches thus see a disconnect within T.
type quorumCheck struct {
	mu         sync.Mutex
	watchCount int
	stop       func() // waits for the goroutine to return
}

func (c *Client) addWatch() {
	q := &c.quorumCheck
	q.mu.Lock()
	defer q.mu.Unlock()
	q.watchCount++
	if q.watchCount > 1 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { c.runQuorumCheck(ctx) })
	q.stop = func() {
		cancel()
		running.Wait()
	}
}

func (c *Client) removeWatch() {
	q := &c.quorumCheck
	q.mu.Lock()
	defer q.mu.Unlock()
	q.watchCount--
	if q.watchCount == 0 {
		q.stop()
	}
}

// runQuorumCheck returns when ctx ends. Each new connection starts with a write of its
// own, so it restarts the interval.
func (c *Client) runQuorumCheck(ctx context.Context) {
	for {
		isConnected, sessionTimeout, sessionOutdated := c.cfg.GetSession()
		var intervalElapsed <-chan time.Time
		if isConnected {
			intervalElapsed = time.After(sessionTimeout / 2)
		}
		select {
		case <-intervalElapsed:
			// Only a missing reply matters, and the heartbeat detects that.
			_, _ = c.sendRequests(ctx, rpc.NewExistenceCheck("/"))
		case <-sessionOutdated:
		case <-ctx.Done():
			return
		}
	}
}

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/rxlock/rxlock"
)

// A trafficCost is the cost for one client to acquire many holds of one lock.
type trafficCost struct {
	bytes    float64 // for each hold, in both directions
	duration time.Duration
}

// reportTraffic counts the bytes for each hold as the number of holders grows. It runs once,
// since a byte count does not depend on the machine's load.
func reportTraffic(ctx context.Context, env probeEnv, w io.Writer) error {
	fmt.Fprint(w, "One client acquires the holds one by one, and releases none. Bytes are those sent and received; "+
		"they must not grow with the number of holders.\n\n")
	writeHeader(w, "Holders", "Bytes each", "Time to acquire all")
	readLock := func(c *rxlock.Client, path string, _ int) *rxlock.Lock { return c.ReadLock(path) }
	semaphore := func(c *rxlock.Client, path string, size int) *rxlock.Lock { return c.Semaphore(path, size) }
	for i, variant := range []struct {
		kind string
		size int
		lock func(c *rxlock.Client, path string, size int) *rxlock.Lock
	}{
		{"readers", 1_500, readLock},
		{"readers", 6_000, readLock},
		{"permits", 300, semaphore},
		{"permits", 1_500, semaphore},
	} {
		title := formatCount(variant.size) + " " + variant.kind
		t, err := measureTraffic(ctx, env.addr, variant.size, func(c *rxlock.Client) *rxlock.Lock {
			return variant.lock(c, getLockPath(env.root, i), variant.size)
		})
		if err != nil {
			return fmt.Errorf("%s: %w", title, err)
		}
		writeRow(w, title, formatNumber(t.bytes), formatSeconds(t.duration.Seconds()))
	}
	return nil
}

func measureTraffic(ctx context.Context, addr string, size int, newLock func(*rxlock.Client) *rxlock.Lock) (trafficCost, error) {
	var bytes atomic.Int64
	client, err := rxlock.Connect(ctx, addr, rxlock.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return meteredConn{conn, &bytes}, nil
	}))
	if err != nil {
		return trafficCost{}, err
	}
	defer client.Close()
	lock := newLock(client)
	before := bytes.Load()
	startTime := time.Now()
	for range size {
		if _, err := lock.Lock(ctx); err != nil {
			return trafficCost{}, err
		}
	}
	elapsed := time.Since(startTime)
	sleep(ctx, settleDelay) // Requests that the grants did not wait for count too.
	return trafficCost{bytes: float64(bytes.Load()-before) / float64(size), duration: elapsed}, nil
}

// A meteredConn counts the bytes that pass in either direction.
type meteredConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.bytes.Add(int64(n))
	return n, err
}

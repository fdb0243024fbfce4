package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// A backend is the servers that a run uses.
type backend interface {
	// preparePaths creates the paths that j expects. clearPaths deletes them and all that j created.
	preparePaths(j job) (clearPaths func() error, err error)
	// countRequests returns how many requests the libraries have sent so far, or NaN if unknown.
	countRequests() (float64, error)
}

// A keyValueBackend is etcd or Redis, where a lock needs no path and its key expires.
type keyValueBackend struct{}

func (keyValueBackend) preparePaths(job) (func() error, error) {
	return func() error { return nil }, nil
}
func (keyValueBackend) countRequests() (float64, error) { return math.NaN(), nil }

// A cluster is the ZooKeeper backend, with an admin session on each server.
type cluster struct {
	servers         []*zkserver.Server
	admins          []*zk.Conn
	ownRequestCount atomic.Int64 // requests of the benchmark itself, which countRequests excludes
	closing         chan struct{}
	keepAlives      sync.WaitGroup
}

const (
	keepAliveInterval = 10 * time.Millisecond
	maxOpsPerMulti    = 500
)

func newCluster(servers []*zkserver.Server) (*cluster, error) {
	c := &cluster{servers: servers, closing: make(chan struct{})}
	for _, s := range servers {
		conn, err := connectZK(s.Addr())
		if err != nil {
			c.close()
			return nil, err
		}
		c.admins = append(c.admins, conn)
		if len(servers) > 1 {
			c.keepAlives.Go(func() { c.sendKeepAlives(conn) })
		}
	}
	return c, nil
}

// sendKeepAlives reads from an ensemble member periodically, since an idle one can stall a
// request until its next packet arrives (ZOOKEEPER-4537).
func (c *cluster) sendKeepAlives(conn *zk.Conn) {
	for tick := time.Tick(keepAliveInterval); ; {
		select {
		case <-tick:
			if _, _, err := conn.Exists("/"); err == nil {
				c.ownRequestCount.Add(1)
			}
		case <-c.closing:
			return
		}
	}
}

func (c *cluster) close() {
	close(c.closing)
	for _, conn := range c.admins {
		conn.Close()
	}
	c.keepAlives.Wait()
}

func (c *cluster) getAddrs() (addrs []string) {
	for _, s := range c.servers {
		addrs = append(addrs, s.Addr())
	}
	return addrs
}

func (c *cluster) countRequests() (float64, error) {
	var received int64
	for _, s := range c.servers {
		response, err := s.SendCommand("srvr") // faster than Metrics, so the count is closer to the time of the call
		if err != nil {
			return 0, err
		}
		var n int64
		_, rest, _ := strings.Cut(response, "Received:")
		if _, err := fmt.Sscan(rest, &n); err != nil {
			return 0, fmt.Errorf("the srvr response of %s has no Received count: %q", s.Addr(), response)
		}
		c.ownRequestCount.Add(1)
		received += n
	}
	return float64(received - c.ownRequestCount.Load()), nil
}

func (c *cluster) preparePaths(j job) (func() error, error) {
	creates := []any{&zk.CreateRequest{Path: j.root, Acl: openACL}}
	for _, path := range j.listExistingPaths(j.root) {
		creates = append(creates, &zk.CreateRequest{Path: path, Acl: openACL})
	}
	for batch := range slices.Chunk(creates, maxOpsPerMulti) {
		if _, err := c.admins[0].Multi(batch...); err != nil {
			return nil, err
		}
	}
	return func() error { return c.deleteTree(j.root) }, nil
}

// deleteTree deletes path recursively, even while the server is still deleting parts of it.
func (c *cluster) deleteTree(path string) error {
	admin := c.admins[0]
	for {
		err := admin.Delete(path, -1)
		if errors.Is(err, zk.ErrNotEmpty) {
			err = c.deleteChildren(path)
			if err == nil {
				continue
			}
		}
		if errors.Is(err, zk.ErrNoNode) {
			return nil
		}
		return err
	}
}

func (c *cluster) deleteChildren(path string) error {
	children, _, err := c.admins[0].Children(path)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(children, maxOpsPerMulti) {
		deletes := make([]any, len(batch))
		for i, name := range batch {
			deletes[i] = &zk.DeleteRequest{Path: path + "/" + name, Version: -1}
		}
		if _, err := c.admins[0].Multi(deletes...); err == nil {
			continue
		}
		// Some children are already deleted, or have children of their own.
		errs := make([]error, len(batch))
		var removing sync.WaitGroup
		for i, name := range batch {
			removing.Go(func() { errs[i] = c.deleteTree(path + "/" + name) })
		}
		removing.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
	return nil
}

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

// A setupName names an arrangement of servers, as -setups does.
type setupName string

const (
	loopback setupName = "loopback"
	delayed  setupName = "2ms"
	ensemble setupName = "ensemble"
)

var setupNames = []setupName{loopback, delayed, ensemble}

const roundTrip = 2 * time.Millisecond

func (n setupName) getTitle() string {
	return map[setupName]string{
		loopback: "One server, on loopback",
		delayed:  "One server, at a 2 ms round trip",
		ensemble: "Three servers, on loopback",
	}[n]
}

// A serverPool starts servers and the Curator driver on first use, and keeps them running,
// and so warmed up, until it is closed.
type serverPool struct {
	dir           string
	clusters      map[bool]*cluster // by whether it is an ensemble
	keyValueAddrs map[string]string // the addresses of etcd and Redis, by program
	proxies       map[string]string // from a server's address to its proxy's
	driver        *curatorDriver
	cleanups      []func()
}

func newServerPool() (*serverPool, error) {
	dir, err := os.MkdirTemp("", "rxlock-bench")
	return &serverPool{
		dir:           dir,
		clusters:      make(map[bool]*cluster),
		keyValueAddrs: make(map[string]string),
		proxies:       make(map[string]string),
	}, err
}

func (pool *serverPool) close() {
	for _, cleanup := range slices.Backward(pool.cleanups) {
		cleanup()
	}
	os.RemoveAll(pool.dir)
}

func (pool *serverPool) addCleanup(cleanup func()) { pool.cleanups = append(pool.cleanups, cleanup) }

// getOrCreate returns m[key], and first stores the result of create there if key is missing.
func getOrCreate[K comparable, V any](m map[K]V, key K, create func() (V, error)) (V, error) {
	if v, ok := m[key]; ok {
		return v, nil
	}
	v, err := create()
	if err == nil {
		m[key] = v
	}
	return v, err
}

func (pool *serverPool) getImplementation(impl implName) (implementation, error) {
	if impl != implCurator {
		return goLibraries[impl], nil
	}
	if pool.driver == nil {
		jvm, err := startCuratorDriver(filepath.Join(pool.dir, "Driver.java"), driverSource)
		if err != nil {
			return nil, err
		}
		pool.driver = jvm
		pool.addCleanup(jvm.process.Kill)
	}
	return pool.driver, nil
}

func (pool *serverPool) getCluster(setup setupName) (*cluster, error) {
	return getOrCreate(pool.clusters, setup == ensemble, func() (*cluster, error) {
		if setup != ensemble {
			server, err := zkserver.New(zkserver.WithFullJIT())
			if err != nil {
				return nil, err
			}
			pool.addCleanup(server.Close)
			return pool.connectCluster(server)
		}
		servers, err := zkserver.NewEnsemble(zkserver.WithFullJIT())
		if err != nil {
			return nil, err
		}
		pool.addCleanup(servers.Close)
		leader, followers, err := servers.WaitForLeader()
		if err != nil {
			return nil, err
		}
		// A single client connects to a follower, as most clients of an ensemble do.
		return pool.connectCluster(append(followers, leader)...)
	})
}

func (pool *serverPool) connectCluster(servers ...*zkserver.Server) (*cluster, error) {
	c, err := newCluster(servers)
	if err == nil {
		pool.addCleanup(c.close)
	}
	return c, err
}

// getBackend returns the servers of impl, and the addresses that its clients connect to.
func (pool *serverPool) getBackend(ctx context.Context, setup setupName, impl implName) (backend, []string, error) {
	var a backend = keyValueBackend{}
	var addrs []string
	if impl.usesZooKeeper() {
		c, err := pool.getCluster(setup)
		if err != nil {
			return nil, nil, err
		}
		a = c
		addrs = c.getAddrs()
	} else {
		addr, err := getOrCreate(pool.keyValueAddrs, keyValueServers[impl].program, func() (string, error) { return pool.startKeyValueServer(ctx, impl) })
		if err != nil {
			return nil, nil, err
		}
		addrs = []string{addr}
	}
	if setup != delayed {
		return a, addrs, nil
	}
	addr, err := getOrCreate(pool.proxies, addrs[0], func() (string, error) {
		p, err := proxy.New(addrs[0], proxy.WithRoundTrip(roundTrip))
		if err != nil {
			return "", err
		}
		pool.addCleanup(p.Close)
		return p.Addr(), nil
	})
	return a, []string{addr}, err
}

// keyValueServers has the server program and its Debian package for each library that does not
// use ZooKeeper.
var keyValueServers = map[implName]struct{ program, pkg string }{
	implEtcd:    {"etcd", "etcd-server"},
	implRedsync: {"redis-server", "redis-server"},
	implRueidis: {"redis-server", "redis-server"},
}

// startKeyValueServer runs etcd or Redis with default settings, and waits until it listens.
func (pool *serverPool) startKeyValueServer(ctx context.Context, impl implName) (addr string, err error) {
	var ports [2]*zkserver.Port
	for i := range ports {
		ports[i], err = zkserver.ReservePort()
		if err != nil {
			return "", err
		}
		pool.addCleanup(ports[i].Release)
	}
	addr = ports[0].Addr()
	args := []string{"--bind", "127.0.0.1", "--port", strconv.Itoa(ports[0].Number), "--dir", pool.dir}
	if impl == implEtcd {
		clients := "http://" + addr
		peers := "http://" + ports[1].Addr()
		args = []string{
			"--data-dir", filepath.Join(pool.dir, "etcd"), "--initial-cluster", "default=" + peers,
			"--listen-client-urls", clients, "--advertise-client-urls", clients,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers,
		}
	}
	program := keyValueServers[impl].program
	process, err := child.Start(exec.Command(program, args...))
	if err != nil {
		return "", err
	}
	pool.addCleanup(process.Kill)
	for {
		if conn, err := net.Dial("tcp", addr); err == nil {
			return addr, conn.Close()
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-process.Done():
			return "", fmt.Errorf("%s exited before it listened on %s", program, addr)
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
}

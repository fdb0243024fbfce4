//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

const (
	slowClockClientCount = 2 // one that caches, and one that does not
	tick                 = 500 * time.Millisecond
	// syncLimit lets a partitioned follower respond to its clients for longer than sessionTimeout,
	// as ZooKeeper's default settings do.
	syncLimit = 2 * sessionTimeout / tick
)

var serverOptions = []zkserver.Option{
	zkserver.WithPeerProxies(), zkserver.WithTick(tick), zkserver.WithConfig(fmt.Sprintf("syncLimit=%d", syncLimit)),
	zkserver.WithJVMFlags("-Dznode.container.checkIntervalMs=200"),
}

// A cluster is an ensemble and its clients.
type cluster struct {
	configuration
	faults faultCounter
	// serverFaultMu is held from the injection of a server fault until the ensemble has recovered.
	serverFaultMu sync.Mutex

	ensemble       *zkserver.Ensemble
	slots          []*clientSlot
	checker        *invariantChecker
	shards         *shardChecker
	listWriter     *listWriter
	launcher       *peerLauncher
	seed           uint64
	fail           func(error)
	processCount   int   // the number of client processes started so far
	baseZnodeCount int64 // the number of znodes with no lock in use
}

// A clientSlot holds one client process, which is replaced when it is killed.
type clientSlot struct {
	proxies       []*proxy.Proxy // one to each server
	isCaching     bool
	capacity      int
	clockRate     clockRate
	peerLibraries []library
	process       *process
}

func (s *clientSlot) hasSlowClock() bool { return s.clockRate < trueClockRate }

func (c *cluster) start(ctx context.Context) (err error) {
	c.ensemble, err = zkserver.NewEnsemble(slices.Concat(serverOptions, snapshotOptions, c.listServerOptions())...)
	if err != nil {
		return err
	}
	if err := waitUntil(ctx, "while creating the filler znodes", c.createFillerZnodes); err != nil {
		return err
	}
	empty, err := c.ensemble.Servers[0].FetchMetrics()
	if err != nil {
		return err
	}
	const anchorCount = 2 // for the ACLs of znodes and of parents
	c.baseZnodeCount = empty.ZnodeCount + anchorCount
	c.launcher, err = newPeerLauncher(c.workload, c.ensemble.Addrs())
	if err != nil {
		return err
	}
	for i := range c.clientCount {
		s := &clientSlot{isCaching: i%2 == 0, capacity: i + 1, clockRate: trueClockRate, peerLibraries: c.workload.listPeerLibraries(i)}
		if i < slowClockClientCount {
			s.clockRate = c.slowClockRate
		}
		c.slots = append(c.slots, s)
		for _, addr := range c.ensemble.Addrs() {
			p, err := proxy.New(addr)
			if err != nil {
				return err
			}
			s.proxies = append(s.proxies, p)
		}
		if err := c.startClient(s); err != nil {
			return err
		}
	}
	c.listWriter, err = newListWriter(c.ensemble.Addrs(), c.seed, c.shards, listAuthOptions(c.usesSASL))
	return err
}

// startClient starts a new client process in s.
func (c *cluster) startClient(s *clientSlot) error {
	var addrs []string
	for _, p := range s.proxies {
		addrs = append(addrs, p.Addr())
	}
	c.processCount++
	spec := clientSpec{ID: c.processCount, Workload: c.workload.name, Servers: strings.Join(addrs, ","), Seed: c.seed, IsCaching: s.isCaching, Capacity: s.capacity}
	spec.UsesSASL = c.usesSASL
	spec.ClockRate = s.clockRate
	if s.hasSlowClock() {
		spec.Program = c.slowClockProgram
	}
	p, err := startProcess(spec, s.peerLibraries, c.launcher, c.checker, c.shards, c.fail)
	if err == nil {
		s.process = p
	}
	return err
}

func (c *cluster) close() {
	for _, s := range c.slots {
		if s.process != nil {
			s.process.kill()
		}
		for _, p := range s.proxies {
			p.Close()
		}
	}
	if c.listWriter != nil {
		c.listWriter.close()
	}
	if c.launcher != nil {
		c.launcher.close()
	}
	if c.ensemble != nil {
		c.ensemble.Close()
	}
}

// checkIdle returns an error while a worker runs, or a server has an ephemeral znode.
func (c *cluster) checkIdle() error {
	for _, s := range c.slots {
		if !s.process.service.isIdle.Load() {
			return fmt.Errorf("the workers of client %d have not stopped", s.process.service.clientID)
		}
	}
	return c.checkZeroCount("ephemeral znodes", func(m zkserver.Metrics) int64 { return m.EphemeralCount })
}

// shutDownClients requests every client to exit. It returns an error while one runs, or a server
// has any of their znodes.
func (c *cluster) shutDownClients() (err error) {
	c.listWriter.close()
	for _, s := range c.slots {
		s.process.requestShutdown()
		select {
		case <-s.process.finished:
		default:
			err = fmt.Errorf("client %d has not closed", s.process.service.clientID)
		}
	}
	return errors.Join(err, c.checkZeroCount("znodes", func(m zkserver.Metrics) int64 { return m.ZnodeCount - c.baseZnodeCount }))
}

func (c *cluster) checkZeroCount(description string, count func(zkserver.Metrics) int64) error {
	for _, server := range c.ensemble.Servers {
		m, err := server.FetchMetrics()
		if err != nil {
			return err
		}
		if n := count(m); n != 0 {
			dump, _ := server.SendCommand("dump") // only adds detail
			return fmt.Errorf("%d %s are left on %s\n%s", n, description, server.Addr(), dump)
		}
	}
	return nil
}

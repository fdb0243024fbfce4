package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rxlock/rxlock"
)

// A probe measures a property of rxlock other than throughput, and writes its own table.
type probe struct {
	id, title string
	setups    []setupName
	run       func(context.Context, probeEnv, io.Writer) error
}

var probes = []probe{
	{"rival", "Recall latency of a cached znode", singleServerSetups, reportRecall},
	{"leader", "`WatchLeader` with 1,000 followers", delayedOnly, reportLeader},
	{"group/small", "A `ShardGroup` of 1,000 shards on 20 members", delayedOnly, smallGroup.reportRebalances},
	{"group/large", "A `ShardGroup` of 10,000 shards on 200 members", delayedOnly, largeGroup.reportRebalances},
	{"group/idle", "The cost of an idle `ShardGroup`", loopbackOnly, reportIdleGroups},
	{"locks", "`Client.Locks` over 5,000 locks", delayedOnly, reportLocks},
	{"tree", "`WatchTree` beside `CuratorCache`", singleServerSetups, reportTrees},
	{"traffic", "Traffic for many holders", loopbackOnly, reportTraffic},
	{"waiters", "The cost of waiting", loopbackOnly, reportWaiters},
}

// A probeEnv is the servers, the root path and the round count of one probe.
type probeEnv struct {
	cluster    *cluster
	addr       string // that clients connect to
	root       string // used by no other run
	roundCount int

	tempDir         string
	includesCurator bool // -impls selects it
}

// runProbe runs p under a new root path, and deletes that afterwards.
func (b *bench) runProbe(ctx context.Context, setup setupName, p probe, w io.Writer) error {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(b.roundCount)*runTimeout, errRunTimeout)
	defer cancel()
	defer runtime.GC()
	servers, err := b.getCluster(setup)
	if err != nil {
		return err
	}
	_, addrs, err := b.getBackend(ctx, setup, implRxlock)
	if err != nil {
		return err
	}
	env := probeEnv{
		cluster: servers, addr: addrs[0], root: b.allocateRoot(), roundCount: b.roundCount,
		tempDir: b.dir, includesCurator: slices.Contains(b.impls, implCurator),
	}
	clearPaths, err := servers.preparePaths(job{root: env.root})
	if err != nil {
		return err
	}
	if b.cpuProfileFile != "" {
		stop, err := b.profiler.startProfile()
		if err != nil {
			return err
		}
		defer stop()
	}
	fmt.Fprintf(w, "### %s\n\n%s. ", p.title, setup.getTitle())
	if err := p.run(ctx, env, w); err != nil {
		return err
	}
	fmt.Fprintln(w)
	return clearPaths()
}

// measureRounds calls measure once for each round, with a new path each time.
func measureRounds[T any](env probeEnv, name string, measure func(path string) (T, error)) ([]T, error) {
	values := make([]T, env.roundCount)
	for i := range values {
		var err error
		values[i], err = measure(fmt.Sprintf("%s/%s-%d", env.root, name, i))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return values, nil
}

// A clientGroup is a set of rxlock clients with default options.
type clientGroup []*rxlock.Client

func connectClients(ctx context.Context, addr string, size int) (clientGroup, error) {
	clients := make(clientGroup, size)
	var connecting errgroup.Group
	connecting.SetLimit(maxConcurrentConnects)
	for i := range clients {
		connecting.Go(func() (err error) {
			clients[i], err = rxlock.Connect(ctx, addr)
			return err
		})
	}
	if err := connecting.Wait(); err != nil {
		clients.close()
		return nil, err
	}
	return clients, nil
}

func (clients clientGroup) close() {
	var closing sync.WaitGroup
	for _, c := range clients {
		if c != nil {
			closing.Go(func() { c.Close() })
		}
	}
	closing.Wait()
}

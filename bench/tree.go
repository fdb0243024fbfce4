package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/go-zookeeper/zk"
)

const (
	// treeChangeCount is how many locks a round releases and acquires again.
	treeChangeCount = 100
	// treeHolderName is the name of each lock's znode, in the format of Curator's mutex.
	treeHolderName = "_c_01234567-89ab-cdef-0123-456789abcdef-lock-0000000000"
)

var treeHolderData = []byte("worker-17.example.com:4242")

// A treeCost is the result of one round of a treeWatcher.
type treeCost struct {
	loadDuration                   time.Duration
	bytes                          float64
	acquireLatency, releaseLatency time.Duration // medians
	requestsPerChange              float64
}

// reportTrees measures the watch of a subtree at two lock counts, and writes their table.
func reportTrees(ctx context.Context, env probeEnv, w io.Writer) error {
	fmt.Fprint(w, "A plain session holds every lock, under one parent, and releases and acquires them one at a time. "+
		"A latency runs from that session's request until the watcher reports it. Requests are the watcher's, and memory is "+
		"the growth of its live heap. For `WatchTree`, the initial time and the memory include its second session. "+
		"`CuratorCache` reports znodes, and does not work out which of them hold a lock.\n\n")
	return writeTreeTable(ctx, env, []int{1_000, 10_000}, w)
}

func writeTreeTable(ctx context.Context, env probeEnv, lockCounts []int, w io.Writer) error {
	watchers := []treeWatcher{new(rxlockTreeWatcher)}
	if env.includesCurator {
		driver, err := startCuratorDriver(filepath.Join(env.tempDir, "TreeDriver.java"), treeDriverSource)
		if err != nil {
			return err
		}
		defer driver.process.Kill()
		watchers = append(watchers, curatorTreeWatcher{driver})
	}
	writeHeader(w, "Watcher", "Locks", "Initial state", "Latency of an acquisition", "Latency of a release", "Requests per change", "Memory")
	for _, lockCount := range lockCounts {
		costs, err := compareTreeWatchers(ctx, env, watchers, lockCount)
		if err != nil {
			return err
		}
		for i, watcher := range watchers {
			writeRow(w, watcher.getName(), formatCount(lockCount),
				computeEstimate(costs[i], func(c treeCost) float64 { return c.loadDuration.Seconds() }).format(formatSeconds),
				computeEstimate(costs[i], func(c treeCost) float64 { return c.acquireLatency.Seconds() }).format(formatSeconds),
				computeEstimate(costs[i], func(c treeCost) float64 { return c.releaseLatency.Seconds() }).format(formatSeconds),
				formatNumber(computeEstimate(costs[i], func(c treeCost) float64 { return c.requestsPerChange }).median),
				humanize.IBytes(uint64(max(computeEstimate(costs[i], func(c treeCost) float64 { return c.bytes }).median, 0))))
		}
	}
	return nil
}

// compareTreeWatchers runs watchers alternately on the same locks, and returns the rounds of each.
// It discards as many first rounds as it keeps, to warm up the JVMs.
func compareTreeWatchers(ctx context.Context, env probeEnv, watchers []treeWatcher, lockCount int) ([][]treeCost, error) {
	root := fmt.Sprint(env.root, "-", lockCount)
	if err := createHeldLocks(env.cluster.admins[0], root, lockCount); err != nil {
		return nil, err
	}
	costs := make([][]treeCost, len(watchers))
	for round := range 2 * env.roundCount {
		for i, watcher := range watchers {
			cost, err := measureTreeWatcher(ctx, env, watcher, root, lockCount)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", watcher.getName(), err)
			}
			if round >= env.roundCount {
				costs[i] = append(costs[i], cost)
			}
		}
	}
	return costs, env.cluster.deleteTree(root)
}

func createHeldLocks(admin *zk.Conn, root string, lockCount int) error {
	creates := []any{&zk.CreateRequest{Path: root, Acl: openACL}}
	for lock := range lockCount {
		creates = append(creates, &zk.CreateRequest{Path: getLockPath(root, lock), Acl: openACL}, newHolderCreate(root, lock))
	}
	for batch := range slices.Chunk(creates, maxOpsPerMulti) {
		if _, err := admin.Multi(batch...); err != nil {
			return err
		}
	}
	return nil
}

func newHolderCreate(root string, lock int) *zk.CreateRequest {
	return &zk.CreateRequest{Path: getLockPath(root, lock) + "/" + treeHolderName, Data: treeHolderData, Acl: openACL, Flags: zk.FlagEphemeral}
}

func measureTreeWatcher(ctx context.Context, env probeEnv, watcher treeWatcher, root string, lockCount int) (cost treeCost, err error) {
	cost.loadDuration, cost.bytes, err = watcher.start(ctx, env.addr, root, lockCount)
	if err != nil {
		return cost, err
	}
	defer func() { err = cmp.Or(err, watcher.stop(ctx)) }()

	requestsBefore, err := env.cluster.countRequests()
	if err != nil {
		return cost, err
	}
	var releaseLatencies, acquireLatencies []time.Duration
	for i := range treeChangeCount {
		create := newHolderCreate(root, i*lockCount/treeChangeCount)
		releaseLatency, errRelease := measureTreeChange(ctx, env.cluster, watcher, &zk.DeleteRequest{Path: create.Path, Version: -1})
		acquireLatency, errAcquire := measureTreeChange(ctx, env.cluster, watcher, create)
		if err := cmp.Or(errRelease, errAcquire); err != nil {
			return cost, err
		}
		releaseLatencies = append(releaseLatencies, releaseLatency)
		acquireLatencies = append(acquireLatencies, acquireLatency)
	}
	sleep(ctx, settleDelay) // Requests that the reports did not wait for count too.
	requestsAfter, err := env.cluster.countRequests()
	cost.releaseLatency = getQuantile(releaseLatencies, 0.5)
	cost.acquireLatency = getQuantile(acquireLatencies, 0.5)
	cost.requestsPerChange = (requestsAfter - requestsBefore) / (2 * treeChangeCount)
	return cost, err
}

// measureTreeChange sends write, and returns the time until watcher reports it.
func measureTreeChange(ctx context.Context, servers *cluster, watcher treeWatcher, write any) (time.Duration, error) {
	startTime := time.Now()
	if _, err := servers.admins[0].Multi(write); err != nil {
		return 0, err
	}
	servers.ownRequestCount.Add(1)
	changeTime, err := watcher.waitForChange(ctx)
	return changeTime.Sub(startTime), err
}

package main

import (
	"context"
	"fmt"
	"io"
	"time"
)

const (
	// fewShardCount is small enough that the cost of a group is that of its members.
	fewShardCount = 10
	// idleWindow is the period in which a client sets each of its watches again.
	idleWindow = sessionTimeout
)

// An idleCost is the load that a stable group puts on the servers.
type idleCost struct {
	watchCount  int
	requestRate float64 // per second, with the sessions' heartbeats
}

// reportIdleGroups runs once, since the counts do not depend on the machine's load.
func reportIdleGroups(ctx context.Context, env probeEnv, w io.Writer) error {
	fmt.Fprint(w, "Each member has its own client, whose heartbeats count as requests. "+
		"Both counts must grow at most linearly with the members.\n\n")
	writeHeader(w, "Shards", "Members", "Watches", "Requests a second")
	for i, size := range []groupSize{{fewShardCount, smallGroup.memberCount}, {fewShardCount, largeGroup.memberCount}, smallGroup, largeGroup} {
		cost, err := measureIdleGroup(ctx, env, getLockPath(env.root, i), size, idleWindow)
		if err != nil {
			return fmt.Errorf("%d shards on %d members: %w", size.shardCount, size.memberCount, err)
		}
		writeRow(w, formatCount(size.shardCount), formatCount(size.memberCount), formatCount(cost.watchCount), formatNumber(cost.requestRate))
	}
	return nil
}

// measureIdleGroup counts the requests during window, and the watches after it.
func measureIdleGroup(ctx context.Context, env probeEnv, path string, size groupSize, window time.Duration) (cost idleCost, err error) {
	clients, err := connectClients(ctx, env.addr, size.memberCount)
	if err != nil {
		return cost, err
	}
	defer clients.close()
	group, err := startGroup(ctx, clients, path, size)
	if err != nil {
		return cost, err
	}
	defer group.stop()
	sleep(group.ctx, window/5) // The requests that follow the last grants are not idle ones.
	before, err := env.cluster.countRequests()
	if err != nil {
		return cost, err
	}
	startTime := time.Now()
	sleep(group.ctx, window)
	after, err := env.cluster.countRequests()
	if err != nil {
		return cost, err
	}
	cost.requestRate = (after - before) / time.Since(startTime).Seconds()
	for _, server := range env.cluster.servers {
		metrics, err := server.FetchMetrics()
		if err != nil {
			return cost, err
		}
		cost.watchCount += int(metrics.WatchCount)
	}
	return cost, context.Cause(group.ctx)
}

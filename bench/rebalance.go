package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// groupChanges are the changes that measureRebalances makes, in order.
var groupChanges = []string{"A join", "A leave", "A member's session expiry", "The coordinator's session expiry", "Adding a shard"}

// A rebalanceCost is the cost of one of groupChanges.
type rebalanceCost struct {
	duration                time.Duration
	moveCount, minMoveCount int
}

// reportRebalances measures how long a group of this size takes to settle after each of groupChanges.
func (size groupSize) reportRebalances(ctx context.Context, env probeEnv, w io.Writer) error {
	rounds, err := measureRounds(env, "shards", func(path string) ([]rebalanceCost, error) {
		return measureRebalances(ctx, env, path, size, rxlock.WithLogger(nil))
	})
	if err != nil {
		return err
	}
	fmt.Fprint(w, "The time until every shard has an owner and loads differ by at most one; for an expiry, from the server's deletion of the znodes. "+
		"The project aims for at most a second, and the minimum number of moves. Curator has no such recipe.\n\n")
	writeHeader(w, "After", "Time to settle", "Shards moved", "Minimum moves")
	for i, change := range groupChanges {
		writeRow(w, change,
			computeEstimate(rounds, func(r []rebalanceCost) float64 { return r[i].duration.Seconds() }).format(formatSeconds),
			computeEstimate(rounds, func(r []rebalanceCost) float64 { return float64(r[i].moveCount) }).format(formatRounded),
			formatRounded(computeEstimate(rounds, func(r []rebalanceCost) float64 { return float64(r[i].minMoveCount) }).median))
	}
	return nil
}

// measureRebalances returns the cost of each of groupChanges. size must have at least three members.
// expiringOptions apply to the clients whose sessions expire.
func measureRebalances(ctx context.Context, env probeEnv, path string, size groupSize, expiringOptions ...rxlock.Option) (costs []rebalanceCost, err error) {
	const coordinator, expiring, leaver = 0, 1, 2
	joiner := size.memberCount
	clients, err := connectClients(ctx, env.addr, size.memberCount+1)
	if err != nil {
		return nil, err
	}
	defer clients.close()
	networks := make(map[int]*proxy.Proxy) // by member
	for _, member := range []int{coordinator, expiring} {
		networks[member], err = proxy.New(env.addr)
		if err != nil {
			return nil, err
		}
		defer networks[member].Close()
		clients[member].Close()
		clients[member], err = rxlock.Connect(ctx, networks[member].Addr(), expiringOptions...)
		if err != nil {
			return nil, err
		}
		defer clients[member].Close()
		defer networks[member].ClearFaults() // so that Close does not wait for an unreachable server
	}
	group, err := startGroup(ctx, clients, path, size)
	if err != nil {
		return nil, err
	}
	defer group.stop()
	recordRebalance := func(startTime time.Time, minMoveCount int) error {
		changeTime, moveCount, err := group.waitUntilStable()
		costs = append(costs, rebalanceCost{duration: changeTime.Sub(startTime), moveCount: moveCount, minMoveCount: minMoveCount})
		return err
	}

	startTime := time.Now()
	group.addMember(joiner)
	if err := recordRebalance(startTime, size.shardCount/(size.memberCount+1)); err != nil {
		return nil, err
	}

	load := len(group.tracker.getHolds(leaver))
	startTime = time.Now()
	group.removeMember(leaver)
	if err := recordRebalance(startTime, load); err != nil {
		return nil, err
	}

	for _, member := range []int{expiring, coordinator} {
		if err := group.checkCoordinator(coordinator); err != nil {
			return nil, err
		}
		holds := group.tracker.getHolds(member)
		startTime, err = waitForExpiry(ctx, env.cluster.admins[0], holds[0], networks[member].RefuseAndReset)
		if err != nil {
			return nil, err
		}
		group.removeMember(member)
		if err := recordRebalance(startTime, len(holds)); err != nil {
			return nil, err
		}
	}

	startTime = time.Now()
	if err := group.setShardCount(clients[joiner], size.shardCount+1); err != nil {
		return nil, err
	}
	err = recordRebalance(startTime, 0)
	return costs, err
}

// waitForExpiry calls partition, and returns the time at which the server deleted the znode of h.
func waitForExpiry(ctx context.Context, admin *zk.Conn, h *rxlock.Hold, partition func()) (time.Time, error) {
	node := h.Path() + "/" + h.Node()
	_, _, events, err := admin.GetW(node)
	if err != nil {
		return time.Time{}, err
	}
	partition()
	select {
	case e := <-events:
		if e.Type != zk.EventNodeDeleted {
			err = fmt.Errorf("unexpected event %v on %s, expected %v", e.Type, node, zk.EventNodeDeleted)
		}
		return time.Now(), err
	case <-ctx.Done():
		return time.Time{}, context.Cause(ctx)
	}
}

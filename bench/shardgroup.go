package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/assign"
)

type groupSize struct{ shardCount, memberCount int }

var (
	smallGroup = groupSize{shardCount: 1_000, memberCount: 20}
	largeGroup = groupSize{shardCount: 10_000, memberCount: 200}
)

// A runningGroup is a shard group whose members are identified by the indexes of their clients.
type runningGroup struct {
	ctx        context.Context // ends with the first failure
	fail       context.CancelCauseFunc
	clients    clientGroup
	path       string
	tracker    *shardTracker
	shardCount int
	stops      map[int]context.CancelFunc // by member
	running    sync.WaitGroup
}

// startGroup runs a member on each of the first size.memberCount clients, with member 0 as the
// coordinator, and waits until the assignment is stable.
func startGroup(ctx context.Context, clients clientGroup, path string, size groupSize) (_ *runningGroup, err error) {
	g := &runningGroup{clients: clients, path: path, tracker: newShardTracker(), stops: make(map[int]context.CancelFunc)}
	g.ctx, g.fail = context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			g.stop()
		}
	}()
	for _, memberCount := range []int{1, size.memberCount} {
		for len(g.stops) < memberCount {
			g.addMember(len(g.stops))
		}
		if err := g.waitUntilJoined(); err != nil {
			return nil, err
		}
	}
	if err := g.setShardCount(clients[0], size.shardCount); err != nil {
		return nil, err
	}
	_, _, err = g.waitUntilStable()
	return g, err
}

func (g *runningGroup) stop() {
	g.fail(nil)
	g.running.Wait()
}

func (g *runningGroup) addMember(member int) {
	ctx, stop := context.WithCancel(g.ctx)
	g.stops[member] = stop
	group := g.clients[member].ShardGroup(g.path, rxlock.WithErrorHandler(func(shard string, err error) {
		g.fail(fmt.Errorf("member %d, shard %s: %w", member, shard, err))
	}))
	g.running.Go(func() {
		if err := group.Run(ctx, g.tracker.newWorkFunc(member)); ctx.Err() == nil {
			g.fail(fmt.Errorf("member %d: %w", member, err))
		}
	})
}

func (g *runningGroup) removeMember(member int) {
	g.stops[member]()
	delete(g.stops, member)
}

func (g *runningGroup) setShardCount(client *rxlock.Client, shardCount int) error {
	names := make([]string, shardCount)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	g.shardCount = shardCount
	return client.ShardGroup(g.path).SetShards(g.ctx, names)
}

// listQueue returns the members' znodes as the client of member sees them, the coordinator's first.
func (g *runningGroup) listQueue(member int) ([]rxlock.Contender, error) {
	return g.clients[member].Mutex(g.path + "/" + assign.QueueName).Contenders(g.ctx)
}

func (g *runningGroup) waitUntilJoined() error {
	for {
		queue, err := g.listQueue(0)
		if err != nil || len(queue) == len(g.stops) {
			return err
		}
		sleep(g.ctx, 20*time.Millisecond)
	}
}

// checkCoordinator returns an error unless member is the coordinator.
func (g *runningGroup) checkCoordinator(member int) error {
	queue, err := g.listQueue(member)
	if err == nil && (len(queue) == 0 || !queue[0].Own) {
		return fmt.Errorf("member %d is no longer the coordinator; its session may have expired", member)
	}
	return err
}

// waitUntilStable is shardTracker.waitUntilStable for the current shards and members.
func (g *runningGroup) waitUntilStable() (changeTime time.Time, moveCount int, err error) {
	return g.tracker.waitUntilStable(g.ctx, g.shardCount, len(g.stops))
}

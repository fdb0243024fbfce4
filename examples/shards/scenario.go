package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/examples/internal/demo"
)

// A step is a state of the deployment.
type step struct{ consumers, partitions []string }

var steps = []step{
	{[]string{"alice"}, []string{"p0", "p1", "p2"}},
	{[]string{"alice", "bob"}, []string{"p0", "p1", "p2"}},       // a consumer joins
	{[]string{"alice", "bob"}, []string{"p1", "p2", "p3", "p4"}}, // the list changes
	{[]string{"bob"}, []string{"p1", "p2", "p3", "p4"}},          // a consumer leaves
}

// run applies each of steps, and waits until the router has seen it and every partition has advanced.
func run(ctx context.Context, servers string, out *log.Logger) error {
	client, err := rxlock.Connect(ctx, servers, rxlock.WithIdentity("router"))
	if err != nil {
		return err
	}
	defer client.Close()
	group := client.ShardGroup(groupPath)
	tasks, ctx := errgroup.WithContext(ctx)
	routes := &router{assignments: group.WatchAssignment(ctx), out: out}

	stops := map[string]context.CancelFunc{} // by consumer; each simulates a SIGTERM
	setConsumers := func(names []string) {
		for name, stop := range stops {
			if !slices.Contains(names, name) {
				stop()
			}
		}
		for _, name := range names {
			if stops[name] != nil {
				continue
			}
			ctx, stop := context.WithCancel(ctx)
			stops[name] = stop
			tasks.Go(func() error {
				if err := runConsumer(ctx, servers, name, out); !errors.Is(err, context.Canceled) {
					return err
				}
				return nil
			})
		}
	}
	tasks.Go(func() error {
		defer setConsumers(nil)
		for _, s := range steps {
			setConsumers(s.consumers)
			err := group.SetShards(ctx, s.partitions)
			for err == nil && !s.matchesRoutes(routes.addresses) {
				err = routes.updateRoutes(ctx)
			}
			if err == nil {
				err = waitForCheckpoints(ctx, client, s.partitions)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return tasks.Wait()
}

// waitForCheckpoints waits until each of partitions has a new checkpoint.
func waitForCheckpoints(ctx context.Context, client *rxlock.Client, partitions []string) error {
	var polls errgroup.Group
	for _, partition := range partitions {
		polls.Go(func() error {
			first, err := loadOffset(ctx, client, partition)
			for offset := first; err == nil && offset == first; {
				demo.Sleep(ctx, messageInterval)
				offset, err = loadOffset(ctx, client, partition)
			}
			return err
		})
	}
	return polls.Wait()
}

// matchesRoutes reports whether addresses has the partitions of s, and one address for each consumer.
func (s step) matchesRoutes(addresses map[string]string) bool {
	addressCount := len(slices.Compact(slices.Sorted(maps.Values(addresses))))
	return addressCount == len(s.consumers) && slices.Equal(slices.Sorted(maps.Keys(addresses)), s.partitions)
}

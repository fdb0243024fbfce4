// Shards is a partitioned consumer. Consumers share the partitions of a topic, and each continues
// from the checkpoint of a partition's previous owner. A router follows the owners' addresses
// while consumers join and leave and the list of partitions changes.
//
//	go run ./examples/shards
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/examples/internal/demo"
)

const (
	groupPath          = "/rxlock-examples/shards/group"
	checkpointRoot     = "/rxlock-examples/shards/offsets/"
	checkpointInterval = 5 // in messages
	messageInterval    = 50 * time.Millisecond
)

func main() { demo.Main(run) }

// runConsumer consumes the partitions that are assigned to it, until ctx ends.
func runConsumer(ctx context.Context, servers, name string, out *log.Logger) error {
	client, err := rxlock.Connect(ctx, servers, rxlock.WithIdentity(name))
	if err != nil {
		return err
	}
	defer client.Close()
	group := client.ShardGroup(groupPath, rxlock.WithMemberData(name+":8080"))
	// The group logs a partition's error, and restarts only that partition.
	return group.Run(ctx, func(ctx context.Context, partition string, hold *rxlock.Hold) error {
		offset, err := loadOffset(ctx, client, partition)
		if err != nil {
			return err
		}
		out.Println(name, "starts", partition, "at", offset)
		for demo.Sleep(ctx, messageInterval) {
			out.Println(name, "handles", partition, "at", offset)
			offset++
			if offset%checkpointInterval != 0 {
				continue
			}
			if err := saveOffset(hold, partition, offset); err != nil {
				return err
			}
		}
		// The cause is ErrRebalanced if the partition has moved or was removed. The next owner
		// waits for this function to return, and so sees the last checkpoint.
		out.Println(name, "stops", partition, "at", offset, "because:", context.Cause(ctx))
		return saveOffset(hold, partition, offset)
	})
}

func loadOffset(ctx context.Context, client *rxlock.Client, partition string) (int, error) {
	data, err := client.Get(ctx, checkpointRoot+partition)
	if errors.Is(err, rxlock.ErrNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(data))
}

// saveOffset uses the hold's context, which outlives that of the work. If the hold is lost, it
// writes nothing, and the next owner repeats the messages since the previous checkpoint.
func saveOffset(hold *rxlock.Hold, partition string, offset int) error {
	return hold.Commit(hold.Context(), rxlock.Put(checkpointRoot+partition, fmt.Append(nil, offset)))
}

// A router follows the assignment, without being a member.
type router struct {
	assignments <-chan rxlock.Assignment // from WatchAssignment
	addresses   map[string]string        // by partition
	out         *log.Logger
}

// updateRoutes waits for the next assignment. A service would call it in a loop.
func (r *router) updateRoutes(ctx context.Context) error {
	assignment, isOpen := <-r.assignments
	if !isOpen {
		return context.Cause(ctx)
	}
	if assignment.Err != nil {
		return assignment.Err
	}
	r.addresses = make(map[string]string)
	for partition, owner := range assignment.Owners {
		r.addresses[partition] = owner.Data
	}
	r.out.Println("router routes", r.addresses)
	return nil
}

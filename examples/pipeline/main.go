// Pipeline merges two streams in each of two replicas: the owner of every lock below a path, and
// the messages of a queue, which only the leader consumes. When the leader leaves, the other
// replica takes over.
//
//	go run ./examples/pipeline
package main

import (
	"context"
	"log"

	"github.com/reactivex/rxgo/v2"
	"golang.org/x/sync/errgroup"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/examples/internal/demo"
)

const (
	rootPath   = "/rxlock-examples/pipeline"
	leaderPath = rootPath + "/consumer"

	messagesPerReplica = 2
)

func main() { demo.Main(run) }

func run(ctx context.Context, servers string, out *log.Logger) error {
	replicas, ctx := errgroup.WithContext(ctx)
	for _, name := range []string{"replica-1", "replica-2"} {
		replicas.Go(func() error { return runReplica(ctx, servers, name, out) })
	}
	return replicas.Wait()
}

// A message is an item of the queue. It carries the fencing token of the term in which it was
// read, since Merge can deliver it after that term has ended.
type message struct {
	offset int
	token  int64
}

// readMessages simulates the subscription to a queue for one term. It does not complete, since
// that would end the campaign.
func readMessages(_ context.Context, hold *rxlock.Hold) rxgo.Observable {
	return rxgo.Defer([]rxgo.Producer{func(ctx context.Context, next chan<- rxgo.Item) {
		for offset := range messagesPerReplica {
			rxgo.Of(message{offset, hold.Token()}).SendContext(ctx, next)
		}
		<-ctx.Done()
	}})
}

// runReplica runs the pipeline until this replica has handled its messages, and has seen itself as
// the leader.
func runReplica(ctx context.Context, servers, name string, out *log.Logger) error {
	client, err := rxlock.Connect(ctx, servers, rxlock.WithIdentity(name))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // stops the pipeline, and releases the lock

	pipeline := rxlock.Merge(
		client.TreeObservable(rootPath),
		rxlock.WhileLeading(client.Mutex(leaderPath), readMessages),
	)

	// Only this loop uses the state, so it needs no mutex.
	ownerByPath := map[string]string{}
	messageCount := 0
	for item := range pipeline.Observe(rxgo.WithContext(ctx)) {
		if item.Error() {
			return item.E
		}
		switch value := item.V.(type) {
		case message:
			messageCount++
			out.Printf("%s handles message %d with token %d", name, value.offset, value.token)
		case rxlock.OwnerChange:
			if value.Err != nil {
				return value.Err
			}
			if value.Found && !value.Stale {
				ownerByPath[value.Path] = value.Identity
				out.Printf("%s sees that %s holds %s", name, value.Identity, value.Path)
			} else {
				delete(ownerByPath, value.Path)
			}
		}
		if messageCount >= messagesPerReplica && ownerByPath[leaderPath] == name {
			out.Printf("%s leaves", name)
			return nil
		}
	}
	return ctx.Err()
}

// Scheduler shows leader election: it runs two replicas, of which only the leader runs jobs.
// Each knows the leader's address. A new leader resumes from its predecessor's checkpoint,
// and does not repeat a report that was sent within the last minute.
//
//	go run ./examples/scheduler
package main

import (
	"context"
	"errors"
	"log"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/examples/internal/demo"
)

const (
	root        = "/rxlock-examples/scheduler"
	interval    = 50 * time.Millisecond
	jobsPerTerm = 3 // jobs that a leader runs before it resigns
)

func main() { demo.Main(run) }

func run(ctx context.Context, servers string, out *log.Logger) error {
	var replicas errgroup.Group
	for _, name := range []string{"east", "west"} {
		replicas.Go(func() error { return runReplica(ctx, servers, name, out) })
	}
	return replicas.Wait()
}

func runReplica(ctx context.Context, servers, name string, out *log.Logger) error {
	client, err := rxlock.Connect(ctx, servers)
	if err != nil {
		return err
	}
	election := client.Mutex(root+"/leader", rxlock.WithNodeData(name+":8080"))

	var tasks errgroup.Group
	tasks.Go(func() error {
		defer client.Close() // which ends the watch below
		// Lead keeps the lock until the term returns, and queues again after a loss.
		return rxlock.Lead(ctx, election, func(term context.Context, hold *rxlock.Hold) error {
			return runTerm(term, client, hold, name, out)
		})
	})
	for leader := range election.WatchLeader(ctx) {
		if leader.Found && !leader.Stale {
			out.Println(name, "sees the leader at", leader.Identity)
		}
	}
	return tasks.Wait()
}

func runTerm(term context.Context, client *rxlock.Client, hold *rxlock.Hold, name string, out *log.Logger) error {
	out.Println(name, "leads")
	err := client.Mutex(root+"/report", rxlock.WithMinInterval(time.Minute)).Do(term, func(context.Context, *rxlock.Hold) error {
		out.Println(name, "sends the report")
		return nil
	})
	if err != nil && !errors.Is(err, rxlock.ErrTooSoon) {
		return err
	}

	last, err := readCheckpoint(term, client)
	for job := last + 1; err == nil && job <= last+jobsPerTerm && demo.Sleep(term, interval); job++ {
		out.Println(name, "runs job", job)
		// Only the holder can commit, so a deposed leader cannot overwrite the checkpoint.
		// The hold's context is not canceled with ctx, so a job that has run is still recorded.
		err = hold.Commit(hold.Context(), rxlock.Put(root+"/last-job", []byte(strconv.Itoa(job))))
	}
	return err
}

// readCheckpoint returns the number of the last job that any leader has recorded.
func readCheckpoint(ctx context.Context, client *rxlock.Client) (int, error) {
	data, err := client.Get(ctx, root+"/last-job")
	if errors.Is(err, rxlock.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(data))
}

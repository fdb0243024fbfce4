//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/rpc"
	"sync"
	"time"

	"github.com/rxlock/rxlock"
)

const (
	groupPath          = "/chaos/group"
	shardCheckInterval = 200 * time.Millisecond
	maxDrainDuration   = 300 * time.Millisecond
)

// startMember joins the shard group. leave returns after every work has.
func startMember(client *rxlock.Client, capacity int, rpcClient *rpc.Client) (leave func()) {
	group := client.ShardGroup(groupPath, rxlock.WithCapacity(capacity),
		rxlock.WithErrorHandler(func(shard string, err error) { exitOnError(fmt.Errorf("shard %s: %w", shard, err)) }))
	report := func(event ShardEvent) {
		exitOnError(rpcClient.Call("ClientService.RecordShardEvent", event, new(bool)))
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		err := group.Run(ctx, func(ctx context.Context, shard string, hold *rxlock.Hold) error {
			return runShardWork(ctx, shard, hold, report)
		})
		if ctx.Err() == nil {
			exitOnError(fmt.Errorf("the member of %s has ended: %w", groupPath, err))
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// A shardHold is the methods of [rxlock.Hold] that runShardWork uses.
type shardHold interface {
	Token() int64
	Check() error
}

// runShardWork reports that hold is valid until ctx ends, and once more after a random delay, so
// that a successor that starts too early overlaps it. It fails if hold ends other than by a loss.
func runShardWork(ctx context.Context, shard string, hold shardHold, report func(ShardEvent)) error {
	reportCheck := func(outcome lockOutcome) error {
		event := ShardEvent{Shard: shard, Token: hold.Token(), Outcome: outcome, Time: readClock()}
		err := hold.Check()
		if err != nil {
			event.Outcome = outcomeLost
		}
		report(event)
		return err
	}
	err := reportCheck(outcomeValid)
	for err == nil && sleepFor(ctx, shardCheckInterval) {
		err = reportCheck(outcomeValid)
	}
	if err == nil {
		time.Sleep(rand.N(maxDrainDuration))
		err = reportCheck(outcomeReleased)
	}
	if err != nil && !errors.Is(err, rxlock.ErrLost) {
		return fmt.Errorf("the hold has ended before its work: %w", err)
	}
	<-ctx.Done() // A work that returned earlier would count as finished.
	return nil
}

package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/rxlock/rxlock"
)

const (
	followerCount   = 1_000
	changesPerRound = 3
)

// reportLeader measures how long a change of leader takes to reach every follower.
func reportLeader(ctx context.Context, env probeEnv, w io.Writer) error {
	durations, err := measureElections(ctx, env, followerCount)
	if err != nil {
		return err
	}
	fmt.Fprint(w, "The time from a leader's `Unlock` until every follower, each a client of its own, knows the next leader. "+
		"Curator has no such watch: its `getLeader` must be polled.\n\n")
	writeHeader(w, "Followers", "Changes", "Median", "Maximum")
	writeRow(w, formatCount(followerCount), formatCount(len(durations)),
		formatSeconds(getQuantile(durations, 0.5).Seconds()), formatSeconds(slices.Max(durations).Seconds()))
	return nil
}

func measureElections(ctx context.Context, env probeEnv, watcherCount int) (durations []time.Duration, err error) {
	clients, err := connectClients(ctx, env.addr, 2+watcherCount)
	if err != nil {
		return nil, err
	}
	defer clients.close()
	path := getLockPath(env.root, 0)
	newCandidate := func(term int) *rxlock.Lock {
		return clients[term%2].Mutex(path, rxlock.WithNodeData(strconv.Itoa(term)))
	}
	hold, err := newCandidate(0).Lock(ctx)
	if err != nil {
		return nil, err
	}
	var watches []<-chan rxlock.Leader
	for _, c := range clients[2:] {
		watches = append(watches, c.Mutex(path).WatchLeader(ctx))
	}
	if err := waitForLeader(ctx, watches, "0"); err != nil {
		return nil, err
	}
	for term := 1; term <= env.roundCount*changesPerRound; term++ {
		next := newCandidate(term).Acquire(ctx)
		for queue := []rxlock.Contender(nil); len(queue) < 2; {
			queue, err = newCandidate(term).Contenders(ctx)
			if err != nil {
				return nil, err
			}
		}
		sleep(ctx, settleDelay)
		startTime := time.Now()
		hold.Unlock()
		if err := waitForLeader(ctx, watches, strconv.Itoa(term)); err != nil {
			return nil, err
		}
		durations = append(durations, time.Since(startTime))
		acquired := <-next
		if acquired.Err != nil {
			return nil, acquired.Err
		}
		hold = acquired.Hold
	}
	return durations, nil
}

// waitForLeader returns when every watch has yielded the leader with that identity.
func waitForLeader(ctx context.Context, watches []<-chan rxlock.Leader, identity string) error {
	for _, watch := range watches {
		for leader := (rxlock.Leader{}); leader.Identity != identity; {
			var isOpen bool
			leader, isOpen = <-watch
			if !isOpen {
				return fmt.Errorf("a WatchLeader channel was closed: %w", context.Cause(ctx))
			} else if leader.Err != nil {
				return leader.Err
			}
		}
	}
	return nil
}

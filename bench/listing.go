package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"
)

const listedLockCount = 5_000

// reportLocks measures how long one client takes to list the locks that another holds.
func reportLocks(ctx context.Context, env probeEnv, w io.Writer) error {
	durations, err := measureListings(ctx, env, listedLockCount)
	if err != nil {
		return err
	}
	fmt.Fprint(w, "Another client holds them all, under one parent.\n\n")
	writeHeader(w, "Locks", "Time to list")
	writeRow(w, formatCount(listedLockCount), computeEstimate(durations, time.Duration.Seconds).format(formatSeconds))
	return nil
}

func measureListings(ctx context.Context, env probeEnv, locks int) ([]time.Duration, error) {
	clients, err := connectClients(ctx, env.addr, 2)
	if err != nil {
		return nil, err
	}
	defer clients.close()
	var acquiring errgroup.Group
	for lock := range locks {
		acquiring.Go(func() error {
			_, err := clients[0].Mutex(getLockPath(env.root, lock)).Lock(ctx)
			return err
		})
	}
	if err := acquiring.Wait(); err != nil {
		return nil, err
	}
	return measureRounds(env, "listing", func(string) (time.Duration, error) {
		startTime := time.Now()
		paths, err := clients[1].Locks(ctx, env.root)
		if err == nil && len(paths) != locks {
			err = fmt.Errorf("listed %d locks, expected %d", len(paths), locks)
		}
		return time.Since(startTime), err
	})
}

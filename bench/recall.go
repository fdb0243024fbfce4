package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rxlock/rxlock"
)

// ownerCyclesPerRecall is how many cycles the owner of a cached znode runs between two recalls.
// It is enough for caching to be profitable, so that the owner keeps caching.
const ownerCyclesPerRecall = 16

// recallsPerRound is enough for a 99th percentile.
const recallsPerRound = 100

// A recallFixture is one client that caches a lock, and another that contends for it.
type recallFixture struct {
	owner, contender *rxlock.Lock
	detector         *overlapDetector
	cycleCount       atomic.Int64 // of the owner
}

// reportRecall measures one client's wait for a lock that another has cached.
func reportRecall(ctx context.Context, env probeEnv, w io.Writer) error {
	return writeRecallTable(ctx, env, env.roundCount*recallsPerRound, w)
}

func writeRecallTable(ctx context.Context, env probeEnv, waitCount int, w io.Writer) error {
	clients, err := connectClients(ctx, env.addr, 2)
	if err != nil {
		return err
	}
	defer clients.close()
	fmt.Fprint(w, "The time until another client's `Do` begins its work. Before each wait that client has seen the cached znode.\n\n")
	writeHeader(w, "The lock is", "Waits", "p50", "p99", "Maximum")
	for i, variant := range []struct {
		title   string
		measure func(*recallFixture, context.Context, int) ([]time.Duration, error)
	}{
		{"Free", (*recallFixture).measureFreeLock},
		{"Cached and idle", (*recallFixture).measureIdleOwner},
		{"Cached and in a tight loop", (*recallFixture).measureBusyOwner},
	} {
		path := getLockPath(env.root, i)
		r := &recallFixture{
			owner:     clients[0].Mutex(path, rxlock.WithCaching(time.Minute)),
			contender: clients[1].Mutex(path),
			detector:  newOverlapDetector(loadSpec{lockCount: 1}),
		}
		waits, err := variant.measure(r, ctx, waitCount)
		if err != nil {
			return fmt.Errorf("%s: %w", variant.title, err)
		}
		writeRow(w, variant.title, formatCount(len(waits)), formatSeconds(getQuantile(waits, 0.5).Seconds()),
			formatSeconds(getQuantile(waits, 0.99).Seconds()), formatSeconds(slices.Max(waits).Seconds()))
	}
	return nil
}

func (r *recallFixture) measureFreeLock(ctx context.Context, waitCount int) ([]time.Duration, error) {
	return r.measureWaits(ctx, waitCount, func() (bool, error) { return true, nil })
}

func (r *recallFixture) measureIdleOwner(ctx context.Context, waitCount int) ([]time.Duration, error) {
	return r.measureWaits(ctx, waitCount, func() (bool, error) {
		for range ownerCyclesPerRecall {
			if _, err := r.runTimedCycle(ctx, r.owner); err != nil {
				return false, err
			}
		}
		return r.isZnodeCached(ctx)
	})
}

func (r *recallFixture) measureBusyOwner(ctx context.Context, waitCount int) (waits []time.Duration, err error) {
	var isDone atomic.Bool
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		for !isDone.Load() && err == nil {
			_, err = r.runTimedCycle(ctx, r.owner)
			r.cycleCount.Add(1)
		}
		return err
	})
	group.Go(func() (err error) {
		defer isDone.Store(true)
		waits, err = r.measureWaits(ctx, waitCount, func() (bool, error) {
			for until := r.cycleCount.Load() + ownerCyclesPerRecall; r.cycleCount.Load() < until && ctx.Err() == nil; {
				sleep(ctx, 100*time.Microsecond)
			}
			return r.isZnodeCached(ctx)
		})
		return err
	})
	err = group.Wait()
	return waits, err
}

// measureWaits acquires the lock as the contender waitCount times, each time after isReady
// has returned true.
func (r *recallFixture) measureWaits(ctx context.Context, waitCount int, isReady func() (bool, error)) (waits []time.Duration, err error) {
	for len(waits) < waitCount {
		ok, err := isReady()
		if err != nil {
			return nil, err
		}
		if !ok {
			continue
		}
		wait, err := r.runTimedCycle(ctx, r.contender)
		if err != nil {
			return nil, err
		}
		waits = append(waits, wait)
	}
	return waits, nil
}

func (r *recallFixture) isZnodeCached(ctx context.Context) (bool, error) {
	queue, err := r.contender.Contenders(ctx)
	return len(queue) > 0 && queue[0].Cached, err
}

func (r *recallFixture) runTimedCycle(ctx context.Context, l *rxlock.Lock) (wait time.Duration, err error) {
	startTime := time.Now()
	err = l.Do(ctx, func(context.Context, *rxlock.Hold) error {
		defer r.detector.leave(0, 0, false)
		isCompatible := r.detector.enter(0, 0, false)
		if !isCompatible {
			return errOverlap
		}
		wait = time.Since(startTime)
		return nil
	})
	return wait, err
}

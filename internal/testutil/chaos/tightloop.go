//go:build unix

package main

import (
	"context"
	"errors"
	"slices"

	"github.com/rxlock/rxlock"
)

const (
	// tightLoopNodeCount is how many znodes a tight loop uses. Once the first has used up its tokens,
	// each later one can have a reserve, so the last one is left idle with its reserve.
	tightLoopNodeCount = 5
	// A loop holds the mutex at loopGuardPath until it reaches znode number guardedNodeCount. On a slow
	// machine, other loops would otherwise recall every znode before its tokens are used up.
	guardedNodeCount = tightLoopNodeCount - 1
	loopGuardPath    = "/chaos/loop-guard"
)

// runTightLoop acquires and releases the lock until it has used tightLoopNodeCount znodes, or an
// attempt fails. It returns the events, since an RPC for each would be too slow for a reserve.
func (w *worker) runTightLoop() (events []LockEvent) {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	guard, err := w.client.Mutex(loopGuardPath).TryLock(ctx)
	if err != nil {
		return []LockEvent{w.newEndEvent(err)}
	}
	defer guard.Unlock()
	var reserves []string
	for nodeCount := 0; nodeCount < tightLoopNodeCount; {
		hold, err := w.lock.Lock(ctx)
		if err != nil {
			return append(events, w.newEndEvent(err))
		}
		if hold.Node() != w.node {
			w.node = hold.Node()
			nodeCount++
		}
		if nodeCount == guardedNodeCount {
			guard.Unlock()
		}
		granted, err := w.checkHold(hold, outcomeGranted)
		if err == nil {
			granted.IsOnReserve = slices.Contains(reserves, w.node)
			events = append(events, granted)
		}
		reserves = nil
		// Without the listing's round trip, the next request can race the create of the reserve.
		if isLastToken(hold.Token()) && w.rng.IntN(4) > 0 {
			reserves = w.listReserves(ctx, hold)
		}
		err = errors.Join(err, hold.Release(ctx))
		events = append(events, w.newEndEvent(err))
		if err != nil {
			break
		}
	}
	return events
}

// listReserves returns the names of the client's znodes other than that of hold. No request waits
// for them, since w is the client's only worker on the path.
func (w *worker) listReserves(ctx context.Context, hold *rxlock.Hold) (names []string) {
	queue, err := w.lock.Contenders(ctx)
	if ctx.Err() == nil {
		exitOnError(err)
	}
	for _, c := range queue {
		if c.Own && c.Node != hold.Node() {
			names = append(names, c.Node)
		}
	}
	return names
}

package main

import (
	"context"
	"time"

	"github.com/rxlock/rxlock"
)

// A scan is the result of one read of all locks below a root.
type scan struct {
	summaries []rxlock.QueueSummary
	startTime time.Time // zero until a read has succeeded
	isStale   bool      // the client has disconnected since
	err       error     // set on the last scan
}

// getScanDelay returns the delay that follows a scan of listedCount znodes, which took duration.
// Scans thus take at most a fifth of the time of a slow link or server, and cover at most 500
// znodes a second on a fast one.
func getScanDelay(duration time.Duration, listedCount int) time.Duration {
	return max(time.Second, 4*duration, time.Duration(listedCount)*2*time.Millisecond)
}

// startScanner reads the locks at or below root repeatedly, until ctx ends or a read fails. After a
// disconnect it yields the last scan again as stale, and after a reconnect it reads at once.
func startScanner(ctx context.Context, client *rxlock.Client, root string) <-chan scan {
	scans := make(chan scan)
	go func() {
		var latest scan
		for ctx.Err() == nil && latest.err == nil {
			latest.err = client.Ready(ctx)
			if latest.err == nil {
				latest = scanWhileConnected(ctx, client, root, latest, scans)
			}
			latest.isStale = true
			sendScan(ctx, scans, latest)
		}
	}()
	return scans
}

// scanWhileConnected sends scans until ctx ends, client disconnects or a read fails. It returns the
// last, which is latest if there was none.
func scanWhileConnected(ctx context.Context, client *rxlock.Client, root string, latest scan, scans chan<- scan) scan {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go watchConnectionState(ctx, client, func(bool) { cancel() })
	for {
		startTime := time.Now()
		tree, err := readRankedSummaries(ctx, client, root)
		if ctx.Err() != nil {
			return latest
		}
		if err != nil {
			return scan{err: err}
		}
		latest = scan{summaries: tree.Queues, startTime: startTime}
		delay := time.After(getScanDelay(time.Since(startTime), tree.ListedCount))
		sendScan(ctx, scans, latest)
		select {
		case <-delay:
		case <-ctx.Done():
			return latest
		}
	}
}

func sendScan(ctx context.Context, scans chan<- scan, value scan) {
	select {
	case scans <- value:
	case <-ctx.Done():
	}
}

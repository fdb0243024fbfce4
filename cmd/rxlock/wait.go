package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/cmd/rxlock/internal/job"
)

// withSignalCancel returns a context that the first value from signals cancels. stop leaves
// later signals in the channel. It returns an exitError with the signal's exit code, or nil
// if there was no signal.
func withSignalCancel(ctx context.Context, signals <-chan os.Signal) (_ context.Context, stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	outcome := make(chan error, 1)
	go func() {
		defer close(outcome)
		select {
		case sig := <-signals:
			outcome <- &exitError{code: job.GetSignalExitCode(sig.(syscall.Signal))}
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, func() error {
		cancel()
		return <-outcome
	}
}

// startQueueReporter prints the holder of lock and this client's queue position after each
// change, until stop is called. It writes plain lines and never moves the cursor, so it has
// no terminal state to restore and cannot erase another job's output.
func startQueueReporter(ctx context.Context, client *rxlock.Client, lock *rxlock.Lock) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { watchConnectionState(ctx, client, printConnectionState) })
	tasks.Go(func() {
		lastStatus := ""
		for contenders := range lock.WatchContenders(ctx) {
			if status := formatQueueStatus(contenders); status != "" && status != lastStatus {
				printMessage("waiting for %s: %s", lock.Path(), status)
				lastStatus = status
			}
		}
	})
	return func() {
		cancel()
		tasks.Wait()
	}
}

// formatQueueStatus returns the holders and this client's position among the waiters, or ""
// if it is not a waiter.
func formatQueueStatus(contenders []rxlock.Contender) string {
	position := 0
	for _, c := range contenders {
		if c.Held {
			continue
		}
		position++
		if c.Own {
			return fmt.Sprintf("held by %s; position %d in the queue", formatHolders(contenders), position)
		}
	}
	return ""
}

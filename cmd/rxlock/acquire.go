package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/cmd/rxlock/internal/job"
)

// newLock returns the lock that the flags describe.
func (r *runOptions) newLock(client *rxlock.Client) *rxlock.Lock {
	opts := []rxlock.LockOption{rxlock.WithReentry()}
	if r.minInterval > 0 {
		opts = append(opts, rxlock.WithMinInterval(time.Duration(r.minInterval)))
	}
	if r.maxHold > 0 {
		// The job gets TERM at maxHold, and needs the lease until KILL. So this timeout is later,
		// and only releases the lock of a job that KILL does not terminate.
		opts = append(opts, rxlock.WithMaxHold(time.Duration(r.maxHold)+job.MaxKillAfter(client.Stats().SessionTimeout)))
	}
	if r.nodeData != "" {
		opts = append(opts, rxlock.WithNodeData(r.nodeData))
	}
	if r.dialect.isSet {
		opts = append(opts, rxlock.WithDialect(r.dialect.Dialect))
	}
	switch {
	case r.isShared:
		return client.ReadLock(r.path, opts...)
	case r.permitCount > 0:
		return client.Semaphore(r.path, r.permitCount, append(opts, rxlock.WithWeight(r.weight))...)
	default:
		return client.Mutex(r.path, opts...)
	}
}

// connectAndAcquire connects and acquires the lock. If the returned client is not nil, the
// caller must close it, also after an error.
func (r *runOptions) connectAndAcquire(ctx context.Context, conn *connectionFlags) (*rxlock.Client, *rxlock.Hold, error) {
	deadline := time.Now().Add(time.Duration(r.waitTimeout))
	connectTimeout := conn.getConnectTimeout()
	if r.hasWaitTimeout {
		connectTimeout = min(connectTimeout, max(time.Duration(r.waitTimeout), conn.getMinResponseTimeout()))
	}
	client, err := conn.connect(ctx, connectTimeout)
	if err != nil {
		return nil, nil, err
	}
	if err := r.checkKillAfter(client.Stats().SessionTimeout, "the server grants only"); err != nil {
		return client, nil, err
	}
	hold, err := r.acquireHold(ctx, client, deadline, conn)
	if errors.Is(err, rxlock.ErrBusy) {
		err = r.newBusyError(ctx, client, err, conn.getMinResponseTimeout())
	}
	return client, hold, err
}

// acquireHold acquires the lock. If hasWaitTimeout is set, it waits only until deadline, and
// not at all if waitTimeout is 0.
func (r *runOptions) acquireHold(ctx context.Context, client *rxlock.Client, deadline time.Time, conn *connectionFlags) (*rxlock.Hold, error) {
	requestCtx := ctx
	if r.hasWaitTimeout {
		var cancel context.CancelFunc
		requestCtx, cancel = context.WithTimeout(ctx, max(time.Until(deadline), conn.getMinResponseTimeout()))
		defer cancel()
	}
	isNested, err := isHeldByEnclosingRun(requestCtx, r.newLock(client))
	if err != nil {
		return nil, mapTimeoutError(err)
	}
	if !isNested && !r.hasWaitTimeout {
		return r.waitForLock(ctx, client)
	}

	// TryLock distinguishes a busy lock from a slow server, however short waitTimeout is. It
	// also grants a reader that is nested in another reader.
	hold, err := r.newLock(client).TryLock(requestCtx)
	switch {
	case !errors.Is(err, rxlock.ErrBusy), errors.Is(err, rxlock.ErrTooSoon):
		return hold, mapTimeoutError(err)
	case isNested:
		return nil, newNestedRunError(r.path)
	case r.waitTimeout == 0:
		return nil, err
	}
	return r.waitForLockUntil(ctx, client, deadline)
}

// mapTimeoutError replaces context.DeadlineExceeded with an error for the user.
func mapTimeoutError(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return &exitError{exitUnreachable, errors.New("timed out waiting for a response from ZooKeeper")}
	}
	return err
}

func (r *runOptions) waitForLockUntil(ctx context.Context, client *rxlock.Client, deadline time.Time) (*rxlock.Hold, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	hold, err := r.waitForLock(ctx, client)
	switch {
	case !errors.Is(err, context.DeadlineExceeded):
		return hold, err
	case client.Stats().Connected:
		return nil, rxlock.ErrBusy
	default:
		return nil, &exitError{exitUnreachable, errors.New("disconnected from ZooKeeper when --wait expired")}
	}
}

func (r *runOptions) waitForLock(ctx context.Context, client *rxlock.Client) (*rxlock.Hold, error) {
	lock := r.newLock(client)
	if r.shouldPrintStatus() {
		defer startQueueReporter(ctx, client, lock)()
	}
	return lock.Lock(ctx)
}

// shouldPrintStatus reports whether to print the status of a busy lock. By default rxlock is
// silent, as flock is, so that cron sends no mail.
func (r *runOptions) shouldPrintStatus() bool {
	return r.isVerbose || isTerminal(os.Stderr)
}

// newBusyError returns the exitError for a cause that matches ErrBusy: the lock is held, or
// --min-interval has not elapsed.
func (r *runOptions) newBusyError(ctx context.Context, client *rxlock.Client, cause error, responseTimeout time.Duration) error {
	if !r.shouldPrintStatus() {
		return &exitError{code: int(r.conflictExitCode)}
	}
	if errors.Is(cause, rxlock.ErrTooSoon) {
		return &exitError{int(r.conflictExitCode), cause}
	}
	ctx, cancel := context.WithTimeout(ctx, responseTimeout)
	defer cancel()
	contenders, _ := r.newLock(client).Contenders(ctx) // without the list, the message only omits the holder
	// The deletion of this client's znode may still be in flight.
	contenders = slices.DeleteFunc(contenders, func(c rxlock.Contender) bool { return c.Own })
	if holderNames := formatHolders(contenders); holderNames != "" {
		return &exitError{int(r.conflictExitCode), fmt.Errorf("%s is busy: held by %s", r.path, holderNames)}
	}
	return &exitError{int(r.conflictExitCode), fmt.Errorf("%s is busy", r.path)}
}

package rxcron

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/rxlock/rxlock"
)

const (
	firstElectionTimeout = 10 * time.Second
	minRetryDelay        = 100 * time.Millisecond
	maxRetryDelay        = 5 * time.Second
	jobPollInterval      = 500 * time.Millisecond

	// lossGracePeriod bounds the wait for running jobs after the mutex is lost. It is the
	// default session timeout, after which the client deletes the znode in any case.
	lossGracePeriod = 15 * time.Second
)

// ErrNotLeader means that this scheduler is not the current leader.
var ErrNotLeader = errors.New("rxcron: this scheduler is not the leader")

// An Elector is a [gocron.Elector] that is the leader while it holds a mutex. After a loss
// or an error it campaigns again, with exponential backoff from 100 ms to 5 s, until it or
// its client is closed. It is safe for concurrent use.
//
// It keeps no record of ticks. So when leadership moves between schedulers with clock skew
// or queued ticks, a tick may be skipped or run twice.
type Elector struct {
	mutex *rxlock.Lock
	jobs  jobTracker

	cancel            context.CancelFunc
	firstElectionDone chan struct{}
	endFirstElection  func() // closes firstElectionDone once
	stopped           chan struct{}

	mu       sync.Mutex
	isClosed bool
	hold     *rxlock.Hold // of the latest term, which may have ended
	lastErr  error        // nil once a later campaign has won or found another leader
	stopErr  error        // why the campaign loop returned
}

var _ gocron.Elector = (*Elector)(nil)

// NewElector returns immediately, and campaigns for the mutex at path until [Elector.Close].
func NewElector(client *rxlock.Client, path string) (*Elector, error) {
	if err := validateArguments(client, path); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	e := &Elector{
		mutex:             client.Mutex(path, rxlock.WithReentry()),
		cancel:            cancel,
		firstElectionDone: make(chan struct{}),
		stopped:           make(chan struct{}),
	}
	e.endFirstElection = sync.OnceFunc(func() { close(e.firstElectionDone) })
	go func() {
		defer close(e.stopped)
		defer e.endFirstElection()
		err := e.runCampaigns(ctx)
		e.mu.Lock()
		defer e.mu.Unlock()
		e.stopErr = err
	}()
	return e, nil
}

// runCampaigns returns when ctx is cancelled or the client is closed.
func (e *Elector) runCampaigns(ctx context.Context) error {
	retryDelay := minRetryDelay
	runTerm := func(termCtx context.Context, hold *rxlock.Hold) error {
		retryDelay = minRetryDelay
		return e.runTerm(termCtx, hold)
	}
	for {
		// TryDo distinguishes a follower from a leader whose grant is still in flight.
		err := e.mutex.TryDo(ctx, runTerm)
		if errors.Is(err, rxlock.ErrBusy) {
			e.recordResult(nil, nil)
			err = e.mutex.Do(ctx, runTerm)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if errors.Is(err, rxlock.ErrClosed) {
			return err
		}
		e.recordResult(nil, err)
		if errors.Is(err, rxlock.ErrInvalidPath) { // with the client's chroot, which never changes
			return nil
		}
		e.sleepWhileClientOpen(ctx, retryDelay)
		retryDelay = min(2*retryDelay, maxRetryDelay)
	}
}

// runTerm keeps outerHold until the term has ended and its jobs have returned. Jobs get a
// reentrant hold, so that their context is cancelled while outerHold still blocks the next
// leader.
func (e *Elector) runTerm(termCtx context.Context, outerHold *rxlock.Hold) error {
	jobHold, err := e.mutex.TryLock(termCtx)
	if err != nil {
		return err
	}
	e.recordResult(jobHold, nil)
	select {
	case <-termCtx.Done():
	case <-jobHold.Done():
	}
	jobHold.Unlock()
	e.waitForJobs(outerHold)
	return nil
}

// waitForJobs returns when no job is running, when the client has stopped, or
// lossGracePeriod after hold is lost.
func (e *Elector) waitForJobs(hold *rxlock.Hold) {
	deadline := time.Now().Add(lossGracePeriod)
	for e.jobs.hasRunningJob() {
		if err := hold.Check(); err == nil || errors.Is(err, rxlock.ErrClosed) {
			deadline = time.Now().Add(lossGracePeriod)
		}
		if time.Now().After(deadline) {
			return
		}
		if isClientOpen := e.sleepWhileClientOpen(context.Background(), jobPollInterval); !isClientOpen {
			return
		}
	}
}

// sleepWhileClientOpen waits for duration or until ctx is cancelled. If the client stops
// first, which closes its event channels, it returns false immediately.
func (e *Elector) sleepWhileClientOpen(ctx context.Context, duration time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	events := e.mutex.Events(ctx)
	for {
		if _, isOpen := <-events; !isOpen {
			return ctx.Err() != nil
		}
	}
}

// recordResult publishes the result of a campaign: hold if it won, err if it failed, and
// neither if it found another leader.
func (e *Elector) recordResult(hold *rxlock.Hold, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.hold = hold
	e.lastErr = err
	e.endFirstElection()
}

// IsLeader returns the error of [Elector.Hold]. It waits up to 10 s for the first election,
// so that a job that starts immediately is not skipped by every scheduler.
//
// A type that wraps an Elector must call IsLeader on the goroutine on which gocron called
// it, or [Elector.Close] cannot detect the job.
func (e *Elector) IsLeader(ctx context.Context) error {
	select {
	case <-e.firstElectionDone:
	case <-time.After(firstElectionTimeout):
	case <-ctx.Done():
		return ctx.Err()
	}
	// The goroutine is tracked before the hold is checked, and a term's hold ends before
	// waitForJobs starts. So each job is either refused or waited for.
	if id, isInRunJob := getCurrentJobGoroutine(); isInRunJob {
		e.jobs.trackGoroutine(id)
	}
	_, err := e.Hold()
	return err
}

// Hold returns the hold of the current term, or an error that matches [ErrNotLeader].
// If the last campaign failed or the elector has stopped, the error also matches the cause.
func (e *Elector) Hold() (*rxlock.Hold, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// Check reads the clock, so it detects a lease that expired during a process pause.
	if !e.isClosed && e.hold != nil && e.hold.Check() == nil {
		return e.hold, nil
	}
	if e.lastErr == nil && e.stopErr == nil {
		return nil, ErrNotLeader
	}
	return nil, errors.Join(ErrNotLeader, e.lastErr, e.stopErr)
}

// Close stops campaigning, refuses further ticks and ends the hold that [Elector.Hold]
// returned. If no job is running, it releases the mutex before it returns. Otherwise it
// returns immediately, and the mutex is released within about 1 s of the last job's return.
//
// Close returns the error of the last campaign if that failed, such as
// [rxlock.ErrPermission]. It may be called more than once, and from a job.
func (e *Elector) Close() error {
	e.mu.Lock()
	e.isClosed = true
	e.mu.Unlock()
	e.cancel()
	if !e.jobs.hasRunningJob() {
		<-e.stopped
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.hold != nil {
		e.hold.Unlock()
	}
	if errors.Is(e.lastErr, rxlock.ErrLost) {
		return nil
	}
	return e.lastErr
}

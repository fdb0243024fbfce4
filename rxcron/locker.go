package rxcron

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/rxlock/rxlock"
)

const (
	minAcquireTimeout = time.Second
	maxAcquireTimeout = 10 * time.Second

	minBusyRetryDelay    = 10 * time.Millisecond
	maxBusyRetryDuration = time.Second

	// timestampTolerance exceeds the 1 ms resolution of ZooKeeper's timestamps.
	timestampTolerance = 2 * time.Millisecond
)

// A Locker is a [gocron.Locker] that runs a job on one scheduler at a time, and once for
// each tick however short the run is. It is safe for concurrent use, but each scheduler
// needs its own: two that share a Locker both run the tick.
type Locker struct {
	client         *rxlock.Client
	root           string
	acquireTimeout time.Duration
	history        *callHistory
	holds          sync.Map // job name to *rxlock.Hold, or to nil during the acquisition
}

var _ gocron.Locker = (*Locker)(nil)

// NewLocker returns a locker that refuses a job while it runs on any scheduler, and
// refuses a tick that another scheduler has run. Runs on different schedulers that start
// less than minInterval apart, by ZooKeeper's clock, count as one tick. The package
// documentation has the rule for queued ticks and manual runs.
//
// Gocron does not pass the schedule to a locker, so the caller chooses minInterval. It must
// be longer than the clock skew between schedulers, or a tick runs twice, and shorter than
// the shortest gap between ticks, or one may be skipped. A third of the period suits most
// jobs. A job with another period needs its own locker: [gocron.WithDistributedJobLocker].
//
// A job's lock is the mutex at root + "/" + [rxlock.PathEscape](name), of the class
// "cron". Give each job a [gocron.WithName]: the default is its function's name, and
// jobs with the same name share one lock.
func NewLocker(client *rxlock.Client, root string, minInterval time.Duration) (*Locker, error) {
	if err := validateArguments(client, root); err != nil {
		return nil, err
	}
	if minInterval <= 0 {
		return nil, fmt.Errorf("rxcron: %w: minInterval is %v, expected a positive duration", rxlock.ErrInvalidArgument, minInterval)
	}
	return &Locker{
		client: client,
		root:   root,
		// A tick that waited for the end of an outage would run late, and perhaps twice.
		acquireTimeout: min(max(minInterval/2, minAcquireTimeout), maxAcquireTimeout),
		history:        newCallHistory(minInterval),
	}, nil
}

// Lock acquires the lock of the job with that name. If the job is running or another
// scheduler has run the tick, the error matches [rxlock.ErrBusy]. Any other error is a
// failure, which [gocron.AfterLockError] can report. Lock waits for a holder for at most 1 s.
func (l *Locker) Lock(ctx context.Context, name string) (gocron.Lock, error) {
	if ctx == nil {
		return nil, fmt.Errorf("rxcron: %w: ctx is nil", rxlock.ErrInvalidArgument)
	}
	lookbackStart := l.history.recordCall(name)
	lock, err := l.acquireLock(ctx, name, lookbackStart)
	l.history.recordReturn(name, err == nil)
	return lock, err
}

// acquireLock retries tryLock briefly while the mutex is occupied. The occupant may be a
// scheduler that is about to be refused, and the tick would then run nowhere. If it is
// granted instead, the retries end after its grant, which the next lookback thus excludes.
func (l *Locker) acquireLock(ctx context.Context, name string, lookbackStart time.Time) (gocron.Lock, error) {
	// A run that has lost its lock still excludes the next run on this locker, so Hold never
	// returns a later run's hold to it.
	if _, isRunning := l.holds.LoadOrStore(name, nil); isRunning {
		return nil, fmt.Errorf("rxcron: job %q is still running under this locker: %w", name, rxlock.ErrBusy)
	}
	deadline := time.Now().Add(min(l.history.minInterval/2, maxBusyRetryDuration))
	for retryDelay := minBusyRetryDelay; ; retryDelay *= 2 {
		lock, err := l.tryLock(ctx, name, lookbackStart)
		if err == nil {
			return lock, nil
		}
		isOccupied := errors.Is(err, rxlock.ErrBusy) && !errors.Is(err, rxlock.ErrTooSoon)
		if !isOccupied || time.Until(deadline) < retryDelay {
			l.holds.Delete(name)
			return nil, err
		}
		time.Sleep(retryDelay) // the next attempt fails if ctx has been cancelled
	}
}

// tryLock acquires the job's mutex, unless it is occupied or was granted after lookbackStart.
// The lock deletes the job's entry in l.holds when it is released.
func (l *Locker) tryLock(ctx context.Context, name string, lookbackStart time.Time) (gocron.Lock, error) {
	// WithMinInterval needs a positive duration, even immediately after this locker's grant.
	time.Sleep(2*timestampTolerance - time.Since(lookbackStart))
	// ZooKeeper's clock must not date a grant at lookbackStart later, despite 0.1% of drift.
	lookback := time.Since(lookbackStart)
	lookback -= timestampTolerance + lookback/1000
	mutex := l.client.Mutex(l.root+"/"+rxlock.PathEscape(name),
		rxlock.WithMinInterval(lookback), rxlock.WithMaxWait(l.acquireTimeout), rxlock.WithClass("cron"))

	granted := make(chan struct{})
	jobDone := make(chan struct{})
	lock := &jobLock{signalJobDone: sync.OnceFunc(func() { close(jobDone) }), released: make(chan struct{})}
	go func() {
		defer close(lock.released)
		// The work ignores ctx, which Shutdown cancels while the job is still running. As the
		// work of TryDo, the job also excludes other schedulers while its client is closing.
		lock.err = mutex.TryDo(ctx, func(_ context.Context, hold *rxlock.Hold) error {
			l.holds.Store(name, hold)
			defer l.holds.Delete(name)
			close(granted)
			<-jobDone
			return nil
		})
	}()
	select {
	case <-granted:
		return lock, nil
	case <-lock.released:
		return nil, lock.err
	}
}

// Hold returns the hold of the job with that name, for the job to call while it runs.
// It fails if the job is not running under this locker, or has lost its lock.
func (l *Locker) Hold(name string) (*rxlock.Hold, error) {
	value, _ := l.holds.Load(name)
	hold, ok := value.(*rxlock.Hold)
	if !ok {
		return nil, fmt.Errorf("rxcron: %w: job %q is not running under this locker", rxlock.ErrNotFound, name)
	}
	if err := hold.Check(); err != nil {
		return nil, err
	}
	return hold, nil
}

// A jobLock is the lock of one run.
type jobLock struct {
	signalJobDone func()
	released      chan struct{}
	err           error // set before released is closed
}

// Unlock releases the lock, and returns an error if it was lost during the run. Cancelling
// ctx ends only the wait for that result.
func (j *jobLock) Unlock(ctx context.Context) error {
	j.signalJobDone()
	select {
	case <-j.released:
		return j.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

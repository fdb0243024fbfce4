package rxcron_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/rxcron"
	"github.com/rxlock/rxlock/zktest"
)

func newLocker(t *testing.T, client *rxlock.Client) *rxcron.Locker {
	t.Helper()
	locker, err := rxcron.NewLocker(client, "/cron", minInterval)
	require.NoError(t, err)
	return locker
}

// withLocker returns the scheduler option for a locker on a new client.
func withLocker(t *testing.T, server *zktest.Server, host string, opts ...rxlock.Option) gocron.SchedulerOption {
	t.Helper()
	return gocron.WithDistributedLocker(newLocker(t, connectClient(t, server, host, opts...)))
}

func TestLockerRunsShortJobOncePerTick(t *testing.T) {
	for _, clockSkew := range []time.Duration{100 * time.Millisecond, 12 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			server := zktest.Start(t)
			var runs runLog
			for _, host := range hosts {
				runs.startScheduler(t, host, withLocker(t, server, host))
				time.Sleep(clockSkew)
			}
			require.Equal(t, []string{"a", "a", "a"}, runs.collectAfter(3*period))
			server.Partition("a")
			require.Equal(t, []string{"b", "b"}, runs.collectAfter(2*period))
		})
	}
}

func TestEachJobNameHasSeparateLock(t *testing.T) {
	client := connectClient(t, zktest.Start(t), "a")
	locker := newLocker(t, client)
	otherLocker := newLocker(t, client)
	for _, name := range []string{"", "..", "a", "a/b", "a%last-grant", "example.com/x.(*T).Run-fm", "\xff🔒", strings.Repeat("x", 2000)} {
		lock, err := locker.Lock(t.Context(), name)
		require.NoError(t, err, "%q", name)
		require.NoError(t, lock.Unlock(t.Context()))
		_, err = otherLocker.Lock(t.Context(), name)
		require.ErrorIs(t, err, rxlock.ErrTooSoon)
	}
}

func TestRunningJobKeepsLockDuringClientClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		client := connectClient(t, server, "a")
		otherLocker := newLocker(t, connectClient(t, server, "b"))
		ctx, cancel := context.WithCancel(t.Context())
		lock, err := newLocker(t, client).Lock(ctx, "report")
		require.NoError(t, err)
		time.Sleep(period)
		cancel()
		go client.Close()
		time.Sleep(time.Second)
		_, err = otherLocker.Lock(t.Context(), "report")
		require.ErrorIs(t, err, rxlock.ErrBusy)

		require.ErrorIs(t, lock.Unlock(t.Context()), rxlock.ErrClosed)
		time.Sleep(time.Second)
		lock, err = otherLocker.Lock(t.Context(), "report")
		require.NoError(t, err)
		require.NoError(t, lock.Unlock(t.Context()))
	})
}

func TestHoldReportsLostLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		locker := newLocker(t, connectClient(t, server, "a"))
		lock, err := locker.Lock(t.Context(), "report")
		require.NoError(t, err)
		hold, err := locker.Hold("report")
		require.NoError(t, err)

		server.Expire("a")
		time.Sleep(period)
		require.ErrorIs(t, context.Cause(hold.Context()), rxlock.ErrLost)
		_, err = locker.Lock(t.Context(), "report")
		require.ErrorIs(t, err, rxlock.ErrBusy, "the job is still running")
		_, err = locker.Hold("report")
		require.ErrorIs(t, err, rxlock.ErrLost)
		require.ErrorIs(t, lock.Unlock(t.Context()), rxlock.ErrLost)
		_, err = locker.Hold("report")
		require.ErrorIs(t, err, rxlock.ErrNotFound)
	})
}

func TestLockTimesOutDuringOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		locker := newLocker(t, connectClient(t, server, "a"))
		time.AfterFunc(minInterval, server.Partition("a"))
		_, err := locker.Lock(t.Context(), "report")
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestJobKeepsLockAfterShutdownTimeout(t *testing.T) {
	runForEachDispatchMode(t, func(t *testing.T, option gocron.SchedulerOption) {
		server := zktest.Start(t)
		scheduler, _ := new(runLog).startScheduler(t, "a", option, withLocker(t, server, "a"))
		finishJob := startBlockedJob(t, scheduler)
		require.ErrorIs(t, scheduler.Shutdown(), gocron.ErrStopJobsTimedOut)
		time.Sleep(period)
		otherLocker := newLocker(t, connectClient(t, server, "b"))
		_, err := otherLocker.Lock(t.Context(), "blocked")
		require.ErrorIs(t, err, rxlock.ErrBusy)

		finishJob()
		time.Sleep(time.Second)
		lock, err := otherLocker.Lock(t.Context(), "blocked")
		require.NoError(t, err)
		require.NoError(t, lock.Unlock(t.Context()))
	})
}

func TestUnlockReleasesWithCancelledContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := connectClient(t, zktest.Start(t), "a")
		ctx, cancel := context.WithCancel(t.Context())
		lock, err := newLocker(t, client).Lock(ctx, "report")
		require.NoError(t, err)
		cancel()
		_ = lock.Unlock(ctx)
		synctest.Wait()
		contenders, err := client.Mutex("/cron/report").Contenders(t.Context())
		require.NoError(t, err)
		require.Empty(t, contenders)
	})
}

func ignorePanic[JobID any](JobID, string, any) {}

func skipRun[JobID any](JobID, string) error { return errors.New("skipped") }

func TestPanicAndSkipReleaseLock(t *testing.T) {
	listeners := map[string]gocron.EventListener{
		"panic": gocron.AfterJobRunsWithPanic(ignorePanic),
		"skip":  gocron.BeforeJobRunsSkipIfBeforeFuncErrors(skipRun),
	}
	for name, listener := range listeners {
		synctest.Test(t, func(t *testing.T) {
			server := zktest.Start(t)
			scheduler, _ := new(runLog).startScheduler(t, "a", withLocker(t, server, "a"))
			addOneTimeJob(t, scheduler, name, time.Second, func() { panic("job failed") }, gocron.WithEventListeners(listener))
			time.Sleep(2 * time.Second)
			_, err := newLocker(t, connectClient(t, server, "b")).Lock(t.Context(), name)
			require.ErrorIs(t, err, rxlock.ErrTooSoon, "the lock is free and the tick is recorded")
		})
	}
}

// Earlier releases acquire this mutex with WithMinInterval(minInterval).
func TestLockerSharesPathAndRecordWithPlainMutex(t *testing.T) {
	runForEachDispatchMode(t, func(t *testing.T, option gocron.SchedulerOption) {
		server := zktest.Start(t)
		var runs runLog
		runs.startScheduler(t, "a", option, withLocker(t, server, "a"))
		mutex := connectClient(t, server, "b").Mutex("/cron/report", rxlock.WithMinInterval(minInterval))
		require.Equal(t, []string{"a"}, runs.collectAfter(period+time.Second))
		_, err := mutex.TryLock(t.Context())
		require.ErrorIs(t, err, rxlock.ErrTooSoon)

		time.Sleep(period - 2*time.Second)
		hold, err := mutex.TryLock(t.Context())
		require.NoError(t, err)
		require.NoError(t, hold.Release(t.Context()))
		require.Empty(t, runs.collectAfter(2*time.Second))
		require.Equal(t, []string{"a"}, runs.collectAfter(period))
	})
}

package rxcron_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/rxcron"
	"github.com/rxlock/rxlock/zktest"
)

// The tests run in synctest bubbles, where a sleep advances a fake clock.
const (
	period      = time.Minute
	minInterval = 50 * time.Second
)

// withLongSession reduces the heartbeats, which are most of the cost of a simulated minute.
var withLongSession = rxlock.WithSessionTimeout(40 * time.Second)

var hosts = []string{"a", "b", "c"}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connectClient(t *testing.T, server *zktest.Server, host string, opts ...rxlock.Option) *rxlock.Client {
	t.Helper()
	client, err := rxlock.Connect(t.Context(), server.Addr(), append(opts, rxlock.WithDialer(server.Dial), rxlock.WithIdentity(host))...)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

// A runLog records the host of each run of a job, in order.
type runLog struct {
	mu    sync.Mutex
	hosts []string
}

func (l *runLog) recordRun(host string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hosts = append(l.hosts, host)
}

// collectAfter sleeps for duration, and returns the runs since the previous call.
func (l *runLog) collectAfter(duration time.Duration) []string {
	time.Sleep(duration)
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	runs := slices.Clone(l.hosts)
	l.hosts = nil
	return runs
}

// An advancingClock is past a timer's deadline when that timer fires, as a real clock is. The clock
// of a bubble is equal to it, and gocron then dispatches the tick again if its run has started
// before the next tick was scheduled.
type advancingClock struct{ clockwork.Clock }

func (c advancingClock) Now() time.Time { return c.Clock.Now().Add(time.Nanosecond) }

func (c advancingClock) AfterFunc(delay time.Duration, f func()) clockwork.Timer {
	return c.Clock.AfterFunc(delay+time.Nanosecond, f)
}

// startScheduler starts a scheduler with the short job "report", whose first tick is one
// period from now.
func (l *runLog) startScheduler(t *testing.T, host string, opts ...gocron.SchedulerOption) (gocron.Scheduler, gocron.Job) {
	t.Helper()
	scheduler, err := gocron.NewScheduler(append(opts, gocron.WithClock(advancingClock{clockwork.NewRealClock()}))...)
	require.NoError(t, err)
	job, err := scheduler.NewJob(gocron.DurationJob(period), gocron.NewTask(l.recordRun, host), gocron.WithName("report"),
		gocron.WithStartAt(gocron.WithStartDateTime(time.Now().Add(period))))
	require.NoError(t, err)
	scheduler.Start()
	t.Cleanup(func() { require.NoError(t, scheduler.Shutdown()) })
	return scheduler, job
}

// addOneTimeJob adds a job that runs task once, after delay.
func addOneTimeJob(t *testing.T, scheduler gocron.Scheduler, name string, delay time.Duration, task func(), opts ...gocron.JobOption) {
	t.Helper()
	definition := gocron.OneTimeJob(gocron.OneTimeJobStartDateTime(time.Now().Add(delay)))
	_, err := scheduler.NewJob(definition, gocron.NewTask(task), append(opts, gocron.WithName(name))...)
	require.NoError(t, err)
}

func newSleepTask(duration time.Duration) func() {
	return func() { time.Sleep(duration) }
}

// dispatchOptions has an option for each way in which gocron dispatches a job.
var dispatchOptions = map[string]gocron.SchedulerOption{
	"default":              gocron.WithGlobalJobOptions(),
	"limit wait":           gocron.WithLimitConcurrentJobs(1, gocron.LimitModeWait),
	"limit reschedule":     gocron.WithLimitConcurrentJobs(1, gocron.LimitModeReschedule),
	"singleton wait":       gocron.WithGlobalJobOptions(gocron.WithSingletonMode(gocron.LimitModeWait)),
	"singleton reschedule": gocron.WithGlobalJobOptions(gocron.WithSingletonMode(gocron.LimitModeReschedule)),
}

// runForEachDispatchMode runs test in a synctest bubble for each of dispatchOptions.
func runForEachDispatchMode(t *testing.T, test func(*testing.T, gocron.SchedulerOption)) {
	for name, option := range dispatchOptions {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, option) })
		})
	}
}

func TestConstructorsRejectInvalidArguments(t *testing.T) {
	client := connectClient(t, zktest.Start(t), "a")
	_, err := rxcron.NewLocker(nil, "/cron", minInterval)
	require.ErrorIs(t, err, rxlock.ErrInvalidArgument)
	_, err = rxcron.NewLocker(client, "/cron", 0)
	require.ErrorIs(t, err, rxlock.ErrInvalidArgument)
	_, err = rxcron.NewLocker(client, "cron", minInterval)
	require.ErrorIs(t, err, rxlock.ErrInvalidPath)
	_, err = rxcron.NewElector(client, "")
	require.ErrorIs(t, err, rxlock.ErrInvalidPath)
}

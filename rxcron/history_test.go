package rxcron_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/rxcron"
	"github.com/rxlock/rxlock/zktest"
)

var withWaitLimit = gocron.WithLimitConcurrentJobs(1, gocron.LimitModeWait)

func TestQueuedTickDoesNotRunTwice(t *testing.T) {
	type blocker struct{ delay, duration time.Duration }
	// In each case b's last queued tick reaches Lock 55 s after a ran it.
	testCases := map[string]struct {
		blockers      []blocker
		disableLocker bool
	}{
		"first tick":                     {blockers: []blocker{{30 * time.Second, 85 * time.Second}}},
		"later tick":                     {blockers: []blocker{{90 * time.Second, 85 * time.Second}}},
		"three ticks":                    {blockers: []blocker{{30 * time.Second, 205 * time.Second}}},
		"job between two ticks":          {blockers: []blocker{{30 * time.Second, 92 * time.Second}, {90 * time.Second, 53 * time.Second}}},
		"first tick, disabled locker":    {blockers: []blocker{{30 * time.Second, 85 * time.Second}}, disableLocker: true},
		"several ticks, disabled locker": {blockers: []blocker{{90 * time.Second, 145 * time.Second}}, disableLocker: true},
	}
	for name, testCase := range testCases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := zktest.Start(t)
				var runs runLog
				schedulerA, _ := runs.startScheduler(t, "a", withWaitLimit, withLocker(t, server, "a"))
				time.Sleep(100 * time.Millisecond)
				schedulerB, _ := runs.startScheduler(t, "b", withWaitLimit, withLocker(t, server, "b"))
				for index, blocker := range testCase.blockers {
					addOneTimeJob(t, schedulerB, fmt.Sprint("blocker", index), blocker.delay, newSleepTask(blocker.duration),
						gocron.WithDisabledDistributedJobLocker(testCase.disableLocker))
				}
				require.Equal(t, slices.Repeat([]string{"a"}, 5), runs.collectAfter(5*period+time.Second))
				require.NoError(t, schedulerA.Shutdown())
				require.Equal(t, []string{"b", "b"}, runs.collectAfter(2*period))
			})
		})
	}
}

// The seeds are fixed, since about 1 in 60 produces a backlog that stays over one period
// deep, which the package documentation lists as undecidable.
func TestRandomBacklogsNeverRunMoreThanOncePerTick(t *testing.T) {
	const tickCount = 12
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			server := zktest.Start(t)
			var runs runLog
			for _, host := range hosts {
				locker, err := rxcron.NewLocker(connectClient(t, server, host, withLongSession), "/cron", []time.Duration{minInterval, period / 6}[seed%2])
				require.NoError(t, err)
				scheduler, _ := runs.startScheduler(t, host, withWaitLimit, gocron.WithDistributedLocker(locker))
				for index := range 3 {
					delay := time.Duration(1+random.IntN(300)) * time.Second
					duration := time.Duration(random.IntN(130)) * time.Second
					addOneTimeJob(t, scheduler, fmt.Sprint(host, index), delay, newSleepTask(duration))
				}
				time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
			}
			runCount := 0
			for tickIndex := range tickCount {
				runCount += len(runs.collectAfter(period))
				require.LessOrEqual(t, runCount, tickIndex+1, "seed %d", seed)
			}
			require.Len(t, runs.collectAfter(period), 1, "seed %d: a tick after the backlogs", seed)
		})
	}
}

func TestSingleSchedulerRunsEveryQueuedTick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs runLog
		scheduler, job := runs.startScheduler(t, "a", withWaitLimit, withLocker(t, zktest.Start(t), "a"))
		addOneTimeJob(t, scheduler, "blocker", period/2, newSleepTask(3*period))
		require.Len(t, runs.collectAfter(4*period+time.Second), 4)

		_, err := scheduler.Update(job.ID(), gocron.DurationJob(period), gocron.NewTask(runs.recordRun, "a"), gocron.WithName("report"))
		require.NoError(t, err)
		require.Len(t, runs.collectAfter(period+time.Second), 1, "the first tick with a new job context")
	})
}

func TestSingletonQueueAfterLostLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		var runs runLog
		scheduler, job := runs.startScheduler(t, "a", withLocker(t, server, "a"))
		_, err := scheduler.Update(job.ID(), gocron.DurationJob(period), gocron.NewTask(func() {
			runs.recordRun("a")
			time.Sleep(175 * time.Second)
		}), gocron.WithName("report"), gocron.WithSingletonMode(gocron.LimitModeWait))
		require.NoError(t, err)
		time.Sleep(100 * time.Millisecond)
		runs.startScheduler(t, "b", withLocker(t, server, "b"))
		require.Equal(t, []string{"a"}, runs.collectAfter(period+time.Second))
		server.Expire("a")
		require.Equal(t, []string{"b", "b"}, runs.collectAfter(177*time.Second))
	})
}

func TestSteadyBacklogDoesNotRunTickTwice(t *testing.T) {
	const tickCount = 10
	for _, delay := range []time.Duration{55 * time.Second, 59 * time.Second, period + 55*time.Second} {
		synctest.Test(t, func(t *testing.T) {
			server := zktest.Start(t)
			var runs runLog
			runs.startScheduler(t, "a", withWaitLimit, withLocker(t, server, "a"))
			time.Sleep(100 * time.Millisecond)
			schedulerB, _ := runs.startScheduler(t, "b", withWaitLimit, withLocker(t, server, "b"))
			// One blocker is queued before each tick, and ends delay after that tick was due.
			for tickIndex := 1; tickIndex <= tickCount; tickIndex++ {
				dueAfter := time.Duration(tickIndex) * period
				endTime := time.Now().Add(dueAfter + delay)
				addOneTimeJob(t, schedulerB, fmt.Sprint("blocker", tickIndex), dueAfter-time.Second/2, func() { time.Sleep(time.Until(endTime)) })
			}
			require.Equal(t, slices.Repeat([]string{"a"}, tickCount+3), runs.collectAfter((tickCount+3)*period+time.Second), "delay %v", delay)
		})
	}
}

// startCronScheduler starts a scheduler whose job "report" ticks at offset after each full
// minute, and runs for runDuration.
func (l *runLog) startCronScheduler(t *testing.T, server *zktest.Server, host string, offset, runDuration time.Duration) gocron.Scheduler {
	t.Helper()
	scheduler, job := l.startScheduler(t, host, withLocker(t, server, host))
	task := gocron.NewTask(func() {
		l.recordRun(host)
		time.Sleep(runDuration)
	})
	_, err := scheduler.Update(job.ID(), gocron.CronJob(fmt.Sprintf("%d * * * * *", offset/time.Second), true), task, gocron.WithName("report"))
	require.NoError(t, err)
	return scheduler
}

func TestEachTickRunsOnceWhileSchedulersStartAndStop(t *testing.T) {
	for _, offsets := range [][]time.Duration{{0, 0, 0}, {0, 4, 9}, {9, 4, 0}, {4, 9, 0}} {
		for _, runDuration := range []time.Duration{0, 5 * time.Second} {
			synctest.Test(t, func(t *testing.T) {
				server := zktest.Start(t)
				var runs runLog
				schedulers := map[string]gocron.Scheduler{}
				time.Sleep(period / 2) // a bubble starts at a full minute
				requireOneRun := func() (host string) {
					runHosts := runs.collectAfter(period)
					require.Len(t, runHosts, 1, "offsets %v, runDuration %v", offsets, runDuration)
					return runHosts[0]
				}
				stopScheduler := func(host string) { require.NoError(t, schedulers[host].Shutdown()) }
				var lastHost string
				for index, host := range hosts {
					schedulers[host] = runs.startCronScheduler(t, server, host, offsets[index]*time.Second, runDuration)
					requireOneRun()
					lastHost = requireOneRun()
				}
				for range len(hosts) - 1 {
					stopScheduler(lastHost)
					lastHost = requireOneRun()
				}
				stopScheduler(lastHost)
				runs.startCronScheduler(t, server, "replacement", 0, runDuration)
				requireOneRun()
			})
		}
	}
}

// A tick of b that is 5 s early is indistinguishable from one that was queued for 55 s.
func TestUndecidableTickIsSkippedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		var runs runLog
		schedulerA, _ := runs.startScheduler(t, "a", withLocker(t, server, "a"))
		time.Sleep(period - 5*time.Second)
		runs.startScheduler(t, "b", withLocker(t, server, "b"))
		require.Equal(t, []string{"a", "a"}, runs.collectAfter(period+10*time.Second))
		require.NoError(t, schedulerA.Shutdown())
		require.Empty(t, runs.collectAfter(period))
		require.Equal(t, []string{"b", "b"}, runs.collectAfter(2*period))
	})
}

func TestManualRunDoesNotSuppressNextTick(t *testing.T) {
	for _, manualHost := range hosts[:2] {
		for _, delay := range []time.Duration{30 * time.Second, period + 55*time.Second} {
			runForEachDispatchMode(t, func(t *testing.T, option gocron.SchedulerOption) {
				server := zktest.Start(t)
				var runs runLog
				jobs := map[string]gocron.Job{}
				for _, host := range hosts {
					_, jobs[host] = runs.startScheduler(t, host, option, withLocker(t, server, host, withLongSession))
					time.Sleep(100 * time.Millisecond)
				}
				runs.collectAfter(delay)
				require.NoError(t, jobs[manualHost].RunNow())
				require.Equal(t, []string{manualHost}, runs.collectAfter(time.Second))
				for range 3 {
					require.Len(t, runs.collectAfter(period), 1)
				}
			})
		}
	}
}

func TestManualRunAtAnyOffsetDoesNotSuppressNextTick(t *testing.T) {
	offsets := []time.Duration{time.Millisecond, time.Second, 5 * time.Second, 20 * time.Second, minInterval, 55 * time.Second, period - time.Millisecond}
	for _, skew := range []time.Duration{0, 4 * time.Second} {
		for _, manualHost := range hosts {
			for _, offset := range offsets {
				synctest.Test(t, func(t *testing.T) {
					server := zktest.Start(t)
					var runs runLog
					jobs := map[string]gocron.Job{}
					firstTickTime := time.Now().Add(period)
					for _, host := range hosts {
						_, jobs[host] = runs.startScheduler(t, host, withLocker(t, server, host, withLongSession))
						time.Sleep(skew)
					}
					require.Len(t, runs.collectAfter(time.Until(firstTickTime.Add(offset))), 1)
					require.NoError(t, jobs[manualHost].RunNow())
					require.LessOrEqual(t, len(runs.collectAfter(period-offset-time.Nanosecond)), 1)
					for range 3 {
						require.Len(t, runs.collectAfter(period), 1, "skew %v, host %s, offset %v", skew, manualHost, offset)
					}
				})
			}
		}
	}
}

func TestLockRetriesWhileMutexIsBrieflyOccupied(t *testing.T) {
	runForEachDispatchMode(t, func(t *testing.T, option gocron.SchedulerOption) {
		server := zktest.Start(t)
		var runs runLog
		_, job := runs.startScheduler(t, "a", option, withLocker(t, server, "a"))
		require.NoError(t, job.RunNow())
		require.Equal(t, []string{"a"}, runs.collectAfter(period-100*time.Millisecond))
		hold, err := connectClient(t, server, "b").Mutex("/cron/report").Lock(t.Context())
		require.NoError(t, err)
		time.AfterFunc(200*time.Millisecond, hold.Unlock)
		require.Equal(t, []string{"a"}, runs.collectAfter(time.Second))
	})
}

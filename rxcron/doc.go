// Package rxcron coordinates several go-co-op/gocron schedulers through ZooKeeper.
// With a [Locker], each tick of a job runs on the first scheduler that acquires its lock:
//
//	locker, err := rxcron.NewLocker(client, "/cron", 20*time.Second) // for jobs that run each minute
//	if err != nil {
//		return err
//	}
//	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(locker))
//	if err != nil {
//		return err
//	}
//	scheduler.Start()
//	defer scheduler.Shutdown()
//
// With an [Elector], one scheduler runs all jobs, whatever their periods:
//
//	elector, err := rxcron.NewElector(client, "/cron-leader")
//	if err != nil {
//		return err
//	}
//	defer elector.Close()
//	scheduler, err := gocron.NewScheduler(gocron.WithDistributedElector(elector))
//	if err != nil {
//		return err
//	}
//	scheduler.Start()
//	defer scheduler.Shutdown()
//
// A tick at which ZooKeeper is unreachable may be skipped, and is not retried.
//
// # Choosing minInterval
//
// A third of the job's period is safe, such as 8 hours for a daily job. One near the period
// can skip a tick after a late run, or on the 23-hour day when daylight saving time begins.
//
// # A lost lock
//
// Gocron cannot stop a job whose lock is lost, so another scheduler may start the next
// tick concurrently. A job that must not overlap gets its hold from [Locker.Hold] or
// [Elector.Hold], runs under [rxlock.Hold.Context], and fences its writes with
// [rxlock.Hold.Token] or makes them with [rxlock.Hold.Commit].
//
// # Shutdown
//
// Gocron's Shutdown times out after 10 s by default, and leaves its jobs running. Such a job
// keeps its lock, or its scheduler's leadership, until it returns, even after
// [Elector.Close]. [rxlock.Client.Close] waits for it for up to the session timeout, and
// then ends the session, which releases every lock.
//
// Gocron does not notify an elector that a job has returned. So an Elector polls the
// process's goroutine stack traces while a term is ending, which briefly stops the world.
//
// # Queued ticks and manual runs
//
// Gocron tells a locker neither when a tick was due, nor whether a run is a
// [gocron.Job.RunNow]. So a [Locker] refuses a call if another scheduler has started the job
// within the call's lookback. The lookback is the latest gap between the Locker's calls for
// that job, or the gap before it minus minInterval if that is longer; the first gap starts at
// [NewLocker], and calls less than minInterval apart leave no gap. It is at least minInterval,
// but excludes the Locker's own last run.
//
// If the scheduler that ran a job last does not run its next tick, the others skip up to two
// ticks in these undecidable cases:
//   - Their last gaps were long: after a backlog, a dropped tick, a weekend or a late start.
//   - Their ticks precede its ticks, which looks like a steady backlog.
//   - Its last run was a manual run less than minInterval before the tick.
//
// Two more cases are undecidable:
//   - A manual run is refused if it could be a tick that another scheduler has run.
//   - A backlog that stays over one period deep, with gaps of at least minInterval, looks
//     like a schedule. A tick in it may run twice, unless minInterval is longer than those gaps.
//
// # Other gocron options
//
//   - A scheduler with an elector never calls a locker, and
//     [gocron.WithDisabledDistributedJobLocker] does not exempt a job from the elector.
//   - [gocron.BeforeJobRunsSkipIfBeforeFuncErrors] is called with the lock held, so it skips
//     the tick on all schedulers. To skip it on one, wrap the Locker and return an error
//     before calling [Locker.Lock].
//   - [gocron.WithLimitedRuns] and [gocron.WithIntervalFromCompletion] apply to each
//     scheduler separately.
package rxcron

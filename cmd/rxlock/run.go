package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/cmd/rxlock/internal/job"
	"github.com/rxlock/rxlock/internal/printable"
)

func newRunCommand(conn *connectionFlags) *cobra.Command {
	var r runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] PATH [--] COMMAND...",
		Short: "Run a command while holding a lock",
		Long: `Wait for the lock at PATH, run COMMAND, and release the lock once COMMAND and its
descendants have exited. COMMAND gets RXLOCK_PATH, and a fencing token in RXLOCK_TOKEN.
If the lock is lost or --max-hold elapses, all of them get TERM, then KILL. The flags
are those of flock(1).

Exit codes: COMMAND's own, or 128 plus its signal; 1 (or -E) busy, too soon or timed out;
64 bad usage; 65 PATH is held by an enclosing run, or in an incompatible way;
69 ZooKeeper is unreachable; 70 any other failure; 75 the lock was lost, or --max-hold
elapsed; 77 permission denied; 126 COMMAND cannot be run; 127 COMMAND was not found.`,
		Example: `  rxlock run /jobs/backup ./backup.sh
  rxlock run -w 0.3 /db/schema -- migrate --all  # wait at most 0.3 seconds
  rxlock run -s /db/schema -c 'pg_dump shop >x'  # a read lock, and a shell command
  rxlock run --max-hold 1h /jobs/etl ./etl.sh    # terminate it after an hour
  rxlock run --permits 3 /builds make            # at most three at once
  rxlock run --dialect Kazoo /jobs/sync ./sync   # share the lock with kazoo clients

  # In the crontab of every host, for a job that one of them should run each hour:
  0 * * * * rxlock run -w 1m -E 0 --min-interval 20m /cron/report ./report.sh`,
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return nil, cobra.ShellCompDirectiveDefault
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			flags := cmd.Flags()
			switch err := r.parseTrailingFlags(flags, args); {
			case flags.Changed("help"): // --help followed PATH
				return cmd.Help()
			case flags.Changed("version"):
				return printVersion()
			case err != nil:
				return err
			}
			if err := r.resolveFlags(flags); err != nil {
				return err
			}
			return classifyError(r.runCommand(cmd.Context(), conn))
		},
	}
	r.addFlags(cmd.Flags())
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("dialect", cobra.FixedCompletions(listDialectNames(), cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (r *runOptions) runCommand(ctx context.Context, conn *connectionFlags) error {
	// Report these errors before the wait, which may be long.
	if err := cmp.Or(r.checkCommand(), r.checkKillAfter(conn.getConnectTimeout(), "--session-timeout is")); err != nil {
		return err
	}
	work := job.Job{
		Args: r.command, Signals: job.CatchSignals(),
		MaxHold: time.Duration(r.maxHold), KillAfter: time.Duration(r.killAfter), LeaveRunning: r.leaveRunning,
	}

	startTime := time.Now()
	waitCtx, stop := withSignalCancel(ctx, work.Signals)
	client, hold, err := r.connectAndAcquire(waitCtx, conn)
	if client != nil {
		// Closing the session is what releases the lock.
		defer client.Close()
	}
	err = cmp.Or(stop(), err)
	var outcome job.Outcome
	if err == nil {
		if r.isVerbose {
			// flock prints the same text, also on standard output.
			fmt.Printf("rxlock: getting lock took %.6f seconds\nrxlock: executing %s\n",
				time.Since(startTime).Seconds(), printable.Escape(r.command[0]))
		}
		outcome, err = r.executeJob(work, client, hold)
	}
	if hold != nil && r.minInterval > 0 && !outcome.MayHaveStarted {
		restoreInterval(ctx, hold, work.Signals, conn.getConnectTimeout())
	}
	return r.convertOutcome(outcome, err)
}

// checkCommand returns an error if the command cannot be executed.
func (r *runOptions) checkCommand() error {
	err := job.CheckExecutable(r.command[0])
	if err != nil && r.usesShell {
		return fmt.Errorf("%w; -c runs the shell that $SHELL names", err)
	}
	return err
}

// restoreInterval releases hold so that its grant does not count for --min-interval. It waits
// until timeout or a signal, and prints a warning if it fails.
func restoreInterval(ctx context.Context, hold *rxlock.Hold, signals <-chan os.Signal, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ctx, stop := withSignalCancel(ctx, signals)
	err := hold.ReleaseUnused(ctx)
	_ = stop() // the exit code says why the job did not start
	if err != nil {
		printMessage("the job did not start, but may still count for --min-interval: %v", err)
	}
}

// executeJob runs work under hold.
func (r *runOptions) executeJob(work job.Job, client *rxlock.Client, hold *rxlock.Hold) (outcome job.Outcome, err error) {
	work.SessionTimeout = client.Stats().SessionTimeout
	work.Env = buildEnvironment(hold)
	// Do keeps the znode until the job has exited, even if the hold is lost. It is a
	// reentrant acquisition, because the wait used a context that a signal could cancel.
	err = r.newLock(client).Do(hold.Context(), func(_ context.Context, hold *rxlock.Hold) (err error) {
		outcome, err = work.Run(hold)
		return err
	})
	if err != nil {
		err = cmp.Or(hold.Check(), err) // a loss takes precedence over the command's exit code
	}
	return outcome, err
}

// convertOutcome returns the error that determines the exit code.
func (r *runOptions) convertOutcome(outcome job.Outcome, err error) error {
	switch {
	case errors.Is(err, rxlock.ErrMaxHoldExceeded) && !outcome.MayHaveStarted:
		return &exitError{exitLost, fmt.Errorf("--max-hold %v elapsed before the job could start", &r.maxHold)}
	case errors.Is(err, rxlock.ErrMaxHoldExceeded):
		return &exitError{exitLost, fmt.Errorf("the job was terminated because it held %s for longer than --max-hold %v", r.path, &r.maxHold)}
	case err != nil:
		return err
	case outcome.HasKilledLeftovers:
		return &exitError{outcome.Code, errors.New("terminated the processes that the command left running")}
	}
	return &exitError{code: outcome.Code}
}

// checkKillAfter returns an error if killAfter exceeds the maximum for the session timeout.
// source says where timeout comes from, for the message.
func (r *runOptions) checkKillAfter(timeout time.Duration, source string) error {
	maxKillAfter := job.MaxKillAfter(timeout)
	if time.Duration(r.killAfter) <= maxKillAfter {
		return nil
	}
	return &exitError{exitUsage, fmt.Errorf("--kill-after %v needs a session timeout five times as long; %s %v, which allows at most %v",
		&r.killAfter, source, timeout, maxKillAfter.Truncate(time.Millisecond))}
}

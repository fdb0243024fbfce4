//go:build unix

package job

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/rxlock/rxlock"
)

// A supervisor is the caller's side of a running job. One goroutine runs it,
// and writes no message meanwhile: a write to a terminal or a full pipe can
// block, and the job must get TERM on time.
type supervisor struct {
	Job
	*guardConnection
	hold       *rxlock.Hold
	tty        *terminal
	jobControl jobControlSignals

	// A loss is declared SessionTimeout/8 before another client can be granted. gracePeriod
	// is the first half of that, for the job to exit. The second half is for KILL to take
	// effect.
	gracePeriod time.Duration

	group                 processGroup // the command's, once it has started
	deadline              time.Time    // when the job must have exited, as last sent to the guard
	maxDeadline           time.Time    // KillAfter after MaxHold has elapsed; zero if there is no limit
	isTerminating         bool         // TERM was sent because the hold, its lease or MaxHold was ending
	hasForwardedInterrupt bool         // INT was forwarded to the job
}

// Run starts the job, and returns once it is done. If the hold ends first, Run returns an
// error with the cause, after every process of the job has exited.
func (j Job) Run(hold *rxlock.Hold) (Outcome, error) {
	s := &supervisor{Job: j, hold: hold, gracePeriod: j.SessionTimeout / 16, jobControl: catchJobControlSignals()}
	s.KillAfter = cmp.Or(j.KillAfter, s.gracePeriod)
	// While TTOU is caught, a write from the background may be retried for ever.
	defer signal.Ignore(syscall.SIGTTOU)
	s.tty = openTerminal(s.jobControl)
	defer s.tty.close()

	if j.MaxHold > 0 {
		s.maxDeadline = time.Now().Add(j.MaxHold).Add(s.KillAfter)
	}
	childSignals := notifySignals(syscall.SIGCHLD)
	if err := s.connectGuard(); err != nil {
		return Outcome{}, err
	}
	if sig, err := s.waitUntilReady(childSignals); sig != 0 || err != nil {
		_ = s.guard.Process.Kill() // it has no child yet
		s.reapGuard()
		return Outcome{Code: GetSignalExitCode(sig)}, err
	}
	s.launchCommand()
	result := s.superviseJob(childSignals)
	outcome, err := s.finishJob(result)
	outcome.MayHaveStarted = result == nil || result.HasStarted
	return outcome, err
}

// connectGuard starts the guard, and sets guardConnection.
func (s *supervisor) connectGuard() error {
	err := becomeSubreaper()
	if err == nil {
		s.guardConnection, err = startGuard(s.Env)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.E2BIG): // the guard has the command's environment
		return &StartError{s.Args[0], explainExecError(s.Args[0], err)}
	default:
		return fmt.Errorf("cannot start the job's guard: %w", getRootCause(err))
	}
}

// waitUntilReady waits until the guard can start the command. It returns the signal or the
// error that must prevent that start, if there is one.
func (s *supervisor) waitUntilReady(childSignals <-chan os.Signal) (syscall.Signal, error) {
	for isReady := false; !isReady; {
		select {
		case status := <-s.statuses:
			if !status.IsReady {
				return 0, errors.New("cannot start the job's guard: it died before the command was started")
			}
			isReady = true
		case sig := <-s.Signals:
			return sig.(syscall.Signal), nil
		case <-s.hold.Done():
			return 0, s.hold.Check()
		case <-childSignals:
			_ = s.guard.Process.Signal(syscall.SIGCONT) // in case it was stopped
		}
	}
	if err := s.hold.Check(); err != nil {
		return 0, err
	}
	s.deadline = s.computeDeadline()
	if s.getTimeUntilTerm() <= 0 {
		return 0, s.getDeadlineError()
	}
	select {
	case <-s.hold.RevokeRequested():
		return syscall.SIGTERM, nil
	default:
		return s.pollSignal(), nil
	}
}

func (s *supervisor) launchCommand() {
	service := readServiceEnvironment()
	service.closeSockets()
	s.sendControl(controlMessage{Deadline: toMonotonic(s.deadline), Launch: &launchConfig{
		Args: s.Args, Service: service, IsForeground: s.tty.isInteractive() && s.tty.prepareTransfer(),
		GracePeriod: s.gracePeriod, KillAfter: s.KillAfter, LeaveRunning: s.LeaveRunning,
	}})
}

// reapGuard waits until the guard has exited. Its messages say how it ended.
func (s *supervisor) reapGuard() {
	s.controlPipe.Close()
	_ = s.guard.Wait()
}

// superviseJob returns the guard's result, or nil if the guard died without sending one.
func (s *supervisor) superviseJob(childSignals <-chan os.Signal) *jobResult {
	lost := s.hold.Done()
	revoked := s.hold.RevokeRequested()
	var signals, jobControl <-chan os.Signal // nil until the command has started
	for {
		select {
		case <-s.extendDeadline():
		case <-lost:
			lost = nil
			s.terminateJob()
		case <-revoked:
			revoked = nil
			s.sendControl(controlMessage{CommandSignal: syscall.SIGTERM})
		case sig := <-signals:
			s.forwardSignal(sig.(syscall.Signal))
		case sig := <-jobControl:
			s.onJobControlSignal(sig.(syscall.Signal))
		case <-childSignals:
			// A stopped guard would miss its deadline.
			_ = s.guard.Process.Signal(syscall.SIGCONT)
		case status := <-s.statuses:
			switch {
			case status.StartedGroup != 0:
				s.group = status.StartedGroup
				signals = s.Signals
				jobControl = s.jobControl
			case status.StopSignal != 0:
				s.onCommandStopped(status.StopSignal)
			default:
				return status.Result
			}
		}
	}
}

// extendDeadline extends deadline with the lease, and terminates the job when no more than
// KillAfter remains. The returned channel fires when the next call is due.
func (s *supervisor) extendDeadline() <-chan time.Time {
	if s.isTerminating {
		return nil
	}
	// A hold that has ended gives the zero time, which does not extend deadline.
	if deadline := s.computeDeadline(); deadline.After(s.deadline) {
		s.deadline = deadline
		s.sendControl(controlMessage{Deadline: toMonotonic(deadline)})
	}
	remaining := s.getTimeUntilTerm()
	if remaining <= 0 {
		s.terminateJob()
		return nil
	}
	return time.After(min(remaining, s.SessionTimeout/64))
}

// computeDeadline returns when the job must have exited, given the current lease. The guard
// enforces that, so MaxHold also applies while the supervisor is stopped.
func (s *supervisor) computeDeadline() time.Time {
	deadline := s.hold.ValidUntil().Add(s.gracePeriod)
	if s.MaxHold > 0 && s.maxDeadline.Before(deadline) {
		return s.maxDeadline
	}
	return deadline
}

// getDeadlineError returns the error of a job that was terminated because of deadline.
func (s *supervisor) getDeadlineError() error {
	if s.deadline.Equal(s.maxDeadline) {
		return rxlock.ErrMaxHoldExceeded
	}
	return ErrLeaseExpiring
}

func (s *supervisor) getTimeUntilTerm() time.Duration { return time.Until(s.deadline) - s.KillAfter }

// terminateJob makes the guard send TERM and then KILL. Only the first call has an effect,
// even if the lease recovers, since TERM cannot be undone. If the supervisor was delayed,
// less than KillAfter separates the two signals, or no time at all.
func (s *supervisor) terminateJob() {
	if !s.isTerminating {
		s.isTerminating = true
		s.sendControl(controlMessage{Terminate: true, Deadline: min(toMonotonic(s.deadline), readClock().add(s.KillAfter))})
	}
}

// forwardSignal sends sig to the command only, which is responsible for its children. A
// signal that a terminal generates goes to the command's process group, as it would without
// rxlock: a shell does not act on Ctrl-C until its child has.
func (s *supervisor) forwardSignal(sig syscall.Signal) {
	s.hasForwardedInterrupt = s.hasForwardedInterrupt || sig == syscall.SIGINT
	if (sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGWINCH) && s.tty.isForeground(getOwnGroup()) {
		s.sendControl(controlMessage{GroupSignal: sig})
	} else {
		s.sendControl(controlMessage{CommandSignal: sig})
	}
}

// finishJob reaps the guard, restores the terminal and computes the outcome.
func (s *supervisor) finishJob(result *jobResult) (Outcome, error) {
	err := s.getFailure(result)
	leftovers := newTree(s.guard.Process.Pid, s.group)
	s.reapGuard()
	if err != nil {
		// The remaining processes were reparented to the supervisor: the whole job if the
		// guard was killed, or its daemons if the hold ended just as the command exited.
		killAll(leftovers)
		s.restoreTerminal(true)
		return Outcome{}, err
	}

	status := result.Status
	wasForeground := s.restoreTerminal(status.Signaled() || result.HasKilledLeftovers)
	if wasForeground && status.Signal() == syscall.SIGINT && !s.hasForwardedInterrupt {
		// Only the job received Ctrl-C. A script that runs rxlock must receive it too.
		getOwnGroup().sendSignal(syscall.SIGINT)
	}
	outcome := Outcome{Code: status.ExitStatus(), HasKilledLeftovers: result.HasKilledLeftovers}
	if status.Signaled() {
		outcome.Code = GetSignalExitCode(status.Signal())
	}
	return outcome, nil
}

// getFailure returns why the job was terminated or did not start, or nil if it ran to
// completion.
func (s *supervisor) getFailure(result *jobResult) error {
	switch err := s.hold.Check(); {
	case err != nil:
		return err
	case result == nil:
		return errors.New("the job was killed because its guard process died")
	case result.StartError != nil:
		return &StartError{s.Args[0], result.StartError}
	case s.isTerminating || result.IsExpired:
		return s.getDeadlineError()
	}
	return nil
}

// restoreTerminal reclaims the foreground, and reports whether the job had it. If wasKilled
// is set, it also restores the terminal modes, which the job had no chance to do.
func (s *supervisor) restoreTerminal(wasKilled bool) bool {
	wasForeground := s.tty.reclaimForeground(s.group) || s.tty.reclaimFromEmptyGroup()
	if wasForeground && wasKilled {
		s.tty.restoreModes()
	}
	return wasForeground
}

func killAll(t processTree) {
	for since := readClock(); t.hasLiveProcess(scopeAll); {
		t.kill(scopeAll)
		time.Sleep(getPollInterval(since))
		reapChildren(func(int, syscall.WaitStatus) {})
	}
}

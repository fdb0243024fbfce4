// Package job runs a command under a hold, and ensures that neither the command nor its
// descendants outlive the hold.
//
// On Unix two processes share the work, so that either can be killed or
// stopped:
//
//	supervisor   the caller: tracks the lease, signals and the terminal
//	└─ guard     the same executable: starts, signals, reaps and kills
//	   └─ command, and its descendants
//
// The guard kills the job when its deadline passes or the supervisor dies. The supervisor
// extends that deadline with the lease, and kills the job when the guard dies. On Linux both
// are subreapers, so every descendant remains in their process tree. On other Unix systems
// they track only the command's process group. Windows has job objects, and needs no guard.
//
// If the command's environment must contain its own pid, as under systemd, the guard starts a
// launcher: the same executable again, which sets those variables and executes the command.
package job

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// A Job is a command and its descendants. The command inherits the caller's file
// descriptors, with no pipe in between. A process can run only one job, and must call
// [ServeAsGuard] first.
type Job struct {
	Args    []string
	Env     []string
	Signals <-chan os.Signal // from [CatchSignals], to be forwarded to the command

	// SessionTimeout is the timeout that the server granted.
	SessionTimeout time.Duration
	// MaxHold is the time from the start of the job until it is terminated as after a loss.
	// Run then returns rxlock.ErrMaxHoldExceeded. Zero means no limit.
	MaxHold time.Duration
	// KillAfter is the time from TERM to KILL, up to [MaxKillAfter]. Zero
	// means SessionTimeout/16.
	KillAfter time.Duration
	// LeaveRunning ends the job when the command exits, and leaves its descendants running.
	LeaveRunning bool
}

// An Outcome describes how a job ended. If a signal prevented the start, Code is that signal's.
type Outcome struct {
	// MayHaveStarted is false only if the command was certainly never executed. Unlike the other
	// fields, it is also valid with an error.
	MayHaveStarted bool

	Code               int  // the command's exit code, as a shell reports it
	HasKilledLeftovers bool // the command left processes running, which were terminated
}

// ErrLeaseExpiring means that the job was terminated because its lease was about to expire.
// The hold itself may have survived.
var ErrLeaseExpiring = errors.New("the job was terminated because its lease was about to expire")

// MaxKillAfter returns the upper bound on [Job.KillAfter]. Just before a heartbeat, a
// healthy lease has 3/8 of sessionTimeout left, but only 3/16 if the ensemble has observers,
// which can be added while the job runs. KILL is sent 1/16 after the lease expires. So with
// 1/5, a heartbeat may be a twentieth of sessionTimeout late on any ensemble before the job
// gets TERM.
func MaxKillAfter(sessionTimeout time.Duration) time.Duration { return sessionTimeout / 5 }

// GetSignalExitCode returns the exit code that a shell reports for a process killed by sig.
func GetSignalExitCode(sig syscall.Signal) int { return 128 + int(sig) }

// A StartError means that a command cannot be started.
type StartError struct {
	Name string
	Err  error
}

// IsNotFound reports whether the command, or its interpreter, does not exist.
func (e *StartError) IsNotFound() bool {
	return errors.Is(e.Err, exec.ErrNotFound) || errors.Is(e.Err, fs.ErrNotExist)
}

func (e *StartError) Error() string {
	return fmt.Sprintf("cannot run %q: %v", e.Name, getRootCause(e.Err))
}

// getRootCause returns the innermost error in err. The wrapping errors name Go functions, which
// mean nothing to the user.
func getRootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// CatchSignals catches the signals that would terminate this process, so that they can be
// forwarded to a job.
func CatchSignals() <-chan os.Signal {
	// A message to a closed pipe must not terminate this process between the grant and the start.
	notifySignals(syscall.SIGPIPE)
	return notifySignals(forwardedSignals...)
}

// pollSignal returns a signal that is pending in j.Signals, or 0.
func (j Job) pollSignal() syscall.Signal {
	select {
	case sig := <-j.Signals:
		return sig.(syscall.Signal)
	default:
		return 0
	}
}

// notifySignals relays the given signals, except those that were ignored when the process
// started, as under nohup. The command then inherits those as ignored.
func notifySignals(signals ...os.Signal) chan os.Signal {
	caught := make(chan os.Signal, 2*len(signals))
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught
}

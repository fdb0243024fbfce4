package job

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/rxlock/rxlock"
)

// forwardedSignals are the signals that cancel a wait. A running command shares this
// process's console, which delivers them to it as well.
var forwardedSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

// ServeAsGuard returns immediately: a job object replaces the guard.
func ServeAsGuard() {}

// BuildShellArgs returns the arguments that run text in the user's shell.
func BuildShellArgs(text string) []string {
	return []string{cmp.Or(os.Getenv("COMSPEC"), "cmd.exe"), "/C", text}
}

// CheckExecutable returns a [StartError] if name does not resolve to an executable file.
func CheckExecutable(name string) error {
	if _, err := exec.LookPath(name); err != nil {
		return &StartError{name, err}
	}
	return nil
}

// Run starts the job, and returns once it is done. Windows has no TERM, so a loss or MaxHold
// kills the job immediately, and a revocation is not forwarded.
func (j Job) Run(hold *rxlock.Hold) (Outcome, error) {
	object, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return Outcome{}, fmt.Errorf("creating a job object: %w", err)
	}
	defer windows.CloseHandle(object) //nolint:errcheck // nothing to do about it
	// The handle also closes when this process is killed, which terminates the job.
	if err := setLimits(object, windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE); err != nil {
		return Outcome{}, fmt.Errorf("setting up a job object: %w", err)
	}
	if err := hold.Check(); err != nil {
		return Outcome{}, err
	}
	if sig := j.pollSignal(); sig != 0 {
		return Outcome{Code: GetSignalExitCode(sig)}, nil
	}
	child, err := j.start(object)
	if err != nil {
		return Outcome{MayHaveStarted: child != nil}, err
	}

	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = child.Wait() // ProcessState has the outcome
	}()
	var maxHoldElapsed <-chan time.Time
	if j.MaxHold > 0 {
		maxHoldElapsed = time.After(j.MaxHold)
	}
	var maxHoldErr error
	select {
	case <-exited:
	case <-hold.Done():
	case <-maxHoldElapsed:
		maxHoldErr = rxlock.ErrMaxHoldExceeded
	}
	if j.LeaveRunning && cmp.Or(hold.Check(), maxHoldErr) == nil {
		err = setLimits(object, 0)
	} else {
		err = windows.TerminateJobObject(object, 1)
	}
	<-exited
	return Outcome{MayHaveStarted: true, Code: child.ProcessState.ExitCode()}, cmp.Or(hold.Check(), err, maxHoldErr)
}

// start returns the command if it has started, also with an error.
func (j Job) start(object windows.Handle) (*exec.Cmd, error) {
	child := exec.Command(j.Args[0], j.Args[1:]...)
	child.Env = j.Env
	child.Stdin = os.Stdin
	child.Stdout = os.Stdout
	child.Stderr = os.Stderr
	if err := child.Start(); err != nil {
		return nil, &StartError{j.Args[0], err}
	}
	if err := assignToJobObject(object, child.Process); err != nil {
		_ = child.Process.Kill()
		_ = child.Wait()
		return child, fmt.Errorf("putting the command in a job object: %w", err)
	}
	return child, nil
}

func setLimits(object windows.Handle, flags uint32) error {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(object, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	return err
}

func assignToJobObject(object windows.Handle, process *os.Process) error {
	handle, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(process.Pid))
	if err != nil {
		return err
	}
	defer windows.CloseHandle(handle) //nolint:errcheck // nothing to do about it
	return windows.AssignProcessToJobObject(object, handle)
}

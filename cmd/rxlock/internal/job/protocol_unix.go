//go:build unix

package job

import (
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// guardName is the guard's process name. Neither it nor the guard's arguments contain
// rxlock's name or the command's, so that "pkill -9 -f" on either does not match the one
// process that can then clean up.
const guardName = "job-guard"

// A controlMessage is sent by the supervisor to the guard. Zero fields change nothing.
type controlMessage struct {
	Launch        *launchConfig  // set only in the first message
	Deadline      monotonicTime  // when to kill every process
	Terminate     bool           // send TERM to every process, and widen the scope to scopeAll
	CommandSignal syscall.Signal // send this to the command
	GroupSignal   syscall.Signal // send this to the command's process group
}

type launchConfig struct {
	Args         []string
	Service      serviceEnvironment
	IsForeground bool          // the command becomes the foreground group before it executes
	GracePeriod  time.Duration // from the command's exit to TERM for its leftover processes
	KillAfter    time.Duration // from that TERM to KILL
	LeaveRunning bool
}

// A statusMessage is sent by the guard to the supervisor, and has one field set.
type statusMessage struct {
	IsReady      bool // in the first message: the guard catches signals, and waits for Launch
	StartedGroup processGroup
	StopSignal   syscall.Signal
	Result       *jobResult // in the last message of a guard that was not killed
}

type jobResult struct {
	HasStarted         bool // the command was executed
	StartError         *execError
	Status             syscall.WaitStatus // the command's
	IsExpired          bool               // the deadline passed
	HasKilledLeftovers bool
}

// A monotonicTime is a reading of CLOCK_MONOTONIC, which all processes share. Unlike a
// duration, it stays correct however long a message waits in a pipe.
type monotonicTime time.Duration

func readClock() monotonicTime {
	var reading unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &reading) // this clock always exists
	return monotonicTime(reading.Nano())
}

// toMonotonic converts t. If the process is paused between the clock readings, the result is
// too early, never too late. It also checks the wall clock, which advances while the machine
// is suspended.
func toMonotonic(t time.Time) monotonicTime {
	return readClock().add(max(0, min(time.Until(t), time.Until(t.Round(0)))))
}

func (m monotonicTime) add(d time.Duration) monotonicTime { return m + monotonicTime(d) }

// hasPassed reports whether m is nonzero and not in the future.
func (m monotonicTime) hasPassed() bool { return m != 0 && m <= readClock() }

// A guardConnection is the supervisor's end of the two pipes to its guard.
type guardConnection struct {
	guard          *exec.Cmd
	controlPipe    *os.File
	controlEncoder *gob.Encoder
	statuses       <-chan statusMessage // closed when the guard has died
}

// startGuard starts a guard with the job's environment and this process's file descriptors.
func startGuard(env []string) (*guardConnection, error) {
	self, err := getExecutablePath()
	if err != nil {
		return nil, err
	}
	controlReader, controlWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer controlReader.Close()
	statusReader, statusWriter, err := os.Pipe()
	if err != nil {
		controlWriter.Close()
		return nil, err
	}
	defer statusWriter.Close()

	guard := &exec.Cmd{
		Path: self, Args: []string{guardName, makeInheritable(controlReader), makeInheritable(statusWriter)}, Env: env,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		// A signal to the supervisor's process group must not reach the guard. The guard
		// stays in the same session, so that the command can use the terminal.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := guard.Start(); err != nil {
		controlWriter.Close()
		statusReader.Close()
		return nil, err
	}
	return &guardConnection{guard, controlWriter, gob.NewEncoder(controlWriter), receiveMessages[statusMessage](statusReader)}, nil
}

// sendControl drops message if the guard has died. The closing of statuses reports that.
func (c *guardConnection) sendControl(message controlMessage) { _ = c.controlEncoder.Encode(message) }

// makeInheritable lets a child inherit file under its current descriptor number, which it
// returns. ExtraFiles would move it to 3, replacing a descriptor that the caller meant for
// the command.
func makeInheritable(file *os.File) string {
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFD, 0) // cannot fail on an open file
	return fmt.Sprint(file.Fd())
}

// openInherited opens a descriptor from makeInheritable, and sets close-on-exec so that the
// command does not inherit it.
func openInherited(number string) *os.File {
	fd, err := strconv.Atoi(number)
	if err != nil {
		return nil // every use of it fails
	}
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "pipe")
}

// receiveMessages yields the messages in pipe until its write end is closed.
func receiveMessages[T any](pipe *os.File) <-chan T {
	messages := make(chan T)
	go func() {
		defer close(messages)
		defer pipe.Close()
		for decoder := gob.NewDecoder(pipe); ; {
			var message T
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}

//go:build unix

package job

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// These are the variables of systemd.exec(5) that identify the process that systemd started.
// MAINPID and MANAGERPID identify other processes.
const (
	listenPIDVariable     = "LISTEN_PID"
	listenPIDFDIDVariable = "LISTEN_PIDFDID"
	watchdogPIDVariable   = "WATCHDOG_PID"
	execPIDVariable       = "SYSTEMD_EXEC_PID"
)

// firstSocket is the first descriptor of socket activation; see sd_listen_fds(3).
const firstSocket = 3

// A serviceEnvironment is what a service manager has addressed to the supervisor, and meant for
// the command.
type serviceEnvironment struct {
	PIDVariables []string // the names of those that identify the supervisor
	SocketCount  int      // of the descriptors from firstSocket
}

// readServiceEnvironment ignores a variable that identifies another process, such as the cron
// daemon from which this one inherited it.
func readServiceEnvironment() (service serviceEnvironment) {
	for _, name := range []string{watchdogPIDVariable, execPIDVariable} {
		if containsOwnPID(name) {
			service.PIDVariables = append(service.PIDVariables, name)
		}
	}
	if !containsOwnPID(listenPIDVariable) {
		return service
	}
	if id := os.Getenv(listenPIDFDIDVariable); id != "" {
		if ownID := readPIDFDID(); ownID != "" && ownID != id {
			return service // an earlier process had this pid
		}
		service.PIDVariables = append(service.PIDVariables, listenPIDFDIDVariable)
	}
	service.PIDVariables = append(service.PIDVariables, listenPIDVariable)
	service.SocketCount, _ = strconv.Atoi(os.Getenv("LISTEN_FDS")) // the command reports a bad count
	return service
}

func containsOwnPID(variable string) bool {
	pid, err := strconv.Atoi(os.Getenv(variable))
	return err == nil && pid == os.Getpid()
}

// setPIDVariable makes the variable called name identify this process. It unsets
// LISTEN_PIDFDID, which is optional, if the value is unknown.
func setPIDVariable(name string) error {
	if name != listenPIDFDIDVariable {
		return os.Setenv(name, strconv.Itoa(os.Getpid()))
	}
	if id := readPIDFDID(); id != "" {
		return os.Setenv(name, id)
	}
	return os.Unsetenv(name)
}

// closeSockets closes this process's copies of the sockets, once its child has inherited them.
// A peer then sees a socket close when the command closes it.
func (s serviceEnvironment) closeSockets() {
	for index := range s.SocketCount {
		// If SocketCount is too high, the next descriptor may be this process's own. Those are
		// close-on-exec, and inherited ones are not.
		flags, err := unix.FcntlInt(uintptr(firstSocket+index), unix.F_GETFD, 0)
		if err != nil || flags&unix.FD_CLOEXEC != 0 {
			return
		}
		_ = unix.Close(firstSocket + index) // the descriptor is released even after an error
	}
}

//go:build unix

package job

import (
	"os"
	"syscall"
	"time"
)

// forwardedSignals are the signals whose default action terminates a process. The
// synchronous ones, such as SEGV, are relayed only if another process sends them. PIPE is
// omitted because the ZooKeeper connection raises it, and PROF because the Go runtime
// reserves it.
var forwardedSignals = append([]os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
	syscall.SIGALRM, syscall.SIGVTALRM, syscall.SIGXCPU, syscall.SIGXFSZ, syscall.SIGABRT,
	syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL, syscall.SIGSEGV, syscall.SIGSYS, syscall.SIGTRAP,
}, listSystemSignals()...)

// A processScope selects a subset of a job's processes.
type processScope int

const (
	scopeCommandGroup processScope = iota // those in the command's process group
	scopeSession                          // all but the daemons, which have started another session
	scopeAll
)

// A processGroup is a process group id. The command is the leader of its group.
type processGroup int

func getOwnGroup() processGroup { return processGroup(syscall.Getpgrp()) }

// sendSignal sends sig to g. It ignores errors, which mean that g has no process that this
// one may signal.
func (g processGroup) sendSignal(sig syscall.Signal) {
	switch {
	case g == getOwnGroup():
		_ = syscall.Kill(0, sig)
	case g > 1: // to kill(2), 0 means the caller's group and -1 every process
		_ = syscall.Kill(-int(g), sig)
	}
}

func (g processGroup) isEmpty() bool { return getErrno(syscall.Kill(-int(g), 0)) == syscall.ESRCH }

// reapChildren calls onStatus for every child that has stopped or exited.
func reapChildren(onStatus func(pid int, status syscall.WaitStatus)) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		if err != nil || pid == 0 {
			return
		}
		onStatus(pid, status)
	}
}

// getPollInterval returns the delay between two checks of a job that began to terminate at
// since. The delay grows, because a process of another user may run for hours.
func getPollInterval(since monotonicTime) time.Duration {
	return min(max(time.Duration(readClock()-since)/16, 10*time.Millisecond), time.Second)
}

//go:build unix

package job

import (
	"cmp"
	"encoding/gob"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// ServeAsGuard runs the guard or its launcher and exits, if this process was started as one.
// Otherwise it returns immediately.
func ServeAsGuard() {
	switch {
	case len(os.Args) == 3 && os.Args[0] == guardName:
		runGuard()
		os.Exit(0)
	case isLauncher():
		runLauncher()
		os.Exit(1)
	}
}

func runGuard() {
	// The parent-death signal is tied to the thread that starts the command, not to the
	// process.
	runtime.LockOSThread()
	// A service manager signals every process, so the command receives its own signal. These
	// are caught rather than ignored, since the command would inherit SIG_IGN.
	notifySignals(forwardedSignals...)
	catchJobControlSignals()
	setProcessName(guardName)

	controls := receiveMessages[controlMessage](openInherited(os.Args[1]))
	pipe := gob.NewEncoder(openInherited(os.Args[2]))
	statuses := make(chan statusMessage, 16)
	var writer sync.WaitGroup
	writer.Go(func() {
		for status := range statuses {
			_ = pipe.Encode(status) // the supervisor may be dead
		}
	})
	statuses <- statusMessage{IsReady: true}
	if first, ok := <-controls; ok {
		g := &guard{launchConfig: *first.Launch, deadline: first.Deadline, statuses: statuses, scope: scopeSession}
		g.runJob(controls)
		statuses <- statusMessage{Result: &g.jobResult}
	}
	close(statuses)
	writer.Wait()
}

// A guard is the command's parent. One goroutine reaps and signals, so a child
// that it has not reaped still owns its process id.
type guard struct {
	launchConfig
	jobResult
	statuses chan<- statusMessage

	launchReports <-chan launchReport // nil if the command needs no launcher

	tree  processTree
	scope processScope // the processes that must exit before the job is done

	deadline    monotonicTime // when the job must be killed, unless the lease is extended
	exitedAt    monotonicTime // when the command was reaped
	terminateAt monotonicTime // when the command's leftover processes get TERM
	killAt      monotonicTime // when the processes in scope start to get KILL
}

// runJob starts the command, and returns once the job is done.
func (g *guard) runJob(controls <-chan controlMessage) {
	exits := notifySignals(syscall.SIGCHLD)
	g.IsExpired = g.deadline.hasPassed()
	if g.IsExpired {
		return
	}
	g.StartError = g.startCommand()
	if g.StartError != nil {
		return
	}
	g.Service.closeSockets()
	g.statuses <- statusMessage{StartedGroup: g.tree.group}

	for !g.isJobDone() {
		select {
		case message, ok := <-controls:
			if !ok { // the supervisor has died, so its session will expire
				controls = nil
				message = controlMessage{Deadline: readClock()}
			}
			g.handleControl(message)
		case <-exits:
		case <-time.After(g.getSleepDuration()):
		}
		reapChildren(g.onChildStatus)
		g.enforceDeadlines()
	}
	if g.launchReports == nil {
		g.HasStarted = true
		return
	}
	// The launcher has been reaped, so the channel closes. Reading it any earlier would let a
	// stopped launcher block the guard past its deadline.
	for report := range g.launchReports {
		g.HasStarted = report.Err == nil
		g.StartError = report.Err
	}
}

func (g *guard) startCommand() *execError {
	if err := becomeSubreaper(); err != nil {
		return newExecError(err)
	}
	sys := &syscall.SysProcAttr{Setpgid: true}
	setParentDeathSignal(sys)
	if g.IsForeground {
		if tty := openTerminal(nil); tty.isPresent() {
			defer tty.close()
			sys.Foreground = true
			sys.Ctty = tty.fd
		}
	}
	var pid int
	var err *execError
	if len(g.Service.PIDVariables) > 0 {
		pid, g.launchReports, err = spawnLauncher(g.Service.PIDVariables, g.Args, sys)
	} else {
		pid, err = spawnCommand(g.Args, sys)
	}
	g.tree = newTree(os.Getpid(), processGroup(pid))
	return err
}

func (g *guard) isCommandRunning() bool { return g.exitedAt == 0 }

func (g *guard) isJobDone() bool {
	if g.isCommandRunning() {
		return false
	}
	return g.LeaveRunning && g.scope == scopeSession || !g.tree.hasLiveProcess(g.scope)
}

func (g *guard) handleControl(message controlMessage) {
	g.deadline = cmp.Or(message.Deadline, g.deadline)
	switch {
	case message.Terminate:
		g.scope = scopeAll
		g.terminateAt = 0
		g.tree.sendSignal(scopeAll, syscall.SIGTERM)
	case message.CommandSignal != 0 && g.isCommandRunning():
		_ = syscall.Kill(int(g.tree.group), message.CommandSignal) // it may run as another user
	case message.GroupSignal != 0 && g.isCommandRunning():
		g.tree.group.sendSignal(message.GroupSignal)
	case message.GroupSignal != 0: // the command was reaped, so its group id may be reused
		g.tree.sendSignal(scopeCommandGroup, message.GroupSignal)
	}
}

// onChildStatus handles the stop or exit of a child, which may be a reparented orphan.
func (g *guard) onChildStatus(pid int, status syscall.WaitStatus) {
	switch {
	case pid != int(g.tree.group) || !g.isCommandRunning():
	case status.Exited() || status.Signaled():
		g.Status = status
		g.exitedAt = readClock()
		if g.scope == scopeSession {
			g.terminateAt = g.exitedAt.add(g.GracePeriod)
		}
	default:
		// A supervisor that does not read statuses must not block the guard past its
		// deadline.
		select {
		case g.statuses <- statusMessage{StopSignal: status.StopSignal()}:
		default:
		}
	}
}

// enforceDeadlines acts on deadline, terminateAt and killAt. It sends KILL again on every
// call, since a process may have been forked during the previous round.
func (g *guard) enforceDeadlines() {
	if g.deadline.hasPassed() && !g.IsExpired {
		g.IsExpired = true
		g.scope = scopeAll
		g.terminateAt = 0
		g.killAt = readClock()
	}
	if g.terminateAt.hasPassed() && g.tree.hasLiveProcess(g.scope) {
		g.HasKilledLeftovers = true
		g.terminateAt = 0
		g.killAt = readClock().add(g.KillAfter)
		g.tree.sendSignal(g.scope, syscall.SIGTERM)
	}
	if g.killAt.hasPassed() {
		if g.isCommandRunning() {
			// This needs no scan of the process table, which may be large.
			g.tree.group.sendSignal(syscall.SIGKILL)
		}
		g.tree.kill(g.scope)
	}
}

// getSleepDuration returns how long the guard may sleep if nothing wakes it.
func (g *guard) getSleepDuration() time.Duration {
	sleepDuration := time.Hour
	if !g.IsExpired {
		sleepDuration = time.Duration(g.deadline - readClock())
	}
	for _, due := range []monotonicTime{g.terminateAt, g.killAt} {
		if remaining := time.Duration(due - readClock()); remaining > 0 {
			sleepDuration = min(sleepDuration, remaining)
		}
	}
	// Poll, since no signal reports that a process has called setsid or escaped a KILL.
	if since := cmp.Or(g.killAt, g.exitedAt); since != 0 {
		sleepDuration = min(sleepDuration, getPollInterval(since))
	}
	return sleepDuration
}

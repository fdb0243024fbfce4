//go:build unix

package job

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// jobControlSignals receives the job control signals of the terminal and the shell. TSTP,
// TTIN and TTOU would stop rxlock and leave the command running with no process to renew its
// lease, so they are caught: the command always stops first.
type jobControlSignals chan os.Signal

func catchJobControlSignals() jobControlSignals {
	return notifySignals(syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT, syscall.SIGWINCH)
}

// runIgnoring calls action while sig is ignored, and then catches sig again.
func (c jobControlSignals) runIgnoring(sig syscall.Signal, action func()) {
	signal.Ignore(sig)
	action()
	signal.Notify(c, sig)
}

// onJobControlSignal handles a job control signal that was sent to rxlock.
func (s *supervisor) onJobControlSignal(sig syscall.Signal) {
	switch sig {
	case syscall.SIGCONT:
		s.resumeJob()
	case syscall.SIGTTIN, syscall.SIGTTOU:
		// Another process of the pipeline, such as a pager, needs the terminal.
		if s.tty.reclaimForeground(s.group) {
			getOwnGroup().sendSignal(syscall.SIGCONT)
		} else {
			s.sendControl(controlMessage{GroupSignal: syscall.SIGTSTP})
		}
	case syscall.SIGWINCH:
		s.forwardSignal(sig)
	default:
		s.sendControl(controlMessage{GroupSignal: sig})
	}
}

// onCommandStopped is called when sig has stopped the command.
func (s *supervisor) onCommandStopped(sig syscall.Signal) {
	needsTerminal := sig == syscall.SIGTTIN || sig == syscall.SIGTTOU
	switch {
	case needsTerminal && s.tty.transferForeground(s.group):
		s.resumeJob()
	case !s.tty.isPresent(), sig == syscall.SIGSTOP && !s.tty.isForeground(s.group):
		// Another process stopped the command, and must continue it. The lock is kept.
	case hasJobControlShell():
		s.suspendJob()
	case !needsTerminal:
		// There is no shell to type "fg" into, so Ctrl-Z does nothing.
		s.resumeJob()
	}
}

// suspendJob stops the command's group and then rxlock, so that the shell shows its prompt.
// Other groups keep running until the deadline, as Ctrl-Z never reaches them: one may be the
// guard of another lock, with its own deadline.
func (s *supervisor) suspendJob() {
	// Some of the group may have ignored the signal that stopped the command.
	s.sendControl(controlMessage{GroupSignal: syscall.SIGSTOP})
	s.tty.reclaimForeground(s.group)
	s.jobControl.runIgnoring(syscall.SIGTSTP, func() { getOwnGroup().sendSignal(syscall.SIGTSTP) })
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // cannot fail for the calling process
}

// resumeJob continues the job, unless the hold ended while it was stopped.
func (s *supervisor) resumeJob() {
	if s.hold.Check() != nil {
		return
	}
	if s.tty.isInteractive() {
		s.tty.transferForeground(s.group)
	}
	s.sendControl(controlMessage{GroupSignal: syscall.SIGCONT})
}

// hasJobControlShell reports whether a shell could continue this process after it stops.
// There is none if its group leads the session, as under "ssh -t".
func hasJobControlShell() bool {
	session, err := unix.Getsid(0)
	return err == nil && processGroup(session) != getOwnGroup()
}

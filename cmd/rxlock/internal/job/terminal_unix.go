//go:build unix

package job

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// A terminal is this process's controlling terminal. Only the foreground process group may
// read it, so the supervisor transfers the foreground to the job. A nil terminal means that
// there is none. Errors are ignored: they mean that the terminal has hung up.
type terminal struct {
	file       *os.File
	fd         int
	jobControl jobControlSignals
	savedModes *term.State // the modes before the first transfer
}

func openTerminal(jobControl jobControlSignals) *terminal {
	file, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	return &terminal{file: file, fd: int(file.Fd()), jobControl: jobControl}
}

func (t *terminal) close() {
	if t.isPresent() {
		t.file.Close()
	}
}

func (t *terminal) isPresent() bool { return t != nil }

// isInteractive reports whether the job should start in the foreground. In a pipeline
// another process may need the terminal, so the job gets it at its first read.
func (t *terminal) isInteractive() bool {
	return t.isPresent() && term.IsTerminal(syscall.Stdin) && term.IsTerminal(syscall.Stdout)
}

// getForegroundGroup returns the foreground process group, or 0 for none.
func (t *terminal) getForegroundGroup() processGroup {
	if !t.isPresent() {
		return 0
	}
	id, _ := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return processGroup(id)
}

func (t *terminal) isForeground(g processGroup) bool { return g != 0 && t.getForegroundGroup() == g }

// prepareTransfer reports whether this process is in the foreground. If so, it saves the
// terminal modes, unless they are already saved.
func (t *terminal) prepareTransfer() bool {
	if !t.isForeground(getOwnGroup()) {
		return false
	}
	if t.savedModes == nil {
		t.savedModes, _ = term.GetState(t.fd)
	}
	return true
}

// transferForeground makes g the foreground group if this process's group is, and reports
// whether it did.
func (t *terminal) transferForeground(g processGroup) bool {
	isForeground := t.prepareTransfer()
	if isForeground {
		t.setForegroundGroup(g)
	}
	return isForeground
}

// reclaimForeground makes this process's group the foreground group if g is, and reports
// whether it did.
func (t *terminal) reclaimForeground(g processGroup) bool {
	wasForeground := t.isForeground(g)
	if wasForeground {
		t.setForegroundGroup(getOwnGroup())
	}
	return wasForeground
}

// reclaimFromEmptyGroup is reclaimForeground for a foreground group with no processes. The
// job may have transferred the foreground again, as a shell does, or have taken it and then
// failed to execute.
func (t *terminal) reclaimFromEmptyGroup() bool {
	foregroundGroup := t.getForegroundGroup()
	return foregroundGroup != 0 && t.savedModes != nil && foregroundGroup.isEmpty() && t.reclaimForeground(foregroundGroup)
}

func (t *terminal) setForegroundGroup(g processGroup) {
	// From the background, this call succeeds only if TTOU is ignored.
	t.jobControl.runIgnoring(syscall.SIGTTOU, func() { _ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, int(g)) })
}

// restoreModes restores savedModes, for a job that was killed in raw mode.
func (t *terminal) restoreModes() {
	if t.savedModes != nil {
		_ = term.Restore(t.fd, t.savedModes)
	}
}

//go:build unix

package child

import "syscall"

// Pause suspends the process until Resume. Its sockets stay open.
func (p *Process) Pause() error {
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return waitUntilStopped(p.cmd.Process.Pid)
}

// Resume lets a paused process run again.
func (p *Process) Resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

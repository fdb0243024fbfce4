// Package child runs processes that tests can kill and pause, and that on Linux
// never outlive their parent.
package child

import (
	"os/exec"
	"runtime"
)

// A Process is a started command.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// Start starts cmd and reaps it when it ends. The caller must not call cmd.Wait.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	setParentDeathSignal(cmd)
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the forking thread exits, so keep that thread alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the exit status is usually that of a kill
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill kills the process, even a paused one, and waits until it has exited.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have exited already
	<-p.done
}

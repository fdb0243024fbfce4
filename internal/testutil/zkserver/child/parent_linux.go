package child

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

func setParentDeathSignal(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// waitUntilStopped waits until every thread of the signalled process pid has stopped.
func waitUntilStopped(pid int) error {
	for {
		err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
		if err != unix.EINTR {
			return err
		}
	}
}

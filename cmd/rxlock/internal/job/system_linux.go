package job

import (
	"errors"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// listSystemSignals returns the Linux-specific part of forwardedSignals. The real-time
// signals start at 35, since Go reserves the lower ones for the C library.
func listSystemSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGIO, syscall.SIGPWR, unix.SignalNum("SIGSTKFLT")}
	for sig := syscall.Signal(35); sig <= 64; sig++ {
		signals = append(signals, sig)
	}
	return signals
}

// getExecutablePath returns a path to the running executable that stays valid after an
// upgrade has replaced the file.
func getExecutablePath() (string, error) {
	// In the /proc of another PID namespace, the pids belong to unrelated processes.
	if pid, err := os.Readlink("/proc/self"); err != nil || pid != strconv.Itoa(os.Getpid()) {
		return "", errors.New("/proc is not mounted, or belongs to another PID namespace")
	}
	return "/proc/self/exe", nil
}

// setProcessName sets the name that top shows, which would otherwise be "exe".
func setProcessName(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }

// becomeSubreaper makes this process the parent of each orphaned descendant, so that a
// double fork does not escape the job.
func becomeSubreaper() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// setParentDeathSignal makes the kernel kill the child when its parent dies.
func setParentDeathSignal(sys *syscall.SysProcAttr) { sys.Pdeathsig = syscall.SIGKILL }

// readPIDFDID returns the inode number of this process's pidfd, in decimal. It returns "" if that
// does not identify the process: before Linux 6.9, and where the number is truncated to 32 bits.
func readPIDFDID() string {
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var filesystem unix.Statfs_t
	var stat unix.Stat_t
	if strconv.IntSize < 64 || unix.Fstatfs(fd, &filesystem) != nil || filesystem.Type != unix.PID_FS_MAGIC || unix.Fstat(fd, &stat) != nil {
		return ""
	}
	return strconv.FormatUint(stat.Ino, 10)
}

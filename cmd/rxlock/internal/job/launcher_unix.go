//go:build unix

package job

import (
	"encoding/gob"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// A Go program cannot run code between fork and exec, which is when the command's pid becomes
// known. So the guard starts a launcher, which puts its pid in the environment and then executes
// the command under that pid. Its arguments are:
//
//	job-launcher REPORT_DESCRIPTOR VARIABLE,... COMMAND...
const launcherName = "job-launcher"

// A launchReport is sent by the launcher to the guard: one before each exec of the command, and
// one with Err if that fails. A launcher that sends none was killed before the command started.
type launchReport struct{ Err *execError }

func init() {
	// Only the main thread has the parent-death signal, so that thread must execute the command.
	if isLauncher() {
		runtime.LockOSThread()
	}
}

func isLauncher() bool { return len(os.Args) > 3 && os.Args[0] == launcherName }

// spawnLauncher is spawnCommand for a command that must find its own identity in pidVariables.
// reports is closed once the launcher has exited or executed the command.
func spawnLauncher(pidVariables, args []string, sys *syscall.SysProcAttr) (pid int, reports <-chan launchReport, _ *execError) {
	self, err := getExecutablePath()
	if err != nil {
		return 0, nil, newExecError(err)
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return 0, nil, newExecError(err)
	}
	defer writer.Close()
	pid, err = forkExec(self, slices.Concat([]string{launcherName, makeInheritable(writer), strings.Join(pidVariables, ",")}, args), sys)
	if err != nil {
		reader.Close()
		return 0, nil, explainExecError(self, err)
	}
	return pid, receiveMessages[launchReport](reader), nil
}

// runLauncher returns only if it cannot execute the command. It ignores errors of the pipe,
// which mean that the guard has died.
func runLauncher() {
	pipe := gob.NewEncoder(openInherited(os.Args[1]))
	for name := range strings.SplitSeq(os.Args[2], ",") {
		if err := setPIDVariable(name); err != nil {
			_ = pipe.Encode(launchReport{Err: newExecError(err)})
			return
		}
	}
	err := executeCommand(os.Args[3:], func(file string, args []string) error {
		_ = pipe.Encode(launchReport{})
		return syscall.Exec(file, args, os.Environ())
	})
	_ = pipe.Encode(launchReport{Err: err})
}

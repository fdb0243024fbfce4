//go:build unix && !linux

package job

import (
	"os"
	"syscall"
)

// These kernels reparent an orphan to init, and do not record its ancestry. A job is
// therefore only the command's process group.

func listSystemSignals() []os.Signal            { return nil }
func getExecutablePath() (string, error)        { return os.Executable() }
func setProcessName(string)                     {}
func becomeSubreaper() error                    { return nil }
func setParentDeathSignal(*syscall.SysProcAttr) {}

func readPIDFDID() string { return "" }

type processTree struct{ group processGroup }

func newTree(_ int, command processGroup) processTree { return processTree{command} }

func (t processTree) hasLiveProcess(processScope) bool              { return t.group > 1 && !t.group.isEmpty() }
func (t processTree) sendSignal(_ processScope, sig syscall.Signal) { t.group.sendSignal(sig) }
func (t processTree) kill(processScope)                             { t.group.sendSignal(syscall.SIGKILL) }

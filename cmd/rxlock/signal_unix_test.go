//go:build unix

package main

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

// assertForwardsSignals asserts that each signal reaches the command exactly once, that none
// reaches its child, which any of them would kill, and that the lock stays held.
func (env *testEnv) assertForwardsSignals(signals ...syscall.Signal) {
	env.Helper()
	script := `sleep 60 & echo pid=$!; echo pid=$PPID; `
	for _, sig := range signals {
		script += fmt.Sprintf(`trap "echo got %d" %[1]d; `, sig)
	}
	p := env.startScript(script + "echo ready; " + loopUntilDone + "; kill $!; wait $! 2>&-; exit 3")
	worker := p.requirePID()
	guard := p.requirePID()
	p.requireOutput("ready\n")
	next := env.enqueueWaiter("next")
	for _, sig := range signals {
		env.sendSignal(guard, sig) // as a service manager does
		p.sendSignal(sig)
		p.requireOutput(fmt.Sprintf("^got %d\n", sig))
	}
	assert.NotEmpty(env, getProcessState(worker))
	assert.Len(env, env.listContenders(), 2)
	env.createDoneFile()
	assert.Empty(env, p.requireExit(3).stderr.String())
	env.requireGranted(next)
}

func TestSignalsReachOnlyTheCommand(t *testing.T) {
	newTestEnv(t).assertForwardsSignals(
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGALRM, syscall.SIGVTALRM, syscall.SIGXCPU, syscall.SIGXFSZ, syscall.SIGABRT, syscall.SIGWINCH,
		syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL, syscall.SIGSEGV, syscall.SIGSYS, syscall.SIGTRAP,
	)
}

func TestRevokeSignalsOnlyTheCommand(t *testing.T) {
	env := newTestEnv(t)
	p := env.startScript(`sleep 60 & trap "echo draining" TERM; echo pid=$!; ` + loopUntilDone)
	worker := p.requirePID()
	env.startRxlock("revoke", env.path).requireExit(0)
	p.requireOutput("draining")
	assert.NotEmpty(t, getProcessState(worker))
}

func TestCommandKilledByASignal(t *testing.T) {
	newTestEnv(t).startScript("kill -KILL $$").requireExit(128 + 9)
}

func TestSignalWhileWaiting(t *testing.T) {
	env := newTestEnv(t)
	env.mustHold("holder")
	p := env.startScript("echo ran")
	env.waitForWaiter()
	p.sendSignal(syscall.SIGTERM)
	assert.Empty(t, p.requireExit(128+15).stdout.String())
	assert.Len(t, env.listContenders(), 1)
}

func TestIgnoredHangupStaysIgnored(t *testing.T) {
	env := newTestEnv(t)
	p := env.newProcess("nohup", binaryPath, "run", env.path, "sh", "-c", "kill -HUP $$ $PPID; echo alive; "+loopUntilDone).start()
	p.requireOutput("alive")
	p.sendSignal(syscall.SIGHUP)
	env.createDoneFile()
	p.requireExit(0)
}

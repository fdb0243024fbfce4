package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/zktest"
)

// A processTree is a running job with one descendant of each kind that is hard to track.
type processTree struct {
	*process
	guard, command int
	sessionPIDs    []int
	daemon         int
}

// startProcessTree starts such a job. Its descendants ignore TERM, and one has a name that
// would break a naive parser of /proc/PID/stat.
func (env *testEnv) startProcessTree(flags ...string) processTree {
	env.Helper()
	env.writeFile("x) Z 1 1 1 (", "#!/bin/sh\ntrap '' TERM; echo pid=$$; sleep 60; :", 0o755)
	env.writeFile("ignore-term", "#!/bin/sh\ntrap '' TERM; echo pid=$$; exec sleep 60", 0o755)
	tree := processTree{process: env.startScript(`echo pid=$PPID; echo pid=$$
		(setsid ./ignore-term &) | head -1
		./ignore-term & timeout 60 ./x* & (timeout 60 ./ignore-term &)
		`+loopUntilDone, flags...)}
	tree.guard = tree.requirePID()
	tree.command = tree.requirePID()
	tree.daemon = tree.requirePID()
	tree.sessionPIDs = []int{tree.requirePID(), tree.requirePID(), tree.requirePID()}
	for _, pid := range append(tree.sessionPIDs, tree.daemon) {
		env.killOnCleanup(pid)
	}
	return tree
}

func (tree processTree) requireReaped() {
	tree.env.Helper()
	tree.env.requireReaped(tree.command, tree.daemon)
	tree.env.requireReaped(tree.sessionPIDs...)
}

func TestReleaseWaitsForEveryDescendantButADaemon(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end  func(*testEnv, processTree)
		code int
	}{
		"exit":   {func(env *testEnv, _ processTree) { env.createDoneFile() }, 0},
		"TERM":   {func(_ *testEnv, tree processTree) { tree.sendSignal(syscall.SIGTERM) }, 128 + 15},
		"revoke": {func(env *testEnv, _ processTree) { env.startRxlock("revoke", env.path).requireExit(0) }, 128 + 15},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			tree := env.startProcessTree()
			next := env.enqueueWaiter("next")
			c.end(env, tree)
			env.requireGranted(next)
			env.requireReaped(tree.sessionPIDs...)
			assert.Contains(t, tree.requireExit(c.code).stderr.String(), "left running")
			assert.NotEmpty(t, getProcessState(tree.daemon))
		})
	}
}

func TestDaemonThatDetachesAfterTheCommandExitsKeepsRunning(t *testing.T) {
	env := newTestEnv(t)
	env.writeFile("daemon", "while kill -0 $1; do sleep 0.01; done; exec setsid sh -c 'echo pid=$$; exec sleep 60 >&-'", 0o644)
	p := env.startScript("sh daemon $$ 2>&- &", "--servers", zktest.Start(t).Addr(), "--session-timeout", "40")
	daemon := p.requirePID()
	env.killOnCleanup(daemon)
	assert.Empty(t, p.requireExit(0).stderr.String())
	assert.NotEmpty(t, getProcessState(daemon))
}

func TestEveryDescendantExitsBeforeTheNextGrant(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		injectFault func(processTree, *proxy.Proxy)
		code        int
	}{
		"partitioned":    {func(_ processTree, zkProxy *proxy.Proxy) { zkProxy.Blackhole() }, exitLost},
		"rxlock killed":  {func(tree processTree, _ *proxy.Proxy) { tree.sendSignal(syscall.SIGKILL) }, -1},
		"group killed":   {func(tree processTree, _ *proxy.Proxy) { tree.env.sendSignal(-tree.cmd.Process.Pid, syscall.SIGKILL) }, -1},
		"rxlock stopped": {func(tree processTree, _ *proxy.Proxy) { tree.sendSignal(syscall.SIGSTOP) }, exitLost},
		"guard killed":   {func(tree processTree, _ *proxy.Proxy) { tree.env.sendSignal(tree.guard, syscall.SIGKILL) }, exitFailed},
		"guard stopped": {func(tree processTree, zkProxy *proxy.Proxy) {
			tree.env.sendSignal(tree.guard, syscall.SIGSTOP)
			zkProxy.Blackhole()
		}, exitLost},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			zkProxy := proxy.Start(t, env.addr)
			tree := env.startProcessTree("--servers", zkProxy.Addr(), "--session-timeout", "8")
			next := env.enqueueWaiter("next")
			c.injectFault(tree, zkProxy)
			env.requireGranted(next)
			tree.requireReaped()
			_ = tree.cmd.Process.Signal(syscall.SIGCONT) // it may have exited
			tree.requireExit(c.code)
		})
	}
}

func TestDeletedNodeKillsEveryDescendant(t *testing.T) {
	env := newTestEnv(t)
	tree := env.startProcessTree()
	env.deleteHolderNode()
	tree.requireExit(exitLost)
	tree.requireReaped()
}

func TestLossKillsTheJobOfANestedRun(t *testing.T) {
	env := newTestEnv(t)
	p := env.startScript(`rxlock run $LOCK-inner sh -c 'trap "" TERM; setsid sleep 60 & echo pid=$!; wait'`)
	daemon := p.requirePID()
	env.deleteHolderNode()
	p.requireExit(exitLost)
	env.requireReaped(daemon)
}

func TestForkingCannotEscapeTheKill(t *testing.T) {
	t.Parallel()
	// Each script terminates by itself, after a fixed number of iterations or when the
	// test's directory is removed.
	for name, script := range map[string]string{
		"many children":               `for i in $(seq 400); do setsid sleep 60 & [ $i = 20 ] && echo ready; done; wait`,
		"fork chain":                  `[ $1 = 20 ] && echo ready; [ -e forker ] && [ $1 -lt 99999 ] && { sh forker $(($1 + 1)) & }`,
		"fork chain through sessions": `[ $1 = 20 ] && echo ready; [ -e forker ] && [ $1 -lt 99999 ] && exec setsid -f sh forker $(($1 + 1))`,
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.writeFile("forker", script, 0o644)
			// Every process inherits the file lock, which is free once all have exited.
			p := env.startScript(`trap "" TERM; setsid flock lockfile sh forker 0 & `+loopUntilDone, "--kill-after", "1ms")
			p.requireOutput("ready")
			env.deleteHolderNode()
			p.requireExit(exitLost)
			env.newProcess("flock", "-n", "lockfile", "true").start().requireExit(0)
		})
	}
}

func TestCommandDiesWithRxlockAndItsGuard(t *testing.T) {
	env := newTestEnv(t)
	p := env.startScript("echo pid=$PPID; echo pid=$$; exec sleep 60")
	guard := p.requirePID()
	command := p.requirePID()
	p.sendSignal(syscall.SIGSTOP)
	env.waitForProcessState(p.cmd.Process.Pid, "T")
	env.sendSignal(guard, syscall.SIGKILL)
	env.waitForProcessState(command, "")
}

func TestGuardNameDoesNotMatchRxlockOrTheCommand(t *testing.T) {
	env := newTestEnv(t)
	guard := env.startScript("echo pid=$PPID; " + loopUntilDone).requirePID()
	out, err := exec.Command("ps", "-o", "comm=,args=", "-p", fmt.Sprint(guard)).Output()
	require.NoError(t, err)
	assert.Regexp(t, `^job-guard +job-guard \d+ \d+\n$`, string(out))
}

func TestChildrenOfAShellThatExecutedRxlockAreNotTheJob(t *testing.T) {
	env := newTestEnv(t)
	hold := env.mustHold("holder")
	p := env.newProcess("sh", "-c", `sleep 60 >&- 2>&- & echo pid=$!; exec rxlock run $LOCK sh -c 'echo ready; exec sleep 60'`).start()
	logger := p.requirePID()
	env.killOnCleanup(logger)
	env.waitForWaiter()
	hold.Unlock()
	p.requireOutput("ready")
	env.deleteHolderNode()
	p.requireExit(exitLost)
	assert.NotEmpty(t, getProcessState(logger))
}

func TestGuardStartsAfterTheProgramWasRemoved(t *testing.T) {
	env := newTestEnv(t)
	hold := env.mustHold("holder")
	require.NoError(t, os.Link(binaryPath, env.dir+"/old"))
	p := env.newProcess(env.dir+"/old", "run", env.path, "true").start()
	env.waitForWaiter()
	require.NoError(t, os.Remove(env.dir+"/old"))
	hold.Unlock()
	p.requireExit(0)
}

func TestCommandInheritsExactlyTheCallersDescriptors(t *testing.T) {
	env := newTestEnv(t)
	list := func(prefix string) []string {
		script := prefix + ` sh -c 'ls /proc/$$/fd; cat <&3' 3<three 4<three 9<three`
		return strings.Fields(env.newProcess("sh", "-c", script).start().requireExit(0).stdout.String())
	}
	env.writeFile("three", "kept", 0o644)
	assert.Subset(t, list(""), []string{"3", "4", "9", "kept"})
	assert.Equal(t, list(""), list("rxlock run $LOCK"))
}

func TestLinuxSignalsAreForwarded(t *testing.T) {
	newTestEnv(t).assertForwardsSignals(syscall.SIGIO, syscall.SIGPWR, 35, 37, 64)
}

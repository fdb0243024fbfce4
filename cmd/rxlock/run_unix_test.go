//go:build unix

package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

func TestRunPassesStandardStreamsAndToken(t *testing.T) {
	env := newTestEnv(t)
	before := env.mustHold("before")
	require.NoError(t, before.Release(t.Context()))

	p := env.newProcess(binaryPath, "run", env.path+"/", "sh", "-c", `cat; echo "$RXLOCK_PATH $RXLOCK_TOKEN"; echo oops >&2; exit 42`)
	p.cmd.Stdin = strings.NewReader("input\n")
	p.start().requireExit(42)
	token, err := strconv.ParseInt(p.requireOutput(`^input\n`+env.path+` (\d+)\n$`), 10, 64)
	require.NoError(t, err)
	assert.Equal(t, "oops\n", p.stderr.String())
	assert.Empty(t, env.listContenders())
	assert.Greater(t, token, before.Token())
	assert.Less(t, token, env.mustHold("after").Token())
}

func TestRunPassesArgumentsUnchanged(t *testing.T) {
	env := newTestEnv(t)
	command := []string{"printf", "%s|", "-n", "--help", "--", "-w", "$HOME *", ""}
	for _, rxlockArgs := range [][]string{
		{"run", env.path}, {"run", env.path, "--"}, {"run", "-w", "30", "--", env.path},
		{"run", env.path, "-w30", "--"}, {"--id", "x", "run", "-sn", env.path},
	} {
		p := env.startRxlock(append(rxlockArgs, command...)...).requireExit(0)
		assert.Equal(t, "-n|--help|--|-w|$HOME *||", p.stdout.String(), rxlockArgs)
	}
}

func TestRunsExcludeEachOther(t *testing.T) {
	env := newTestEnv(t)
	var runs []*process
	for range 6 {
		runs = append(runs, env.startScript(`mkdir inside && sleep 0.05 && rmdir inside`))
	}
	for _, p := range runs {
		assert.Empty(t, p.requireExit(0).stderr.String())
	}
}

func TestBusyLock(t *testing.T) {
	env := newTestEnv(t)
	env.startScript("true", "-w", "1ns").requireExit(0)
	hold := env.mustHold("holder")
	for flags, code := range map[string]int{"-n": 1, "-w 0": 1, "-w 0.3": 1, "-w 1ns": 1, "-s -n": 1, "-w 50ms -E 9": 9, "-n -E 0": 0} {
		p := env.startScript("echo ran", strings.Fields(flags)...).requireExit(code)
		assert.Empty(t, p.stdout.String(), flags)
		assert.Empty(t, p.stderr.String(), flags)
		assert.Len(t, env.listContenders(), 1, flags)
	}

	p := env.startScript("echo ran", "-w", "1m")
	env.waitForWaiter()
	hold.Unlock()
	assert.Equal(t, "ran\n", p.requireExit(0).stdout.String())
	assert.Empty(t, p.stderr.String(), "only a terminal is shown the queue")
}

func TestVerboseNamesTheHolder(t *testing.T) {
	env := newTestEnv(t)
	hold := env.mustHold("holder")
	for flags, code := range map[string]int{"-n": 1, "-w 0.1": 1, "-n -E 0": 0} {
		p := env.startScript("true", strings.Fields("--verbose "+flags)...).requireExit(code)
		assert.Contains(t, p.stderr.String(), env.path+" is busy: held by holder\n", flags)
	}
	p := env.startScript("true", "--verbose")
	require.Eventually(t, func() bool { return strings.Contains(p.stderr.String(), "held by holder") }, testTimeout, pollInterval)
	hold.Unlock()
	p.requireExit(0)
}

func TestWaitDoesNotBoundTheCommand(t *testing.T) {
	newTestEnv(t).startScript("sleep 3", "-w", "0.1").requireExit(0)
}

func TestSharedLock(t *testing.T) {
	env := newTestEnv(t)
	env.startScript("echo in; "+loopForever, "-s").requireOutput("in")
	env.startScript("true", "-s", "-n").requireExit(0)
	env.startScript("true", "-n").requireExit(exitBusy)
}

func TestPermits(t *testing.T) {
	env := newTestEnv(t)
	env.startScript("echo in; "+loopForever, "--permits", "2").requireOutput("in")
	env.startScript("echo in; "+loopForever, "--permits", "2").requireOutput("in")
	env.startScript("true", "--permits", "2", "-n").requireExit(exitBusy)
	env.startScript("true", "--permits", "3", "-n").requireExit(exitBusy) // the holders' count is smaller
}

func TestWeight(t *testing.T) {
	env := newTestEnv(t)
	env.startScript("echo in; "+loopForever, "--permits", "5", "--weight", "3").requireOutput("in")
	env.startRxlock("ls", env.path).requireExit(0).requireOutput(`semaphore\(3/5\)`)
	env.startScript("true", "--permits", "5", "--weight", "3", "-n").requireExit(exitBusy)
	env.startScript("true", "--permits", "5", "--weight", "2", "-n").requireExit(0)
}

func TestCommandThatCannotRun(t *testing.T) {
	env := newTestEnv(t)
	hold := env.mustHold("holder") // these errors are reported without queueing
	for command, code := range map[string]int{
		"no-such-command": exitNotFound, "./missing": exitNotFound, "echo hi": exitNotFound,
		env.writeFile("plain", "", 0o644): exitCannotRun, env.dir: exitCannotRun,
	} {
		assert.Contains(t, env.startRxlock("run", env.path, command).requireExit(code).stderr.String(), command)
	}
	hold.Unlock()
	env.startRxlock("run", env.path, env.writeFile("orphan", "#!/no/such/shell\n", 0o755)).requireExit(exitNotFound)
	assert.Empty(t, env.listContenders())
}

func TestNoProcessOfTheJobOutlivesTheLock(t *testing.T) {
	env := newTestEnv(t)
	p := env.startScript(`trap "" TERM; sleep 60 & echo pid=$!; ` + loopUntilDone)
	leftoverPID := p.requirePID()
	next := env.enqueueWaiter("next")
	env.createDoneFile()
	env.requireGranted(next)
	env.requireReaped(leftoverPID)
	assert.Contains(t, p.requireExit(0).stderr.String(), "left running")
}

func TestUnreachable(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*proxy.Proxy){"refused": (*proxy.Proxy).RefuseAndReset, "silent": (*proxy.Proxy).Blackhole} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			zkProxy := proxy.Start(t, env.addr)
			fault(zkProxy)
			// Without -n or -w, a timeout of 35 s would exceed testTimeout.
			var attempts []*process
			for _, args := range []string{
				"run --session-timeout 35 -n /x true", "run --session-timeout 35 -w 0.3 /x true",
				"run --session-timeout 1 /x true", "run --session-timeout 1 -w 1h /x true",
				"ls --session-timeout 1 /x", "watch --session-timeout 1 /x", "revoke --session-timeout 1 /x",
			} {
				attempts = append(attempts, env.startRxlock(append([]string{"--servers", zkProxy.Addr()}, strings.Fields(args)...)...))
			}
			for _, p := range attempts {
				assert.Contains(t, p.requireExit(exitUnreachable).stderr.String(), zkProxy.Addr())
			}
		})
	}
}

func TestUnreachableAfterConnecting(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"run -n /x true", "ls --session-timeout 2 /x"} {
		t.Run(strings.Fields(args)[0], func(t *testing.T) {
			env := newTestEnv(t)
			zkProxy := proxy.Start(t, env.addr, proxy.WithFrames())
			trapped := zkProxy.InterceptNth(1, proxy.MatchFrames(proxy.Requests, proxy.OpCreate, proxy.OpMulti, proxy.OpGetChildren2), func(proxy.Frame) proxy.Action {
				zkProxy.RefuseConnections()
				return proxy.Reset
			})
			p := env.startRxlock(append([]string{"--servers", zkProxy.Addr()}, strings.Fields(args)...)...)
			mustReceive(env, trapped)
			p.requireExit(exitUnreachable)
		})
	}
}

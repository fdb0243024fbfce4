//go:build unix

package main

import (
	"io"
	"os"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
)

// A console is a process that leads a session on its own pseudoterminal.
type console struct {
	*process
	ptyMaster *os.File
}

func (env *testEnv) startConsole(name string, args ...string) console {
	env.Helper()
	master, tty, err := pty.Open()
	require.NoError(env, err)
	defer tty.Close()
	p := env.newProcess(name, args...)
	p.cmd.Stdin = tty
	p.cmd.Stdout = tty
	p.cmd.Stderr = tty
	p.cmd.SysProcAttr.Setctty = true
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(&p.stdout, master)
	}()
	env.Cleanup(func() {
		master.Close()
		mustReceive(env, copied)
	})
	return console{p.start(), master}
}

// startShell starts an interactive shell, which has job control.
func (env *testEnv) startShell() console {
	env.Helper()
	env.environ = append(env.environ, "PS1=prompt> ")
	c := env.startConsole("bash", "--norc", "--noprofile", "--noediting", "-i")
	c.requireOutput("prompt> ")
	return c
}

func (c console) sendKeys(keys string) {
	c.env.Helper()
	_, err := c.ptyMaster.WriteString(keys)
	require.NoError(c.env, err)
}

// requireShellExit waits for the shell's prompt, and checks the last exit code.
func (c console) requireShellExit(code string) {
	c.env.Helper()
	c.requireOutput("prompt> ")
	c.sendKeys("echo code=$?\n")
	require.Equal(c.env, code, c.requireOutput(`code=(\d+)\s`))
	c.requireOutput("prompt> ")
}

// readLineCommand is a command that reads one line from the terminal.
const readLineCommand = `sh -c 'echo pid=$$; read line; echo "read:$line"'`

func TestCommandReadsTheTerminal(t *testing.T) {
	t.Parallel()
	for name, line := range map[string]string{
		"alone":       "rxlock run $LOCK " + readLineCommand,
		"in a pipe":   "rxlock run $LOCK " + readLineCommand + " | cat",
		"in a script": "sh script",
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.writeFile("script", "rxlock run $LOCK "+readLineCommand+"; exit", 0o644)
			c := env.startShell()
			c.sendKeys(line + "\n")
			c.requirePID()
			c.sendKeys("hello\n")
			c.requireOutput("read:hello")
			c.requireShellExit("0")
		})
	}
}

func TestPagerKeepsTheTerminal(t *testing.T) {
	env := newTestEnv(t)
	c := env.startShell()
	c.sendKeys(`rxlock run $LOCK sh -c 'read a; echo "first:$a"; until [ -e done ]; do sleep 0.05; done' |` +
		` sh -c 'read a; echo "$a"; read b </dev/tty; echo "second:$b"; : >done'` + "\n")
	c.sendKeys("one\n")
	c.requireOutput("first:one")
	c.sendKeys("two\n")
	c.requireOutput("second:two")
	c.requireShellExit("0")
}

func TestCtrlC(t *testing.T) {
	env := newTestEnv(t)
	c := env.startShell()
	c.sendKeys("rxlock run $LOCK " + readLineCommand + "\n")
	c.requirePID()
	c.sendKeys(ctrlC)
	c.requireShellExit("130")
	assert.Empty(t, env.listContenders())
}

func TestCtrlCInAPipelineReachesTheCommandsChildren(t *testing.T) {
	env := newTestEnv(t)
	c := env.startShell()
	// This shell acts on INT only once its child has been killed by it.
	c.sendKeys(`rxlock run $LOCK bash -c 'sh -c "echo pid=\$\$; exec sleep 60"; :' </dev/null` + "\n")
	c.requirePID()
	c.sendKeys(ctrlC)
	c.requireShellExit("130")
}

func TestCtrlCReachesTheCallingScript(t *testing.T) {
	env := newTestEnv(t)
	c := env.startConsole("sh", "-c", "trap 'echo script interrupted' INT; rxlock run $LOCK "+readLineCommand+"; echo code=$?")
	c.requirePID()
	c.sendKeys(ctrlC)
	c.requireOutput(`script interrupted\s+code=130`)
}

func TestCtrlZAndFg(t *testing.T) {
	t.Parallel()
	for name, rest := range map[string]string{"alone": "", "in a pipe": " | cat"} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			c := env.startShell()
			c.sendKeys(`rxlock run $LOCK sh -c '(trap "" TSTP; echo pid=$$; exec sleep 60) & echo pid=$! >ignorer; ` +
				`read a; cat ignorer; read b; kill $!; echo "read:$b"'` + rest + "\n")
			child := c.requirePID()
			c.sendKeys("\n")
			unstoppedPID := c.requirePID()
			for range 2 {
				c.sendKeys(ctrlZ)
				c.requireOutput(`Stopped(?s:.*)prompt> `)
				env.waitForProcessState(child, "T")
				env.waitForProcessState(unstoppedPID, "T")
				c.sendKeys("fg\n")
				env.waitForProcessState(child, "S")
			}
			c.sendKeys("hello\n")
			c.requireOutput("read:hello")
			c.requireShellExit("0")
		})
	}
}

func TestCtrlZAndFgThroughANestedRun(t *testing.T) {
	env := newTestEnv(t)
	c := env.startShell()
	c.sendKeys("rxlock run $LOCK rxlock run $LOCK-inner " + readLineCommand + "\n")
	child := c.requirePID()
	c.sendKeys(ctrlZ)
	c.requireOutput(`Stopped(?s:.*)prompt> `)
	env.waitForProcessState(child, "T")
	c.sendKeys("fg\nhello\n")
	c.requireOutput("read:hello")
	c.requireShellExit("0")
}

func TestBackgroundJobStopsToRead(t *testing.T) {
	env := newTestEnv(t)
	c := env.startShell()
	c.sendKeys("set -b; rxlock run $LOCK " + readLineCommand + " &\n")
	c.requireOutput("Stopped")
	c.sendKeys("fg\nhello\n")
	c.requireOutput("read:hello")
}

func TestSuspendedJobThatLostItsLockNeverRunsAgain(t *testing.T) {
	env := newTestEnv(t)
	c := env.startShell()
	c.sendKeys(`rxlock run --session-timeout 3 $LOCK sh -c 'trap ": >woke" TERM CONT; echo pid=$$; read a; : >woke'` + "\n")
	c.requirePID()
	c.sendKeys(ctrlZ)
	c.requireOutput(`Stopped(?s:.*)prompt> `)
	env.mustHold("next")
	c.sendKeys("fg\n")
	c.requireShellExit("75")
	assert.NoFileExists(t, env.dir+"/woke")
}

func TestCtrlZWithNoShellDoesNothing(t *testing.T) {
	env := newTestEnv(t)
	c := env.startConsole(binaryPath, "run", env.path, "sh", "-c", `echo ready; read line; echo "read:$line"`)
	c.requireOutput("ready")
	c.sendKeys(ctrlZ)
	c.requireOutput(`\^Z`)
	c.sendKeys("hello\n")
	c.requireOutput("read:hello")
	c.requireExit(0)
}

func TestTerminalIsRestored(t *testing.T) {
	env := newTestEnv(t)
	env.writeFile("orphan", "#!/no/such/shell\n", 0o755)
	// A script, unlike an interactive shell, does not restore the terminal modes.
	c := env.startConsole("sh", "-c", `before=$(stty -g)
		rxlock run $LOCK sh -c 'stty raw -echo; kill -KILL $$'
		rxlock run $LOCK ./orphan
		rxlock run $LOCK sh -mc 'sh -c "kill -KILL $$"; :'
		[ "$(stty -g)" = "$before" ] && echo same modes; read line; echo "read:$line"`)
	c.requireOutput("same modes")
	c.sendKeys("hello\n")
	c.requireOutput("read:hello")
}

func TestWaitingShowsTheHolderAndTheQueuePosition(t *testing.T) {
	env := newTestEnv(t)
	first := env.mustHold("first\x1b[2J")
	second := env.enqueueWaiter("second")
	c := env.startConsole(binaryPath, "run", env.path, "echo", "ran")
	c.requireOutput(`waiting for ` + env.path + `: held by first\\x1b\[2J; position 2 in the queue`)
	first.Unlock()
	c.requireOutput("held by second; position 1 in the queue")
	env.requireGranted(second).Unlock()
	c.requireOutput(`^\s+ran\s+$`)
	assert.NotContains(t, c.requireExit(0).stdout.String(), "\x1b")
}

func TestBusyLockNamesItsHolderAtATerminal(t *testing.T) {
	env := newTestEnv(t)
	env.mustHold("holder")
	c := env.startConsole(binaryPath, "run", "-n", env.path, "true")
	c.requireOutput(env.path + " is busy: held by holder")
	c.requireExit(exitBusy)
}

func TestCtrlCWhileWaiting(t *testing.T) {
	env := newTestEnv(t)
	env.mustHold("holder")
	c := env.startConsole(binaryPath, "run", env.path, "true")
	c.requireOutput("position 1 in the queue")
	c.sendKeys(ctrlC)
	c.requireExit(130)
	assert.Len(t, env.listContenders(), 1)
}

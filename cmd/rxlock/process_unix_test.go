//go:build unix

package main

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
)

// An outputBuffer collects the output of a process.
type outputBuffer struct {
	mu         sync.Mutex
	text       strings.Builder
	readOffset int // the number of bytes that requireOutput has consumed
}

func (o *outputBuffer) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *outputBuffer) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// A process is a child process of the test, which is killed at cleanup.
type process struct {
	env            *testEnv
	cmd            *exec.Cmd
	stdout, stderr outputBuffer
	exited         chan struct{}
}

// newProcess returns an unstarted process with its own session, so that it is detached from
// the terminal of the tests.
func (env *testEnv) newProcess(name string, args ...string) *process {
	p := &process{env: env, cmd: exec.Command(name, args...), exited: make(chan struct{})}
	p.cmd.Env = env.environ
	p.cmd.Dir = env.dir
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	p.cmd.WaitDelay = time.Second
	return p
}

func (p *process) start() *process {
	p.env.Helper()
	require.NoError(p.env, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait()
	}()
	p.env.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.exited
		if p.env.Failed() {
			p.env.Logf("%q\nstdout:\n%s\nstderr:\n%s", p.cmd.Args, &p.stdout, &p.stderr)
		}
	})
	return p
}

func (env *testEnv) startRxlock(args ...string) *process {
	env.Helper()
	return env.newProcess(binaryPath, args...).start()
}

// startScript runs a shell script under the lock on env.path.
func (env *testEnv) startScript(text string, flags ...string) *process {
	env.Helper()
	return env.startRxlock(slices.Concat([]string{"run"}, flags, []string{env.path, "sh", "-c", text})...)
}

func (p *process) requireExit(code int) *process {
	p.env.Helper()
	mustReceive(p.env, p.exited)
	require.Equal(p.env, code, p.cmd.ProcessState.ExitCode())
	return p
}

func (p *process) sendSignal(sig syscall.Signal) {
	p.env.Helper()
	require.NoError(p.env, p.cmd.Process.Signal(sig))
}

// requireOutput waits for new output that matches pattern, and returns its last group.
func (p *process) requireOutput(pattern string) string {
	p.env.Helper()
	re := regexp.MustCompile(pattern)
	out := &p.stdout
	require.Eventually(p.env, func() bool { return re.MatchString(out.String()[out.readOffset:]) }, testTimeout, pollInterval, "no %q", pattern)
	text := out.String()[out.readOffset:]
	matchIndexes := re.FindStringSubmatchIndex(text)
	out.readOffset += matchIndexes[1]
	return text[matchIndexes[len(matchIndexes)-2]:matchIndexes[len(matchIndexes)-1]]
}

// requirePID waits for the output "pid=N".
func (p *process) requirePID() int {
	p.env.Helper()
	pid, err := strconv.Atoi(p.requireOutput(`pid=(\d+)\s`))
	require.NoError(p.env, err)
	return pid
}

// getProcessState returns the state letter from ps, or "" for a process that has exited.
func getProcessState(pid int) string {
	out, err := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	if errors.Is(err, exec.ErrNotFound) {
		return err.Error()
	}
	stat := strings.TrimSpace(string(out))
	if stat == "" || stat[0] == 'Z' {
		return ""
	}
	return stat[:1]
}

func (env *testEnv) waitForProcessState(pid int, expected string) {
	env.Helper()
	require.Eventually(env, func() bool { return getProcessState(pid) == expected }, testTimeout, 5*pollInterval, "process %d in state %q", pid, expected)
}

// requireReaped checks, with no delay, that processes have exited and been reaped.
func (env *testEnv) requireReaped(pids ...int) {
	env.Helper()
	for _, pid := range pids {
		require.ErrorIs(env, syscall.Kill(pid, 0), syscall.ESRCH, "process %d", pid)
	}
}

func (env *testEnv) sendSignal(pid int, sig syscall.Signal) {
	env.Helper()
	require.NoError(env, syscall.Kill(pid, sig))
}

// killOnCleanup kills a process that rxlock may leave running, at the end of the test.
func (env *testEnv) killOnCleanup(pid int) {
	env.Helper()
	handle, err := os.FindProcess(pid)
	require.NoError(env, err)
	env.Cleanup(func() { _ = handle.Kill() })
}

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// startModes are the shell prefixes with which the guard starts the command itself, and through
// its launcher.
var startModes = map[string]string{"direct": "exec", "launcher": "SYSTEMD_EXEC_PID=$$ exec"}

// startHourlyRun runs "rxlock run --min-interval 1h" with args, after a prefix from startModes.
func (env *testEnv) startHourlyRun(prefix, args string) *process {
	return env.newProcess("sh", "-c", prefix+" rxlock run --min-interval 1h $LOCK "+args).start()
}

func (env *testEnv) requireIntervalUnused() {
	env.Helper()
	env.startScript("true", "-n", "--min-interval", "1h").requireExit(0)
}

// writePatchedBinary writes a copy of /bin/true that patch has modified.
func (env *testEnv) writePatchedBinary(name string, patch func([]byte)) {
	env.Helper()
	binary, err := os.ReadFile("/bin/true")
	require.NoError(env, err)
	patch(binary)
	env.writeFile(name, string(binary), 0o755)
}

func TestStartErrorNamesItsCauseAndLeavesTheInterval(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		script, variables, args string
		code                    int
		cause                   string
	}{
		"missing interpreter":    {script: "#!/no/such/python\n", code: exitNotFound, cause: `interpreter "/no/such/python": no such file`},
		"script in PATH":         {script: "#! /no/such/python -u", variables: "PATH=.:$PATH", args: "job", code: exitNotFound, cause: `interpreter "/no/such/python"`},
		"forbidden interpreter":  {script: "#!./plain\n", code: exitCannotRun, cause: `interpreter "./plain": permission denied`},
		"CRLF":                   {script: "#!/bin/sh\r\ntrue\r\n", code: exitNotFound, cause: "CRLF"},
		"CRLF with env":          {script: "#!/usr/bin/env sh\r\ntrue\r\n", code: exitNotFound, cause: "CRLF"},
		"missing program of env": {script: "#!/usr/bin/env python9\n", code: exitNotFound, cause: `interpreter "python9": not found in $PATH`},
		"env with split string":  {script: "#!/usr/bin/env -S python9 -u\n", code: exitNotFound, cause: `interpreter "python9"`},
		"env with an option":     {script: "#!/usr/bin/env sh -u\n", code: exitNotFound, cause: `interpreter "sh -u"`},
		"env with a variable":    {script: "#!/usr/bin/env -S A=1 python9\n", code: exitNotFound, cause: `interpreter "python9"`},
		"env with a path":        {script: "#!/usr/bin/env /no/python\n", code: exitNotFound, cause: `interpreter "/no/python": no such file`},
		"interpreter cycle":      {script: "#!./job\n", code: exitCannotRun, cause: "too many levels"},
		"foreign binary":         {args: "./foreign", code: exitCannotRun, cause: "another architecture"},
		"foreign interpreter":    {script: "#!./foreign\n", code: exitCannotRun, cause: `interpreter "./foreign": exec format error`},
		"missing loader":         {args: "./no-loader", code: exitNotFound, cause: "dynamic loader"},
		"open for writing":       {script: "#!/bin/sh\n", args: "./job 7>>job", code: exitCannotRun, cause: "open for writing"},
		"missing shell":          {variables: "SHELL=/no/such/shell", args: "-c true", code: exitNotFound, cause: "$SHELL"},
		// The znode's name takes the variable over the kernel's limit of 128 KiB.
		"oversized environment": {variables: "RXLOCK_HELD=$(printf %0131050d 0)", code: exitCannotRun, cause: "size limit"},
	} {
		for mode, prefix := range startModes {
			t.Run(name+"/"+mode, func(t *testing.T) {
				env := newTestEnv(t)
				// A concurrent fork of this process could inherit a file while it is open for writing.
				syscall.ForkLock.RLock()
				env.writeFile("job", test.script, 0o755)
				env.writeFile("plain", "", 0o644)
				env.writePatchedBinary("foreign", func(binary []byte) { copy(binary[18:], "\xff\xff") }) // e_machine
				env.writePatchedBinary("no-loader", func(binary []byte) { copy(binary, bytes.Replace(binary, []byte("/ld-"), []byte("/no-"), 1)) })
				syscall.ForkLock.RUnlock()

				p := env.startHourlyRun(test.variables+" "+prefix, cmp.Or(test.args, "./job")).requireExit(test.code)
				assert.Contains(t, p.stderr.String(), test.cause)
				assert.Equal(t, 1, strings.Count(p.stderr.String(), "\n"))
				env.requireIntervalUnused()
			})
		}
	}
}

func TestValidShebangsPassTheCheck(t *testing.T) {
	env := newTestEnv(t)
	env.writeFile("inner", "#!/bin/sh\necho ran", 0o755)
	env.writeFile("env", "#!/bin/sh\necho ran", 0o755)
	for _, shebang := range []string{
		"#! \t/bin/sh -e ", "#!/usr/bin/env sh", "#!/usr/bin/env -S sh -e", "#!/usr/bin/env -S PATH=. inner", "#!inner", "#!",
		"#!./env production", "#!/usr/bin/env -S A=1 sh",
	} {
		env.writeFile("source", shebang+"\necho ran\nexit\n\x00", 0o755)
		p := env.newProcess("sh", "-c", "cp source job; exec rxlock run $LOCK ./job").start().requireExit(0)
		assert.Equal(t, "ran\n", p.stdout.String(), shebang)
	}
}

func TestHolderMayInstallTheInterpreter(t *testing.T) {
	env := newTestEnv(t)
	hold := env.mustHold("deploy")
	p := env.startRxlock("run", env.path, env.writeFile("job", "#!./python\n", 0o755))
	env.waitForWaiter()
	require.NoError(t, os.Symlink("/bin/sh", env.dir+"/python"))
	hold.Unlock()
	p.requireExit(0)
}

func TestNextHostRunsTheTickAfterAStartError(t *testing.T) {
	env := newTestEnv(t)
	hold := env.mustHold("holder")
	env.writeFile("job", "#!/bin/sh\n", 0o755)
	broken := env.startHourlyRun("exec", "./job")
	env.waitForWaiter()
	healthy := env.startHourlyRun("exec", "-w 1m echo ran")
	require.Eventually(t, func() bool { return len(env.listContenders()) == 3 }, testTimeout, pollInterval)
	env.writeFile("job", "#!/no/such/python\n", 0o755)
	hold.Unlock()
	assert.Contains(t, broken.requireExit(exitNotFound).stderr.String(), "/no/such/python")
	assert.Equal(t, "ran\n", healthy.requireExit(0).stdout.String())
}

func TestJobThatStartedCountsWhateverItsExitCode(t *testing.T) {
	t.Parallel()
	for mode, prefix := range startModes {
		for script, code := range map[string]int{"exit 127": 127, "kill -KILL $$": 128 + 9, "kill -KILL $PPID; sleep 60": exitFailed} {
			t.Run(mode, func(t *testing.T) {
				env := newTestEnv(t)
				env.startHourlyRun(prefix, "sh -c '"+script+"'").requireExit(code)
				env.startHourlyRun(prefix, "true").requireExit(exitBusy)
			})
		}
	}
}

// startPausedRun starts an hourly run that blocks between its grant and the start of its job,
// because the pipe for the message of --verbose is full. resume returns the output.
func (env *testEnv) startPausedRun(flags ...string) (_ *process, resume func() string) {
	env.Helper()
	reader, writer, err := os.Pipe()
	require.NoError(env, err)
	env.Cleanup(func() { reader.Close() })
	defer writer.Close()
	capacity, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
	require.NoError(env, err)
	_, err = writer.Write(make([]byte, capacity))
	require.NoError(env, err)

	p := env.newProcess(binaryPath, slices.Concat([]string{"run", "--verbose", "--min-interval", "1h"}, flags, []string{env.path, "echo", "started"})...)
	p.cmd.Stdout = writer
	p.start()
	env.waitUntilWritingOutput(p)
	return p, func() string {
		output, err := io.ReadAll(reader)
		require.NoError(env, err)
		return string(output[capacity:])
	}
}

func TestSignalAfterTheGrantLeavesTheInterval(t *testing.T) {
	env := newTestEnv(t)
	p, resume := env.startPausedRun()
	p.sendSignal(syscall.SIGTERM)
	assert.NotContains(t, resume(), "started")
	p.requireExit(128 + 15)
	env.requireIntervalUnused()
}

func TestRevocationAfterTheGrantLeavesTheInterval(t *testing.T) {
	env := newTestEnv(t)
	p, resume := env.startPausedRun()
	env.startRxlock("revoke", env.path).requireExit(0)
	assert.NotContains(t, resume(), "started")
	p.requireExit(128 + 15)
	env.requireIntervalUnused()
}

func TestGuardThatCannotStartLeavesTheInterval(t *testing.T) {
	env := newTestEnv(t)
	p, resume := env.startPausedRun()
	require.NoError(t, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: 3}, nil))
	assert.NotContains(t, resume(), "started")
	assert.Contains(t, p.requireExit(exitFailed).stderr.String(), "guard: too many open files")
	env.requireIntervalUnused()
}

func TestLossAfterTheGrantLeavesTheInterval(t *testing.T) {
	t.Parallel()
	for name, shouldHeal := range map[string]bool{"outage lasts": false, "outage ends": true} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			zkProxy := proxy.Start(t, env.addr)
			p, resume := env.startPausedRun("--servers", zkProxy.Addr(), "--session-timeout", "6")
			zkProxy.RefuseAndReset()
			require.Eventually(t, func() bool { return len(env.listContenders()) == 0 }, testTimeout, pollInterval)
			if shouldHeal {
				zkProxy.ClearFaults()
			}
			assert.NotContains(t, resume(), "started")
			assert.Equal(t, !shouldHeal, strings.Contains(p.requireExit(exitLost).stderr.String(), "may still count"))
			if shouldHeal {
				env.requireIntervalUnused()
			}
		})
	}
}

// waitUntilWritingOutput waits until a thread of p is blocked in a write to standard output.
func (env *testEnv) waitUntilWritingOutput(p *process) {
	env.Helper()
	require.Eventually(env, func() bool {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", p.cmd.Process.Pid))
		return slices.ContainsFunc(files, func(file string) bool {
			call, _ := os.ReadFile(file)
			return strings.HasPrefix(string(call), fmt.Sprintf("%d 0x1 ", unix.SYS_WRITE))
		})
	}, testTimeout, pollInterval)
}

func TestClosedOutputDoesNotPreventTheStart(t *testing.T) {
	env := newTestEnv(t)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, reader.Close())
	p := env.newProcess(binaryPath, "run", "--verbose", env.path, "sh", "-c", "exit 3")
	p.cmd.Stdout = writer
	p.start().requireExit(3)
}

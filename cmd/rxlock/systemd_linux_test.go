package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// serviceScript is a service that uses libsystemd. It answers one connection, and then closes its socket.
const serviceScript = `#!/usr/bin/python3
import ctypes, os, signal, socket, sys
systemd = ctypes.CDLL("libsystemd.so.0")
signals = {signal.SIGHUP, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
status = f"sockets={systemd.sd_listen_fds(0)} watchdog={systemd.sd_watchdog_enabled(0, None)}"
systemd.sd_notify(0, b"READY=1")
with socket.socket(fileno=3) as listener:
    connection, _ = listener.accept()
with connection:
    connection.sendall(status.encode())
while signal.sigwait(signals) == signal.SIGHUP:
    print("reloaded", flush=True)
`

// printPIDFDID is a command that prints the inode number of the pidfd of the pid in its argument.
const printPIDFDID = `/usr/bin/python3 -c 'import os, sys; print(os.fstat(os.pidfd_open(int(sys.argv[1]))).st_ino)'`

func requireProgram(t *testing.T, name string) {
	t.Helper()
	_, err := exec.LookPath(name)
	zkserver.SkipOrFailOnError(t, err)
}

// readUnit returns a unit file from the manual, with the programs and the lock path of env.
func (env *testEnv) readUnit(name string) string {
	env.Helper()
	unit := mustFindInManual(env, `(?s)# /etc/systemd/system/`+regexp.QuoteMeta(name)+"\n(.*?)```")
	return strings.NewReplacer("/usr/local/bin/rxlock", binaryPath, "/usr/local/bin/app", env.dir+"/app", "/services/app", env.path).Replace(unit)
}

// writeService writes serviceScript as "app". Another process writes it, since a concurrent fork of
// this one could inherit the file while it is open for writing.
func (env *testEnv) writeService() {
	env.writeFile("app.py", serviceScript, 0o755)
	env.newProcess("cp", "app.py", "app").start().requireExit(0)
}

func TestManualsUnitsPassVerification(t *testing.T) {
	env := newTestEnv(t)
	requireProgram(t, "systemd-analyze")
	env.writeService()
	env.environ = append(env.environ, "XDG_RUNTIME_DIR="+env.dir)
	p := env.newProcess("systemd-analyze", "--user", "--man=no", "verify",
		env.writeFile("app.service", env.readUnit("app.service"), 0o644), env.writeFile("app.socket", env.readUnit("app.socket"), 0o644))
	assert.NotContains(t, p.start().requireExit(0).stderr.String(), "app.s")
}

func TestManualsServiceIsActivatedNotifiesReloadsAndStops(t *testing.T) {
	t.Parallel()
	for name, jobPrefix := range map[string]string{"plain": "", "nested": "rxlock run $LOCK-inner", "shell": `rxlock run $LOCK-inner -c exec\`} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			requireProgram(t, "systemd-socket-activate")
			requireProgram(t, "/usr/bin/python3")
			env.writeService()
			socketDir, err := os.MkdirTemp("", "unit") // env.dir may be too long for a socket's address
			require.NoError(t, err)
			defer os.RemoveAll(socketDir)
			listenPath := filepath.Join(socketDir, "listen")
			notifySocket, err := net.ListenPacket("unixgram", filepath.Join(socketDir, "notify"))
			require.NoError(t, err)
			defer notifySocket.Close()

			execStart := regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(env.readUnit("app.service"))[1]
			execStart = strings.Replace(execStart, env.path+" ", env.path+" "+jobPrefix+" ", 1)
			hold := env.mustHold("other host")
			p := env.newProcess("sh", "-c", fmt.Sprintf(
				"exec systemd-socket-activate -l %[1]s -l %[1]s2 -E RXLOCK_SERVERS -E GORACE -E NOTIFY_SOCKET=%s -E WATCHDOG_USEC=30000000 -E WATCHDOG_PID=$$ %s",
				listenPath, notifySocket.LocalAddr(), execStart)).start()
			require.Eventually(t, func() bool { return strings.Count(p.stderr.String(), "Listening on") == 2 }, testTimeout, pollInterval)
			conn, err := net.Dial("unix", listenPath)
			require.NoError(t, err)
			defer conn.Close()
			env.waitForWaiter()
			hold.Unlock()

			require.NoError(t, notifySocket.SetDeadline(time.Now().Add(testTimeout)))
			notification := make([]byte, 64)
			length, _, err := notifySocket.ReadFrom(notification)
			require.NoError(t, err)
			assert.Equal(t, "READY=1", string(notification[:length]))
			require.NoError(t, conn.SetDeadline(time.Now().Add(testTimeout)))
			status, err := io.ReadAll(conn)
			require.NoError(t, err)
			assert.Equal(t, "sockets=2 watchdog=1", string(status))

			p.sendSignal(syscall.SIGHUP)
			p.requireOutput("reloaded")
			_, err = net.Dial("unix", listenPath)
			assert.ErrorIs(t, err, syscall.ECONNREFUSED, "rxlock or its guard has kept the socket")
			p.sendSignal(syscall.SIGTERM)
			p.requireExit(0)
			assert.Empty(t, env.listContenders())
		})
	}
}

func TestOnlyVariablesThatNameRxlockAreChanged(t *testing.T) {
	env := newTestEnv(t)
	const job = `exec rxlock run $LOCK -c 'echo $$ $LISTEN_PID $WATCHDOG_PID $SYSTEMD_EXEC_PID $MAINPID $MANAGERPID'`
	for variables, expected := range map[string]string{
		"LISTEN_PID=$$ WATCHDOG_PID=$$ SYSTEMD_EXEC_PID=$$ MAINPID=1 MANAGERPID=1": "JOB JOB JOB 1 1",
		"LISTEN_PID=1 WATCHDOG_PID=$$ SYSTEMD_EXEC_PID=x":                          "1 JOB x",
		"SYSTEMD_EXEC_PID=1":                    "1",
		"LISTEN_PID=$$ LISTEN_FDS=999999999999": "JOB",
	} {
		p := env.newProcess("sh", "-c", variables+" "+job).start().requireExit(0)
		jobPID, values, _ := strings.Cut(strings.TrimSpace(p.stdout.String()), " ")
		assert.Equal(t, strings.ReplaceAll(expected, "JOB", jobPID), values, variables)
	}
}

func TestListenPIDFDIDNamesTheJob(t *testing.T) {
	env := newTestEnv(t)
	requireProgram(t, "/usr/bin/python3")
	env.writeFile("job", "echo $LISTEN_PID ${LISTEN_PIDFDID-unset} $$ $("+printPIDFDID+" $$) $("+printPIDFDID+" $PPID)", 0o644)
	run := func(id string) (*process, []string) {
		p := env.newProcess("sh", "-c", "LISTEN_PID=$$ LISTEN_PIDFDID="+id+" exec rxlock run $LOCK sh job").start().requireExit(0)
		return p, strings.Fields(p.stdout.String())
	}
	_, fields := run("$(" + printPIDFDID + " $$)")
	require.Len(t, fields, 5)
	if fields[3] == fields[4] { // before Linux 6.9, all pidfds have one inode
		assert.Equal(t, []string{fields[2], "unset"}, fields[:2])
		return
	}
	assert.Equal(t, fields[2:4], fields[:2])
	p, fields := run("0")
	assert.Equal(t, []string{strconv.Itoa(p.cmd.Process.Pid), "0"}, fields[:2], "the variables named another process")
}

func TestLauncherPreservesTheProcessState(t *testing.T) {
	env := newTestEnv(t)
	env.writeFile("job", `ls /proc/$$/fd; ulimit -n; grep -E '^Sig(Ign|Blk)' /proc/self/status; env | grep -v PID= | cut -d= -f1 | sort`, 0o644)
	describe := func(prefix string) string {
		return env.newProcess("sh", "-c", `trap "" HUP; ulimit -Sn 200; `+prefix+" rxlock run $LOCK sh job 3<job 4<job 9<job").start().requireExit(0).stdout.String()
	}
	assert.Equal(t, describe("LISTEN_FDS=2 exec"), describe("LISTEN_FDS=2 LISTEN_PID=$$ exec"))
}

func TestLaunchedCommandDiesWithRxlockAndItsGuard(t *testing.T) {
	env := newTestEnv(t)
	p := env.startHourlyRun(startModes["launcher"], `sh -c 'echo pid=$PPID; echo pid=$$; exec sleep 60'`)
	guard := p.requirePID()
	command := p.requirePID()
	p.sendSignal(syscall.SIGSTOP)
	env.waitForProcessState(p.cmd.Process.Pid, "T")
	env.sendSignal(guard, syscall.SIGKILL)
	env.waitForProcessState(command, "")
}

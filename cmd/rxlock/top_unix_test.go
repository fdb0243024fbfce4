//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// newTopEnv returns a testEnv whose terminal can move the cursor, and whose processes see env.path as /lock.
func newTopEnv(t *testing.T) *testEnv {
	env := newTestEnv(t)
	env.environ = append(env.environ, "TERM=xterm", "RXLOCK_SERVERS="+env.addr+path.Dir(env.path))
	return env
}

var drawPattern = regexp.MustCompile(`\x1b\[2J|\x1b\[(\d+);1H\x1b\[2K([^\x1b]*)`)

// getScreen returns the lines that the terminal shows.
func (c console) getScreen() string {
	var lines []string
	for _, match := range drawPattern.FindAllStringSubmatch(c.stdout.String(), -1) {
		if lineNumber, err := strconv.Atoi(match[1]); err != nil {
			lines = nil
		} else {
			lines = append(lines, make([]string, max(lineNumber-len(lines), 0))...)
			lines[lineNumber-1] = match[2]
		}
	}
	return strings.TrimRight(strings.Join(lines, "\n"), "\n")
}

func (c console) waitForScreen(pattern string) {
	c.env.Helper()
	require.EventuallyWithT(c.env, func(t *assert.CollectT) { assert.Regexp(t, pattern, c.getScreen()) }, testTimeout, pollInterval)
}

func TestTopPrintsOnceWithoutATerminal(t *testing.T) {
	env := newTopEnv(t)
	assert.Empty(t, env.startRxlock("top").requireExit(0).stdout.String())
	assert.Equal(t, "[]\n", env.startRxlock("top", "--json").requireExit(0).stdout.String())

	env.mustAcquire(env.connect("oldest").Mutex(env.path + "-z"))
	for _, identity := range []string{"reader1", "reader2"} {
		env.mustAcquire(env.connect(identity).ReadLock(env.path + "-a/\u202eb"))
	}
	env.mustHold("holder\x1b[2J\n")
	env.enqueueWaiter("waiter")
	const table = `^PATH +WAITERS +STATE +AGE +HOLDER\s+/lock +1 +held +\d+s +holder\\x1b\[2J\\n\s+` +
		`/lock-z +0 +held +\d+s +oldest\s+/lock-a/\\u202eb +0 +held +\d+s +reader1 and 1 more\s+$`
	env.startRxlock("top").requireExit(0).requireOutput(table)
	env.startConsole(binaryPath, "top", "--once").requireExit(0).requireOutput(table)
	env.startConsole("env", "TERM=dumb", binaryPath, "top").requireExit(0).requireOutput(table)
	env.startRxlock("top", "/lock-z/").requireExit(0).requireOutput(`^PATH.*\n/lock-z .*\n$`)

	output := env.startConsole(binaryPath, "top", "--json").requireOutput(`^.*\n`)
	assert.NotRegexp(t, "[\x1b\u202e]", output)
	var rows []map[string]any
	require.NoError(t, json.Unmarshal([]byte(output), &rows))
	require.Len(t, rows, 3)
	assert.Subset(t, rows[0], map[string]any{"path": "/lock", "identity": "holder\x1b[2J\n", "holders": 1.0, "waiters": 1.0, "node": env.listContenders()[0].Node})
	assert.Positive(t, rows[0]["age_seconds"])
	assert.Subset(t, rows[2], map[string]any{"mode": "shared", "holders": 2.0, "waiters": 0.0})
}

func TestTopExitCodes(t *testing.T) {
	env := newTopEnv(t)
	env.startRxlock("top", "relative").requireExit(exitUsage)
	env.startRxlock("top", "/a", "/b").requireExit(exitUsage)

	zkProxy := proxy.Start(t, env.addr)
	zkProxy.RefuseConnections()
	env.startConsole(binaryPath, "top", "--servers", zkProxy.Addr(), "--session-timeout", "1").requireExit(exitUnreachable)

	_, err := env.connectRaw().Create(path.Dir(env.path), nil, 0, zk.WorldACL(zk.PermCreate))
	require.NoError(t, err)
	env.startRxlock("top").requireExit(exitPermission)
	env.startConsole(binaryPath, "top").requireExit(exitPermission).requireOutput(regexp.QuoteMeta(leaveScreenSequence) + "rxlock: ")
}

func TestTopRefreshesAndFitsTheWindow(t *testing.T) {
	env := newTopEnv(t)
	c := env.startConsole(binaryPath, "top")
	c.waitForScreen(`^locks: 0, waiters: 0`)
	var holds []*rxlock.Hold
	for i := range 30 {
		holds = append(holds, env.mustAcquire(env.client.Mutex(fmt.Sprint(env.path, strings.Repeat("x", 100), i))))
	}
	hold := env.mustHold(strings.Repeat("h", 200))
	waiter := env.enqueueWaiter("waiter")
	c.waitForScreen(`^locks: 31, waiters: 1.*\n\nPATH.*\n/lock +1 +held +\d+s +h+(\n/lockx+\.\.\.x+\d+ +0 .* inspector){20}$`)

	require.NoError(t, pty.Setsize(c.ptyMaster, &pty.Winsize{Cols: 40, Rows: 5}))
	c.waitForScreen(`^.{40}\n\nPATH.{36}\n/lock +1 .*\n/lockx+\.\.\.x+0 +0 .*$`)
	assert.NotRegexp(t, `.{41}`, c.getScreen())
	require.NoError(t, pty.Setsize(c.ptyMaster, &pty.Winsize{Cols: 1, Rows: 1}))
	c.waitForScreen(`^l$`)
	require.NoError(t, pty.Setsize(c.ptyMaster, &pty.Winsize{Cols: 80, Rows: 10}))

	for _, hold := range append(holds, hold) {
		hold.Unlock()
	}
	env.requireGranted(waiter)
	c.waitForScreen(`^locks: 1, waiters: 0.*\n\nPATH.*\n/lock +0 .* waiter$`)
	c.sendKeys("q")
	c.requireExit(0)
}

func TestTopMarksAnOutage(t *testing.T) {
	t.Parallel()
	for name, startOutage := range map[string]func(*proxy.Proxy){"reset": (*proxy.Proxy).RefuseAndReset, "silent": (*proxy.Proxy).Blackhole} {
		t.Run(name, func(t *testing.T) {
			env := newTopEnv(t)
			hold := env.mustHold("first")
			zkProxy := proxy.Start(t, env.addr)
			c := env.startConsole(binaryPath, "top", "--session-timeout", "4", "--servers", zkProxy.Addr()+path.Dir(env.path))
			c.waitForScreen(`(?s)^locks: 1.* first$`)

			startOutage(zkProxy)
			c.waitForScreen(`(?s)^STALE.* first$`)
			hold.Unlock()
			env.mustHold("second")
			c.waitForScreen(`(?s)^STALE.* read [6-9]s ago.* first$`) // past the session timeout
			zkProxy.ClearFaults()
			c.waitForScreen(`(?s)^locks: 1.* second$`)

			startOutage(zkProxy)
			c.waitForScreen(`^STALE`)
			c.sendKeys("q")
			c.requireExit(0)
		})
	}
}

func TestTopRestoresTheTerminal(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		keys         string
		signal       syscall.Signal
		redirection  string
		expectedCode int
	}{
		"q":               {keys: "q"},
		"Ctrl-C":          {keys: ctrlC, expectedCode: 130},
		"Ctrl-Z":          {keys: ctrlZ + "q"}, // no shell controls the job
		"Ctrl-C no stdin": {keys: ctrlC, redirection: "</dev/null", expectedCode: 130},
		"HUP":             {signal: syscall.SIGHUP, expectedCode: 129},
		"INT":             {signal: syscall.SIGINT, expectedCode: 130},
		"QUIT":            {signal: syscall.SIGQUIT, expectedCode: 131},
		"TERM":            {signal: syscall.SIGTERM, expectedCode: 143},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTopEnv(t)
			c := env.startConsole("sh", "-c", `trap : INT; before=$(stty -g)
				sh -c 'echo pid=$$; exec rxlock top' `+test.redirection+`
				echo code=$?; [ "$(stty -g)" = "$before" ] && echo same modes; read line`)
			pid := c.requirePID()
			c.requireOutput("locks: 0")
			if test.signal != 0 {
				env.sendSignal(pid, test.signal)
			}
			c.sendKeys(test.keys)
			c.requireOutput(fmt.Sprintf(`%scode=%d\s+same modes`, regexp.QuoteMeta(leaveScreenSequence), test.expectedCode))
		})
	}
}

func TestTopIsSuspendedAndResumed(t *testing.T) {
	env := newTopEnv(t)
	c := env.startShell()
	c.sendKeys("rxlock top\n")
	c.requireOutput("locks: 0")
	c.sendKeys(ctrlZ)
	c.requireOutput(regexp.QuoteMeta(leaveScreenSequence) + `(?s:.*)Stopped(?s:.*)prompt> `)
	c.sendKeys("fg\n")
	c.requireOutput(regexp.QuoteMeta(enterScreenSequence+clearScreenSequence) + ".*locks: 0")
	c.sendKeys("q")
	c.requireShellExit("0")
}

func TestScanDelayLimitsTheLoad(t *testing.T) {
	assert.Equal(t, time.Second, getScanDelay(time.Millisecond, 10))
	assert.Equal(t, 20*time.Second, getScanDelay(time.Second, 10_000))
	assert.Equal(t, 20*time.Second, getScanDelay(5*time.Second, 10))
}

func TestHolderOfUnknownAgeRanksAsNew(t *testing.T) {
	summaries := []rxlock.QueueSummary{{Path: "/a"}, {Path: "/b", Holder: rxlock.Contender{Since: time.Now()}}}
	assert.Equal(t, "/b", slices.MinFunc(summaries, compareSummaries).Path)
}

func TestMembersOfAShardGroupRankLast(t *testing.T) {
	summaries := []rxlock.QueueSummary{{Path: "/a/%group", WaiterCount: 9}, {Path: "/a/%group-be1a", WaiterCount: 9}, {Path: "/b"}}
	assert.Equal(t, "/b", slices.MinFunc(summaries, compareSummaries).Path)
}

//go:build unix

package main

import (
	"path"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const curatorPrefix = "_c_0a1b2c3d-0000-4000-8000-000000000000-"

// recipes has each dialect's znode name, without the sequence number, as the other library
// creates it.
var recipes = []struct {
	dialect, node, mode string
	revokeExitCode      int
}{
	{"CuratorReadWrite", curatorPrefix + "__WRIT__", "exclusive", 0},
	{"CuratorLatch", curatorPrefix + "latch-", "exclusive", exitIncompatible},
	{"CuratorSemaphore", "leases/" + curatorPrefix + "lease-", `semaphore\(1\)`, exitIncompatible},
	{"Kazoo", "0a1b2c3d000040008000000000000000__lock__", "exclusive", exitIncompatible},
}

// createForeignNode creates an ephemeral znode with the data "foreign" below env.path, and
// returns its path relative to env.path.
func (env *testEnv) createForeignNode(raw *zk.Conn, node string) string {
	env.Helper()
	dir := ""
	for _, level := range strings.Split(path.Dir(env.path+"/"+node), "/")[1:] {
		dir += "/" + level
		if _, err := raw.Create(dir, nil, 0, zk.WorldACL(zk.PermAll)); err != nil {
			require.ErrorIs(env, err, zk.ErrNodeExists)
		}
	}
	createdPath, err := raw.Create(env.path+"/"+node, []byte("foreign"), zk.FlagEphemeral|zk.FlagSequence, zk.WorldACL(zk.PermAll))
	require.NoError(env, err)
	return strings.TrimPrefix(createdPath, env.path+"/")
}

func TestCommandsOnTheNodesOfEachRecipe(t *testing.T) {
	t.Parallel()
	for _, r := range recipes {
		t.Run(r.dialect, func(t *testing.T) {
			env := newTestEnv(t)
			watch := env.startRxlock("watch", env.path)
			watch.requireOutput("is free")
			node := env.createForeignNode(env.connectRaw(), r.node)
			held := env.path + ` +held +` + r.mode + ` +\d+s +foreign\n`
			watch.requireOutput(held)

			p := env.startScript("echo in; "+loopUntilDone, "--dialect", r.dialect, "--id", "local")
			watch.requireOutput(held + env.path + ` +waiting .* local\n`)
			env.startRxlock("ls", "-r", path.Dir(env.path)).requireExit(0).requireOutput(`IDENTITY\n` + held + env.path + ` +waiting .* local\n$`)
			assert.Subset(t, env.listJSON(env.path)[0], map[string]any{"path": env.path, "state": "held", "node": node})
			assert.Equal(t, "foreign\n", env.startRxlock("leader", env.path).requireExit(0).stdout.String())
			if stderr := env.startRxlock("revoke", env.path).requireExit(r.revokeExitCode).stderr.String(); r.revokeExitCode != 0 {
				assert.Contains(t, stderr, "cannot be revoked")
			}
			assert.Empty(t, p.stdout.String())

			env.startRxlock("break", "--node", node, env.path).requireExit(0)
			p.requireOutput("in")
			watch.requireOutput(env.path + ` +held .* local\n`)
			env.createDoneFile()
			p.requireExit(0)
			watch.requireOutput("is free")
		})
	}
}

func TestRunNamesTheDialectToUse(t *testing.T) {
	env := newTestEnv(t)
	raw := env.connectRaw()
	base := env.path
	for _, r := range recipes[:3] {
		env.path = base + r.dialect
		env.createForeignNode(raw, r.node)
		p := env.startScript("echo ran", "-n").requireExit(exitIncompatible)
		assert.Contains(t, p.stderr.String(), "use --dialect "+r.dialect)
		assert.NotRegexp(t, goIdentifierPattern, p.stderr.String())
		assert.Empty(t, p.stdout.String())
	}
	env.path = base
	env.createForeignNode(raw, curatorPrefix+"lock-")
	assert.Contains(t, env.startScript("true", "--dialect", "kazoo").requireExit(exitIncompatible).stderr.String(), "leave out --dialect")
}

func TestRunNeedsTheDialectBesideKazoo(t *testing.T) {
	env := newTestEnv(t)
	env.createForeignNode(env.connectRaw(), recipes[3].node)
	assert.Contains(t, env.startScript("true", "-n").requireExit(exitIncompatible).stderr.String(), "use --dialect Kazoo")
	assert.Empty(t, env.startScript("true", "-n", "--dialect", "kazoo").requireExit(exitBusy).stderr.String())
}

func TestIncompatibleRecipeTerminatesTheJob(t *testing.T) {
	env := newTestEnv(t)
	p := env.startScript("echo in; " + loopForever)
	p.requireOutput("in")
	env.createForeignNode(env.connectRaw(), curatorPrefix+"__READ__")
	assert.Contains(t, p.requireExit(exitLost).stderr.String(), "use --dialect CuratorReadWrite")
}

func TestUnsupportedLockModeIsRejectedBeforeConnecting(t *testing.T) {
	env := newTestEnv(t)
	for flags, cause := range map[string]string{
		"-s --dialect CuratorLatch":              "no read lock",
		"--dialect curator-semaphore --shared":   "no read lock",
		"--permits 2 --dialect kazoo":            "no permits",
		"--permits 1 --dialect CuratorReadWrite": "no permits",
	} {
		// The missing --auth-file would be reported first if rxlock began to connect.
		p := env.startScript("true", strings.Fields(flags+" --auth-file missing")...).requireExit(exitUsage)
		assert.Contains(t, p.stderr.String(), cause, flags)
	}
}

func TestNestedRunInADialect(t *testing.T) {
	env := newTestEnv(t)
	for _, r := range recipes {
		env.path += r.dialect
		p := env.startScript("rxlock run --dialect "+r.dialect+" $RXLOCK_PATH echo ran", "--dialect", r.dialect).requireExit(exitIncompatible)
		assert.Contains(t, p.stderr.String(), "nested in", r.dialect)
		p = env.startScript("rxlock run $RXLOCK_PATH echo ran", "--dialect", r.dialect).requireExit(exitIncompatible)
		assert.Empty(t, p.stdout.String(), r.dialect)
	}
	env.path += "-shared"
	env.startScript("rxlock run -s --dialect kazoo $RXLOCK_PATH true", "-s", "--dialect", "kazoo").requireExit(0)
	env.path += "-permits"
	env.startScript("rxlock run --permits 2 --dialect CuratorSemaphore $RXLOCK_PATH true", "--permits", "2", "--dialect", "CuratorSemaphore").requireExit(0)
}

func TestDataAndIntervalInADialect(t *testing.T) {
	env := newTestEnv(t)
	for _, r := range recipes {
		env.path += r.dialect
		flags := []string{"--dialect", r.dialect, "--data", "db1:5432", "--min-interval", "1h"}
		assert.Equal(t, "db1:5432\n", env.startScript("rxlock leader $RXLOCK_PATH", flags...).requireExit(0).stdout.String(), r.dialect)
		assert.Empty(t, env.startScript("echo ran", flags...).requireExit(exitBusy).stdout.String(), r.dialect)
	}
}

func TestCuratorSemaphoreWithWaiters(t *testing.T) {
	env := newTestEnv(t)
	raw := env.connectRaw()
	flags := []string{"--dialect", "CuratorSemaphore", "--permits", "2"}
	lease := env.createForeignNode(raw, "leases/"+curatorPrefix+"lease-")
	holder := env.startScript("echo in; "+loopForever, append(flags, "--id", "holder")...)
	holder.requireOutput("in")
	first := env.startScript("true", append(flags, "--id", "first")...)
	require.Eventually(t, func() bool { return len(env.listContenders()) == 3 }, testTimeout, pollInterval, "no waiter")
	second := env.startScript("true", append(flags, "--id", "second", "--verbose")...)
	require.Eventually(t, func() bool {
		return strings.Contains(second.stderr.String(), "held by foreign and 1 more; position 2 in the queue")
	}, testTimeout, pollInterval, "no queue position")

	row := func(state, identity string) string {
		return env.path + ` +` + state + ` +semaphore\(2\) +\d+s +` + identity + `\n`
	}
	env.startRxlock("ls", "-r", env.path).requireExit(0).
		requireOutput(`IDENTITY\n` + row("held", "foreign") + row("held", "holder") + row("waiting", "first") + row("waiting", "second") + `$`)
	queue := env.listContenders()
	assert.Contains(t, env.startRxlock("break", "--node", queue[3].Node, env.path).requireExit(exitNoHolder).stderr.String(), "not a holder")

	// If one holder does not support revocation, no holder is notified.
	env.startRxlock("revoke", env.path).requireExit(exitIncompatible)
	assert.False(t, env.listContenders()[1].Revoked)
	env.startRxlock("break", "--node", lease, env.path).requireExit(0)
	first.requireExit(0)
	second.requireExit(0)
	env.startRxlock("revoke", env.path).requireExit(0)
	holder.requireExit(128 + 15)
}

func TestBreakDoesNotSuggestAnUnsupportedRevocation(t *testing.T) {
	env := newTestEnv(t)
	env.createForeignNode(env.connectRaw(), curatorPrefix+"latch-")
	c := env.startBreakPrompt("foreign")
	c.sendKeys("y\n")
	assert.NotContains(t, c.requireExit(0).stdout.String(), "revoke")
	assert.Empty(t, env.listContenders())
}

//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

func (env *testEnv) listJSON(args ...string) (list []map[string]any) {
	env.Helper()
	p := env.startRxlock(append([]string{"ls", "--json"}, args...)...).requireExit(0)
	require.NoError(env, json.Unmarshal([]byte(p.stdout.String()), &list))
	return list
}

func TestLs(t *testing.T) {
	env := newTestEnv(t)
	assert.Empty(t, env.startRxlock("ls", env.path).requireExit(0).stdout.String())
	assert.Equal(t, "[]\n", env.startRxlock("ls", "--json", env.path).requireExit(0).stdout.String())

	start := time.Now().Truncate(time.Millisecond)
	env.startScript("echo in; "+loopForever, "--id", "nightly backup").requireOutput("in")
	env.startScript("true", "-s", "--id", "reader")
	env.waitForWaiter()
	env.startRxlock("ls", env.path+"/").requireExit(0).requireOutput(`^PATH +STATE +MODE +AGE +IDENTITY\n` +
		env.path + ` +held +exclusive +\d+s +nightly backup\n` + env.path + ` +waiting +shared +\d+s +reader\n$`)

	list := env.listJSON(env.path)
	require.Len(t, list, 2)
	assert.Subset(t, list[0], map[string]any{"path": env.path, "state": "held", "mode": "exclusive", "identity": "nightly backup", "cached": false})
	assert.Subset(t, list[1], map[string]any{"state": "waiting", "mode": "shared", "identity": "reader"})
	since, err := time.Parse(time.RFC3339, list[0]["since"].(string))
	require.NoError(t, err)
	assert.WithinRange(t, since, start, time.Now())
	assert.Positive(t, list[0]["age_seconds"])
}

func TestLsRecursive(t *testing.T) {
	env := newTestEnv(t)
	env.mustHold("outer")
	env.mustAcquire(env.client.Semaphore(env.path+"/a/b", 3))
	env.startRxlock("ls", "-r", path.Dir(env.path)).requireExit(0).requireOutput(env.path + ` +held .* outer\n` + env.path + `/a/b +held +semaphore\(3\) .* inspector\n$`)
	assert.Len(t, env.listJSON(env.path), 1)

	list := env.listJSON("-r", "/", "--servers", env.addr+path.Dir(env.path))
	require.Len(t, list, 2)
	assert.Subset(t, list[1], map[string]any{"path": "/lock/a/b", "permits": 3.0})
}

func TestLsShowsTheMembersOfAShardGroupByIdentity(t *testing.T) {
	env := newTestEnv(t)
	require.NoError(t, env.client.ShardGroup(env.path).SetShards(t.Context(), []string{"a", "b"}))
	var members sync.WaitGroup
	t.Cleanup(members.Wait)
	for _, identity := range []string{"first", "second"} {
		group := env.connect(identity).ShardGroup(env.path, rxlock.WithMemberData("address"))
		started := make(chan string, 2)
		members.Go(func() {
			assert.Error(t, group.Run(t.Context(), func(ctx context.Context, shard string, _ *rxlock.Hold) error {
				started <- shard
				<-ctx.Done()
				return nil
			}))
		})
		mustReceive(env, started)
	}
	env.startRxlock("ls", "-r", env.path).requireExit(0).requireOutput(`/%group +held .* first\n.*/%group +waiting .* second\n`)
}

func TestLsRecursiveKeepsManyLocksInOrder(t *testing.T) {
	env := newTestEnv(t)
	assert.Equal(t, "[]\n", env.startRxlock("ls", "-r", "--json", env.path).requireExit(0).stdout.String())
	var locks []*rxlock.Lock
	for i := range 3 * maxConcurrentQueries {
		locks = append(locks, env.client.Mutex(fmt.Sprintf("%s/%03d", env.path, i)))
	}
	env.requireGranted(rxlock.All(t.Context(), locks...))
	list := env.listJSON("-r", env.path)
	require.Len(t, list, len(locks))
	for i, lock := range locks {
		assert.Equal(t, lock.Path(), list[i]["path"])
	}
}

func TestCachedNodeIsMarked(t *testing.T) {
	env := newTestEnv(t)
	env.mustAcquire(env.client.Mutex(env.path, rxlock.WithCaching(time.Minute))).Unlock()
	env.startRxlock("ls", env.path).requireExit(0).requireOutput("held,cached .* inspector")
	assert.Equal(t, true, env.listJSON(env.path)[0]["cached"])
	env.startRxlock("watch", env.path).requireOutput("held,cached .* inspector")
	env.startRxlock("watch", "--json", env.path).requireOutput(`"cached":true`)
}

func TestControlCodesInNodeDataAreEscaped(t *testing.T) {
	const controlCodes = "a\x1b]0;title\a\u009b2J\u202eb\r\nc\t\x7f"
	env := newTestEnv(t)
	env.path += "\u202e"
	first := env.mustHold("first")
	for _, data := range []string{controlCodes, "\xff\x9b", "", strings.Repeat("x", 100_000)} {
		_, err := env.connectRaw().Create(env.path+"/_c_\u2066-lock-", []byte(data), zk.FlagEphemeral|zk.FlagSequence, zk.WorldACL(zk.PermAll))
		require.NoError(t, err)
	}
	require.NoError(t, first.Release(t.Context()))
	assert.Equal(t, controlCodes, env.listJSON(env.path)[0]["identity"])

	table := env.startRxlock("ls", "-r", path.Dir(env.path)).requireExit(0).stdout.String()
	assert.Contains(t, table, `a\x1b]0;title\a\u009b2J\u202eb\r\nc\t\x7f`)
	assert.Contains(t, table, `_c_\u2066-lock-`)
	assert.Equal(t, 5, strings.Count(table, "\n"))
	assert.Less(t, len(table), 2000)

	watch := env.startRxlock("watch", env.path)
	watch.requireOutput(`x\.\.\.\n`)
	for _, output := range []string{
		table, watch.stdout.String(),
		env.startRxlock("ls", "--json", env.path).requireExit(0).stdout.String(),
		env.startScript("true", "-n", "--verbose").requireExit(exitBusy).stderr.String(),
		env.startRxlock("break", env.path).requireExit(exitUsage).stderr.String(),
		env.startRxlock("revoke", env.path).requireExit(0).stderr.String(),
	} {
		assert.Regexp(t, `^[ -~\n]+$`, output)
	}
}

func TestWatch(t *testing.T) {
	env := newTestEnv(t)
	zkProxy := proxy.Start(t, env.addr)
	text := env.startRxlock("watch", env.path, "--servers", zkProxy.Addr())
	lines := env.startRxlock("watch", "--json", env.path)
	next := func() []contenderEntry {
		var change struct{ Contenders []contenderEntry }
		require.NoError(t, json.Unmarshal([]byte(lines.requireOutput(`.*\n`)), &change))
		return change.Contenders
	}
	text.requireOutput(env.path + " is free")
	assert.Equal(t, []contenderEntry{}, next())

	hold := env.mustHold("leader")
	text.requireOutput(`is taken\nPATH.*\n.* held .* leader\n`)
	assert.Equal(t, "leader", next()[0].Identity)

	zkProxy.RefuseAndReset()
	require.Eventually(t, func() bool { return strings.Contains(text.stderr.String(), "disconnected") }, testTimeout, pollInterval)
	hold.Unlock()
	assert.Empty(t, next())
	zkProxy.ClearFaults()
	text.requireOutput("is free")
}

func TestRevoke(t *testing.T) {
	env := newTestEnv(t)
	assert.Contains(t, env.startRxlock("revoke", env.path).requireExit(0).stderr.String(), "has no holder")

	hold := env.mustHold("program")
	assert.Contains(t, env.startRxlock("revoke", env.path).requireExit(0).stderr.String(), "asked program to release")
	mustReceive(env, hold.RevokeRequested())
	env.startRxlock("ls", env.path).requireExit(0).requireOutput("held,revoked")
	require.NoError(t, hold.Release(t.Context()))

	p := env.startScript(`trap "exit 7" TERM; echo ready; ` + loopForever)
	p.requireOutput("ready")
	env.startRxlock("revoke", env.path).requireExit(0)
	p.requireExit(7)
}

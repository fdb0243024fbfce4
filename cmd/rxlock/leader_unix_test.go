//go:build unix

package main

import (
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

func TestLeaderPrintsTheHoldersData(t *testing.T) {
	env := newTestEnv(t)
	leader := func(code int) string { return env.startRxlock("leader", env.path).requireExit(code).stdout.String() }
	assert.Empty(t, leader(exitNoHolder))

	p := env.startScript(`trap "echo asked" TERM; echo in; `+loopUntilDone, "--data", "db1:5432")
	p.requireOutput("in")
	next := env.enqueueWaiter("next")
	assert.Equal(t, "db1:5432\n", leader(0))
	env.startRxlock("revoke", env.path).requireExit(0)
	p.requireOutput("asked")
	assert.Equal(t, "db1:5432\n", leader(0))

	env.createDoneFile()
	env.requireGranted(next)
	assert.Equal(t, "next\n", leader(0))
}

func TestLeaderIsExactInAPipeAndEscapedAtATerminal(t *testing.T) {
	env := newTestEnv(t)
	data := "{\"city\": \"東京\"}\n\x1b[2J\u202e"
	env.mustAcquire(env.client.Mutex(env.path, rxlock.WithNodeData(data)))
	assert.Equal(t, data+"\n", env.startRxlock("leader", env.path).requireExit(0).stdout.String())
	env.startConsole(binaryPath, "leader", env.path).requireExit(0).requireOutput(`\{"city": "東京"\}\r\n\\x1b\[2J\\u202e\r\n`)
}

func TestLeaderFailsWhenTheDataIsUnavailable(t *testing.T) {
	env := newTestEnv(t)
	first := env.mustHold("first")
	raw := env.connectRaw()
	node, err := raw.Create(env.path+"/_c_peer-lock-", []byte("db2:5432"), zk.FlagEphemeral|zk.FlagSequence, zk.WorldACL(zk.PermAll))
	require.NoError(t, err)
	require.NoError(t, first.Release(t.Context()))

	env.startRxlock("revoke", env.path).requireExit(0)
	assert.Contains(t, env.startRxlock("leader", env.path).requireExit(exitFailed).stderr.String(), "overwritten")
	_, err = raw.SetACL(node, zk.WorldACL(zk.PermWrite), -1)
	require.NoError(t, err)
	assert.Empty(t, env.startRxlock("leader", env.path).requireExit(exitPermission).stdout.String())
}

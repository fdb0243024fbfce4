//go:build unix

package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

func TestWatchRecursive(t *testing.T) {
	type ownerLine struct {
		Path   string
		Holder *contenderEntry
		Token  int64 `json:",string"`
		Stale  bool
	}
	env := newTestEnv(t)
	hold := env.mustHold("leader")
	zkProxy := proxy.Start(t, env.addr)
	text := env.startRxlock("watch", "-r", "/", "--servers", zkProxy.Addr())
	lines := env.startRxlock("watch", "--recursive", "--json", env.path, "--servers", zkProxy.Addr())
	readLine := func() (line ownerLine) {
		require.NoError(t, json.Unmarshal([]byte(lines.requireOutput(`.*\n`)), &line))
		return line
	}
	text.requireOutput(env.path + ` is held by leader\n`)
	first := readLine()
	assert.Equal(t, "leader", first.Holder.Identity)
	assert.Equal(t, ownerLine{Path: env.path, Holder: first.Holder, Token: hold.Token()}, first)

	zkProxy.RefuseAndReset()
	text.requireOutput(env.path + ` is held by leader \(stale\)\n`)
	assert.True(t, readLine().Stale)
	require.NoError(t, hold.Release(t.Context()))
	zkProxy.ClearFaults()
	text.requireOutput(env.path + ` is free\n`)
	assert.Equal(t, ownerLine{Path: env.path}, readLine())

	assert.Contains(t, env.startRxlock("watch", "/").requireExit(exitUsage).stderr.String(), "add -r")
}

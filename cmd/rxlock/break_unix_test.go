//go:build unix

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

// startBreakPrompt starts break at a terminal, and waits for its prompt about holder.
func (env *testEnv) startBreakPrompt(holder string) console {
	env.Helper()
	c := env.startConsole(binaryPath, "break", env.path)
	c.requireOutput(`(?s)held by ` + holder + ` .*\[y/N\] `)
	return c
}

func TestBreakInAScript(t *testing.T) {
	env := newTestEnv(t)
	p := env.startScript(ignoreTermScript, "--id", "stuck")
	p.requirePID()
	next := env.enqueueWaiter("next")
	holder := env.listContenders()[0].Node
	waiter := env.listContenders()[1].Node

	assert.Regexp(t, "(?s)stuck.*"+holder+".*--node", env.startRxlock("break", env.path).requireExit(exitUsage).stderr.String())
	assert.Contains(t, env.startRxlock("break", "--node", waiter, env.path).requireExit(exitNoHolder).stderr.String(), "not a holder")
	require.Len(t, env.listContenders(), 2)

	assert.Contains(t, env.startRxlock("break", "--node", holder, env.path).requireExit(0).stderr.String(), "removed stuck")
	p.requireExit(exitLost)
	env.requireGranted(next)
	env.startRxlock("break", "--node", holder, env.path).requireExit(exitNoHolder)
	assert.Len(t, env.listContenders(), 1)
}

func TestBreakPromptsAtATerminal(t *testing.T) {
	env := newTestEnv(t)
	env.startConsole(binaryPath, "break", env.path).requireExit(exitNoHolder).requireOutput("has no holder")
	hold := env.mustHold("stuck")
	for _, keys := range []string{"\n", "no\n", "\x04"} {
		c := env.startBreakPrompt("stuck")
		c.sendKeys(keys)
		c.requireExit(exitNoHolder)
		require.Len(t, env.listContenders(), 1)
	}
	c := env.startBreakPrompt("stuck")
	c.sendKeys("y\n")
	c.requireExit(0)
	mustReceive(env, hold.Done())
	assert.ErrorIs(t, hold.Check(), rxlock.ErrLost)
}

func TestBreakKeepsAHolderGrantedDuringThePrompt(t *testing.T) {
	env := newTestEnv(t)
	first := env.mustHold("first")
	next := env.enqueueWaiter("next")
	c := env.startBreakPrompt("first")
	first.Unlock()
	later := env.requireGranted(next)
	c.sendKeys("y\n")
	c.requireExit(exitNoHolder).requireOutput("nothing was removed")
	assert.NoError(t, later.Release(t.Context()))
}

func TestBreakRemovesOneOfSeveralHolders(t *testing.T) {
	env := newTestEnv(t)
	healthy := env.mustAcquire(env.connect("healthy").ReadLock(env.path))
	stuck := env.mustAcquire(env.connect("stuck").ReadLock(env.path))
	env.startConsole(binaryPath, "break", env.path).requireExit(exitUsage).requireOutput("(?s)" + healthy.Node() + ".*" + stuck.Node() + ".*2 holders")
	env.startConsole(binaryPath, "break", "--node", stuck.Node(), env.path).requireExit(0)
	remaining := env.listContenders()
	require.Len(t, remaining, 1)
	assert.Equal(t, healthy.Node(), remaining[0].Node)
}

//go:build unix

package main

import (
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

func TestGetIsExactInAPipeAndEscapedAtATerminal(t *testing.T) {
	env := newTestEnv(t)
	hold := env.mustHold("writer")
	path := env.path + "-state"
	for data, expectedAtTerminal := range map[string]string{
		"東京\n\x00\xff\x1b[2J": `東京\r\n\\x00\\xff\\x1b\[2J\r\n`,
		"42\n":                `42\r\n`,
		"":                    ``,
	} {
		require.NoError(t, hold.Commit(t.Context(), rxlock.Put(path, []byte(data))))
		assert.Equal(t, data, env.startRxlock("get", path).requireExit(0).stdout.String())
		env.startConsole("sh", "-c", `rxlock get "$0" && echo end`, path).requireOutput("^" + expectedAtTerminal + "end")
	}
}

func TestGetExitCodes(t *testing.T) {
	env := newTestEnv(t)
	env.mustHold("writer")
	unreadable, err := env.connectRaw().Create("/unreadable-", []byte("x"), zk.FlagSequence, zk.WorldACL(zk.PermWrite))
	require.NoError(t, err)
	for path, code := range map[string]int{env.path + "-missing": exitNoNode, env.path: exitNoNode, unreadable: exitPermission, "relative": exitUsage} {
		p := env.startRxlock("get", path).requireExit(code)
		assert.Empty(t, p.stdout.String())
		assert.Contains(t, p.stderr.String(), path)
	}
}

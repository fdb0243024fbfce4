package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/examples/internal/demotest"
	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestWorkersExcludeEachOther(t *testing.T) {
	t.Parallel()
	demotest.RunOnBothServers(t, run, func(t *testing.T, lines []string) {
		var orders, timeoutCount int
		var lastToken int64
		var holderLines []string // the lines that holders printed
		for _, line := range lines[:len(lines)-1] {
			if strings.Contains(line, "times out") {
				timeoutCount++
			} else if !strings.HasSuffix(line, "waits") {
				holderLines = append(holderLines, line)
			}
		}
		for ; len(holderLines) > 0; holderLines = holderLines[5:] {
			name, tokenText, _ := strings.Cut(holderLines[0], "HOLDS with token ")
			var token int64
			_, err := fmt.Sscan(tokenText, &token)
			require.NoError(t, err)
			require.Greater(t, token, lastToken)
			lastToken = token
			orders++
			require.Equal(t, []string{
				name + "  re-enters with token " + tokenText,
				name + fmt.Sprint("  creates order ", orders),
				name + "  releases the inner hold",
				name + "releases the lock",
			}, holderLines[1:5])
		}
		require.Positive(t, orders)
		require.Equal(t, workerCount, orders+timeoutCount)
	})
}

func TestStoreRejectsOverlapsAndStaleTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var orders orderStore
		first := make(chan error)
		go func() {
			_, err := orders.createOrder(2)
			first <- err
		}()
		synctest.Wait()
		_, err := orders.createOrder(3)
		require.ErrorIs(t, err, errOverlap)
		require.NoError(t, <-first)
		_, err = orders.createOrder(1)
		require.ErrorIs(t, err, errStale)
	})
}

func TestInstalledProgram(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	install := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"install"}, child.BuildFlags(), []string{"."})...)
	install.Env = append(os.Environ(), "GOBIN="+dir)
	out, err := install.CombinedOutput()
	require.NoError(t, err, "%s", out)

	for _, test := range []struct {
		args, expectedOutput string
		status               int
	}{
		{"", "embedded in-memory server", 0},
		{"-servers 127.0.0.1:port", "the port must be a number", 1},
		{"127.0.0.1:2181", "unexpected argument", 2},
	} {
		orders := exec.CommandContext(t.Context(), filepath.Join(dir, "orders"), strings.Fields(test.args)...)
		out, err := orders.CombinedOutput()
		require.Equal(t, test.status, orders.ProcessState.ExitCode(), "%v: %s", err, out)
		require.Contains(t, string(out), test.expectedOutput)
	}
}

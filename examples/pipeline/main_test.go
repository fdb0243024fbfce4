package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/examples/internal/demotest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestReplicasConsumeInTurn(t *testing.T) {
	demotest.RunOnBothServers(t, run, func(t *testing.T, lines []string) {
		for _, name := range []string{"replica-1", "replica-2"} {
			require.Contains(t, lines, name+" sees that "+name+" holds "+leaderPath)
		}
		// The changes of owner have no order relative to the messages.
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, " sees ") })
		var previousToken int64
		require.Len(t, lines, 6)
		for term := range slices.Chunk(lines, 3) {
			var name string
			var token int64
			_, err := fmt.Sscanf(term[0], "%s handles message 0 with token %d", &name, &token)
			require.NoError(t, err)
			require.Equal(t, []string{fmt.Sprintf("%s handles message 1 with token %d", name, token), name + " leaves"}, term[1:])
			require.Greater(t, token, previousToken)
			previousToken = token
		}
	})
}

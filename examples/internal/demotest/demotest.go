// Package demotest runs the examples in their tests.
package demotest

import (
	"context"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/examples/internal/demo"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/zktest"
)

// RunOnBothServers runs example on the embedded server and on real ZooKeeper. Each
// run must succeed, and check gets the lines that it printed.
func RunOnBothServers(t *testing.T, example demo.Example, check func(t *testing.T, lines []string)) {
	for name, start := range map[string]func(*testing.T) string{
		"embedded":  func(t *testing.T) string { return zktest.Start(t).Addr() },
		"zookeeper": func(t *testing.T) string { return zkserver.Start(t).Addr() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := start(t)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var out strings.Builder
			err := example(ctx, servers, log.New(&out, "", 0))
			t.Log("\n" + out.String())
			require.NoError(t, err)
			require.NoError(t, ctx.Err(), "the example did not stop by itself")
			check(t, strings.Split(strings.TrimSpace(out.String()), "\n"))
		})
	}
}

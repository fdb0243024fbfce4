package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// assertReturnsPromptly checks that call returns within maxPromptLatency, and so does not wait for
// a timeout.
func (env *testEnv) assertReturnsPromptly(description string, call func()) {
	env.Helper()
	start := time.Now()
	call()
	assert.Less(env, time.Since(start), maxPromptLatency, description)
}

func (env *testEnv) waitUntil(description string, isDone func() bool) {
	env.Helper()
	require.True(env, pollUntil(isDone), "timed out after %v waiting until %s", testTimeout, description)
}

// pollUntil reports whether isDone returned true within testTimeout.
func pollUntil(isDone func() bool) bool {
	for deadline := time.Now().Add(testTimeout); !isDone(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func mustReceive[T any](t testing.TB, ch <-chan T, description string) T {
	t.Helper()
	var value T
	select {
	case value = <-ch:
	case <-time.After(testTimeout):
		t.Fatalf("timed out after %v waiting for %s", testTimeout, description)
	}
	return value
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// waitForRetries waits until p has accepted two more connections.
func (env *testEnv) waitForRetries(p *proxy.Proxy) {
	env.Helper()
	before := p.AcceptedCount()
	env.waitUntil("the client has tried to reconnect", func() bool { return p.AcceptedCount() >= before+2 })
}

func (env *testEnv) waitForReconnect(c *rxlock.Client) {
	env.Helper()
	env.waitUntil("the client has reconnected", func() bool {
		stats := c.Stats()
		return stats.Connected && stats.Reconnects > 0
	})
}

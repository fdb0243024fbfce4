package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

func TestHoldSurvivesLargeGetsOnAThrottledConnection(t *testing.T) {
	const getCount, valueBytes = 64, 500 << 10
	env := newTestEnv(t)
	env.createZnode(env.path, "small")
	for i := range getCount {
		env.createZnode(fmt.Sprint(env.path, "/", i), strings.Repeat("x", valueBytes))
	}
	c, p := env.newProxiedClient("A", rxlock.WithSessionTimeout(mediumSessionTimeout))
	h := env.mustLock(c.Mutex(env.path + "/held"))
	runConcurrently(t, 4*getCount, func(int) error {
		_, err := c.Get(env.ctx, env.path)
		return err
	})

	p.Throttle(20_000_000 / 8)
	runConcurrently(t, getCount, func(i int) error {
		data, err := c.Get(env.ctx, fmt.Sprint(env.path, "/", i))
		if err == nil && len(data) != valueBytes {
			return fmt.Errorf("read %d bytes, expected %d", len(data), valueBytes)
		}
		return err
	})
	require.NoError(t, h.Check())
	require.Zero(t, c.Stats().Reconnects)
}

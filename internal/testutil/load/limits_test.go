package load_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestManyConcurrentLocks(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		count := testenv.ChooseSize(300, 5000)
		holds, failures := env.AcquirePaths(c, "/tenants/acme/orders/", count)
		require.Empty(env, failures)
		require.Equal(env, count, c.Stats().Held)
		for _, h := range holds {
			h.Unlock()
		}
		for _, h := range holds {
			env.MustRelease(h)
		}
	})
}

func TestOnlyPathsBeyondTheOneMebibyteQuotaFail(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		prefix := "/" + strings.Repeat("x", 990)
		unrelatedHold := env.MustHold(c.Mutex("/unrelated"))
		holds, failures := env.AcquirePaths(c, prefix, 1100)
		require.InDelta(env, 1<<20/1055, len(holds), 10)
		for _, err := range failures {
			require.ErrorIs(env, err, rxlock.ErrLimit)
		}
		require.Len(env, c.Mutex(prefix+"more").Acquire(env.Ctx), 1, "the rejection must not need a round trip")
		require.Equal(env, len(holds)+1, c.Stats().Held)
		env.MustRelease(unrelatedHold)
		env.MustRelease(holds[0])
		env.MustHold(c.Mutex(holds[0].Path()))
	})
}

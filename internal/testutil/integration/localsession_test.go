package integration

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// A local session may not own an ephemeral znode. The leader returns a specific error code, but a
// follower's client receives only a session expiry.
func TestLocalSessionsWithoutUpgrading(t *testing.T) {
	e := zkserver.StartEnsemble(t, zkserver.WithVoters(2),
		zkserver.WithConfig("localSessionsEnabled=true", "localSessionsUpgradingEnabled=false"))
	t.Parallel()
	leader, followers, err := e.WaitForLeader()
	require.NoError(t, err)

	t.Run("the error has the leader's reason", func(t *testing.T) {
		env := newTestEnvAt(t, leader.Addr())
		_, err := env.newMutex("A").Lock(env.ctx)
		require.ErrorContains(t, err, "local session")
	})
	t.Run("reconnects to a follower are rate limited", func(t *testing.T) {
		// burstAllowance covers the first retries of the exponential backoff.
		const duration, perSecond, burstAllowance = 4 * time.Second, 5, 10
		env := newTestEnvAt(t, leader.Addr())
		p := proxy.Start(t, followers[0].Addr())
		l := env.newClientAt(p.Addr(), "A").Mutex(env.path)
		ctx, cancel := context.WithTimeout(env.ctx, duration)
		defer cancel()

		_, err := l.Lock(ctx)
		require.Error(t, err)
		require.True(t, errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), "local session"), "%v", err)
		require.LessOrEqual(t, p.AcceptedCount(), burstAllowance+perSecond*int(duration/time.Second), "connections")
	})
}

package contract_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// blockingCloseConn is a connection, such as a tunnel, whose Close can block.
type blockingCloseConn struct {
	net.Conn
	closing chan<- struct{}
	proceed <-chan struct{}
}

func (c blockingCloseConn) Close() error {
	select {
	case c.closing <- struct{}{}:
		<-c.proceed
	case <-c.proceed:
	}
	return c.Conn.Close()
}

func TestBlockedConnectionCloseDoesNotDelayALoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		closing := make(chan struct{})
		proceed := make(chan struct{})
		defer close(proceed)
		c := env.MustConnect("a", rxlock.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := env.Dial(ctx, network, address)
			return blockingCloseConn{conn, closing, proceed}, err
		}))
		h := env.MustHold(c.Mutex("/x"))
		defer env.Server.Partition("a")()
		testenv.MustReceive(env, closing)

		env.RequireFailed(c.Mutex("/y", rxlock.WithMaxWait(testenv.SettleTime)).Acquire(env.Ctx), context.DeadlineExceeded)
		until := h.ValidUntil()
		env.RequireEnded(h, rxlock.ErrLost)
		require.WithinDuration(env, until, time.Now(), 0)
	})
}

func TestPartitionedHolderIsNotifiedBeforeTheNextGrant(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		for _, age := range []time.Duration{0, testenv.SessionTimeout / 7, testenv.SessionTimeout / 3, 3 * testenv.SessionTimeout} {
			h := env.MustHold(a.Mutex("/x"))
			successor := env.MustEnqueue(b.Mutex("/x"))
			env.Sleep(age)
			heal := env.Server.Partition("a")
			until := h.ValidUntil()
			env.RequireEnded(h, rxlock.ErrLost)
			require.WithinDuration(env, until, time.Now(), 0)

			later := env.RequireGranted(successor)
			require.GreaterOrEqual(env, time.Since(until), testenv.SessionTimeout/8)
			require.Greater(env, later.Token(), h.Token())
			heal()
			env.MustRelease(later)
		}
	})
}

func TestHoldSurvivesAnOutageWithinTheLease(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.MustHold(c.Mutex("/x"))
		for i := range 16 { // the outage starts at each phase of the heartbeat
			env.Sleep(testenv.SessionTimeout + time.Duration(i)*testenv.SessionTimeout/128)
			heal := env.Server.Partition("a")
			env.Sleep(3*testenv.SessionTimeout/8 - time.Millisecond)
			heal()
		}
		env.Sleep(testenv.SessionTimeout)
		require.NoError(env, h.Check())
		require.EqualValues(env, 1, c.Stats().NodesCreated)
	})
}

func TestLostHoldStaysLostAndItsZnodeIsDeleted(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.MustHold(c.Mutex("/x"))
		heal := env.Server.Partition("a")
		env.RequireEnded(h, rxlock.ErrLost)
		heal() // before the session expires
		env.Sleep(2 * testenv.SessionTimeout)
		require.Zero(env, c.Stats().Expiries)
		require.Empty(env, env.GetChildren("/x"))
		env.RequireEnded(h, rxlock.ErrLost)
	})
}

func TestNothingIsGrantedWithoutALease(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		first := env.MustHold(l)
		second := l.Acquire(env.Ctx)
		third := l.Acquire(env.Ctx)
		env.MustRelease(first)
		h := env.RequireGranted(second) // third shares this znode
		heal := env.Server.Partition("a")
		env.RequireEnded(h, rxlock.ErrLost)
		env.Sleep(testenv.SessionTimeout)
		env.RequireWaiting(third)
		heal()
		require.Greater(env, env.RequireGranted(third).Token(), h.Token())
	})
}

func TestWaiterKeepsItsPositionAfterADisconnectButNotAnExpiry(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		expired := env.MustEnqueue(env.MustConnect("expired").Mutex("/x"))
		disconnected := env.MustEnqueue(env.MustConnect("disconnected").Mutex("/x"))
		undisturbed := env.MustEnqueue(env.MustConnect("undisturbed").Mutex("/x"))
		env.Server.Expire("expired")
		env.Server.Disconnect("disconnected")
		env.RequireWaiting(expired, disconnected, undisturbed)
		env.RequireGrantOrder(h, disconnected, undisturbed, expired)
	})
}

func TestOnlyAClientWithZnodesMakesHeartbeatWrites(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, counter := env.MustConnectCounting("a")
		countWrites := func() int64 {
			env.Sleep(testenv.SessionTimeout)
			before := counter.WriteCount.Load()
			env.Sleep(4 * testenv.SessionTimeout)
			return counter.WriteCount.Load() - before
		}
		require.Zero(env, countWrites())
		start := time.Now()
		h := env.MustHold(c.Mutex("/x"))
		require.Zero(env, time.Since(start), "an idle client waited for a lease")
		writes := countWrites()
		require.Positive(env, writes)
		require.LessOrEqual(env, writes, int64(4*8), "more than eight for each session timeout")
		env.MustRelease(h)
		require.Zero(env, countWrites())
		require.Zero(env, c.Stats().Reconnects)
	})
}

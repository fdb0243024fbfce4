package contract_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestLocalOrderIsFIFOBeyondTheGrantLimitOfOneZnode(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		env.RequireGrantOrder(env.MustHold(l), env.StartAttempts(l, 2100)...)
		env.WaitForChildCount("/x", 0)
	})
}

func TestLocalOrderSurvivesCancelsAndAnExpiry(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		l := env.MustConnect("b").Mutex("/x")
		ctx, cancel := env.NewCancelContext()
		var attempts []<-chan rxlock.Acquired
		for range 20 {
			l.Acquire(ctx)
			attempts = append(attempts, l.Acquire(env.Ctx))
			env.Sleep(7 * time.Millisecond)
		}
		cancel()
		env.Server.Expire("b")
		env.RequireWaiting(attempts...)
		env.RequireGrantOrder(h, attempts...)
	})
}

func TestOneZnodeServesUpTo1024Waiters(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x")
		for waiterCount, znodeCount := range map[int]int{100: 1, 1024: 1, 1025: 2} {
			h := env.MustHold(l)
			before := c.Stats().NodesCreated
			env.RequireGrantOrder(h, env.StartAttempts(l, waiterCount)...)
			require.EqualValues(env, znodeCount, c.Stats().NodesCreated-before, "for %d waiters", waiterCount)
		}
	})
}

func TestClientsAreServedInOrderOfArrival(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		locks := []*rxlock.Lock{env.MustConnect("a").Mutex("/x"), env.MustConnect("b").Mutex("/x"), env.MustConnect("c").Mutex("/x")}
		h := env.MustHold(locks[0])
		var attempts []<-chan rxlock.Acquired
		for _, i := range []int{0, 1, 0, 0, 2, 1, 1, 0, 2, 2, 0, 1} {
			attempts = append(attempts, locks[i].Acquire(env.Ctx))
			env.Sleep(21 * time.Millisecond)
		}
		env.RequireGrantOrder(h, attempts...)
	})
}

func TestClientWithManyAttemptsDoesNotStarveOthers(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		frequentLock := env.MustConnect("a").Mutex("/x")
		h := env.MustHold(frequentLock)
		second := env.MustEnqueue(frequentLock)
		otherAttempt := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		env.RequireGrantOrder(h, append([]<-chan rxlock.Acquired{second, otherAttempt}, env.StartAttempts(frequentLock, 10)...)...)
	})
}

func TestReleaseCausesNoHerdEffect(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("holder").Mutex("/x"))
		idleClients := map[*testenv.RequestCounter]int64{}
		for i := range 20 {
			c, counter := env.MustConnectCounting(fmt.Sprint("waiter", i))
			env.MustEnqueue(c.Mutex("/x"))
			env.Sleep(0)
			idleClients[counter] = counter.RequestCount.Load()
		}
		env.MustRelease(h)
		env.Sleep(testenv.SettleTime)
		maps.DeleteFunc(idleClients, func(counter *testenv.RequestCounter, before int64) bool { return counter.RequestCount.Load() != before })
		require.GreaterOrEqual(env, len(idleClients), 17)
	})
}

package contract_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// getSourceLine returns the file:line of its caller.
func getSourceLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprint(file, ":", line)
}

func ignoreResults(...any) {}

// requireCallers asserts that c has the given numbers of holds and waiters, all from caller.
func requireCallers(env *testenv.Env, c *rxlock.Client, caller string, holdCount, waiterCount int) {
	env.Helper()
	var holds, waiters []rxlock.Acquisition
	for _, state := range c.Snapshot() {
		holds = append(holds, state.Holds...)
		waiters = append(waiters, state.Waiters...)
	}
	require.Len(env, holds, holdCount)
	require.Len(env, waiters, waiterCount)
	for _, a := range append(holds, waiters...) {
		require.Equal(env, caller, a.Caller)
	}
}

// A callSiteFixture has the arguments for every way to acquire.
type callSiteFixture struct {
	ctx   context.Context
	c     *rxlock.Client
	a, b  *rxlock.Lock
	multi *rxlock.MultiLock
	group *rxlock.ShardGroup
	line  chan string
}

// markLine records the line of its caller, and returns f.ctx.
func (f *callSiteFixture) markLine() context.Context {
	_, file, line, _ := runtime.Caller(1)
	f.line <- fmt.Sprint(file, ":", line)
	return f.ctx
}

func holdUntilCanceled(ctx context.Context, _ *rxlock.Hold) error {
	<-ctx.Done()
	return nil
}

func holdShardUntilCanceled(ctx context.Context, _ string, h *rxlock.Hold) error {
	return holdUntilCanceled(ctx, h)
}

func newEndlessSource(context.Context, *rxlock.Hold) rxgo.Observable { return rxgo.Never() }

func TestCallerIsTheUsersLineForEveryWayToAcquire(t *testing.T) {
	type fixture = *callSiteFixture
	for name, test := range map[string]struct {
		holdCount int
		acquire   func(f fixture)
	}{
		"Lock":              {1, func(f fixture) { ignoreResults(f.a.Lock(f.markLine())) }},
		"TryLock":           {1, func(f fixture) { ignoreResults(f.a.TryLock(f.markLine())) }},
		"Acquire":           {1, func(f fixture) { <-f.a.Acquire(f.markLine()) }},
		"Do":                {1, func(f fixture) { _ = f.a.Do(f.markLine(), holdUntilCanceled) }},
		"TryDo":             {1, func(f fixture) { _ = f.a.TryDo(f.markLine(), holdUntilCanceled) }},
		"MultiLock.Lock":    {2, func(f fixture) { ignoreResults(f.multi.Lock(f.markLine())) }},
		"MultiLock.TryLock": {2, func(f fixture) { ignoreResults(f.multi.TryLock(f.markLine())) }},
		"MultiLock.Acquire": {2, func(f fixture) { <-f.multi.Acquire(f.markLine()) }},
		"MultiLock.Do":      {2, func(f fixture) { _ = f.multi.Do(f.markLine(), holdUntilCanceled) }},
		"MultiLock.TryDo":   {2, func(f fixture) { _ = f.multi.TryDo(f.markLine(), holdUntilCanceled) }},
		"All":               {2, func(f fixture) { <-rxlock.All(f.markLine(), f.a, f.b) }},
		"Any":               {1, func(f fixture) { <-rxlock.Any(f.markLine(), f.a, f.b) }},
		"Lead":              {1, func(f fixture) { _ = rxlock.Lead(f.markLine(), f.a, holdUntilCanceled) }},
		"ShardGroup.Run":    {3, func(f fixture) { _ = f.group.Run(f.markLine(), holdShardUntilCanceled) }},
		"Spread":            {2, func(f fixture) { _ = rxlock.Spread(f.markLine(), f.c, "/s", []string{"x"}, holdShardUntilCanceled) }},
		"WhileLeading":      {1, func(f fixture) { rxlock.WhileLeading(f.a, newEndlessSource).Observe(rxgo.WithContext(f.markLine())) }},
		"method value":      {1, func(f fixture) { lock := f.a.Lock; ignoreResults(lock(f.markLine())) }},
		//nolint:errcheck // the call must be the go statement itself
		"go Lead": {1, func(f fixture) {
			go rxlock.Lead(f.markLine(), f.a, func(ctx context.Context, _ *rxlock.Hold) error { return holdUntilCanceled(ctx, nil) })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				c := env.MustConnect("a")
				f := &callSiteFixture{ctx: env.Ctx, c: c, a: c.Mutex("/a"), b: c.Mutex("/b"), group: c.ShardGroup("/g"), line: make(chan string, 1)}
				f.multi = rxlock.NewMultiLock(f.a, f.b)
				require.NoError(env, f.group.SetShards(env.Ctx, []string{"x", "y"}))
				go test.acquire(f)
				env.Sleep(10 * time.Second)
				requireCallers(env, c, <-f.line, test.holdCount, 0)
			})
		})
	}
}

type leaderService struct{}

func (*leaderService) runTerm(ctx context.Context, h *rxlock.Hold) error {
	return holdUntilCanceled(ctx, h)
}

func TestCallerOfAGoStatementWithAMethodValueIsTheMethod(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		go rxlock.Lead(env.Ctx, c.Mutex("/x"), new(leaderService).runTerm) //nolint:errcheck // the call must be the go statement itself
		env.Sleep(time.Second)
		requireCallers(env, c, "github.com/rxlock/rxlock/internal/testutil/contract_test.(*leaderService).runTerm", 1, 0)
	})
}

func TestSnapshotListsAHolderAndFiftyLocalWaitersInOrder(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHold(c.Mutex("/z"))
		start := time.Now()
		h := env.MustHold(c.Mutex("/x", rxlock.WithClass("holder")))
		var attempts []<-chan rxlock.Acquired
		for i := range 50 {
			attempts = append(attempts, c.Mutex("/x", rxlock.WithClass(fmt.Sprint(i))).Acquire(env.Ctx))
		}

		states := c.Snapshot()
		require.Len(env, states, 2)
		require.Equal(env, "/x", states[0].Path, "sorted, and without the chroot")
		require.Len(env, states[0].Holds, 1)
		require.Equal(env, h.Token(), states[0].Holds[0].Token)
		require.Equal(env, "holder", states[0].Holds[0].Class)
		require.WithinRange(env, states[0].Holds[0].Since, start, states[0].Waiters[0].Since)
		require.Len(env, states[0].Waiters, 50)
		for i, waiter := range states[0].Waiters {
			require.Equal(env, fmt.Sprint(i), waiter.Class)
			require.Zero(env, waiter.Token)
		}
		env.RequireGrantOrder(h, attempts...)
		require.Len(env, c.Snapshot(), 1)
	})
}

func TestSnapshotListsALeakedReentrantHoldAndItsOuterHold(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x", withReentry)
		outer := env.MustHold(l)
		env.Sleep(time.Second)
		attempt, line := l.Acquire(outer.Context()), getSourceLine()
		leaked := env.RequireGranted(attempt)
		released := env.RequireGranted(l.Acquire(leaked.Context()))
		require.Len(env, c.Snapshot()[0].Holds, 3)
		released.Unlock()
		outer.Unlock()

		holds := c.Snapshot()[0].Holds
		require.Len(env, holds, 2)
		require.False(env, holds[0].Reentrant)
		require.Equal(env, rxlock.Acquisition{Token: outer.Token(), Since: time.Now(), Caller: line, Reentrant: true}, holds[1])
		env.Sleep(time.Minute)
		require.Equal(env, 61*time.Second, c.Stats().OldestHold)
		leaked.Unlock()
		require.Empty(env, c.Snapshot())
		require.Zero(env, c.Stats().OldestHold)
	})
}

func TestSnapshotOmitsIdleZnodesAndMakesNoRequest(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		env.MustHoldAndRelease(c.Mutex("/idle", withCaching))
		env.MustHold(c.Mutex("/x"))
		env.MustEnqueue(c.Mutex("/x"))
		env.Sleep(time.Second)
		require.Zero(env, env.CountRequests(conn, func() { require.Len(env, c.Snapshot(), 1) }))
		env.MakeUnreachable("a", conn)
		require.Len(env, c.Snapshot(), 1)
	})
}

func TestSnapshotIsEmptyAfterEveryWayToEnd(t *testing.T) {
	// Each function ends the holds. All but Close leave the waiters to their context.
	for name, endHolds := range map[string]func(env *testenv.Env, c *rxlock.Client){
		"expiry":    func(env *testenv.Env, _ *rxlock.Client) { env.Server.Expire("a") },
		"partition": func(env *testenv.Env, _ *rxlock.Client) { env.Server.Partition("a") },
		"deletion":  func(env *testenv.Env, _ *rxlock.Client) { env.DeleteFirstChild("/x"); env.DeleteFirstChild("/y") },
		"max hold":  func(env *testenv.Env, _ *rxlock.Client) { env.Sleep(10 * time.Minute) },
		"Close":     func(env *testenv.Env, c *rxlock.Client) { require.NoError(env, c.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				c := env.MustConnect("a")
				env.MustHold(env.MustConnect("b").Mutex("/busy"))
				withMaxHold := rxlock.WithMaxHold(10 * time.Minute)
				l := c.Mutex("/x", withReentry, withMaxHold)
				outer := env.MustHold(l)
				env.RequireGranted(l.Acquire(outer.Context()))
				outer.Unlock()
				workResult := testenv.RunAsync(func() error { return c.Mutex("/y", withMaxHold).Do(env.Ctx, holdUntilCanceled) })
				ctx, cancel := env.NewCancelContext()
				c.Mutex("/busy").Acquire(ctx)
				rxlock.All(ctx, c.Mutex("/busy"), c.Mutex("/speculative"))
				env.Sleep(time.Second)
				require.Len(env, c.Snapshot(), 3)

				endHolds(env, c)
				require.Error(env, testenv.MustReceive(env, workResult))
				cancel()
				env.Sleep(time.Second)
				require.Empty(env, c.Snapshot())
				stats := c.Stats()
				require.Zero(env, stats.Held+stats.Waiting)
				require.Zero(env, stats.OldestHold+stats.OldestWait)
			})
		})
	}
}

func TestAgesFollowTheOldestHoldAndWaitOfEachClass(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		requireAges := func(class string, holdSeconds, waitSeconds float64) {
			env.Helper()
			stats := c.Stats().Classes[class]
			require.InDelta(env, holdSeconds, stats.OldestHold.Seconds(), 0.1)
			require.InDelta(env, waitSeconds, stats.OldestWait.Seconds(), 0.1)
		}
		order := c.Mutex("/order", rxlock.WithClass("order"))
		plain := env.MustHold(c.Mutex("/plain"))
		env.Sleep(time.Second)
		first := env.MustHold(order)
		env.Sleep(time.Second)
		nested := order.Acquire(plain.Context())
		env.Sleep(time.Second)
		order.Acquire(env.Ctx)
		env.Sleep(time.Second)
		requireAges("", 4, 0)
		requireAges("order", 3, 2)
		require.Equal(env, c.Stats().Classes[""].OldestHold, c.Stats().OldestHold)
		require.Equal(env, c.Stats().Classes["order"].OldestWait, c.Stats().OldestWait)

		first.Unlock()
		env.RequireGranted(nested)
		requireAges("order", 0, 1)
	})
}

func TestAgesOmitLeadersAndCandidatesUnlessTheyAreNested(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		startCandidate := func(ctx context.Context) {
			testenv.RunAsync(func() error { return rxlock.Lead(ctx, c.Mutex("/leader"), holdUntilCanceled) })
		}
		startCandidate(env.Ctx)
		startCandidate(env.Ctx)
		env.Sleep(time.Minute)
		stats := c.Stats()
		require.Equal(env, []int{1, 1}, []int{stats.Held, stats.Waiting})
		require.Zero(env, stats.OldestHold+stats.OldestWait)
		state := c.Snapshot()[0]
		require.True(env, state.Holds[0].Election && state.Waiters[0].Election)

		startCandidate(env.MustHold(c.Mutex("/outer")).Context())
		env.Sleep(time.Second)
		require.Equal(env, time.Second, c.Stats().OldestWait)
	})
}

func TestSlowHoldIsLoggedOnceWithItsCallSite(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		log := new(testenv.LogBuffer)
		c := env.MustConnect("a", log.WithLogger())
		l := c.Mutex("/x", rxlock.WithSlowHoldWarning(time.Minute), rxlock.WithClass("order"), withCaching)
		blocker := env.MustHold(c.Mutex("/x"))
		attempt := l.Acquire(env.Ctx)
		time.AfterFunc(2*time.Minute, blocker.Unlock)
		short := (<-attempt).Hold
		env.Sleep(59 * time.Second)
		short.Unlock()
		env.Sleep(2 * time.Minute)
		require.Empty(env, log.String(), "a long wait, a short hold and an idle znode")

		attempt, line := l.Acquire(env.Ctx), getSourceLine()
		slow := env.RequireGranted(attempt)
		env.Sleep(time.Minute)
		require.Contains(env, log.String(), fmt.Sprintf(`level=WARN msg="rxlock: slow hold" path=/x token=%d class=order threshold=1m0s caller=%s`, slow.Token(), line))
		env.Sleep(5 * time.Minute)
		require.NoError(env, slow.Check())
		env.MustRelease(slow)
		require.Equal(env, 1, strings.Count(log.String(), "\n"))
	})
}

func TestLostHoldIsNotLoggedAsSlow(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		log := new(testenv.LogBuffer)
		env.MustHold(env.MustConnect("a", log.WithLogger()).Mutex("/x", rxlock.WithSlowHoldWarning(time.Minute)))
		env.DeleteFirstChild("/x")
		env.Sleep(2 * time.Minute)
		require.Contains(env, log.String(), "lock lost")
		require.NotContains(env, log.String(), "slow hold")
	})
}

func TestSlowHoldThresholdMustBePositive(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, threshold := range []time.Duration{0, -time.Second} {
			env.RequireFailed(c.Mutex("/x", rxlock.WithSlowHoldWarning(threshold)).Acquire(env.Ctx), rxlock.ErrInvalidArgument, "WithSlowHoldWarning")
		}
	})
}

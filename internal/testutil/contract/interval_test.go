package contract_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func requireTooSoon(env *testenv.Env, l *rxlock.Lock) {
	env.Helper()
	env.RequireFailed(l.Acquire(env.Ctx), rxlock.ErrTooSoon, l.Path())
}

func TestIntervalPersistsInOneSiblingZnode(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		env.MustHoldAndRelease(a.Mutex("/jobs/x", withHourlyInterval))
		a.Close()
		requireTooSoon(env, b.Mutex("/jobs/x", withHourlyInterval))
		env.RequireBusy(b.Mutex("/jobs/x", withHourlyInterval))
		env.MustHoldAndRelease(b.Mutex("/jobs/x"))
		b.Close()
		require.Subset(env, []string{"x", "x%last-grant"}, env.GetChildren("/jobs"))
		record := env.GetStat("/jobs/x%last-grant")
		require.Equal(env, []int{0, 0, 0}, []int{int(record.EphemeralOwner), int(record.NumChildren), int(record.Version)})
	})
}

func TestIntervalElapsesOnTheRealClock(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", rxlock.WithMinInterval(300*time.Millisecond))
		env.MustHoldAndRelease(l)
		first := env.GetStat("/x%last-grant").Mtime
		env.WaitUntil("the next grant", func() bool { return l.TryDo(env.Ctx, testenv.DoNothing) == nil })
		require.GreaterOrEqual(env, env.GetStat("/x%last-grant").Mtime-first, int64(300))
	})
}

func TestIntervalStartsAtTheGrantAndNotAtARejection(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		withMinuteInterval := rxlock.WithMinInterval(time.Minute)
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		for range 3 {
			h := env.MustHold(a.Mutex("/x", withMinuteInterval))
			env.Sleep(30 * time.Second)
			env.MustRelease(h)
			requireTooSoon(env, a.Mutex("/x", withMinuteInterval))
			env.MustHoldAndRelease(b.Mutex("/x"))
			env.Sleep(30*time.Second - time.Millisecond)
			requireTooSoon(env, b.Mutex("/x", withMinuteInterval))
			env.Sleep(time.Millisecond)
		}
	})
}

func TestIntervalIsEnforcedAfterACrash(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").Mutex("/x", withHourlyInterval))
		waiter := env.MustEnqueue(env.MustConnect("b").Mutex("/x", withHourlyInterval))
		env.Server.Partition("a")
		env.RequireFailed(waiter, rxlock.ErrTooSoon)
		env.WaitForChildCount("/x", 0)
	})
}

func TestIntervalUsesTheServerClock(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		// In the first minutes of a bubble, every timestamp in a reply starts with these bytes.
		now := binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixMilli()))[:5]
		var locks []*rxlock.Lock
		for _, skewSign := range []int{1, -1} {
			skewed := bytes.Clone(now)
			skewed[3] += byte(skewSign) // one unit is about seven weeks
			c := env.MustConnect("a", env.WithFaultyConn(&testenv.FaultyConn{RewriteReplies: func(b []byte) []byte { return bytes.ReplaceAll(b, now, skewed) }}))
			locks = append(locks, c.Mutex("/x", rxlock.WithMinInterval(time.Minute)))
		}
		for _, l := range locks {
			h := env.MustHold(l)
			require.Greater(env, time.Since(env.GetContenders(l)[0].Since).Abs(), 24*time.Hour, "the client must see a skewed server clock")
			env.MustRelease(h)
			requireTooSoon(env, locks[0])
			requireTooSoon(env, locks[1])
			env.Sleep(time.Minute)
		}
	})
}

func TestUnsynchronizedSchedulersRunAJobOncePerTick(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var runs atomic.Int64
		var schedulers sync.WaitGroup
		for i := range 3 {
			l := env.MustConnect("a").Mutex("/x", rxlock.WithMinInterval(900*time.Millisecond))
			schedulers.Go(func() {
				for range 3 {
					time.Sleep(time.Second)
					if err := l.TryDo(env.Ctx, testenv.DoNothing); err == nil {
						runs.Add(1)
					} else {
						assert.ErrorIs(env, err, rxlock.ErrTooSoon, "scheduler %d", i)
					}
				}
			})
			env.Sleep(100 * time.Millisecond)
		}
		schedulers.Wait()
		require.EqualValues(env, 3, runs.Load())
	})
}

func TestIntervalGrantsOneOfManyAttemptsInEveryMode(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		clients := []*rxlock.Client{env.MustConnect("a"), env.MustConnect("b")}
		results := map[string][]<-chan error{}
		for _, c := range slices.Repeat(clients, 4) {
			for _, l := range []*rxlock.Lock{c.Mutex("/m", withHourlyInterval), c.ReadLock("/r", withHourlyInterval), c.Semaphore("/s", 3, withHourlyInterval)} {
				results[l.Path()] = append(results[l.Path()], testenv.RunAsync(func() error { return l.Do(env.Ctx, testenv.DoNothing) }))
			}
		}
		for path, results := range results {
			grants := 0
			for _, result := range results {
				if err := testenv.MustReceive(env, result); err == nil {
					grants++
				} else {
					require.ErrorIs(env, err, rxlock.ErrTooSoon, path)
				}
			}
			require.Equal(env, 1, grants, path)
		}
	})
}

func TestIntervalIsNotSkippedOnACachedZnodeNorAppliedToReentry(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x", withHourlyInterval, withReentry)
		require.NoError(env, l.Do(env.Ctx, func(ctx context.Context, _ *rxlock.Hold) error { return l.Do(ctx, testenv.DoNothing) }))
		env.MustHoldAndRelease(c.Mutex("/x", withCaching))
		requireTooSoon(env, l)
	})
}

// Whichever request the disconnect interrupts, the attempt must not treat its own
// write to the record as the previous grant.
func TestIntervalSurvivesADisconnectAtAnyStep(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 10 * time.Millisecond
		for step := range 14 {
			path := fmt.Sprint("/x", step)
			c, _ := env.MustConnectFaulty(path, roundTrip)
			env.MustHoldAndRelease(c.Mutex(path, withHourlyInterval))
			env.Sleep(time.Second)
			attempt := c.Mutex(path, rxlock.WithMinInterval(time.Second)).Acquire(env.Ctx)
			env.Sleep(time.Duration(step)*roundTrip/2 + time.Millisecond)
			env.Server.Disconnect(path)
			env.MustRelease(env.RequireGranted(attempt))
			c.Close()
		}
	})
}

// All and Any can release a grant unused, which would restart its interval although no work ran.
func TestOperatorsOnSeveralLocksRejectAnInterval(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		x := c.Mutex("/x", withHourlyInterval)
		y := c.Mutex("/y")
		env.RequireFailed(rxlock.All(env.Ctx, x, y), rxlock.ErrInvalidArgument, "WithMinInterval", "All")
		env.RequireFailed(rxlock.Any(env.Ctx, y, x), rxlock.ErrInvalidArgument, "WithMinInterval", "Any")
		env.MustRelease(env.RequireGranted(rxlock.All(env.Ctx, x)))
		env.RequireFailed(rxlock.Any(env.Ctx, x), rxlock.ErrTooSoon)
	})
}

func TestNoDeadlineConsumesTheIntervalWithoutARun(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 40 * time.Millisecond
		// The second loop takes under 30 s, so it finds each record between one and two intervals old.
		const interval = time.Minute
		withInterval := rxlock.WithMinInterval(interval)
		slow, _ := env.MustConnectFaulty("a", roundTrip)
		other := env.MustConnect("b")
		runCount := 0
		for i := range 40 {
			path := fmt.Sprint("/job", i)
			env.MustHoldAndRelease(other.Mutex(path, withInterval))
		}
		env.Sleep(interval)
		for i := range 40 {
			path := fmt.Sprint("/job", i)
			err := slow.Mutex(path, withInterval).Do(env.NewTimeoutContext(time.Duration(i+1)*roundTrip/4), testenv.DoNothing)
			env.Sleep(8 * roundTrip)
			if err == nil {
				runCount++
				requireTooSoon(env, other.Mutex(path, withInterval))
				continue
			}
			require.ErrorIs(env, err, context.DeadlineExceeded)
			requireTooSoon(env, other.Mutex(path, rxlock.WithMinInterval(2*interval)))
			env.MustHoldAndRelease(other.Mutex(path, withInterval))
		}
		require.True(env, 0 < runCount && runCount < 40, "the deadlines must span the grant, but %d of 40 ran", runCount)
	})
}

func TestUnreceivedGrantDoesNotConsumeTheInterval(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", withHourlyInterval)
		for _, wait := range []struct {
			ctx      context.Context
			expected error
		}{{env.NewTimeoutContext(time.Second), context.DeadlineExceeded}, {env.Ctx, rxlock.ErrUnclaimed}} {
			unreceived := l.Acquire(wait.ctx)
			env.Sleep(testenv.SessionTimeout + time.Second)
			env.RequireFailed(unreceived, wait.expected)
		}
		env.MustHoldAndRelease(l)
		requireTooSoon(env, l)
	})
}

func TestReleaseUnusedRestoresThePreviousGrant(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		require.NoError(env, env.MustHold(a.Mutex("/x", withHourlyInterval)).ReleaseUnused(env.Ctx))
		require.NoError(env, b.Mutex("/x", withHourlyInterval).TryDo(env.Ctx, func(ctx context.Context, h *rxlock.Hold) error {
			return h.ReleaseUnused(context.WithoutCancel(ctx))
		}))
		used := env.MustHold(b.Mutex("/x", withHourlyInterval))
		used.Unlock()
		require.NoError(env, used.ReleaseUnused(env.Ctx))
		requireTooSoon(env, a.Mutex("/x", withHourlyInterval))

		env.Sleep(5 * time.Millisecond)
		require.NoError(env, env.MustHold(a.Mutex("/x", rxlock.WithMinInterval(time.Millisecond))).ReleaseUnused(env.Ctx))
		requireTooSoon(env, a.Mutex("/x", withHourlyInterval))
		require.NoError(env, env.MustHold(a.Mutex("/no-interval")).ReleaseUnused(env.Ctx))
	})
}

func TestReleaseUnusedWaitsForTheRestoreAfterALoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		h := env.MustHold(a.Mutex("/x", withHourlyInterval))
		heal := env.Server.Partition("a")
		result := testenv.RunAsync(func() error { <-h.Done(); return h.ReleaseUnused(env.Ctx) })
		env.Sleep(2 * testenv.SessionTimeout)
		require.Empty(env, result)
		heal()
		require.NoError(env, testenv.MustReceive(env, result))
		a.Close()
		env.MustHoldAndRelease(env.MustConnect("b").Mutex("/x", withHourlyInterval))
	})
}

func TestReleaseUnusedReportsARestoreThatDidNotComplete(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		x := env.MustHold(a.Mutex("/x", withHourlyInterval))
		y := env.MustHold(a.Mutex("/y", withHourlyInterval))
		env.Server.Partition("a")
		require.ErrorIs(env, x.ReleaseUnused(env.NewTimeoutContext(time.Second)), context.DeadlineExceeded)
		a.Close()
		require.ErrorIs(env, y.ReleaseUnused(env.Ctx), rxlock.ErrClosed)
	})
}

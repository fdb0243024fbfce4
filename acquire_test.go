package rxlock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestAcquireYieldsOneValueAndIsNeverClosed(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		ctx, cancel := env.NewCancelContext()
		c := env.MustConnect("a")
		granted := c.Mutex("/x").Acquire(ctx)
		canceled := c.Mutex("/x").Acquire(ctx)
		env.RequireGranted(granted)
		cancel()
		env.RequireFailed(canceled, context.Canceled)
		env.Sleep(2 * testenv.SessionTimeout)
		c.Close()
		env.Sleep(testenv.SettleTime)
		select {
		case actual, isOpen := <-granted:
			env.Fatalf("after the grant: %v, open %v", actual, isOpen)
		case actual, isOpen := <-canceled:
			env.Fatalf("after the error: %v, open %v", actual, isOpen)
		default:
		}
	})
}

func TestAcquireDoesNotBlockWithoutAServer(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		heal := env.Server.Partition("a")
		start := time.Now()
		attempt := c.Mutex("/x").Acquire(env.Ctx)
		require.Zero(env, time.Since(start))
		env.RequireWaiting(attempt)
		heal()
		env.RequireGranted(attempt)
	})
}

func TestUnreceivedGrantIsReleasedWhenTheContextEnds(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		ctx, cancel := env.NewCancelContext()
		attempt := env.MustConnect("a").Mutex("/x").Acquire(ctx)
		env.WaitUntil("the grant", func() bool { return len(attempt) == 1 })
		cancel()
		env.MustHold(env.MustConnect("b").Mutex("/x"))
		env.RequireFailed(attempt, context.Canceled)
	})
}

func TestReceivedGrantSurvivesItsContext(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		ctx, cancel := env.NewCancelContext()
		h := env.RequireGranted(env.MustConnect("a").Mutex("/x").Acquire(ctx))
		env.Sleep(2 * testenv.SessionTimeout)
		cancel()
		env.Sleep(2 * testenv.SessionTimeout)
		require.NoError(env, h.Check())
		env.RequireBusy(env.MustConnect("b").Mutex("/x"))
	})
}

func TestUnreceivedGrantThatIsLostYieldsTheLoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		attempt := env.MustConnect("a").Mutex("/x").Acquire(env.Ctx)
		env.Sleep(testenv.SettleTime)
		env.Server.Expire("a")
		env.Sleep(testenv.SettleTime)
		env.RequireFailed(attempt, rxlock.ErrLost)
	})
}

func TestUnclaimedGrantIsReleasedAfterASessionTimeout(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		start := time.Now()
		unreceived := env.MustEnqueue(env.MustConnect("a", log.WithLogger()).Mutex("/x"))
		env.MustHold(env.MustConnect("b").Mutex("/x"))
		require.Equal(env, testenv.SessionTimeout, time.Since(start))
		env.RequireFailed(unreceived, rxlock.ErrUnclaimed, "/x")
		env.Sleep(testenv.SettleTime)
		require.Regexp(env, `level=WARN .*unclaimed.* path=/x`, log.String())
	})
}

func TestAcquireMisusedInALoopStallsOthersOnce(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		misusingClient := env.MustConnect("a")
		correctLock := env.MustConnect("b").Mutex("/x")
		first := env.MustHold(correctLock)
		var unreceived []<-chan rxlock.Acquired
		for range 10 {
			unreceived = append(unreceived, misusingClient.Mutex("/x").Acquire(env.Ctx))
			env.Sleep(time.Second)
		}
		env.MustRelease(first)
		start := time.Now()
		env.MustHold(correctLock)
		require.WithinRange(env, time.Now(), start.Add(testenv.SessionTimeout), start.Add(maxStall))
		for _, attempt := range unreceived {
			env.RequireFailed(attempt, rxlock.ErrUnclaimed)
		}
	})
}

func TestUnclaimedGrantDoesNotFailOtherAttempts(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x")
		other, cancel := env.NewCancelContext()
		defer cancel()
		first := env.MustHold(l)
		otherHold := env.MustHold(c.Mutex("/y"))
		unreceived := l.Acquire(env.Ctx)
		otherContext := l.Acquire(other)
		otherPath := c.Mutex("/y").Acquire(env.Ctx)
		blocking := testenv.RunAsync(func() error { return l.Do(env.Ctx, testenv.DoNothing) })
		env.Sleep(testenv.SettleTime)
		env.MustRelease(first)
		env.Sleep(testenv.SettleTime)
		afterTheGrant := l.Acquire(env.Ctx)

		env.Sleep(testenv.SessionTimeout)
		env.RequireFailed(unreceived, rxlock.ErrUnclaimed)
		env.MustRelease(env.RequireGranted(otherContext))
		require.NoError(env, testenv.MustReceive(env, blocking))
		env.RequireGranted(afterTheGrant)
		env.MustRelease(otherHold)
		env.RequireGranted(otherPath)
	})
}

func TestCanceledWaitNamesThePathAndTheCause(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		reason := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(env.Ctx)
		attempt := env.MustConnect("b").Mutex("/x").Acquire(ctx)
		env.WaitForChildCount("/x", 2)
		cancel(reason)
		err := testenv.MustReceive(env, attempt).Err
		require.ErrorIs(env, err, context.Canceled)
		require.ErrorIs(env, err, reason)
		require.ErrorContains(env, err, "/x")
		env.WaitForChildCount("/x", 1)
	})
}

func TestMaxWaitReturnsErrBusyBehindAPredecessor(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		env.MustHold(a.Mutex("/x"))
		for _, c := range []*rxlock.Client{a, env.MustConnect("b")} {
			start := time.Now()
			err := testenv.GetError(c.Mutex("/x", rxlock.WithMaxWait(time.Second)).Lock(env.Ctx))
			require.Equal(env, time.Second, time.Since(start))
			require.ErrorIs(env, err, rxlock.ErrBusy)
			require.NotErrorIs(env, err, context.DeadlineExceeded)
		}
		env.WaitForChildCount("/x", 1)
	})
}

func TestMaxWaitReturnsDeadlineExceededWithoutAKnownPredecessor(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", rxlock.WithMaxWait(time.Second))
		env.MustRelease(env.MustHold(l))
		env.Server.Partition("a")
		start := time.Now()
		for _, attempt := range env.StartAttempts(l, 2) {
			err := testenv.MustReceive(env, attempt).Err
			require.ErrorIs(env, err, context.DeadlineExceeded)
			require.NotErrorIs(env, err, rxlock.ErrBusy)
		}
		require.Equal(env, time.Second, time.Since(start))
	})
}

func TestMaxWaitDoesNotBoundTheWork(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x", rxlock.WithMaxWait(time.Second))
		require.NoError(env, l.Do(env.Ctx, func(ctx context.Context, _ *rxlock.Hold) error {
			env.Sleep(time.Minute)
			return ctx.Err()
		}))
	})
}

func TestEveryCallReturnsAtItsDeadline(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.Server.Partition("a")
		for name, call := range listClientCalls(env, c, c.Mutex("/x")) {
			reason := errors.New("custom timeout cause")
			ctx, cancel := context.WithTimeoutCause(env.Ctx, 5*time.Second, reason)
			start := time.Now()
			err := call(ctx)
			require.ErrorIs(env, err, context.DeadlineExceeded, name)
			require.ErrorIs(env, err, reason, name)
			require.Equal(env, 5*time.Second, time.Since(start), name)
			cancel()
		}
	})
}

func TestMaxWaitOfAPartitionedWaiterDoesNotReturnErrBusy(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		holder := env.MustConnect("a").Mutex("/x")
		for _, wait := range []time.Duration{2 * time.Second, 25 * time.Second} { // before and after the client detects the partition
			h := env.MustHold(holder)
			name := wait.String()
			waiter := env.MustEnqueue(env.MustConnect(name).Mutex("/x", rxlock.WithMaxWait(wait)))
			env.Sleep(testenv.SettleTime)
			heal := env.Server.Partition(name)
			env.MustRelease(h)
			err := testenv.MustReceive(env, waiter).Err
			require.ErrorIs(env, err, context.DeadlineExceeded)
			require.NotErrorIs(env, err, rxlock.ErrBusy)
			heal()
		}
	})
}

func TestUnreceivedAcquireDoesNotFailAReceiverWithTheSameContext(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		first := env.MustHold(l)
		unreceived := l.Acquire(env.Ctx)
		blocked := receiveAndUnlock(l.Acquire(env.Ctx))
		busy := l.Acquire(env.Ctx)
		env.MustRelease(first)

		env.Sleep(testenv.SessionTimeout + time.Second) // the caller of busy is not receiving when it is granted
		env.RequireFailed(unreceived, rxlock.ErrUnclaimed)
		require.NoError(env, testenv.MustReceive(env, blocked))
		require.NoError(env, env.RequireGranted(busy).Check())
	})
}

func TestManyUnreceivedAcquiresStallOnceAndFailNoReceiver(t *testing.T) {
	type indexKey struct{}
	for name, newContext := range map[string]func(context.Context, int) context.Context{
		"one context":    func(ctx context.Context, _ int) context.Context { return ctx },
		"a context each": func(ctx context.Context, index int) context.Context { return context.WithValue(ctx, indexKey{}, index) },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				var log testenv.LogBuffer
				l := env.MustConnect("a", log.WithLogger()).Mutex("/x")
				competitor := env.MustConnect("b").Mutex("/x")
				first := env.MustHold(competitor)
				var unreceived []<-chan rxlock.Acquired
				var received []<-chan error
				for index := range testenv.ChooseSize(2500, 10_000) {
					unreceived = append(unreceived, l.Acquire(newContext(env.Ctx, index)))
					if index%1000 == 0 {
						received = append(received, receiveAndUnlock(l.Acquire(env.Ctx)))
					}
				}
				env.Sleep(testenv.SettleTime)
				env.MustRelease(first)

				start := time.Now()
				require.NoError(env, l.Do(env.Ctx, testenv.DoNothing))
				require.LessOrEqual(env, time.Since(start), maxStall)
				env.Sleep(testenv.SettleTime)
				for _, result := range received {
					require.NoError(env, testenv.MustReceive(env, result))
				}
				for _, result := range unreceived {
					require.ErrorIs(env, (<-result).Err, rxlock.ErrUnclaimed)
				}
				require.Equal(env, 1, strings.Count(log.String(), "unclaimed"))
			})
		})
	}
}

func TestSlowReceiverWithItsOwnContextIsGrantedBehindManyUnreceivedAcquires(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		env.StartAttempts(l, 1000)
		busy := l.Acquire(env.NewTimeoutContext(time.Hour))
		env.WaitUntil("the grant", func() bool { return len(busy) == 1 })
		env.Sleep(time.Second)
		require.NoError(env, env.RequireGranted(busy).Check())
	})
}

func TestLoopThatKeepsMisusingAcquireGetsTheLock(t *testing.T) {
	for name, acquire := range map[string]func(context.Context, *rxlock.Client) <-chan rxlock.Acquired{
		"Acquire": func(ctx context.Context, c *rxlock.Client) <-chan rxlock.Acquired { return c.Mutex("/x").Acquire(ctx) },
		"All": func(ctx context.Context, c *rxlock.Client) <-chan rxlock.Acquired {
			return rxlock.All(ctx, c.Mutex("/x"), c.Mutex("/y"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				const holdTime = 5500 * time.Millisecond
				client := env.MustConnect("a")
				time.AfterFunc(holdTime, env.MustHold(env.MustConnect("b").Mutex("/x")).Unlock)
				for deadline := time.Now().Add(holdTime + maxStall); ; {
					select {
					case acquired := <-acquire(env.Ctx, client):
						require.NoError(env, acquired.Err)
						return
					case <-time.After(time.Second):
						require.True(env, time.Now().Before(deadline), "the stall exceeds %v", maxStall)
					}
				}
			})
		})
	}
}

func TestDoReturnsTheWorksErrorAndReleases(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		competitor := env.MustConnect("b").Mutex("/x")
		work := newControlledWork(env)
		done := work.startDo(env.Ctx, l)
		running := testenv.MustReceive(env, work.started)
		env.RequireBusy(competitor)
		env.WaitForChildCount("/x", 1)
		work.finish <- errWork
		require.Same(env, errWork, testenv.MustReceive(env, done))
		require.Empty(env, env.GetChildren("/x"))
		require.Error(env, running.ctx.Err())
		env.RequireEnded(running.hold, rxlock.ErrReleased)
	})
}

func TestDoReleasesOnAPanic(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		require.PanicsWithValue(env, "boom", func() {
			_ = l.Do(env.Ctx, func(context.Context, *rxlock.Hold) error { panic("boom") })
		})
		require.Empty(env, env.GetChildren("/x"))
	})
}

func TestDoCancelsTheWorkThenWaitsThenReleases(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		ctx, cancel := env.NewCancelContext()
		work := newControlledWork(env)
		done := work.startDo(ctx, env.MustConnect("a").Mutex("/x"))
		running := testenv.MustReceive(env, work.started)
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		cancel()
		require.ErrorIs(env, running.ctx.Err(), context.Canceled)
		env.Sleep(3 * testenv.SessionTimeout)
		env.RequireWaiting(successor)
		require.NoError(env, running.hold.Check())
		work.finish <- running.ctx.Err()
		require.ErrorIs(env, testenv.MustReceive(env, done), context.Canceled)
		env.RequireGranted(successor)
	})
}

func TestDoReportsALossWhateverTheWorkReturns(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		work := newControlledWork(env)
		doWithLoss := func(result func(context.Context) error) error {
			done := work.startDo(env.Ctx, l)
			running := testenv.MustReceive(env, work.started)
			env.DeleteFirstChild("/x")
			testenv.MustDrain(env, running.ctx.Done())
			require.ErrorIs(env, context.Cause(running.ctx), rxlock.ErrLost)
			work.finish <- result(running.ctx)
			err := testenv.MustReceive(env, done)
			require.ErrorIs(env, err, rxlock.ErrLost)
			require.Equal(env, 1, strings.Count(err.Error(), rxlock.ErrLost.Error()), err)
			return err
		}
		_ = doWithLoss(func(context.Context) error { return nil })
		_ = doWithLoss(context.Cause)
		require.ErrorIs(env, doWithLoss(func(context.Context) error { return errWork }), errWork)
	})
}

func TestLostWorkKeepsItsZnodeUntilTheSessionExpires(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		work := newControlledWork(env)
		done := work.startDo(env.Ctx, env.MustConnect("a").Mutex("/x"))
		running := testenv.MustReceive(env, work.started)
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		heal := env.Server.Partition("a")
		env.RequireEnded(running.hold, rxlock.ErrLost)
		heal()
		env.Sleep(testenv.SessionTimeout / 2)
		env.RequireWaiting(successor)
		work.finish <- nil
		require.ErrorIs(env, testenv.MustReceive(env, done), rxlock.ErrLost)
		env.RequireGranted(successor)
	})
}

func TestTryDoRunsOnlyOnAFreeLock(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		competitor := env.MustConnect("b").Mutex("/x")
		err := l.TryDo(env.Ctx, func(context.Context, *rxlock.Hold) error {
			require.ErrorIs(env, l.TryDo(env.Ctx, newForbiddenWork(env)), rxlock.ErrBusy)
			require.ErrorIs(env, competitor.TryDo(env.Ctx, newForbiddenWork(env)), rxlock.ErrBusy)
			return errWork
		})
		require.Same(env, errWork, err)
		env.WaitForChildCount("/x", 0)
	})
}

func TestDoReportsALossThatOnlyTheReleaseReveals(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		err := c.Mutex("/x").Do(env.Ctx, func(context.Context, *rxlock.Hold) error {
			env.DeleteFirstChild("/x") // before the holder sets a watch on its znode
			return nil
		})
		require.ErrorIs(env, err, rxlock.ErrLost)
		require.EqualValues(env, 1, c.Stats().Losses)
	})
}

func TestDoReturnsPromptlyIfTheConnectionFailsDuringItsWork(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		broken, conn := env.MustConnectFaulty("broken", 0)
		for maxDelay, l := range map[time.Duration]*rxlock.Lock{0: broken.Mutex("/x"), time.Second: env.MustConnect("silent").Mutex("/y")} {
			var end time.Time
			require.NoError(env, l.Do(env.Ctx, func(context.Context, *rxlock.Hold) error {
				if maxDelay == 0 {
					env.MakeUnreachable("broken", conn)
				} else {
					env.Server.Partition("silent")
				}
				end = time.Now()
				return nil
			}))
			require.LessOrEqual(env, time.Since(end), maxDelay)
		}
	})
}

func TestExactlyOneOfConcurrentTryLocksSucceeds(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		clients := []*rxlock.Client{env.MustConnect("a"), env.MustConnect("b"), env.MustConnect("c")}
		for round := range 12 {
			path := fmt.Sprint("/x", round%4) // new paths first, and then existing ones
			winners := make(chan *rxlock.Hold, 12)
			var callers sync.WaitGroup
			for i := range cap(winners) {
				callers.Go(func() {
					if h, err := clients[i%3].Mutex(path).TryLock(env.Ctx); err == nil {
						winners <- h
					} else {
						assert.ErrorIs(env, err, rxlock.ErrBusy)
					}
				})
			}
			callers.Wait()
			require.Len(env, winners, 1)
			env.MustRelease(<-winners)
			env.WaitForChildCount(path, 0)
		}
	})
}

func TestTryLockIsNeverBusyFromItsClientsPendingDelete(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.CreateZnode("/foreign", "")
		for _, l := range []*rxlock.Lock{c.Mutex("/ours"), c.Mutex("/foreign"), c.Semaphore("/permits", 1)} {
			for range 40 {
				h, err := l.TryLock(env.Ctx)
				require.NoError(env, err)
				h.Unlock()
			}
		}
	})
}

func TestTryLockNeverWaitsForAHolder(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		env.MustHold(a.Mutex("/m"))
		env.MustHold(a.ReadLock("/r"))
		env.MustHold(a.Semaphore("/s", 1))
		start := time.Now()
		for _, c := range []*rxlock.Client{a, b} {
			env.RequireBusy(c.Mutex("/m"))
			env.RequireBusy(c.ReadLock("/m"))
			env.RequireBusy(c.Mutex("/r"))
			env.RequireBusy(c.Semaphore("/s", 1))
		}
		require.Zero(env, time.Since(start))
	})
}

func TestTryLockWaitsForASlowNetwork(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex("/x")
		h := env.MustHold(l)
		time.AfterFunc(testenv.SessionTimeout/2, env.Server.Partition("a"))
		h.Unlock()
		require.NoError(env, testenv.GetError(l.TryLock(env.Ctx)))
	})
}

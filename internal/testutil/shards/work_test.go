package shards_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

type failure struct {
	shard string
	err   error
	time  time.Time
}

// A failureRecorder stores the calls of an error handler.
type failureRecorder struct {
	mu       sync.Mutex
	failures []failure
}

func (r *failureRecorder) withHandler() rxlock.ShardGroupOption {
	return rxlock.WithErrorHandler(func(shard string, err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failures = append(r.failures, failure{shard, err, time.Now()})
	})
}

func (r *failureRecorder) list() []failure {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.failures)
}

func TestFailedWorkIsReportedAndRestartedWithBackoff(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		fail    func(*rxlock.Hold) error
		message string
	}{
		"error":              {func(*rxlock.Hold) error { return errWork }, errWork.Error()},
		"error after Unlock": {func(h *rxlock.Hold) error { h.Unlock(); return errWork }, errWork.Error()},
		"other context":      {func(*rxlock.Hold) error { return context.Canceled }, "context canceled"},
		"other client":       {func(*rxlock.Hold) error { return rxlock.ErrClosed }, rxlock.ErrClosed.Error()},
		"panic":              {func(*rxlock.Hold) error { panic("broken") }, "panicked: broken"},
		"Goexit":             {func(*rxlock.Hold) error { runtime.Goexit(); return nil }, "runtime.Goexit"},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				const failureCount = 12
				f := newGroupFixture(env, 3)
				var recorder failureRecorder
				var log testenv.LogBuffer
				f.startWork(env.MustConnect("a", log.WithLogger()), func(ctx context.Context, shard string, h *rxlock.Hold) error {
					if shard == "shard/1" && len(recorder.list()) < failureCount {
						return testCase.fail(h)
					}
					return f.newTrackedWork("a")(ctx, shard, h)
				}, recorder.withHandler())
				env.Sleep(5 * time.Minute)
				_, moveCount := f.requireBalanced(3, 1)
				require.Equal(env, 3, moveCount)
				require.NotContains(env, log.String(), "shard failed")

				failures := recorder.list()
				require.Len(env, failures, failureCount)
				for i, current := range failures[1:] {
					require.Equal(env, "shard/1", current.shard)
					require.ErrorContains(env, current.err, testCase.message)
					maxDelay := min(100*time.Millisecond<<i, 30*time.Second)
					require.WithinRange(env, current.time, failures[i].time.Add(maxDelay*3/4), failures[i].time.Add(maxDelay))
				}
			})
		})
	}
}

func TestFailureIsLoggedWithoutAHandler(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		newGroupFixture(env, 1).startWork(env.MustConnect("a", log.WithLogger()), func(context.Context, string, *rxlock.Hold) error { panic(errWork) })
		env.Sleep(time.Second)
		require.Regexp(env, `level=ERROR msg="rxlock: shard failed".* path=/x shard=shard/0 error="the work panicked: the disk is full.*work_test.go`, log.String())
	})
}

func TestFailedAcquisitionIsReportedAndRetried(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 2)
		blocker := env.MustHold(env.MustConnect("blocker").Mutex(getLockPath("shard/0")))
		var recorder failureRecorder
		f.startMember("a", recorder.withHandler(), rxlock.WithShardLockOptions(rxlock.WithMaxWait(time.Second)))
		env.Sleep(2 * time.Second)
		failures := recorder.list()
		require.Len(env, failures, 1)
		require.Equal(env, "shard/0", failures[0].shard)
		require.ErrorIs(env, failures[0].err, rxlock.ErrBusy)
		env.MustRelease(blocker)
		f.requireBalanced(2, 1)
	})
}

func TestWorkThatReturnsNilStaysFinishedUntilItsShardMoves(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 4)
		var callCount atomic.Int64
		finish := func(context.Context, string, *rxlock.Hold) error {
			callCount.Add(1)
			return nil
		}
		f.startWork(env.MustConnect("a"), finish)
		env.Sleep(5 * time.Minute)
		require.EqualValues(env, 4, callCount.Load())
		stop := f.startWork(env.MustConnect("b"), finish)
		env.Sleep(time.Minute)
		require.EqualValues(env, 6, callCount.Load())
		stop()
		env.Sleep(time.Minute)
		require.EqualValues(env, 8, callCount.Load())
	})
}

func TestWorkRestartsAfterALoss(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 2)
		var recorder failureRecorder
		var log testenv.LogBuffer
		errs := map[string]func(context.Context) error{"shard/0": context.Cause, "shard/1": func(context.Context) error { return errWork }}
		f.startWork(env.MustConnect("a", log.WithLogger()), func(ctx context.Context, shard string, h *rxlock.Hold) error {
			_ = f.newTrackedWork("a")(ctx, shard, h)
			return errs[shard](ctx)
		}, recorder.withHandler())
		f.requireBalanced(2, 1)
		env.Server.Expire("a")
		env.Sleep(5 * time.Second)
		_, moveCount := f.requireBalanced(2, 1)
		require.Equal(env, 2, moveCount)
		require.Len(env, recorder.list(), 1)
		require.ErrorIs(env, recorder.list()[0].err, errWork)
		require.NotContains(env, log.String(), "work failed")
	})
}

func TestNextOwnerReadsTheLastCheckpoint(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 2)
		checkpoints := make(chan string, 8)
		causes := make(chan error, 8)
		start := func(identity string) (stop func()) {
			c := env.MustConnect(identity)
			return f.startWork(c, func(ctx context.Context, shard string, h *rxlock.Hold) error {
				checkpoint, _ := c.Get(ctx, "/checkpoints/"+shard)
				checkpoints <- string(checkpoint)
				<-ctx.Done()
				causes <- context.Cause(ctx)
				return h.Commit(h.Context(), rxlock.Put("/checkpoints/"+shard, []byte(identity)))
			})
		}
		start("a")
		require.Empty(env, testenv.MustReceive(env, checkpoints))
		require.Empty(env, testenv.MustReceive(env, checkpoints))
		stop := start("b")
		require.ErrorIs(env, testenv.MustReceive(env, causes), rxlock.ErrRebalanced)
		require.Equal(env, "a", testenv.MustReceive(env, checkpoints))
		stop()
		require.Equal(env, context.Canceled, testenv.MustReceive(env, causes))
		require.Equal(env, "b", testenv.MustReceive(env, checkpoints))
		f.setShards(makeShardNames(0, 1))
		require.ErrorIs(env, testenv.MustReceive(env, causes), rxlock.ErrRebalanced, "a removed shard")
	})
}

func TestOnlyABareCancellationIsNotReported(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 0)
		c := env.MustConnect("a")
		shards := []string{"Err", "Cause", "wrapped", "Get", "Lock", "joined", "error", "panic", "Commit"}
		f.setShards(shards)
		var recorder failureRecorder
		f.startWork(c, func(ctx context.Context, shard string, h *rxlock.Hold) error {
			<-ctx.Done()
			if shard == "panic" {
				panic(ctx.Err())
			}
			err, isKnown := map[string]error{
				"Err":     ctx.Err(),
				"Cause":   context.Cause(ctx),
				"wrapped": fmt.Errorf("poll: %w", ctx.Err()),
				"Get":     testenv.GetError(c.Get(ctx, "/checkpoint")),
				"Lock":    testenv.GetError(c.Mutex("/other").Lock(ctx)),
				"joined":  errors.Join(ctx.Err(), errWork),
				"error":   errWork,
				"Commit":  h.Commit(ctx, rxlock.Put("/checkpoint", nil)),
			}[shard]
			assert.True(env, isKnown)
			return err
		}, recorder.withHandler())
		env.Sleep(time.Second)
		f.setShards(nil)
		env.Sleep(time.Minute)
		var reportedShards []string
		for _, reported := range recorder.list() {
			reportedShards = append(reportedShards, reported.shard)
			require.Equal(env, reported.shard == "Commit", strings.Contains(reported.err.Error(), "pass Hold.Context"), "%v", reported.err)
		}
		require.ElementsMatch(env, []string{"joined", "error", "panic", "Commit"}, reportedShards)
	})
}

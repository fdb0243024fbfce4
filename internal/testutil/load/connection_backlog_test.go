package load_test

import (
	"context"
	"errors"
	"fmt"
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

// These tests run on a fake clock, so a duration counts round trips and bytes, not CPU time.

const (
	linkRoundTrip      = 10 * time.Millisecond
	linkBytesPerSecond = 1_000_000
	linkSessionTimeout = 8 * time.Second

	largeValueBytes = 400 << 10
	// largeTransferTime is how long a large value takes to cross the link.
	largeTransferTime = largeValueBytes * time.Second / linkBytesPerSecond
)

var (
	largeValue    = strings.Repeat("x", largeValueBytes)
	largeNodeData = rxlock.WithNodeData(largeValue[:64<<10])
)

// A slowLink is a client with limited bandwidth, and a hold that must survive its backlogs.
type slowLink struct {
	*testenv.Env
	client *rxlock.Client
	conn   *testenv.FaultyConn
	hold   *rxlock.Hold
}

func runOnSlowLink(t *testing.T, test func(*slowLink)) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		conn := testenv.NewDelayedConn(linkRoundTrip)
		client := env.MustConnect("a", env.WithFaultyConn(conn), rxlock.WithSessionTimeout(linkSessionTimeout))
		link := &slowLink{Env: env, client: client, conn: conn, hold: env.MustHold(client.Mutex("/held"))}
		env.CreateZnode("/small", "small")
		link.runConcurrently(500, func(int) error { return testenv.GetError(client.Get(env.Ctx, "/small")) })
		conn.Bandwidth.Store(linkBytesPerSecond)
		test(link)
		require.NoError(env, link.hold.Check())
		require.Zero(env, client.Stats().Reconnects)
		conn.Bandwidth.Store(0)
		env.Sleep(2 * largeTransferTime)
	})
}

// runConcurrently runs count calls at once, and asserts that each succeeds.
func (link *slowLink) runConcurrently(count int, call func(index int) error) {
	link.Helper()
	errs := make([]error, count)
	var goroutines sync.WaitGroup
	for i := range count {
		goroutines.Go(func() { errs[i] = call(i) })
	}
	goroutines.Wait()
	require.NoError(link, errors.Join(errs...))
}

// startLoops has count goroutines repeat call until stop is called.
func (link *slowLink) startLoops(count int, call func(ctx context.Context, index int)) (stop func()) {
	ctx, cancel := link.NewCancelContext()
	var goroutines sync.WaitGroup
	for i := range count {
		goroutines.Go(func() {
			for ctx.Err() == nil {
				call(ctx, i)
				time.Sleep(time.Millisecond)
			}
		})
	}
	return func() {
		cancel()
		goroutines.Wait()
	}
}

func (link *slowLink) createLargeZnodes(count int) {
	for i := range count {
		link.CreateZnode(fmt.Sprint("/large", i), largeValue)
	}
}

func (link *slowLink) getLargeZnode(ctx context.Context, index int) error {
	data, err := link.client.Get(ctx, fmt.Sprint("/large", index))
	if err == nil && len(data) != largeValueBytes {
		return fmt.Errorf("read %d bytes, expected %d", len(data), largeValueBytes)
	}
	return err
}

func measureDuration(action func()) time.Duration {
	start := time.Now()
	action()
	return time.Since(start)
}

func TestHoldSurvivesLargeGetsAfterSmallOnes(t *testing.T) {
	runOnSlowLink(t, func(link *slowLink) {
		const count = 64
		link.createLargeZnodes(count)
		link.runConcurrently(count, func(i int) error { return link.getLargeZnode(link.Ctx, i) })
	})
}

func TestHoldSurvivesGrowthOfAPolledZnode(t *testing.T) {
	runOnSlowLink(t, func(link *slowLink) {
		var largeReadCount atomic.Int64
		stop := link.startLoops(64, func(ctx context.Context, _ int) {
			data, _ := link.client.Get(ctx, "/small")
			if len(data) == largeValueBytes {
				largeReadCount.Add(1)
			}
		})
		defer stop()
		link.Sleep(10 * linkRoundTrip)
		_, err := link.GetRawConn().Set(link.Chroot+"/small", []byte(largeValue), -1)
		require.NoError(link, err)
		link.Sleep(linkSessionTimeout)
		require.Greater(link, largeReadCount.Load(), int64(64), "concurrent reads of one znode must share replies")
	})
}

func TestHoldSurvivesReadsOfLargeNodeData(t *testing.T) {
	const count = 150
	t.Run("Contenders", func(t *testing.T) {
		runOnSlowLink(t, func(link *slowLink) {
			other := link.MustConnect("b")
			for i := range count {
				if i < 10 {
					link.MustHold(other.ReadLock("/x", rxlock.WithNodeData("small")))
				} else {
					link.MustHold(other.ReadLock("/x", largeNodeData))
				}
			}
			require.Len(link, link.GetContenders(link.client.ReadLock("/x")), count)
		})
	})
	t.Run("waiters", func(t *testing.T) {
		runOnSlowLink(t, func(link *slowLink) {
			other := link.MustConnect("b")
			for i := range count {
				link.MustHold(other.Mutex(fmt.Sprint("/x", i), largeNodeData))
			}
			var attempts []<-chan rxlock.Acquired
			for i := range count {
				attempts = append(attempts, link.client.Mutex(fmt.Sprint("/x", i)).Acquire(link.Ctx))
			}
			link.Sleep(2 * linkSessionTimeout)
			other.Close()
			link.runConcurrently(count, func(i int) error { return (<-attempts[i]).Err })
		})
	})
	t.Run("WatchLeader", func(t *testing.T) {
		runOnSlowLink(t, func(link *slowLink) {
			other := link.MustConnect("b")
			for i := range count {
				link.MustHold(other.Mutex(fmt.Sprint("/x", i), largeNodeData))
			}
			link.runConcurrently(count, func(i int) error {
				ctx, cancel := link.NewCancelContext()
				defer cancel()
				return (<-link.client.Mutex(fmt.Sprint("/x", i)).WatchLeader(ctx)).Err
			})
		})
	})
}

func TestSharedReadSeesEachEarlierCommit(t *testing.T) {
	runOnSlowLink(t, func(link *slowLink) {
		link.createLargeZnodes(2)
		stop := link.startLoops(8, func(ctx context.Context, i int) {
			_, _ = link.client.Get(ctx, []string{"/large0", "/large1", "/small"}[min(i, 2)])
		})
		defer stop()
		writer := link.MustHold(link.MustConnect("b").Mutex("/x"))
		for i := range 20 {
			link.Sleep(time.Duration(i) * largeTransferTime / 7)
			require.NoError(link, writer.Commit(link.Ctx, rxlock.Put("/small", fmt.Append(nil, i))))
			data, err := link.client.Get(link.Ctx, "/small")
			require.NoError(link, err)
			require.Equal(link, fmt.Sprint(i), string(data))
		}
	})
}

func TestSmallGetsArePipelined(t *testing.T) {
	runOnSlowLink(t, func(link *slowLink) {
		const count = 64
		link.conn.Bandwidth.Store(0)
		for i := range count {
			link.CreateZnode(fmt.Sprint("/small", i), "small")
		}
		get := func(i int) error { return testenv.GetError(link.client.Get(link.Ctx, fmt.Sprint("/small", i))) }
		require.Equal(link, linkRoundTrip, measureDuration(func() { link.runConcurrently(1, get) }))
		require.LessOrEqual(link, measureDuration(func() { link.runConcurrently(count, get) }), 3*linkRoundTrip)
	})
}

func TestCommitsThatTimeOutDoNotAccumulate(t *testing.T) {
	runOnSlowLink(t, func(link *slowLink) {
		released := link.MustHold(link.client.Mutex("/released"))
		require.NoError(link, link.hold.Commit(link.Ctx, rxlock.Put("/state", nil)))
		var sentCount, unsentCount int
		for range 150 {
			err := link.hold.Commit(link.NewTimeoutContext(100*time.Millisecond), rxlock.Put("/state", []byte(largeValue)))
			if err == nil || errors.Is(err, rxlock.ErrOutcomeUnknown) {
				sentCount++
			} else {
				require.ErrorIs(link, err, context.DeadlineExceeded)
				unsentCount++
			}
		}
		releaseTime := measureDuration(func() { link.MustRelease(released) })
		lockTime := measureDuration(func() { link.MustHold(link.client.Mutex("/unrelated")) })
		link.Logf("%d sent, %d unsent; a release took %v, and a lock %v", sentCount, unsentCount, releaseTime, lockTime)
		require.Less(link, releaseTime+lockTime, 2*largeTransferTime)
		require.Greater(link, unsentCount, sentCount)
		require.EqualValues(link, sentCount, link.GetStat("/state").Version, "only a commit with an unknown outcome may be applied")
	})
}

func TestCanceledGetsAreNotSent(t *testing.T) {
	runOnSlowLink(t, func(link *slowLink) {
		const count = 16
		link.createLargeZnodes(count)
		initialBytes := link.conn.ByteCount.Load()
		ctx := link.NewTimeoutContext(largeTransferTime / 2)
		link.runConcurrently(count, func(i int) error {
			assert.ErrorIs(link, link.getLargeZnode(ctx, i), context.DeadlineExceeded)
			return nil
		})
		link.Sleep(count * largeTransferTime)
		require.Less(link, link.conn.ByteCount.Load()-initialBytes, int64(2*largeValueBytes))
	})
}

func TestLocksAndSmallRequestsPassABacklog(t *testing.T) {
	const count = 16
	for name, sendLarge := range map[string]func(context.Context, *slowLink, int){
		"Get": func(ctx context.Context, link *slowLink, i int) { _ = link.getLargeZnode(ctx, i) },
		"Commit": func(ctx context.Context, link *slowLink, i int) {
			_ = link.hold.Commit(ctx, rxlock.Put(fmt.Sprint("/large", i), []byte(largeValue)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnSlowLink(t, func(link *slowLink) {
				link.createLargeZnodes(count)
				stop := link.startLoops(count, func(ctx context.Context, i int) { sendLarge(ctx, link, i) })
				defer stop()
				link.Sleep(linkSessionTimeout)
				var h *rxlock.Hold
				for step, action := range []func(){
					func() { h = link.MustHold(link.client.Mutex("/unrelated")) },
					func() { require.NoError(link, h.Commit(link.Ctx, rxlock.Put("/new", nil))) },
					func() { require.NoError(link, testenv.GetError(link.client.Get(link.Ctx, "/small"))) },
					func() { link.MustRelease(h) },
				} {
					duration := measureDuration(action)
					link.Logf("step %d took %v", step, duration)
					require.Less(link, duration, 4*largeTransferTime, "step %d", step)
				}
			})
		})
	}
}

func TestReleaseAndCommitPassABacklogOfCreates(t *testing.T) {
	runOnSlowLink(t, func(link *slowLink) {
		released := link.MustHold(link.client.Mutex("/released"))
		ctx, cancel := link.NewCancelContext()
		defer cancel()
		for i := range 100 {
			link.client.Mutex(fmt.Sprint("/x", i), largeNodeData).Acquire(ctx)
		}
		link.Sleep(largeTransferTime)
		require.Less(link, measureDuration(func() { link.MustRelease(released) }), largeTransferTime)
		commit := func() { require.NoError(link, link.hold.Commit(link.Ctx, rxlock.Put("/new", nil))) }
		require.Less(link, measureDuration(commit), largeTransferTime)
	})
}

func TestQueuedCommitIsSentOnTheNextConnection(t *testing.T) {
	runOnSlowLink(t, func(link *slowLink) {
		client, conn := link.MustConnectFaulty("b", 0)
		h := link.MustHold(client.Mutex("/x"))
		require.NoError(link, h.Commit(link.Ctx, rxlock.Put("/sent", nil), rxlock.Put("/queued", nil)))
		conn.Inbound.Stall()
		var results []<-chan error
		for _, path := range []string{"/sent", "/queued"} {
			results = append(results, testenv.RunAsync(func() error { return h.Commit(link.Ctx, rxlock.Put(path, []byte(largeValue))) }))
			link.Sleep(testenv.SettleTime)
		}
		conn.Inbound.Reset()
		require.ErrorIs(link, testenv.MustReceive(link.Env, results[0]), rxlock.ErrOutcomeUnknown)
		require.NoError(link, testenv.MustReceive(link.Env, results[1]))
		require.EqualValues(link, 1, link.GetStat("/queued").Version)
	})
}

func TestCanceledCommitDelaysNoGrant(t *testing.T) {
	runOnSlowLink(t, func(link *slowLink) {
		l := link.client.Mutex("/x", withCaching)
		h := link.MustHold(l)
		require.NoError(link, h.Commit(link.Ctx, rxlock.Put("/state", []byte("old"))))
		large := testenv.RunAsync(func() error { return link.hold.Commit(link.Ctx, rxlock.Put("/large", []byte(largeValue))) })
		link.Sleep(largeTransferTime / 4)
		err := h.Commit(link.NewTimeoutContext(linkRoundTrip), rxlock.Put("/state", []byte("new")))
		require.ErrorIs(link, err, context.DeadlineExceeded)
		require.NotErrorIs(link, err, rxlock.ErrOutcomeUnknown)
		h.Unlock()
		require.Zero(link, measureDuration(func() { link.MustHold(l) }))
		require.NoError(link, testenv.MustReceive(link.Env, large))
		link.Sleep(largeTransferTime)
		require.Equal(link, "old", link.GetData("/state"))
	})
}

func TestCommitsOfNewKeysAreSentAFewAtATime(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const commitCount = 1000
		c, conn := env.MustConnectFaulty("a", linkRoundTrip)
		h := env.MustHold(c.Mutex("/x"))
		env.CreateZnode("/keys", "")
		var commits sync.WaitGroup
		for i := range commitCount {
			commits.Go(func() { assert.NoError(env, h.Commit(env.Ctx, rxlock.Put(fmt.Sprint("/keys/", i), nil))) })
		}
		env.Sleep(linkRoundTrip * 9 / 2)
		require.LessOrEqual(env, len(env.GetChildren("/keys")), 5*64)
		require.Less(env, conn.RequestCount.Load(), int64(2*commitCount))
		commits.Wait()
	})
}

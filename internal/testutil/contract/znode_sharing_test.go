package contract_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestOverlappingReadersShareAZnodeWithNoRequest(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 2*time.Millisecond)
		l := c.ReadLock("/x")
		first := env.MustHold(l)
		h := env.MustHold(l)
		env.MustRelease(first)
		require.Zero(env, env.CountRequests(conn, func() {
			for range 1100 { // more than the maximum number of grants for one znode
				last := h
				h = env.MustHold(l)
				require.Equal(env, last.Token(), h.Token())
				env.MustRelease(last)
			}
		}))
		env.MustRelease(h)
		require.Empty(env, env.GetChildren("/x"))
	})
}

func TestReadersDoNotOvertakeAWriterBehindTheirZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.ReadLock("/x")
		for _, writer := range []*rxlock.Lock{env.MustConnect("b").Mutex("/x"), c.Mutex("/x")} {
			first := env.MustHold(l)
			second := env.MustHold(l)
			env.Sleep(testenv.SettleTime)
			writerAttempt := env.MustEnqueue(writer)
			env.Sleep(21 * time.Millisecond)
			late := l.Acquire(env.Ctx)
			env.RequireBusy(l)
			env.MustRelease(first)
			env.RequireWaiting(writerAttempt, late)
			env.RequireGrantOrder(second, writerAttempt, late)
		}
	})
}

func TestOverlappingReadersStarveNoWriter(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		var holderCount atomic.Int64
		for _, name := range []string{"a", "b"} {
			c, _ := env.MustConnectFaulty(name, 2*time.Millisecond)
			startAcquireLoops(env, c.ReadLock("/x"), 4, &holderCount)
		}
		writer := env.MustConnect("c").Mutex("/x")
		for range 5 {
			env.WaitUntil("readers", func() bool { return holderCount.Load() > 2 })
			env.Sleep(20 * time.Millisecond)
			h := env.RequireGranted(writer.Acquire(env.NewTimeoutContext(50 * time.Millisecond)))
			env.Sleep(10 * time.Millisecond)
			require.Zero(env, holderCount.Load())
			env.MustRelease(h)
		}
	})
}

func TestTrafficForEachHolderDoesNotGrowWithTheirNumber(t *testing.T) {
	t.Parallel()
	for name, newLock := range map[string]func(*rxlock.Client) *rxlock.Lock{
		"readers":           func(c *rxlock.Client) *rxlock.Lock { return c.ReadLock("/x") },
		"readers with data": func(c *rxlock.Client) *rxlock.Lock { return c.ReadLock("/x", rxlock.WithNodeData("data")) },
		"permits":           func(c *rxlock.Client) *rxlock.Lock { return c.Semaphore("/x", 10_000) },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				c, conn := env.MustConnectFaulty("a", 0)
				var holds []*rxlock.Hold
				measureAcquires := func(count int) (requests, bytes int) {
					before := conn.ByteCount.Load()
					requests = env.CountRequests(conn, func() {
						for range count {
							holds = append(holds, env.MustHold(newLock(c)))
						}
					})
					return requests, int(conn.ByteCount.Load() - before)
				}
				earlyRequests, earlyBytes := measureAcquires(50)
				measureAcquires(testenv.ChooseSize(200, 6000))
				lateRequests, lateBytes := measureAcquires(50)
				env.Logf("the first 50 cost %d requests and %d bytes; the last, %d and %d", earlyRequests, earlyBytes, lateRequests, lateBytes)
				require.LessOrEqual(env, lateRequests, earlyRequests+5)
				require.LessOrEqual(env, lateBytes, earlyBytes*5/4)

				before := conn.ByteCount.Load()
				for _, h := range holds {
					env.MustRelease(h)
				}
				require.Less(env, int(conn.ByteCount.Load()-before)/len(holds), 1000, "bytes for each release")
			})
		})
	}
}

func TestUncontendedAcquireAndReleaseTakeTwoRequests(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.CreateZnode("/persistent", "")
		c, conn := env.MustConnectFaulty("a", 0)
		for _, path := range []string{"/persistent", "/created"} {
			l := c.Mutex(path)
			for range 5 {
				env.MustHoldAndRelease(l)
			}
			assert.Equal(env, 2*50, env.CountRequests(conn, func() {
				for range 50 {
					require.NoError(env, l.Do(env.Ctx, testenv.DoNothing))
				}
			}), path)
		}
	})
}

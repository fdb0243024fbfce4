package load_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// maxWaitingZnodeCount is the documented limit for one client on one path.
const maxWaitingZnodeCount = 199

// startWaiters runs Do on count locks, each in a goroutine, and returns when all wait. The
// function that it returns waits until all have held.
func startWaiters(env *testenv.Env, c *rxlock.Client, count int, newLock func(index int) *rxlock.Lock, work func(context.Context, *rxlock.Hold) error) (wait func()) {
	var waiters sync.WaitGroup
	for i := range count {
		waiters.Go(func() { assert.NoError(env, newLock(i).Do(env.Ctx, work)) })
	}
	env.WaitUntil(fmt.Sprint(count, " waiters"), func() bool { return c.Stats().Waiting == count })
	return waiters.Wait
}

func TestBacklogOnOnePathHasBoundedZnodes(t *testing.T) {
	kinds := map[string]func(c *rxlock.Client, index int) *rxlock.Lock{
		"permits":   func(c *rxlock.Client, _ int) *rxlock.Lock { return c.Semaphore("/x", 3) },
		"weights":   func(c *rxlock.Client, i int) *rxlock.Lock { return c.Semaphore("/x", 7, rxlock.WithWeight(1+i%7)) },
		"node data": func(c *rxlock.Client, i int) *rxlock.Lock { return c.Mutex("/x", rxlock.WithNodeData(fmt.Sprint(i))) },
		"readers and writers": func(c *rxlock.Client, i int) *rxlock.Lock {
			return [...]*rxlock.Lock{c.Mutex("/x"), c.ReadLock("/x")}[i%2]
		},
	}
	for name, newLock := range kinds {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				c := env.MustConnect("a")
				blocker := env.MustHold(env.MustConnect("b").Mutex("/x"))
				wait := startWaiters(env, c, testenv.ChooseSize(500, 10_000), func(i int) *rxlock.Lock { return newLock(c, i) }, testenv.DoNothing)
				env.Sleep(testenv.SettleTime)
				require.LessOrEqual(env, len(env.GetChildren("/x")), 1+maxWaitingZnodeCount)
				env.MustHoldAndRelease(c.Mutex("/unrelated"))
				env.MustRelease(blocker)
				wait()
				env.WaitForChildCount("/x", 0)
			})
		})
	}
}

func TestBacklogsOnManyPathsLeaveQuotaForAFreeLock(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const pathCount = 20 // of 1 KiB, so that their bounded backlogs would still exceed the quota
		c := env.MustConnect("a")
		other := env.MustConnect("b")
		getPath := func(i int) string { return fmt.Sprint(strings.Repeat("/"+strings.Repeat("x", 240), 4), i%pathCount) }
		var blockers []*rxlock.Hold
		for i := range pathCount {
			blockers = append(blockers, env.MustHold(other.Mutex(getPath(i))))
		}
		newLock := func(i int) *rxlock.Lock { return c.Mutex(getPath(i), rxlock.WithNodeData("address")) }
		wait := startWaiters(env, c, 60*pathCount, newLock, testenv.DoNothing)
		env.Sleep(testenv.SettleTime)
		env.MustHoldAndRelease(c.Mutex("/unrelated"))
		for _, h := range blockers {
			h.Unlock()
		}
		wait()
	})
}

func TestTrafficOfWaitersWithNodeDataIsLinear(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		other := env.MustConnect("other")
		measureBytesPerWaiter := func(waiterCount int) int64 {
			c, conn := env.MustConnectFaulty(fmt.Sprint("client", waiterCount), 0)
			blocker := env.MustHold(other.Mutex("/x"))
			wait := startWaiters(env, c, waiterCount, func(int) *rxlock.Lock { return c.Mutex("/x", rxlock.WithNodeData("address")) }, testenv.DoNothing)
			env.MustRelease(blocker)
			wait()
			return conn.ByteCount.Load() / int64(waiterCount)
		}
		amongFew := measureBytesPerWaiter(400)
		amongMany := measureBytesPerWaiter(testenv.ChooseSize(1600, 4000))
		env.Logf("bytes for each waiter: %d among few, %d among many", amongFew, amongMany)
		require.Less(env, amongMany, amongFew*3/2)
	})
}

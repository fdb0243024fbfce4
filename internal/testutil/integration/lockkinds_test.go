package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

func TestReadersAndWritersAreGrantedInFIFOOrder(t *testing.T) {
	env := newTestEnv(t)
	read := func(name string) <-chan rxlock.Acquired {
		return env.enqueueWaiter(env.ctx, env.newClient(name).ReadLock(env.path))
	}
	first := env.mustLock(env.newMutex("W1"))
	r1 := read("R1")
	r2 := read("R2")
	writer := env.enqueueWaiter(env.ctx, env.newMutex("W2"))
	r3 := read("R3")
	env.requirePending(r1, r2, writer, r3)

	env.mustRelease(first)
	readers := []*rxlock.Hold{env.requireGranted(r2), env.requireGranted(r1)}
	for _, h := range readers {
		env.requirePending(writer, r3)
		env.mustRelease(h)
	}
	second := env.requireGranted(writer)
	for _, h := range readers {
		require.Greater(t, h.Token(), first.Token())
		require.Less(t, h.Token(), second.Token())
	}
	env.requirePending(r3)
	env.mustRelease(second)
	require.Greater(t, env.requireGranted(r3).Token(), second.Token())
}

func TestEachFreedPermitAdmitsOneWaiter(t *testing.T) {
	env := newTestEnv(t)
	const clients, permits = 20, 3
	var holds []*rxlock.Hold
	var queue []<-chan rxlock.Acquired
	for i := range clients {
		l := env.newClient(fmt.Sprint(i)).Semaphore(env.path, permits)
		if i < permits {
			holds = append(holds, env.mustLock(l))
		} else {
			queue = append(queue, env.enqueueWaiter(env.ctx, l))
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		env.requirePending(queue...)
		i := rand.IntN(permits)
		t.Logf("releasing holder %d of %d", i+1, permits)
		env.mustRelease(holds[i])
		holds = append(slices.Delete(holds, i, i+1), env.requireGranted(queue[0]))
	}
}

func TestAllInOppositeOrders(t *testing.T) {
	env := newTestEnv(t)
	paths := []string{env.path + "/x", env.path + "/y"}
	clients := []*rxlock.Client{env.newClient("A"), env.newClient("B")}
	checkers := []*invariantChecker{{t: t}, {t: t}}
	lockBoth := func(worker int, timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(env.ctx, timeout)
		defer cancel()
		c := clients[worker/2]
		first := worker % 2
		acquired := <-rxlock.All(ctx, c.Mutex(paths[first]), c.Mutex(paths[1-first]))
		if acquired.Err != nil {
			return acquired.Err
		}
		checkers[first].recordHold(acquired.Hold.Parts()[0])
		checkers[1-first].recordHold(acquired.Hold.Parts()[1])
		return acquired.Hold.Release(env.ctx)
	}
	runConcurrently(t, 4, func(worker int) error {
		return repeatUntilError(30, func(int) error {
			if err := lockBoth(worker, rand.N(20*time.Millisecond)); err != nil && !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
			return lockBoth(worker, testTimeout) // only a deadlock exceeds this timeout
		})
	})

	for i, heldPath := range paths {
		h := env.mustLock(clients[1].Mutex(heldPath))
		require.ErrorIs(t, lockBoth(0, observationPeriod), context.DeadlineExceeded)
		env.path = paths[1-i]
		env.waitForQueue()
		env.path = heldPath
		env.waitForQueue("B")
		env.waitUntilIdle(clients[0])
		env.mustRelease(h)
	}
}

package contract_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// startBatch queues an attempt on each of locks behind a holder of another client, and returns
// when all have their znodes, of which there must be nodeCount. The first attempt has its own.
func startBatch(env *testenv.Env, nodeCount int, locks ...*rxlock.Lock) (blocker *rxlock.Hold, attempts []<-chan rxlock.Acquired) {
	env.Helper()
	blocker = env.MustHold(env.MustConnect("blocker").Mutex("/x"))
	for _, l := range locks {
		attempts = append(attempts, l.Acquire(env.Ctx))
	}
	env.WaitForChildCount("/x", 1+nodeCount)
	return blocker, attempts
}

func TestFreePermitsAreGrantedTogether(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 10 * time.Millisecond
		c, _ := env.MustConnectFaulty("a", roundTrip)
		l := c.Semaphore("/x", 100)
		env.MustHoldAndRelease(l)
		start := time.Now()
		tokens := map[int64]bool{}
		for _, attempt := range env.StartAttempts(l, 64) {
			tokens[env.RequireGranted(attempt).Token()] = true
		}
		require.Len(env, tokens, 64)
		require.LessOrEqual(env, time.Since(start), 3*roundTrip)
	})
}

func TestAnyFreedPermitServesTheNextWaiterOfABatch(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, _ := env.MustConnectFaulty("a", 10*time.Millisecond)
		l := c.Semaphore("/x", 3)
		blocker, attempts := startBatch(env, 1+3, slices.Repeat([]*rxlock.Lock{l}, 40)...)
		env.MustRelease(blocker)
		env.MustRelease(env.RequireGranted(attempts[0]))
		env.RequireGranted(attempts[1]) // these two hold throughout
		env.RequireGranted(attempts[2])
		h := env.RequireGranted(attempts[3])
		start := time.Now()
		for _, attempt := range attempts[4:] {
			require.Empty(env, attempt)
			env.MustRelease(h)
			h = env.RequireGranted(attempt)
		}
		require.Zero(env, time.Since(start), "a handover took a round trip")
	})
}

func TestReadersAndWritersOfABatchShareTwoZnodes(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, _ := env.MustConnectFaulty("a", 10*time.Millisecond)
		writer := c.Mutex("/x")
		reader := c.ReadLock("/x")
		locks := append([]*rxlock.Lock{writer}, slices.Repeat([]*rxlock.Lock{writer, reader, reader}, 20)...)
		blocker, attempts := startBatch(env, 1+2, locks...)
		env.MustRelease(blocker)
		h := env.RequireGranted(attempts[0])
		lastToken := h.Token()
		env.MustRelease(h)
		for group := range slices.Chunk(attempts[1:], 3) {
			h := env.RequireGranted(group[0])
			require.Greater(env, h.Token(), lastToken)
			require.Empty(env, group[1])
			h.Unlock()
			first := env.RequireGranted(group[1])
			second := env.RequireGranted(group[2])
			require.Greater(env, first.Token(), h.Token())
			require.Equal(env, first.Token(), second.Token())
			lastToken = first.Token()
			first.Unlock()
			second.Unlock()
		}
		require.EqualValues(env, 3, c.Stats().NodesCreated)
		require.Greater(env, env.MustHoldAndRelease(env.MustConnect("b").Mutex("/x")), lastToken)
	})
}

func TestReaderOfABatchAdmitsOtherReadersOnceTheWriterBehindItCancels(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, _ := env.MustConnectFaulty("a", 10*time.Millisecond)
		other := env.MustConnect("b").ReadLock("/x")
		blocker, attempts := startBatch(env, 1+2, c.Mutex("/x"), c.Mutex("/x"), c.ReadLock("/x"), c.Mutex("/x", rxlock.WithMaxWait(time.Second)))
		env.MustRelease(blocker)
		env.MustRelease(env.RequireGranted(attempts[0]))
		env.MustRelease(env.RequireGranted(attempts[1]))
		reader := env.RequireGranted(attempts[2])
		env.RequireBusy(other)
		require.NoError(env, other.RequestRevoke(env.Ctx))
		testenv.MustDrain(env, reader.RevokeRequested())

		env.RequireFailed(attempts[3], rxlock.ErrBusy)
		env.MustHold(other)
		require.NoError(env, reader.Check())
	})
}

func TestBurstOfDedicatedZnodesKeepsItsPositionBeforeALaterClient(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 10 * time.Millisecond
		c, _ := env.MustConnectFaulty("a", roundTrip)
		later := env.MustConnect("b").Mutex("/x")
		blocker := env.MustHold(env.MustConnect("blocker").Mutex("/x"))
		env.MustHoldAndRelease(c.Mutex("/y"))
		var attempts []<-chan rxlock.Acquired
		for i := range 30 {
			attempts = append(attempts, c.Mutex("/x", rxlock.WithNodeData(fmt.Sprint(i))).Acquire(env.Ctx))
		}
		env.Sleep(20*time.Millisecond + 2*roundTrip)
		env.RequireGrantOrder(blocker, append(attempts, later.Acquire(env.Ctx))...)
	})
}

func TestReaderOfABatchDoesNotWaitForALaterWriter(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, _ := env.MustConnectFaulty("a", 10*time.Millisecond)
		holder := env.MustHold(c.ReadLock("/x"))
		firstWriter := c.Mutex("/x", rxlock.WithMaxWait(time.Second)).Acquire(env.Ctx)
		reader := c.ReadLock("/x").Acquire(env.Ctx)
		lastWriter := c.Mutex("/x").Acquire(env.Ctx)
		env.WaitForChildCount("/x", 1+2)
		laterClient := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		env.RequireFailed(firstWriter, rxlock.ErrBusy)
		h := env.RequireGranted(reader)
		env.MustRelease(holder)
		env.RequireWaiting(lastWriter)
		env.RequireGrantOrder(h, lastWriter, laterClient)
	})
}

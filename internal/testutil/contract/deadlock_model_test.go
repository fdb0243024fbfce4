package contract_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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

// A modelRequest asks for weight permits of a lock. A read-write lock is modelled as a semaphore of
// which a reader takes one permit and a writer all.
type modelRequest struct{ lockIndex, weight int }

const readWritePermits = 100

// A modelCaller holds outer, if that is set, and then waits for inner, if that is set.
type modelCaller struct {
	clientIndex  int
	outer, inner *modelRequest
}

// A deadlockModel is a random set of callers, in the order in which they begin to wait.
type deadlockModel struct {
	clientCount int
	permits     []int // of each lock
	callers     []modelCaller
}

func generateDeadlockModel(random *rand.Rand) deadlockModel {
	m := deadlockModel{clientCount: 2 + random.IntN(4)}
	for range 2 + random.IntN(3) {
		m.permits = append(m.permits, []int{readWritePermits, readWritePermits, 2, 3}[random.IntN(4)])
	}
	generateRequest := func() *modelRequest {
		r := &modelRequest{lockIndex: random.IntN(len(m.permits)), weight: 1}
		if permits := m.permits[r.lockIndex]; permits == readWritePermits && random.IntN(2) == 0 {
			r.weight = permits
		} else if permits != readWritePermits && random.IntN(3) == 0 {
			r.weight = 2
		}
		return r
	}
	takenPermits := make([]int, len(m.permits))
	for range 3 + random.IntN(7) {
		c := modelCaller{clientIndex: random.IntN(m.clientCount)}
		if r := generateRequest(); takenPermits[r.lockIndex]+r.weight <= m.permits[r.lockIndex] {
			takenPermits[r.lockIndex] += r.weight
			c.outer = r
		}
		if r := generateRequest(); c.outer == nil || c.outer.lockIndex != r.lockIndex {
			c.inner = r
		}
		m.callers = append(m.callers, c)
	}
	return m
}

// listStuckCallers runs the FIFO queues until nothing changes, and returns the callers that still
// wait. The callers in victims have failed and released their outer locks.
func (m deadlockModel) listStuckCallers(victims []int) (waiting []int) {
	for i, c := range m.callers {
		if c.inner != nil && !slices.Contains(victims, i) {
			waiting = append(waiting, i)
		}
	}
	for {
		freePermits := slices.Clone(m.permits)
		for _, i := range waiting {
			if r := m.callers[i].outer; r != nil {
				freePermits[r.lockIndex] -= r.weight
			}
		}
		granted := slices.IndexFunc(waiting, func(i int) bool {
			r := m.callers[i].inner
			isGranted := r.weight <= freePermits[r.lockIndex]
			freePermits[r.lockIndex] = 0 // for those behind it
			return isGranted
		})
		if granted < 0 {
			return waiting
		}
		waiting = slices.Delete(waiting, granted, granted+1)
	}
}

// isOnCycle reports whether caller waits, through other callers in stuck, for its own hold.
func (m deadlockModel) isOnCycle(caller int, stuck []int) bool {
	var reached []int
	for pending := []int{caller}; len(pending) > 0; pending = pending[1:] {
		for _, i := range stuck {
			outer := m.callers[i].outer
			if outer != nil && outer.lockIndex == m.callers[pending[0]].inner.lockIndex && !slices.Contains(reached, i) {
				reached = append(reached, i)
				pending = append(pending, i)
			}
		}
	}
	return slices.Contains(stuck, caller) && slices.Contains(reached, caller)
}

func (m deadlockModel) newLock(c *rxlock.Client, r *modelRequest) *rxlock.Lock {
	path := fmt.Sprint("/locks/", r.lockIndex)
	switch permits := m.permits[r.lockIndex]; {
	case permits != readWritePermits:
		return c.Semaphore(path, permits, rxlock.WithWeight(r.weight))
	case r.weight == 1:
		return c.ReadLock(path)
	}
	return c.Mutex(path)
}

// run executes m, and returns the callers that fail, in order. A caller that is granted keeps its
// locks for many timeouts, so that chains outlast them too.
func (m deadlockModel) run(env *testenv.Env, random *rand.Rand) (victims []int) {
	maxRoundTrip := []time.Duration{time.Millisecond, 50 * time.Millisecond}[random.IntN(2)]
	var clients []*rxlock.Client
	for i := range m.clientCount {
		conn := testenv.NewDelayedConn(time.Duration(random.Int64N(int64(maxRoundTrip))))
		timeout := []time.Duration{50 * time.Millisecond, time.Second}[random.IntN(2)]
		clients = append(clients, env.MustConnect(fmt.Sprint("client", i), env.WithFaultyConn(conn), rxlock.WithDeadlockDetection(timeout)))
	}
	outerHolds := make([]*rxlock.Hold, len(m.callers))
	for i, c := range m.callers {
		if c.outer != nil {
			outerHolds[i] = env.MustHold(m.newLock(clients[c.clientIndex], c.outer))
		}
	}
	var victimsMu sync.Mutex
	var running sync.WaitGroup
	for i, c := range m.callers {
		running.Go(func() {
			ctx := env.Ctx
			if h := outerHolds[i]; h != nil {
				defer h.Unlock()
				ctx = h.Context()
			}
			keepLocks := func(context.Context, *rxlock.Hold) error {
				time.Sleep(5 * time.Second)
				return nil
			}
			if c.inner == nil {
				_ = keepLocks(ctx, nil)
				return
			}
			ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
			defer cancel()
			if err := m.newLock(clients[c.clientIndex], c.inner).Do(ctx, keepLocks); err != nil {
				assert.ErrorIs(env, err, rxlock.ErrDeadlock, "caller %d", i)
				victimsMu.Lock()
				defer victimsMu.Unlock()
				victims = append(victims, i)
			}
		})
		env.Sleep(8*maxRoundTrip + 30*time.Millisecond) // so that it queues before the next
	}
	running.Wait()
	requireNoReports(env)
	return victims
}

// Each waiter that fails must be on a cycle that the earlier failures have not resolved. So a chain
// loses no waiter, and a cycle exactly one.
func TestDeadlockDetectionAgreesWithAModel(t *testing.T) {
	t.Parallel()
	for seed := range testenv.ChooseSize(16, 2000) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		m := generateDeadlockModel(random)
		for needsCycle := seed%2 == 0; needsCycle != (len(m.listStuckCallers(nil)) > 0); {
			m = generateDeadlockModel(random)
		}
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				victims := m.run(env, random)
				for i, victim := range victims {
					require.True(env, m.isOnCycle(victim, m.listStuckCallers(victims[:i])), "victim %d of %v", victim, victims)
				}
				require.Empty(env, m.listStuckCallers(victims))
			})
		})
	}
}

// runRandomNesting has workers nest every kind of lock, in path order if isOrdered is set, and asserts that all finish.
func runRandomNesting(env *testenv.Env, seed uint64, isOrdered bool) (victimCount int32) {
	random := rand.New(rand.NewPCG(seed, 1))
	var clients []*rxlock.Client
	for i := range 1 + random.IntN(3) {
		conn := testenv.NewDelayedConn(time.Duration(random.IntN(40)) * time.Millisecond)
		clients = append(clients, env.MustConnect(fmt.Sprint("client", i), env.WithFaultyConn(conn), rxlock.WithDeadlockDetection(20*time.Millisecond)))
	}
	var victims atomic.Int32
	var running sync.WaitGroup
	for worker := range 10 {
		random := rand.New(rand.NewPCG(seed, uint64(worker+2)))
		c := clients[worker%len(clients)]
		newLock := func(index int) *rxlock.Lock {
			path := fmt.Sprint("/locks/", index)
			opts := []rxlock.LockOption{rxlock.WithReentry()}
			if random.IntN(5) == 0 {
				opts = append(opts, rxlock.WithMaxHold(time.Duration(1+random.IntN(2000))*time.Millisecond))
			}
			if index%2 == 1 {
				return c.Semaphore(path, 2+random.IntN(4), append(opts, rxlock.WithWeight(1+random.IntN(2)))...)
			}
			if random.IntN(2) == 0 {
				opts = append(opts, rxlock.WithCaching(time.Second))
			}
			if random.IntN(3) == 0 {
				return c.Mutex(path, opts...)
			}
			return c.ReadLock(path, opts...)
		}
		running.Go(func() {
			for range 6 {
				indexes := random.Perm(4)
				if isOrdered {
					indexes = [][]int{{0, 1, 2}, {0, 2, 3}, {1, 2, 3}, {0, 1, 3}}[random.IntN(4)]
				}
				ctx, cancel := context.WithTimeout(env.Ctx, 10*time.Minute)
				do := newLock(indexes[0]).Do
				if random.IntN(3) == 0 {
					do = rxlock.NewMultiLock(newLock(indexes[0]), newLock(indexes[1])).Do
				}
				err := do(ctx, func(ctx context.Context, _ *rxlock.Hold) error {
					return newLock(indexes[2]).Do(ctx, func(context.Context, *rxlock.Hold) error {
						time.Sleep(time.Duration(random.IntN(700)) * time.Millisecond)
						return nil
					})
				})
				cancel()
				if errors.Is(err, rxlock.ErrDeadlock) {
					victims.Add(1)
				} else if !errors.Is(err, rxlock.ErrMaxHoldExceeded) {
					assert.NoError(env, err)
				}
			}
		})
	}
	running.Wait()
	requireNoReports(env)
	return victims.Load()
}

func TestRandomNestingFinishesAndFailsNoWaiterIfOrdered(t *testing.T) {
	for seed := range uint64(testenv.ChooseSize(2, 100)) {
		runSubtestInBubble(t, fmt.Sprint("ordered", seed), func(env *testenv.Env) { require.Zero(env, runRandomNesting(env, seed, true), "seed %d", seed) })
		runSubtestInBubble(t, fmt.Sprint("unordered", seed), func(env *testenv.Env) { runRandomNesting(env, seed, false) })
	}
}

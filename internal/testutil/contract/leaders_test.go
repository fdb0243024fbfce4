package contract_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

const (
	electionPath = "/election"
	// yieldTimeout exceeds the time after which a leader yields to a higher priority.
	yieldTimeout = 10 * time.Second
)

var errCheckpoint = errors.New("the checkpoint failed")

// An election records the terms of its candidates.
type election struct {
	env   *testenv.Env
	terms chan term
}

// A term is a call of a work, which returns the first value that it receives from result.
type term struct {
	candidate string
	ctx       context.Context
	hold      *rxlock.Hold
	result    chan error
}

func newElection(env *testenv.Env) *election { return &election{env, make(chan term, 16)} }

func (e *election) newWork(candidate string) func(context.Context, *rxlock.Hold) error {
	return func(ctx context.Context, h *rxlock.Hold) error {
		current := term{candidate, ctx, h, make(chan error, 1)}
		e.terms <- current
		select {
		case err := <-current.result:
			return err
		case <-e.env.Ctx.Done():
			return nil
		}
	}
}

// startLead runs Lead until the test ends, and waits until the candidate has a znode of its own.
func (e *election) startLead(c *rxlock.Client, candidate string, opts ...rxlock.LockOption) {
	l := c.Mutex(electionPath, opts...)
	contenderCount := len(e.env.GetContenders(l))
	testenv.RunAsync(func() error { return rxlock.Lead(e.env.Ctx, l, e.newWork(candidate)) })
	e.env.WaitUntil("the candidate's znode", func() bool { return len(e.env.GetContenders(l)) > contenderCount })
}

// addCandidate starts Lead on a new client.
func (e *election) addCandidate(candidate string, priority int) {
	e.startLead(e.env.MustConnect(candidate), candidate, rxlock.WithPriority(priority))
}

// requireTerm asserts that the next term is that of candidate.
func (e *election) requireTerm(candidate string) term {
	e.env.Helper()
	next := testenv.MustReceive(e.env, e.terms)
	require.Equal(e.env, candidate, next.candidate)
	return next
}

// requireYield asserts that the context of current ends with cause while its hold stays valid, and ends the work.
func (e *election) requireYield(current term, cause error) {
	e.env.Helper()
	testenv.MustDrain(e.env, current.ctx.Done())
	require.ErrorIs(e.env, context.Cause(current.ctx), cause)
	require.NoError(e.env, current.hold.Commit(current.hold.Context(), rxlock.Put("/checkpoint", nil)))
	require.Empty(e.env, e.terms)
	current.result <- current.ctx.Err()
}

// requireStable asserts that current lasts for yieldTimeout.
func (e *election) requireStable(current term) {
	e.env.Helper()
	e.env.Sleep(yieldTimeout)
	require.NoError(e.env, current.ctx.Err())
	require.Empty(e.env, e.terms)
}

func TestLeaderYieldsToTheHighestPriorityWithNoTermInBetween(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		e := newElection(env)
		e.addCandidate("leader", 0)
		first := e.requireTerm("leader")
		e.addCandidate("negative", -3)
		e.addCandidate("default", 0)
		e.addCandidate("middle", 2)
		e.addCandidate("highest", 5)
		l := env.MustConnect("watcher").Mutex(electionPath)
		env.WaitForChildCount(electionPath, 8) // three have announced their priority
		require.Equal(env, []string{"leader*", "negative", "default", "middle", "highest"}, testenv.SummarizeQueue(env.GetContenders(l)))
		e.requireYield(first, rxlock.ErrPreempted)
		second := e.requireTerm("highest")
		require.Greater(env, second.hold.Token(), first.hold.Token())
		require.Contains(env, second.hold.Node(), "-priority5-lock-")
		require.Equal(env, "highest", env.GetData(electionPath+"/"+second.hold.Node()))
	})
}

func TestPrioritiesSettleAndEqualOnesAreFIFO(t *testing.T) {
	for name, sharesClient := range map[string]bool{"one client": true, "several clients": false} {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				e := newElection(env)
				c := env.MustConnect("shared")
				for i, priority := range []int{-1, -2, 3, 0, 3, 7, 7} {
					if !sharesClient {
						c = env.MustConnect(fmt.Sprint("client", i))
					}
					e.startLead(c, fmt.Sprint("candidate", i), rxlock.WithPriority(priority))
				}
				env.Sleep(yieldTimeout)
				e.requireYield(e.requireTerm("candidate0"), rxlock.ErrPreempted)
				for _, index := range []int{5, 6, 2, 4, 3, 0, 1} {
					current := e.requireTerm(fmt.Sprint("candidate", index))
					e.requireStable(current)
					current.result <- nil
				}
				env.WaitForChildCount(electionPath, 0)
			})
		})
	}
}

func TestCrashingCandidateInterruptsNoLeader(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		e := newElection(env)
		e.addCandidate("leader", 0)
		current := e.requireTerm("leader")
		for i := range 20 {
			identity := fmt.Sprint("crasher", i)
			c := env.MustConnect(identity)
			c.Mutex(electionPath, rxlock.WithPriority(9)).Acquire(env.Ctx)
			env.Sleep(2500 * time.Millisecond)
			env.Server.Partition(identity) // its znode stays until the session expires
		}
		require.Greater(env, len(env.GetChildren(electionPath)), 5)
		e.requireStable(current)
	})
}

func TestOnlyLeadYields(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		e := newElection(env)
		e.startLead(env.MustConnect("leader"), "leader", withCaching)
		first := e.requireTerm("leader")
		doLock := env.MustConnect("do").Mutex(electionPath)
		doResult := testenv.RunAsync(func() error { return doLock.Do(env.Ctx, e.newWork("do")) })
		env.WaitForChildCount(electionPath, 2)
		attempt := env.MustEnqueue(env.MustConnect("lock").Mutex(electionPath, rxlock.WithPriority(1)))
		e.requireYield(first, rxlock.ErrPreempted)
		second := e.requireTerm("do")
		e.requireStable(second)
		second.result <- nil
		require.NoError(env, testenv.MustReceive(env, doResult))
		env.MustRelease(env.RequireGranted(attempt))
		e.requireStable(e.requireTerm("leader"))
	})
}

func TestNegativePriorityYieldsToAnotherLibrary(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		e := newElection(env)
		e.addCandidate("leader", -1)
		current := e.requireTerm("leader")
		env.CreateForeignContender(electionPath + "/lock-")
		e.requireYield(current, rxlock.ErrPreempted)
	})
}

func TestLeadWithNoRivalSendsTheRequestsOfDo(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		countRequests := func(path string, run func(*rxlock.Lock, func(context.Context, *rxlock.Hold) error) error) int64 {
			c, counter := env.MustConnectCounting("leader" + path)
			var requestCount int64
			require.NoError(env, run(c.Mutex(path), func(context.Context, *rxlock.Hold) error {
				env.Sleep(time.Second) // for the requests that follow the grant
				before := counter.RequestCount.Load()
				env.MustEnqueue(env.MustConnect("waiter" + path).Mutex(path))
				env.Sleep(yieldTimeout)
				requestCount = counter.RequestCount.Load() - before
				return nil
			}))
			return requestCount
		}
		doCount := countRequests("/do", func(l *rxlock.Lock, work func(context.Context, *rxlock.Hold) error) error { return l.Do(env.Ctx, work) })
		leadCount := countRequests("/lead", func(l *rxlock.Lock, work func(context.Context, *rxlock.Hold) error) error {
			return rxlock.Lead(env.Ctx, l, work)
		})
		require.Equal(env, doCount, leadCount)
	})
}

func TestInvalidPrioritiesAreRejected(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, l := range []*rxlock.Lock{
			c.Mutex("/x", rxlock.WithPriority(1_000_001)),
			c.Mutex("/x", rxlock.WithPriority(-1_000_001)),
			c.Mutex("/x", rxlock.WithPriority(1), withCaching),
			c.Mutex("/x", rxlock.WithPriority(1), withCuratorSemaphore),
			c.ReadLock("/x", rxlock.WithPriority(1)),
			c.Semaphore("/x", 2, rxlock.WithPriority(1)),
		} {
			env.RequireFailed(l.Acquire(env.Ctx), rxlock.ErrInvalidArgument, "riority")
		}
		env.MustHoldAndRelease(c.Mutex("/x", rxlock.WithPriority(-1_000_000)))
	})
}

func TestRevokedLeadQueuesAgainAtTheBack(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		e := newElection(env)
		e.startLead(env.MustConnect("a"), "a", rxlock.WithCancelOnRevoke(), withCaching)
		first := e.requireTerm("a")
		e.addCandidate("b", 0)
		l := env.MustConnect("operator").Mutex(electionPath)
		require.NoError(env, l.RequestRevoke(env.Ctx))
		e.requireYield(first, rxlock.ErrRevoked)

		second := e.requireTerm("b")
		require.NoError(env, l.RequestRevoke(env.Ctx))
		testenv.MustDrain(env, second.hold.RevokeRequested())
		require.NoError(env, second.ctx.Err(), "b does not have WithCancelOnRevoke")
		second.result <- nil
		require.NoError(env, e.requireTerm("a").ctx.Err())
	})
}

func TestRevocationCancelsTheWorkOfDo(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		e := newElection(env)
		c := env.MustConnect("a")
		l := c.Mutex("/x", rxlock.WithCancelOnRevoke(), withReentry)
		for name, do := range map[string]func(context.Context, func(context.Context, *rxlock.Hold) error) error{
			"Do":           l.Do,
			"TryDo":        l.TryDo,
			"MultiLock.Do": rxlock.NewMultiLock(c.Mutex("/y"), c.Mutex("/x"), l).Do,
			"reentrant Lead": func(ctx context.Context, work func(context.Context, *rxlock.Hold) error) error {
				return c.Mutex("/x").Do(ctx, func(ctx context.Context, _ *rxlock.Hold) error { return rxlock.Lead(ctx, l, work) })
			},
		} {
			result := testenv.RunAsync(func() error { return do(env.Ctx, e.newWork(name)) })
			current := e.requireTerm(name)
			require.NoError(env, l.RequestRevoke(env.Ctx))
			e.requireYield(current, rxlock.ErrRevoked)
			err := testenv.MustReceive(env, result)
			require.ErrorIs(env, err, rxlock.ErrRevoked, name)
			require.NotErrorIs(env, err, rxlock.ErrLost, name)
		}
	})
}

func TestRevocationOfAnotherPartCancelsNoWork(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		m := rxlock.NewMultiLock(c.Mutex("/x", rxlock.WithCancelOnRevoke()), c.Mutex("/y"))
		require.NoError(env, m.Do(env.Ctx, func(ctx context.Context, h *rxlock.Hold) error {
			require.NoError(env, c.Mutex("/y").RequestRevoke(env.Ctx))
			testenv.MustDrain(env, h.RevokeRequested())
			return ctx.Err()
		}))
	})
}

func TestLeadLogsTheErrorOfAnEndedTerm(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		var log testenv.LogBuffer
		e := newElection(env)
		c := env.MustConnect("a", log.WithLogger())
		e.startLead(c, "a", rxlock.WithCancelOnRevoke())
		lose := func() { env.DeleteFirstChild(electionPath) }
		revoke := func() { require.NoError(env, c.Mutex(electionPath).RequestRevoke(env.Ctx)) }
		for _, endTerm := range []func(){lose, revoke} {
			for _, getResult := range []func(context.Context) error{context.Context.Err, context.Cause, func(context.Context) error { return errCheckpoint }} {
				current := e.requireTerm("a")
				endTerm()
				testenv.MustDrain(env, current.ctx.Done())
				current.result <- getResult(current.ctx)
			}
		}
		env.WaitUntil("both errors in the log", func() bool { return strings.Count(log.String(), errCheckpoint.Error()) == 2 })
		require.Equal(env, 2, strings.Count(log.String(), "the work failed"), log.String())
	})
}

// waitForLeader returns the first value of leaders whose znode is node.
func waitForLeader(env *testenv.Env, leaders <-chan rxlock.Leader, node string) rxlock.Leader {
	for {
		if leader := testenv.MustReceive(env, leaders); leader.Node == node {
			return leader
		}
	}
}

func TestLeaderTokenIsThatOfTheHolder(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		leaders := env.MustConnect("watcher").Mutex(electionPath).WatchLeader(env.Ctx)
		var maxIndex int64
		const attemptCount = 20
		for _, test := range []struct {
			lock        *rxlock.Lock
			holderCount int
		}{
			{c.Mutex(electionPath, rxlock.WithNodeData("a:80")), 1},
			{c.Semaphore(electionPath, 50), attemptCount},
		} {
			blocker := env.MustHold(c.Mutex(electionPath))
			attempts := env.StartAttempts(test.lock, attemptCount)
			env.MustRelease(blocker)
			// A permit that is still waiting would reuse a released znode, and lead ahead of earlier attempts.
			env.WaitUntil("the grants", func() bool { return c.Stats().Held == test.holderCount })
			for _, attempt := range attempts {
				h := env.RequireGranted(attempt)
				require.Equal(env, h.Token(), waitForLeader(env, leaders, h.Node()).Token)
				maxIndex = max(maxIndex, h.Token()&1023)
				env.MustRelease(h)
			}
		}
		require.Positive(env, maxIndex, "no znodes were created together")
	})
}

func TestLeaderTokenRisesAcrossSharedAndForeignZnodes(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		l := env.MustConnect("a").Mutex(electionPath, withCaching)
		leaders := env.MustConnect("watcher").Mutex(electionPath).WatchLeader(env.Ctx)
		firstToken := env.MustHoldAndRelease(l)
		h := env.MustHold(l)
		require.GreaterOrEqual(env, waitForLeader(env, leaders, h.Node()).Token, firstToken)
		lastToken := h.Token()

		env.CreateForeignContender(electionPath + "/lock-")
		env.MustRelease(h)
		env.WaitForChildCount(electionPath, 1)
		foreignToken := waitForLeader(env, leaders, env.GetChildren(electionPath)[0]).Token
		require.Greater(env, foreignToken, lastToken)
		env.DeleteFirstChild(electionPath)
		require.Greater(env, env.MustHold(l).Token(), foreignToken)
	})
}

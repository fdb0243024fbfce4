package integration

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestCancelRacingAGrant(t *testing.T) {
	env := newTestEnv(t)
	clients := []*rxlock.Client{env.newClient("A"), env.newClient("B")}
	checker := &invariantChecker{t: t}
	var canceledCount atomic.Int64

	runConcurrently(t, 6, func(worker int) error {
		l := clients[worker%2].Mutex(env.path)
		// The delay increases after a cancellation and decreases after a grant, so that it stays
		// close to the latency of a grant.
		delay := time.Millisecond
		return repeatUntilError(testenv.ChooseSize(150, 400), func(round int) error {
			ctx, cancel := context.WithCancel(env.ctx)
			defer cancel()
			result := l.Acquire(ctx)
			if round%4 == 0 {
				time.Sleep(rand.N(delay))
				return nil // result is never received
			}
			if round%50 != 1 { // some rounds never cancel, so that a slow machine has grants too
				defer time.AfterFunc(rand.N(delay), cancel).Stop()
			}
			acquired := <-result
			if errors.Is(acquired.Err, context.Canceled) {
				assert.Nil(t, acquired.Hold)
				canceledCount.Add(1)
				delay = min(delay*5/4, 50*time.Millisecond)
				return nil
			}
			if acquired.Err != nil {
				return acquired.Err
			}
			delay = max(delay/2, 10*time.Microsecond)
			cancel()
			checker.recordHold(acquired.Hold)
			return errors.Join(acquired.Hold.Check(), acquired.Hold.Release(env.ctx))
		})
	})
	require.Positive(t, checker.getGrantCount())
	require.Positive(t, canceledCount.Load())
	env.assertReturnsPromptly("the cleanup", func() { env.waitForQueue() })
	for _, c := range clients {
		env.waitUntilIdle(c)
	}
}

func (env *testEnv) waitUntilIdle(c *rxlock.Client) {
	env.Helper()
	env.waitUntil("the client has no holds and no waiters", func() bool {
		stats := c.Stats()
		return stats.Held == 0 && stats.Waiting == 0
	})
}

func TestUnreceivedGrantIsReleased(t *testing.T) {
	env := newTestEnv(t)
	unreceived := env.enqueueWaiter(env.ctx, env.newClient("A", rxlock.WithSessionTimeout(shortSessionTimeout)).Mutex(env.path))
	env.mustLock(env.newMutex("B"))
	require.ErrorIs(t, mustReceive(t, unreceived, "the error").Err, rxlock.ErrUnclaimed)
}

func TestConcurrentCloseEndsHoldersAndWaiters(t *testing.T) {
	for name, fault := range map[string]func(*testEnv, *proxy.Proxy){
		"connected":  func(*testEnv, *proxy.Proxy) {},
		"refused":    func(_ *testEnv, p *proxy.Proxy) { p.RefuseAndReset() },
		"blackholed": func(_ *testEnv, p *proxy.Proxy) { p.Blackhole() },
		"during a handshake": func(env *testEnv, p *proxy.Proxy) {
			stalled := p.InterceptNth(1, proxy.MatchFrames(proxy.Replies, proxy.OpHandshake), proxy.ConstantHook(proxy.Stall))
			p.ResetConnections()
			mustReceive(env, stalled, "the handshake")
		},
	} {
		// goleak detects leaks only while no other test runs, so these subtests are not parallel.
		t.Run(name, func(t *testing.T) {
			env := newTestEnvAt(t, sharedServer.Get(t).Addr())
			env.mustLock(env.newMutex("B"))
			p := proxy.Start(t, env.addr, proxy.WithFrames())
			before := goleak.IgnoreCurrent()

			a := env.newClientAt(p.Addr(), "A")
			ownLock := a.Mutex(env.path + "-own")
			h := env.mustLock(ownLock)
			waiters := []<-chan rxlock.Acquired{ownLock.Acquire(env.ctx), env.enqueueWaiter(env.ctx, a.Mutex(env.path))}
			events := a.Events(env.ctx)
			fault(env, p)

			env.assertReturnsPromptly("Close", func() {
				runConcurrently(t, 4, func(int) error {
					err := a.Close()
					assert.ErrorIs(t, context.Cause(h.Context()), rxlock.ErrClosed)
					return err
				})
			})
			for _, waiter := range append(waiters, ownLock.Acquire(env.ctx)) {
				require.ErrorIs(t, mustReceive(t, waiter, "the error").Err, rxlock.ErrClosed)
			}
			env.waitUntil("the event channel is closed", func() bool {
				select {
				case _, open := <-events:
					return !open
				default:
					return false
				}
			})
			if name == "connected" {
				require.Len(t, env.listQueue(), 1, "only B's znode should remain")
			}
			p.Close()
			goleak.VerifyNone(t, before)
		})
	}
}

package integration

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// Some servers respond to a reconnect with a new session, and let the old one expire. ZooKeeper
// does the same if the proxy clears the session id in the handshake.
func TestReconnectToAnotherSessionIsAnExpiry(t *testing.T) {
	env := newTestEnv(t)
	a, p := env.newProxiedClient("A", rxlock.WithSessionTimeout(shortSessionTimeout))
	h := env.mustLock(a.Mutex(env.path))
	b := env.enqueueWaiter(env.ctx, env.newMutex("B"))

	var oldSessionID []byte // the client sends it again if a handshake times out
	p.Intercept(func(f proxy.Frame) proxy.Action {
		if proxy.MatchFrames(proxy.Requests, proxy.OpHandshake)(f) {
			const idOffset = 4 + 8 + 4 // after the protocol's version, the last zxid and the timeout
			body := bytes.Clone(f.Body)
			if id := body[idOffset:][:8]; oldSessionID == nil || bytes.Equal(id, oldSessionID) {
				oldSessionID = bytes.Clone(id)
				clear(id)
				f.ReplaceBody(body)
			}
		}
		return proxy.Forward
	})
	p.ResetConnections()

	h = env.requireLostBeforeGrant(h, b)
	require.Positive(t, a.Stats().Expiries, "expiries")
	env.mustRelease(h)
	require.Greater(t, env.mustLockAndRelease(a.Mutex(env.path)), h.Token())
}

// A server pairs a commit with a request by session and xid alone.
func TestXidsIncreaseAcrossConnectionsOfASession(t *testing.T) {
	env := newTestEnv(t)
	a, p := env.newProxiedClient("A")
	byConn := map[int][]int32{}
	p.Intercept(func(f proxy.Frame) proxy.Action {
		if f.Direction == proxy.Requests && f.Op != proxy.OpHandshake && f.Xid() >= 0 {
			byConn[f.ConnectionID] = append(byConn[f.ConnectionID], f.Xid())
		}
		return proxy.Forward
	})
	const connections = 4
	env.mustLockAndRelease(a.Mutex(env.path))
	for range connections - 1 {
		p.ResetConnections()
		env.mustLockAndRelease(a.Mutex(env.path))
	}
	p.Intercept(nil)

	require.Zero(t, a.Stats().Expiries)
	require.GreaterOrEqual(t, len(byConn), connections)
	var xids []int32
	for _, conn := range slices.Sorted(maps.Keys(byConn)) {
		xids = append(xids, byConn[conn]...)
	}
	require.IsIncreasing(t, xids)
}

// timeOutCommittedCreate replaces the reply to the first create that leaves a znode under env.path
// with the error "operation timeout".
func (env *testEnv) timeOutCommittedCreate(p *proxy.Proxy) (isInjected *atomic.Bool) {
	const codeOffset, operationTimeout = 4 + 8, -7
	creates := map[int32]bool{}
	isInjected = new(atomic.Bool)
	p.Intercept(func(f proxy.Frame) proxy.Action {
		if isContenderCreate(f) {
			creates[f.Xid()] = true
		}
		if f.Direction == proxy.Replies && creates[f.Xid()] && !isInjected.Load() {
			if nodes, _ := listContenders(env.admin, env.path); len(nodes) > 0 { // after an error znodes is empty
				header, _ := binary.Append(bytes.Clone(f.Body[:codeOffset]), binary.BigEndian, int32(operationTimeout))
				f.ReplaceBody(header)
				isInjected.Store(true)
			}
		}
		return proxy.Forward
	})
	return isInjected
}

func TestCreateThatTimesOutAndCommitsLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	for name, pathExists := range map[string]bool{"existing path": true, "new path": false} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			if pathExists {
				env.createZnode(env.path, "")
			}
			a, p := env.newProxiedClient("A")
			unrelatedHold := env.mustLock(a.Mutex(env.path + "-kept"))
			isInjected := env.timeOutCommittedCreate(p)

			h := env.mustLock(a.Mutex(env.path))
			require.True(t, isInjected.Load())
			env.waitForQueue("A")
			env.mustRelease(h)
			env.waitForQueue()
			require.Greater(t, env.mustLockAndRelease(env.newMutex("B")), h.Token())
			require.NoError(t, unrelatedHold.Check())
		})
	}
}

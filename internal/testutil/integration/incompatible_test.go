package integration

import (
	"context"
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

var dialects = []rxlock.Dialect{rxlock.CuratorReadWrite, rxlock.CuratorLatch, rxlock.CuratorSemaphore, rxlock.Kazoo}

// testIncompatibleRecipe runs the subtests for a recipe that ignores every znode except those of
// its dialect, if it has one. Each error must contain hint.
func (env *testEnv) testIncompatibleRecipe(r recipe, hint string) {
	name := fmt.Sprint(hint, " ", r.kind, " ")
	env.runParallelSubtest(name+"is rejected without its dialect", func(env *testEnv) {
		p := r.library.NewPeer()
		a := env.newClient("A")
		require.NoError(env, p.Lock(r.kind, env.path, testTimeout))
		locks := map[string]*rxlock.Lock{"read lock": a.ReadLock(env.path), "semaphore": a.Semaphore(env.path, 2)}
		for wrong, opts := range listWrongDialects(r) {
			locks[wrong] = a.Mutex(env.path, opts...)
		}
		for lockName, l := range locks {
			for _, err := range []error{l.Do(env.ctx, noopWork), l.TryDo(env.ctx, noopWork)} {
				assert.ErrorIs(env, err, rxlock.ErrIncompatible, lockName)
				assert.ErrorContains(env, err, hint, lockName)
			}
		}
		env.waitUntil("the attempts have left no znode", func() bool { return !env.hasNodeOf("A") })
		require.NoError(env, p.Unlock(env.path))
	})
	for wrong, opts := range listWrongDialects(r) {
		env.runParallelSubtest(name+"ends a hold with "+wrong, func(env *testEnv) {
			h := env.mustLock(env.newClient("A").Mutex(env.path, opts...))
			// After this delay the hold has made its first listing, so only a watch can report the
			// peer's znode.
			<-time.After(observationPeriod)
			require.NoError(env, h.Check())
			env.requireLostToPeer(h, r.library.NewPeer(), r.kind, hint)
		})
	}
	env.runParallelSubtest(name+"ends a hold that has just begun", func(env *testEnv) {
		env.requireLostToPeer(env.mustLock(env.newMutex("A")), r.library.NewPeer(), r.kind, hint)
	})
}

// listWrongDialects returns, by name, each set of options that does not select r.dialect.
func listWrongDialects(r recipe) map[string][]rxlock.LockOption {
	wrong := map[string][]rxlock.LockOption{"no dialect": nil}
	for _, d := range dialects {
		if d != r.dialect {
			wrong[d.String()] = []rxlock.LockOption{rxlock.WithDialect(d)}
		}
	}
	return wrong
}

// requireLostToPeer checks that h ends after p has acquired the same path, with an error that
// contains hint.
func (env *testEnv) requireLostToPeer(h *rxlock.Hold, p *peers.Peer, kind peers.Kind, hint string) {
	require.NoError(env, p.Lock(kind, env.path, testTimeout))
	env.assertReturnsPromptly("the end of the hold", func() { env.requireLost(h) })
	for _, err := range []error{context.Cause(h.Context()), h.Check()} {
		require.ErrorIs(env, err, rxlock.ErrIncompatible)
		require.ErrorContains(env, err, hint)
	}
	env.waitUntil("the hold has left no znode", func() bool { return !env.hasNodeOf("A") })
	require.NoError(env, p.Unlock(env.path))
}

// hasNodeOf reports whether the client with that identity has a znode in the directory of any dialect.
func (env *testEnv) hasNodeOf(client string) bool {
	for _, dir := range []string{env.path, env.path + "/locks", env.path + "/leases"} {
		nodes, err := listContenders(env.admin, dir)
		require.NoError(env, err)
		for _, node := range nodes {
			if name, _, _ := env.admin.Get(node); string(name) == client {
				return true
			}
		}
	}
	return false
}

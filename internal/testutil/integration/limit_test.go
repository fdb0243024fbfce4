package integration

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

var noDeleteACL = zk.WorldACL(zk.PermAll &^ zk.PermDelete)

// createZnodes creates empty persistent znodes at paths, 200 in each transaction.
func (env *testEnv) createZnodes(paths []string, acl []zk.ACL) {
	env.Helper()
	for chunk := range slices.Chunk(paths, 200) {
		var ops []any
		for _, path := range chunk {
			ops = append(ops, &zk.CreateRequest{Path: path, Acl: acl})
		}
		_, err := env.admin.Multi(ops...)
		require.NoError(env, err)
	}
}

// generateLongPaths returns n paths of 900 bytes under env.path.
func (env *testEnv) generateLongPaths(n int) []string {
	paths := make([]string, n)
	for i := range paths {
		paths[i] = fmt.Sprintf("%s/%0*d", env.path, 900-len(env.path)-1, i)
	}
	return paths
}

// A server logs all of a closing session's paths in one record, and cannot read a record of much
// over 2 MiB.
func TestUndeletableZnodesCountTowardsTheLimit(t *testing.T) {
	env, server := newTestEnvWithServer(t)
	env.createZnode(env.path, "")
	paths := env.generateLongPaths(testenv.ChooseSize(1320, 2400)) // over 1 MiB, or over 2 MiB
	env.createZnodes(paths, noDeleteACL)
	a := env.newClient("A")
	unrelatedHold := env.mustLock(a.Mutex("/kept")) // so that the client cannot delete the znodes by closing its session

	const workers = 24
	var rejectedCount atomic.Int64
	runConcurrently(t, workers, func(worker int) error {
		return repeatUntilError(len(paths)/workers, func(i int) error {
			h, err := a.Mutex(paths[i*workers+worker]).Lock(env.ctx)
			if errors.Is(err, rxlock.ErrLimit) {
				rejectedCount.Add(1)
				return nil
			}
			if err == nil {
				assert.ErrorIs(t, h.Release(env.ctx), rxlock.ErrPermission)
			}
			return err
		})
	})
	assert.Positive(t, rejectedCount.Load(), "attempts that got ErrLimit")
	assert.Less(t, env.getMetrics(server).EphemeralCount*int64(len(paths[0])), int64(1<<20), "bytes in the session's paths")
	require.NoError(t, unrelatedHold.Check())

	require.NoError(t, a.Close())
	env.waitUntil("the session's znodes are deleted", func() bool { return env.getMetrics(server).EphemeralCount == 0 })
	require.NoError(t, server.Restart())
	env.mustLockAndRelease(env.newClient("B").Mutex("/kept"))
}

package trees_test

import (
	"maps"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.RunMain(m) }

// A treeReader keeps a map of the held locks, as a user of WatchTree would.
type treeReader struct {
	env     *testenv.Env
	changes <-chan rxlock.OwnerChange
	leaders map[string]rxlock.Leader
}

func newTreeReader(env *testenv.Env, changes <-chan rxlock.OwnerChange) *treeReader {
	return &treeReader{env: env, changes: changes, leaders: map[string]rxlock.Leader{}}
}

func watchTree(env *testenv.Env, c *rxlock.Client, root string) *treeReader {
	return newTreeReader(env, c.WatchTree(env.Ctx, root))
}

// mustReceive applies the next value, and returns it.
func (r *treeReader) mustReceive() rxlock.OwnerChange {
	r.env.Helper()
	change := testenv.MustReceive(r.env, r.changes)
	r.applyChange(change)
	return change
}

// applyChange asserts that change differs from the last value of its path.
func (r *treeReader) applyChange(change rxlock.OwnerChange) {
	r.env.Helper()
	require.NoError(r.env, change.Err)
	require.NotEqual(r.env, r.leaders[change.Path], change.Leader, "a repeated value for %s", change.Path)
	if change.Found {
		r.leaders[change.Path] = change.Leader
	} else {
		delete(r.leaders, change.Path)
	}
}

// waitForOwners receives until exactly the paths of expected are held, by those identities. That of
// a stale leader has "?" appended.
func (r *treeReader) waitForOwners(expected map[string]string) {
	r.env.Helper()
	isExpected := func(leader rxlock.Leader, identity string) bool {
		if leader.Stale {
			return leader.Identity+"?" == identity
		}
		return leader.Identity == identity
	}
	for !maps.EqualFunc(r.leaders, expected, isExpected) {
		r.mustReceive()
	}
}

// waitForCount receives until heldCount locks are held.
func (r *treeReader) waitForCount(heldCount int) {
	r.env.Helper()
	for len(r.leaders) != heldCount {
		r.mustReceive()
	}
}

// requireNoChange asserts that nothing is yielded within testenv.SettleTime.
func (r *treeReader) requireNoChange() {
	r.env.Helper()
	r.env.Sleep(testenv.SettleTime)
	require.Empty(r.env, r.changes)
}

// waitForWatchLeader receives until the leader of path is the one that c gets from WatchLeader.
func (r *treeReader) waitForWatchLeader(c *rxlock.Client, path string) rxlock.Leader {
	r.env.Helper()
	ctx, cancel := r.env.NewCancelContext()
	defer cancel()
	expected := testenv.MustReceive(r.env, c.Mutex(path).WatchLeader(ctx))
	require.NoError(r.env, expected.Err)
	for r.leaders[path] != expected {
		r.mustReceive()
	}
	return expected
}

// setPermissions gives every identity those permissions on znode, and no others.
func setPermissions(env *testenv.Env, znode string, permissions int32) {
	env.Helper()
	_, err := env.GetRawConn().SetACL(env.Chroot+znode, zk.WorldACL(permissions), -1)
	require.NoError(env, err)
}

func mustHoldPaths(env *testenv.Env, c *rxlock.Client, prefix string, count int) []*rxlock.Hold {
	env.Helper()
	holds, failures := env.AcquirePaths(c, prefix, count)
	require.Empty(env, failures)
	return holds
}

package integration

import (
	"errors"
	"fmt"
	"path"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// parentMarker is the data of the parents that rxlock creates.
const parentMarker = "rxlock"

var noWriteACL = zk.WorldACL(zk.PermAll &^ zk.PermWrite)

// runLockCycles acquires and releases l cycleCount times.
func (env *testEnv) runLockCycles(l *rxlock.Lock, cycleCount int) {
	env.Helper()
	for range cycleCount {
		env.mustLockAndRelease(l)
	}
}

func TestParentsKeepTheirFormat(t *testing.T) {
	env := newTestEnv(t)
	l := env.newClient("A").Mutex(env.path + "/a")
	for range 4 {
		h := env.mustLock(l)
		for _, parent := range []string{env.path, l.Path()} {
			env.requireUnmodified(parent, parentMarker)
			acl, _, err := env.admin.GetACL(parent)
			require.NoError(t, err)
			require.Equal(t, noWriteACL, acl, parent)
		}
		env.mustRelease(h)
	}
}

// exhaustEmptyParents makes c reach its limit of empty parents in directory. For the next minute c
// deletes each new parent there together with its znode.
func (env *testEnv) exhaustEmptyParents(c *rxlock.Client, directory string) {
	env.Helper()
	prefix := fmt.Sprint(directory, "/filler", testEnvCount.Add(1), "-")
	// A hold that a loaded machine delays for a second does not count, so there may be several rounds.
	round := 0
	env.waitUntil("a parent is deleted with its znode", func() bool {
		round++
		runConcurrently(env, 101, func(i int) error { return c.Mutex(fmt.Sprint(prefix, round, "-", i)).Do(env.ctx, noopWork) })
		env.mustLockAndRelease(c.Mutex(fmt.Sprint(prefix, round)))
		return !env.hasZnode(fmt.Sprint(prefix, round))
	})
}

func TestEmptyParentsAreLeftToTheSweep(t *testing.T) {
	t.Parallel()
	for _, subpath := range []string{"", "/a/b/c"} {
		for _, cycleCount := range []int{1, 5} {
			t.Run(fmt.Sprint(len(subpath)/2+1, " levels used ", cycleCount, " times"), func(t *testing.T) {
				env := newTestEnv(t)
				a := env.newClient("A")
				env.runLockCycles(a.Mutex(env.path+subpath), cycleCount)
				require.NoError(t, a.Close())
				_, parent, err := env.admin.Exists(env.path + subpath)
				require.NoError(t, err)
				require.Zero(t, parent.NumChildren)
				require.EqualValues(t, 2*(cycleCount+1), parent.Cversion, "one parent has had every znode, and the first of them twice")
			})
		}
	}
}

func TestSingleUsePathsBeyondTheLimitAreDeletedWithTheirZnodes(t *testing.T) {
	env := newTestEnv(t)
	env.createZnode(env.path, "not ours")
	a := env.newClient("A")
	env.exhaustEmptyParents(a, env.path)
	for _, subpath := range []string{"", "/a/b"} {
		index := 0
		env.waitUntil("every level is deleted with a short hold", func() bool {
			index++
			top := fmt.Sprint(env.path, "/", len(subpath), "-", index)
			env.mustLockAndRelease(a.Mutex(top + subpath))
			return !env.hasZnode(top)
		})
	}
	env.requireUnmodified(env.path, "not ours")
}

// waitForSweeps waits for enough container sweeps to delete levelCount nested empty containers.
func (env *testEnv) waitForSweeps(levelCount int) {
	env.Helper()
	sentinel := env.path + "-sentinel"
	for range levelCount + 1 { // the first sweep may have begun too early
		_, err := env.admin.CreateContainer(sentinel, nil, zk.FlagContainer, openACL)
		require.NoError(env, err)
		env.createZnode(sentinel+"/child", "")
		env.deleteZnode(sentinel + "/child")
		env.waitUntilDeleted(sentinel)
	}
}

func TestOnAServerThatSweepsContainers(t *testing.T) {
	env, _ := newTestEnvWithServer(t, zkserver.WithJVMFlags("-Dznode.container.checkIntervalMs=100"))

	for name, subpath := range map[string]string{"the lock's path": "", "a level above": "/lock"} {
		env.runSubtest("a write to "+name+" fails or persists", func(env *testEnv) {
			a := env.newClient("A")
			h := env.mustLock(a.Mutex(env.path + subpath))
			_, err := env.admin.Set(env.path, []byte("user data"), -1)
			env.mustRelease(h)
			require.NoError(env, a.Close())
			if errors.Is(err, zk.ErrNoAuth) {
				env.waitUntilDeleted(env.path)
				return
			}
			require.NoError(env, err)
			env.waitForSweeps(2)
			data, _, err := env.admin.Get(env.path)
			require.NoError(env, err, "the write succeeded, but the container sweep deleted the znode")
			require.Equal(env, "user data", string(data))
		})
	}

	env.runSubtest("a missing chroot becomes a persistent znode", func(env *testEnv) {
		chroot := env.path + "/app"
		a := env.newClientAt(env.addr+chroot, "A")
		env.runLockCycles(a.Mutex("/jobs/x"), 3)
		require.NoError(env, a.Close())
		env.waitUntilDeleted(chroot + "/jobs")
		env.waitForSweeps(2)
		for _, level := range []string{chroot, path.Dir(chroot)} {
			_, err := env.admin.Set(level, []byte("settings"), -1)
			require.NoError(env, err, level)
		}
	})
}

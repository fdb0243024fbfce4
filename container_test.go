package rxlock_test

import (
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// createContainers creates each path as Curator creates a lock's parents.
func createContainers(env *testenv.Env, paths ...string) {
	env.Helper()
	for _, path := range paths {
		_, err := env.GetRawConn().CreateContainer(env.Chroot+path, []byte{}, zk.FlagContainer, zk.WorldACL(zk.PermAll))
		require.NoError(env, err)
	}
}

func TestPutToAnotherLibrarysContainerFails(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/", "")
		createContainers(env, "/locks", "/locks/own", "/locks/other")
		env.CreateForeignContender("/locks/other/" + testenv.ForeignPrefix + "lock-")
		h := env.MustHold(env.MustConnect("a").Mutex("/locks/own"))
		for _, path := range []string{"/locks/own", "/locks", "/locks/other"} {
			err := h.Commit(env.Ctx, newPut("/state", "new"), newPut(path, "user data"))
			require.ErrorIs(env, err, rxlock.ErrIncompatible, path)
			require.ErrorContains(env, err, "may be a container")
			require.Empty(env, env.GetData(path))
		}
		require.Nil(env, env.GetStat("/state"))
	})
}

func TestPutToAnEmptyContainerFailsBeforeTheServerDeletesIt(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		createContainers(env, "/idle")
		env.CreateForeignContender("/idle/" + testenv.ForeignPrefix + "lock-")
		env.DeleteFirstChild("/idle")
		require.ErrorIs(env, h.Commit(env.Ctx, newPut("/idle", "user data")), rxlock.ErrIncompatible)
		require.NoError(env, h.Commit(env.Ctx, rxlock.Delete("/idle"), newPut("/idle", "user data")))
		env.Sleep(2 * testenv.ContainerCheckInterval)
		require.Equal(env, "user data", env.GetData("/idle"))
	})
}

func TestPutToPersistentZnodesSucceeds(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/own", "settings")
		env.CreateZnode("/config/child", "")
		env.CreateZnode("/empty", "")
		first := env.MustHold(env.MustConnect("a").Mutex("/own"))
		require.NoError(env, first.Commit(env.Ctx, newPut("/tree/leaf", "leaf"), rxlock.Delete("/tree/leaf")))
		env.MustRelease(first)
		c := env.MustConnect("b")
		h := env.MustHold(c.Mutex("/own"))
		for _, path := range []string{"/own", "/config", "/empty", "/tree"} {
			require.NoError(env, h.Commit(env.Ctx, newPut(path, "new")), path)
			require.Equal(env, "new", mustGet(env, c, path))
		}
	})
}

func TestLockParentHasNoDataAndRejectsPut(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.MustHold(c.Mutex("/locks/x"))
		for _, path := range []string{"/locks", "/locks/x"} {
			require.ErrorIs(env, testenv.GetError(c.Get(env.Ctx, path)), rxlock.ErrNotFound, path)
			err := h.Commit(env.Ctx, newPut(path, "user data"))
			require.ErrorIs(env, err, rxlock.ErrPermission)
			require.ErrorContains(env, err, "a container that rxlock created")
		}
		require.NoError(env, h.Commit(env.Ctx, newPut("/name", "rxlock"), newPut("/name/child", "")))
		require.Equal(env, "rxlock", mustGet(env, c, "/name"))
	})
}

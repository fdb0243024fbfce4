package contract_test

import (
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// setPermissions sets the permissions of world:anyone on /x to perms and PermAdmin.
func setPermissions(env *testenv.Env, perms int32) {
	env.Helper()
	_, err := env.GetRawConn().SetACL(env.Chroot+"/x", zk.WorldACL(perms|zk.PermAdmin), -1)
	require.NoError(env, err)
}

// createParentWithoutDelete creates /x without PermDelete, so that its children cannot be deleted.
func createParentWithoutDelete(env *testenv.Env) {
	env.Helper()
	env.CreateZnode("/x", "")
	setPermissions(env, zk.PermAll&^zk.PermDelete)
}

func TestRestrictedParentCausesErrPermission(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/x", "")
		c := env.MustConnect("a")
		unrelatedHold := env.MustHold(c.Mutex("/y"))
		for _, missing := range []int32{zk.PermCreate, zk.PermRead} {
			setPermissions(env, zk.PermAll&^missing)
			env.RequireFailed(c.Mutex("/x").Acquire(env.Ctx), rxlock.ErrPermission, "/x")
		}
		require.ErrorIs(env, testenv.GetError(c.Mutex("/x").Contenders(env.Ctx)), rxlock.ErrPermission)
		require.Empty(env, testenv.MustDrain(env, c.Mutex("/x").WatchContenders(env.Ctx)))
		setPermissions(env, zk.PermAll)
		env.WaitForChildCount("/x", 0)
		require.NoError(env, unrelatedHold.Check())
	})
}

func TestPutToAnExistingZnodeNeedsNoPermissionToCreate(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/x/state", "old")
		setPermissions(env, zk.PermAll&^zk.PermCreate)
		h := env.MustHold(env.MustConnect("a").Mutex("/y"))
		require.NoError(env, h.Commit(env.Ctx, rxlock.Put("/x/state", []byte("new"))))
		require.Equal(env, "new", env.GetData("/x/state"))
		require.ErrorIs(env, h.Commit(env.Ctx, rxlock.Put("/x/other", nil)), rxlock.ErrPermission)
	})
}

func TestUndeletableZnodeIsRemovedByClosingTheIdleSession(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		createParentWithoutDelete(env)
		c := env.MustConnect("a")
		h := env.MustHold(c.Mutex("/x"))
		unrelatedHold := env.MustHold(c.Mutex("/y"))
		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/x"))
		require.ErrorIs(env, h.Release(env.Ctx), rxlock.ErrPermission)
		env.RequireWaiting(successor)
		env.MustRelease(unrelatedHold)
		env.RequireGranted(successor)
		env.MustHold(c.Mutex("/y"))
	})
}

func TestUndeletableZnodeIsDeletedOnceTheACLAllowsIt(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		createParentWithoutDelete(env)
		c := env.MustConnect("a")
		unrelatedHold := env.MustHold(c.Mutex("/y"))
		require.ErrorIs(env, env.MustHold(c.Mutex("/x")).Release(env.Ctx), rxlock.ErrPermission)
		setPermissions(env, zk.PermAll)
		env.WaitForChildCount("/x", 0)
		env.MustRelease(unrelatedHold)
	})
}

func TestDoReportsAZnodeThatItCannotDelete(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		createParentWithoutDelete(env)
		require.ErrorIs(env, env.MustConnect("a").Mutex("/x").Do(env.Ctx, testenv.DoNothing), rxlock.ErrPermission)
	})
}

// The client closes its own session to remove an undeletable znode. A lock that
// it acquires concurrently must not be lost with that session.
func TestClosingTheSessionLosesNoNewHold(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		createParentWithoutDelete(env)
		c := env.MustConnect("a")
		other := c.Mutex("/y")
		for range 30 {
			env.MustRelease(env.MustHold(other))
			undeletable := env.MustHold(c.Mutex("/x"))
			unrelatedHold := env.MustHold(other)
			require.ErrorIs(env, undeletable.Release(env.Ctx), rxlock.ErrPermission)
			unrelatedHold.Unlock()
			h := env.MustHold(other)
			env.Sleep(testenv.SettleTime)
			env.MustRelease(h)
			env.Sleep(testenv.SettleTime)
		}
	})
}

func TestACLWithoutWriteStillLocks(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		acl := rxlock.WithACL(
			rxlock.ACL{Scheme: "world", ID: "anyone", Perms: rxlock.PermAll &^ rxlock.PermWrite},
			rxlock.ACL{Scheme: "digest", ID: "other:digest", Perms: rxlock.PermAll})
		a := env.MustConnect("a", acl).Mutex("/x/y")
		b := env.MustConnect("b", acl).Mutex("/x/y")
		for range 3 {
			require.NoError(env, a.Do(env.Ctx, testenv.DoNothing))
		}
		h := env.MustHold(a)
		require.ErrorIs(env, b.RequestRevoke(env.Ctx), rxlock.ErrPermission)
		env.RequireGrantOrder(h, env.MustEnqueue(b), env.MustEnqueue(a))
	})
}

func TestSuccessorOfAnUnreadableZnodeIsGranted(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/x", "")
		private := env.MustConnect("a", rxlock.WithDigestAuth("user", "secret")).Mutex("/x")
		public := env.MustConnect("b").Mutex("/x")
		h := env.MustHold(private)
		attempts := []<-chan rxlock.Acquired{env.MustEnqueue(public), env.MustEnqueue(private), env.MustEnqueue(public)}
		env.RequireWaiting(attempts...)
		require.Equal(env, []string{"*", "b", "", "b"}, testenv.SummarizeQueue(env.GetContenders(public)))
		require.ErrorIs(env, public.RequestRevoke(env.Ctx), rxlock.ErrPermission)
		env.RequireGrantOrder(h, attempts...)
	})
}

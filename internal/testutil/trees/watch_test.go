package trees_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestWatchTreeStartsWithTheHeldLocksAndFollowsChanges(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		env.MustHoldAndRelease(a.Mutex("/jobs/free"))
		env.MustHold(a.Mutex("/jobs"))
		env.MustHold(a.Mutex("/jobs-sibling"))
		hold := env.MustHold(a.Mutex("/jobs/x/y"))
		ctx, cancel := env.NewCancelContext()
		r := newTreeReader(env, env.MustConnect("watcher").WatchTree(ctx, "/jobs"))
		r.waitForOwners(map[string]string{"/jobs": "a", "/jobs/x/y": "a"})
		require.Equal(env, hold.Token(), r.leaders["/jobs/x/y"].Token)

		successor := env.MustEnqueue(env.MustConnect("b").Mutex("/jobs/x/y"))
		require.NoError(env, hold.SetNodeData(env.Ctx, "a:81"))
		require.Equal(env, "a:81", r.mustReceive().Identity)
		env.MustRelease(hold)
		require.Equal(env, "b", r.mustReceive().Identity)
		env.MustRelease(env.RequireGranted(successor))
		require.Equal(env, rxlock.OwnerChange{Path: "/jobs/x/y"}, r.mustReceive())
		cancel()
		require.Empty(env, testenv.MustDrain(env, r.changes))
	})
}

func TestWatchTreeAgreesWithWatchLeader(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("watcher")
		a := env.MustConnect("a")
		early := watchTree(env, c, "/")
		env.MustHold(a.Mutex("/first"))
		early.waitForCount(1)
		locks := []*rxlock.Lock{
			c.Mutex("/own"), a.ReadLock("/read"), a.Semaphore("/permits", 3, rxlock.WithWeight(2)),
			a.Mutex("/cached", rxlock.WithCaching(time.Hour)), a.Mutex("/revoked"),
			a.Semaphore("/curator", 2, rxlock.WithDialect(rxlock.CuratorSemaphore)), a.Mutex("/kazoo", rxlock.WithDialect(rxlock.Kazoo)),
			a.Mutex("/names/locks"), a.Mutex("/names/leases"),
		}
		var holds []*rxlock.Hold
		for _, l := range locks {
			holds = append(holds, env.MustHold(l))
		}
		require.NoError(env, c.Mutex("/revoked").RequestRevoke(env.Ctx))
		env.WaitUntil("the restored node data", func() bool { return env.GetData("/revoked/"+env.GetChildren("/revoked")[0]) == "a" })

		for _, r := range []*treeReader{early, watchTree(env, env.MustConnect("late"), "/")} {
			for _, l := range locks[1:] {
				require.True(env, r.waitForWatchLeader(c, l.Path()).Found, l.Path())
			}
			r.waitForCount(len(locks) + 1)
		}
		require.True(env, early.waitForWatchLeader(c, "/own").Own)
		require.True(env, early.leaders["/revoked"].Revoked)
		for _, hold := range holds {
			env.MustRelease(hold)
		}
		early.waitForOwners(map[string]string{"/first": "a", "/cached": "a"})
	})
}

func TestWatchTreeFollowsARootThatIsCreatedAndDeleted(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		r := watchTree(env, env.MustConnect("watcher"), "/root")
		r.requireNoChange()
		require.Nil(env, env.GetStat("/"))
		l := env.MustConnect("a").Mutex("/root/x")
		for range 2 {
			hold := env.MustHold(l)
			r.waitForOwners(map[string]string{"/root/x": "a"})
			env.MustRelease(hold)
			r.waitForOwners(nil)
			env.DeleteParent("/root/x")
			env.DeleteParent("/root")
		}
	})
}

func TestWatchTreeWithoutAChroot(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").Mutex("/x"))
		lockDir := env.Chroot + "/x"
		env.Chroot = ""
		r := watchTree(env, env.MustConnect("watcher"), "/")
		r.waitForOwners(map[string]string{lockDir: "a"})
		env.MustHold(env.MustConnect("b").Mutex("/y"))
		r.waitForOwners(map[string]string{lockDir: "a", "/y": "b"})
	})
}

func TestOverlappingRootsAreIndependent(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("watcher")
		l := env.MustConnect("a").Mutex("/outer/inner/x")
		roots := []string{"/outer", "/outer/inner", "/outer/inner", "/outer/inner/x"}
		var readers []*treeReader
		var cancelFuncs []context.CancelFunc
		for _, root := range roots {
			ctx, cancel := env.NewCancelContext()
			readers = append(readers, newTreeReader(env, c.WatchTree(ctx, root)))
			cancelFuncs = append(cancelFuncs, cancel)
		}
		for i, cancel := range cancelFuncs {
			hold := env.MustHold(l)
			for _, r := range readers[i:] {
				r.waitForOwners(map[string]string{l.Path(): "a"})
			}
			cancel()
			testenv.MustDrain(env, readers[i].changes)
			env.MustRelease(hold)
			for _, r := range readers[i+1:] {
				r.waitForOwners(nil)
			}
		}
	})
}

func TestWatcherThatReplacesAnotherKeepsItsServerWatch(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("watcher")
		c.WatchTree(env.Ctx, "/other") // keeps the session open
		hold := env.MustHold(env.MustConnect("a").Mutex("/root/x", rxlock.WithNodeData("0")))
		for i := range 30 {
			ctx, cancel := env.NewCancelContext()
			r := newTreeReader(env, c.WatchTree(ctx, "/root"))
			require.Equal(env, fmt.Sprint(i), r.mustReceive().Identity)
			require.NoError(env, hold.SetNodeData(env.Ctx, fmt.Sprint(i+1)))
			require.Equal(env, fmt.Sprint(i+1), r.mustReceive().Identity)
			cancel()
			testenv.MustDrain(env, r.changes)
		}
	})
}

func TestNewWatcherGetsNoOwnerOlderThanItsCall(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, _ := env.MustConnectFaulty("watcher", testenv.SettleTime)
		hold := env.MustHold(env.MustConnect("a").Mutex("/x"))
		watchTree(env, c, "/").waitForCount(1)
		require.NoError(env, hold.SetNodeData(env.Ctx, "new"))
		require.Equal(env, "new", watchTree(env, c, "/").mustReceive().Identity)
	})
}

// Before 3.9, a recursive watch and a one-shot watch of one connection replace each other.
func TestWatchTreeAndOtherWatchesOfItsRootDoNotInterfere(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		other := env.MustConnect("b")
		env.MustHoldAndRelease(c.Mutex("/x", rxlock.WithCaching(time.Hour))) // only a watch of the children recalls it
		r := watchTree(env, c, "/x")
		r.waitForOwners(map[string]string{"/x": "a"})
		env.RequireGranted(other.Mutex("/x").Acquire(env.NewTimeoutContext(testenv.SessionTimeout / 2)))
		r.waitForOwners(map[string]string{"/x": "b"})

		r = watchTree(env, c, "/absent")
		r.requireNoChange()
		testenv.MustReceive(env, c.Mutex("/absent").WatchLeader(env.Ctx))
		env.MustHold(other.Mutex("/absent/y"))
		r.waitForOwners(map[string]string{"/absent/y": "b"})
	})
}

func TestSlowReaderGetsTheLatestOwnerOfEachPath(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("watcher")
		a := env.MustConnect("a")
		released := env.MustHold(a.Mutex("/released"))
		slow := watchTree(env, c, "/")
		slow.waitForCount(1)
		fast := watchTree(env, c, "/")
		for i := range 20 {
			hold := env.MustHold(a.Mutex(fmt.Sprint("/brief/", i%5)))
			fast.waitForCount(2)
			env.MustRelease(hold)
			fast.waitForCount(1)
		}
		hold := env.MustHold(a.Mutex("/x"))
		env.MustRelease(released)
		for i := range 20 {
			require.NoError(env, hold.SetNodeData(env.Ctx, fmt.Sprint(i)))
			fast.waitForOwners(map[string]string{"/x": fmt.Sprint(i)})
		}
		env.Sleep(testenv.SettleTime)
		require.ElementsMatch(env,
			[]rxlock.OwnerChange{{Path: "/released"}, {Path: "/x", Leader: fast.leaders["/x"]}},
			[]rxlock.OwnerChange{slow.mustReceive(), slow.mustReceive()})
		slow.requireNoChange()
	})
}

func TestWatchTreeWithUnreadableZnodes(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const withoutRead = zk.PermAll &^ zk.PermRead
		c := env.MustConnect("watcher")
		createUnreadableHolder := func() string {
			znode, err := env.GetRawConn().Create(env.Chroot+"/x/lock-", nil, zk.FlagEphemeralSequential, zk.WorldACL(withoutRead))
			require.NoError(env, err)
			return znode
		}
		env.CreateZnode("/x", "")
		env.CreateZnode("/unlistable", "")
		env.CreateForeignContender("/unlistable/lock-")
		setPermissions(env, "/unlistable", withoutRead)
		znode := createUnreadableHolder()
		r := watchTree(env, c, "/")
		require.True(env, r.waitForWatchLeader(c, "/x").Found)
		r.requireNoChange()
		require.Len(env, r.leaders, 1)

		require.NoError(env, env.GetRawConn().Delete(znode, -1))
		env.Sleep(testenv.SettleTime)
		require.Len(env, r.changes, 1, "the watch of the children reports the release")
		r.waitForOwners(nil)
		createUnreadableHolder()
		setPermissions(env, "/unlistable", zk.PermAll)
		r.waitForOwners(map[string]string{"/x": "", "/unlistable": "peer"}) // by the periodic scan

		setPermissions(env, "", withoutRead)
		changes := testenv.MustDrain(env, r.changes)
		require.Len(env, changes, 1)
		require.ErrorIs(env, changes[0].Err, rxlock.ErrPermission)
	})
}

func TestWatchTreeEndsWithAnError(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("watcher")
		requireError := func(changes <-chan rxlock.OwnerChange, root string, expected error) {
			values := testenv.MustDrain(env, changes)
			require.Len(env, values, 1)
			require.Equal(env, root, values[0].Path)
			require.ErrorIs(env, values[0].Err, expected)
		}
		requireError(c.WatchTree(env.Ctx, "relative"), "relative", rxlock.ErrInvalidPath)
		requireError(c.WatchTree(nil, "/"), "/", rxlock.ErrInvalidArgument) //nolint:staticcheck // The nil context is the input under test.
		ctx, cancel := env.NewCancelContext()
		cancel()
		require.Empty(env, testenv.MustDrain(env, c.WatchTree(ctx, "/")))

		mustHoldPaths(env, env.MustConnect("a"), "/x", 3)
		unread := c.WatchTree(env.Ctx, "/")
		env.Sleep(testenv.SettleTime)
		require.NoError(env, c.Close())
		requireError(unread, "/", rxlock.ErrClosed)
		requireError(c.WatchTree(env.Ctx, "/"), "/", rxlock.ErrClosed)
	})
}

func TestTreeObservableServesEachObserver(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("watcher")
		env.MustHold(env.MustConnect("a").Mutex("/jobs/x"))
		observable := c.TreeObservable("/jobs")
		ctx, cancel := env.NewCancelContext()
		canceled := observable.Observe(rxgo.WithContext(ctx))
		closed := observable.Observe(rxgo.WithContext(env.Ctx))
		for _, items := range []<-chan rxgo.Item{canceled, closed} {
			require.Equal(env, "/jobs/x", testenv.MustReceive(env, items).V.(rxlock.OwnerChange).Path)
		}
		cancel()
		require.Empty(env, testenv.MustDrain(env, canceled))
		require.NoError(env, c.Close())
		require.ErrorIs(env, testenv.MustReceive(env, closed).V.(rxlock.OwnerChange).Err, rxlock.ErrClosed)
		require.Empty(env, testenv.MustDrain(env, closed))
	})
}

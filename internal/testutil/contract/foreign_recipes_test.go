package contract_test

import (
	"fmt"
	"path"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

const kazooLeaseName = "0123456789abcdef0123456789abcdef"

// foreignRecipes each create, under the existing path dir, the znode of a recipe that ignores
// the znodes of a lock without a dialect. The key is the name that the error must contain.
var foreignRecipes = map[string]func(env *testenv.Env, dir string){
	"CuratorReadWrite": func(env *testenv.Env, dir string) {
		env.CreateForeignContender(dir + "/" + testenv.ForeignPrefix + "__READ__")
	},
	"CuratorLatch": func(env *testenv.Env, dir string) {
		env.CreateForeignContender(dir + "/" + testenv.ForeignPrefix + "latch-")
	},
	"CuratorSemaphore": func(env *testenv.Env, dir string) {
		env.CreateZnode(dir+"/leases", "")
		env.Sleep(testenv.SettleTime)
		env.CreateForeignContender(dir + "/leases/" + testenv.ForeignPrefix + "lease-")
	},
	"kazoo's Semaphore": func(env *testenv.Env, dir string) {
		_, err := env.GetRawConn().Create(env.Chroot+dir+"/"+kazooLeaseName, nil, zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
		require.NoError(env, err)
	},
}

func TestForeignRecipesAreIncompatible(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for recipeName, createForeignZnode := range foreignRecipes {
			env.CreateZnode("/"+recipeName, "")
			createForeignZnode(env, "/"+recipeName)
			env.RequireFailed(c.Mutex("/"+recipeName).Acquire(env.Ctx), rxlock.ErrIncompatible, "named for", recipeName)
			require.ErrorIs(env, testenv.GetError(c.ReadLock("/"+recipeName).TryLock(env.Ctx)), rxlock.ErrIncompatible)
			env.WaitForChildCount("/"+recipeName, 1)
		}
	})
}

func TestHoldEndsWithinASecondOfAForeignZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a, _ := env.MustConnectFaulty("a", 20*time.Millisecond)
		b := env.MustConnect("b")
		withCaching := rxlock.WithCaching(time.Hour)
		for i, age := range []time.Duration{0, testenv.SettleTime, time.Minute} {
			for recipeName, createForeignZnode := range foreignRecipes {
				dir := fmt.Sprint("/", i, recipeName)
				for _, l := range []*rxlock.Lock{a.Mutex(dir + "m"), a.ReadLock(dir+"r", withCaching), a.Semaphore(dir+"s", 1)} {
					h := env.MustHold(l)
					waiter := env.MustEnqueue(b.Mutex(l.Path()))
					env.Sleep(age)
					createForeignZnode(env, l.Path())
					env.Sleep(time.Second)
					require.ErrorIs(env, h.Check(), rxlock.ErrLost, l.Path())
					require.ErrorIs(env, h.Check(), rxlock.ErrIncompatible)
					env.RequireFailed(waiter, rxlock.ErrIncompatible)
					require.Len(env, env.GetChildren(l.Path()), 1)
				}
			}
		}
	})
}

func TestWriterIsNotifiedOfAShortLivedForeignZnode(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, _ := env.MustConnectFaulty("a", 2*time.Millisecond)
		h := env.MustHold(c.Mutex("/x"))
		env.Sleep(time.Minute)
		env.CreateForeignContender("/x/" + testenv.ForeignPrefix + "__WRIT__")
		env.Sleep(3 * time.Millisecond)
		require.ErrorIs(env, h.Check(), rxlock.ErrIncompatible)
	})
}

func TestUnreadableLeasesChildCausesErrPermission(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/x", "")
		env.MustHold(env.MustConnect("a", rxlock.WithDigestAuth("a", "secret")).Semaphore("/x", 2, withCuratorSemaphore))
		l := env.MustConnect("b").Mutex("/x")
		env.RequireFailed(l.Acquire(env.Ctx), rxlock.ErrPermission, "/x/leases")
		require.ErrorIs(env, testenv.GetError(l.Contenders(env.Ctx)), rxlock.ErrPermission)
	})
}

func TestScanOfAmbiguousChildrenDoesNotStarvePermits(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 10 * time.Millisecond
		c, _ := env.MustConnectFaulty("a", roundTrip)
		for _, child := range []string{"/x/leases", "/y/" + kazooLeaseName} {
			env.CreateZnode(child, "")
			start := time.Now()
			env.RequireGranted(env.StartAttempts(c.Semaphore(path.Dir(child), 100), 100)[0])
			require.Less(env, time.Since(start), 5*roundTrip)
		}
	})
}

func TestNestedLocksMayHaveTheNamesOfSemaphoreChildren(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		var holds []*rxlock.Hold
		for _, path := range []string{"/x/leases", "/x/locks", "/x/" + kazooLeaseName, "/x/car-lease-0000000001"} {
			holds = append(holds, env.MustHold(b.Mutex(path)))
		}
		holds = append(holds, env.MustHold(a.Mutex("/x")))
		env.Sleep(2 * testenv.SessionTimeout)
		require.Len(env, env.GetContenders(b.Mutex("/x")), 1)
		paths, err := b.Locks(env.Ctx, "/")
		require.NoError(env, err)
		require.Len(env, paths, len(holds))
		for _, h := range holds {
			env.MustRelease(h)
		}
	})
}

func TestForeignZnodeScanIsRateLimited(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c, conn := env.MustConnectFaulty("a", 0)
		env.MustHold(c.Mutex("/x"))
		env.Sleep(testenv.SettleTime)
		require.Zero(env, env.CountRequests(conn, func() { env.Sleep(3 * time.Second) }), "requests while the children do not change")
		listings := env.CountRequests(conn, func() {
			for range 300 {
				env.CreateForeignContender("/x/" + testenv.ForeignPrefix + "lock-")
				env.Sleep(10 * time.Millisecond)
			}
		})
		require.InDelta(env, 3+6, listings, 1, "expected a burst of 3 listings and then 2 per second, for any number of new contenders")
	})
}

func TestHandoffAfterALongWaitNeedsNoListing(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 100 * time.Millisecond
		b, _ := env.MustConnectFaulty("b", roundTrip)
		h := env.MustHold(env.MustConnect("a").Mutex("/x"))
		waiter := env.MustEnqueue(b.Mutex("/x"))
		env.Sleep(10 * time.Second)
		start := time.Now()
		h.Unlock()
		env.RequireGranted(waiter)
		require.Equal(env, roundTrip/2, time.Since(start))
	})
}

func TestLockWithAnEmptyLeasesChildIsGrantedOnASlowConnection(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.CreateZnode("/x/leases", "")
		c, _ := env.MustConnectFaulty("a", 800*time.Millisecond)
		env.MustHold(c.Mutex("/x"))
		env.MustHold(c.Semaphore("/y", 2, withCuratorSemaphore))
	})
}

func TestKazooIsIncompatibleWithoutItsDialect(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		h := env.MustHold(c.Mutex("/x"))
		env.CreateForeignContender("/x/" + kazooLeaseName + "__lock__")
		env.RequireEnded(h, rxlock.ErrIncompatible)
		env.RequireFailed(c.ReadLock("/x").Acquire(env.Ctx), rxlock.ErrIncompatible, "use the dialect Kazoo")
		env.RequireBusy(c.Mutex("/x", withKazoo))
	})
}

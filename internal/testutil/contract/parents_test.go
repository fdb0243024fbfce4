package contract_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestNestedLocksAreIndependent(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		inner := env.MustHold(a.Mutex("/x/0000000000"))
		outer := env.MustHold(b.Mutex("/x"))
		env.MustRelease(inner)
		env.MustHold(a.Mutex("/x/y"))
		env.RequireBusy(a.Mutex("/x"))
		env.MustRelease(outer)
		env.MustHold(a.Mutex("/x"))
	})
}

func TestEmptyParentsAreDeletedByTheContainerCheck(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHold(c.Mutex("/x/y/held"))
		env.MustHoldAndRelease(c.Mutex("/x/released"))
		env.Sleep(5 * time.Second)
		c.Close()
		require.NotNil(env, env.GetStat("/x/y/held"))
		require.NotNil(env, env.GetStat("/x/released"))
		env.Sleep(4 * testenv.ContainerCheckInterval)
		require.Empty(env, env.GetChildren(""))
		require.NotNil(env, env.GetStat("/"), "the chroot is persistent")
	})
}

func TestSingleUsePathsLeaveFewEmptyParents(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for i := range 300 {
			env.MustHoldAndRelease(c.Mutex(fmt.Sprint("/orders/", i)))
		}
		require.LessOrEqual(env, len(env.GetChildren("/orders")), 101)
		env.MustHoldAndRelease(c.Mutex("/orders/299"))
		require.NotNil(env, env.GetStat("/orders/299"), "the parent of a reused path must remain")
		env.MustHoldAndRelease(c.Mutex("/jobs/report"))
		require.NotNil(env, env.GetStat("/jobs/report"), "the parent of a path in another directory must remain")
	})
}

func TestParentsOfAnExpiredClientAreDeleted(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		env.MustHold(env.MustConnect("a").Mutex("/x/y"))
		env.Server.Partition("a")
		env.Sleep(10 * time.Minute)
		require.Empty(env, env.GetChildren(""))
		require.NotNil(env, env.GetStat("/"), "the chroot is persistent")
	})
}

func TestForeignParentIsNeverWrittenOrDeleted(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		foreign := map[string]string{"/empty": "", "/config": "config", "/lookalike": "rxlock"}
		for path, data := range foreign {
			env.CreateZnode(path, data)
		}
		_, err := env.GetRawConn().Set(env.Chroot+"/config", []byte("config"), 0) // the data size and version of a parent that rxlock created in format 1
		require.NoError(env, err)
		c := env.MustConnect("a")
		for path := range foreign {
			for range 5 {
				require.NoError(env, c.Mutex(path).Do(env.Ctx, testenv.DoNothing))
			}
			require.NoError(env, c.Mutex(path+"/ours").Do(env.Ctx, testenv.DoNothing))
		}
		c.Close()
		for path, data := range foreign {
			require.Equal(env, data, env.GetData(path))
			require.Equal(env, map[string]int32{"/config": 1}[path], env.GetStat(path).Version, path)
		}
	})
}

func TestMixOfNewAndExistingPathsCostsNoExtraRoundTrip(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 10 * time.Millisecond
		c, _ := env.MustConnectFaulty("a", roundTrip)
		for i := range 10 {
			existingPath := fmt.Sprint("/keys/existing", i)
			env.CreateZnode(existingPath, "")
			start := time.Now()
			env.MustHoldAndRelease(c.Mutex(fmt.Sprint("/keys/new", i)))
			env.MustHoldAndRelease(c.Mutex(existingPath))
			if i > 0 {
				require.Equal(env, 4*roundTrip, time.Since(start))
			}
		}
	})
}

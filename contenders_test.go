package rxlock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestContendersDescribesEachZnode(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		env.MustHold(a.ReadLock("/x"))
		env.MustHold(b.ReadLock("/x"))
		env.CreateForeignContender("/x/" + testenv.ForeignPrefix + "lock-")
		env.MustEnqueue(a.Semaphore("/x", 4))
		queue := env.GetContenders(a.Mutex("/x"))
		names := env.GetChildren("/x")
		for i := range queue {
			require.Equal(env, env.GetStat("/x/"+names[i]).Ctime, queue[i].Since.UnixMilli())
			queue[i].Since = time.Time{}
		}
		require.Equal(env, []rxlock.Contender{
			{Node: names[0], Identity: "a", Shared: true, Held: true, Own: true},
			{Node: names[1], Identity: "b", Shared: true, Held: true},
			{Node: names[2], Identity: "peer"},
			{Node: names[3], Identity: "a", Permits: 4, Weight: 1, Own: true},
		}, queue)
	})
}

func TestInspectingLocksCreatesNoZnode(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/x")
		require.Empty(env, env.GetContenders(l))
		require.Empty(env, testenv.MustReceive(env, l.WatchContenders(env.Ctx)))
		require.NoError(env, l.RequestRevoke(env.Ctx))
		paths, err := c.Locks(env.Ctx, "/")
		require.NoError(env, err)
		require.Empty(env, paths)
		require.Nil(env, env.GetStat("/"))
	})
}

func TestLocksFindsThePathsInUse(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		env.CreateZnode("/jobs/idle", "")
		a := env.MustConnect("a")
		b := env.MustConnect("b")
		for _, path := range []string{"/jobs/z", "/jobs", "/jobs/a/b", "/jobsite"} {
			env.MustHold(a.Mutex(path))
		}
		env.MustEnqueue(b.Mutex("/jobs/z"))
		for root, expected := range map[string][]string{
			"/":        {"/jobs", "/jobs/a/b", "/jobs/z", "/jobsite"},
			"/jobs":    {"/jobs", "/jobs/a/b", "/jobs/z"},
			"/jobs/a":  {"/jobs/a/b"},
			"/missing": nil,
		} {
			paths, err := b.Locks(env.Ctx, root)
			require.NoError(env, err)
			require.Equal(env, expected, paths, root)
		}
	})
}

func TestLocksReadsPathsConcurrently(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const roundTrip = 2 * time.Millisecond
		count := testenv.ChooseSize(200, 5000)
		env.AcquirePaths(env.MustConnect("a"), "/x/", count)
		c, _ := env.MustConnectFaulty("b", roundTrip)
		start := time.Now()
		paths, err := c.Locks(env.Ctx, "/")
		require.NoError(env, err)
		require.Len(env, paths, count)
		require.Less(env, time.Since(start), time.Duration(count/10)*roundTrip)
	})
}

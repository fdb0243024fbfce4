package shards_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestWatchAssignmentFollowsOwnersWithoutJoining(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		f := newFixture(env)
		assignments := env.MustConnect("router").ShardGroup(groupPath).WatchAssignment(env.Ctx)
		require.Equal(env, rxlock.Assignment{Owners: map[string]rxlock.Member{}}, testenv.MustReceive(env, assignments))

		f.setShards([]string{"one", "two"})
		a := rxlock.Member{Identity: "a", Data: "10.0.0.1:80"}
		b := rxlock.Member{Identity: strings.Repeat("\x00", 1024), Data: strings.Repeat("\x01", 1024)}
		stopA := f.startMember(a.Identity, rxlock.WithMemberData(a.Data))
		owners := testenv.MustReceive(env, assignments).Owners
		require.Equal(env, map[string]rxlock.Member{"one": a, "two": a}, owners)
		clear(owners) // the reader may modify it
		stopB := f.startMember(b.Identity, rxlock.WithMemberData(b.Data))
		owners = testenv.MustReceive(env, assignments).Owners
		require.ElementsMatch(env, []rxlock.Member{a, b}, []rxlock.Member{owners["one"], owners["two"]})
		require.Len(env, env.GetChildren(queuePath), 2, "the router is no member")
		stopA()
		require.Equal(env, map[string]rxlock.Member{"one": b, "two": b}, testenv.MustReceive(env, assignments).Owners)
		stopB()
		require.Empty(env, testenv.MustReceive(env, assignments).Owners)
	})
}

func TestWatchAssignmentYieldsOnlyTheLatestChange(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		assignments := f.group.WatchAssignment(env.Ctx)
		f.startThreeMembers()
		env.Sleep(time.Second)
		require.Equal(env, f.getOwners(), mapIdentities(testenv.MustReceive(env, assignments)))
		env.Sleep(5 * testenv.SessionTimeout)
		require.Empty(env, assignments)
	})
}

func TestWatchAssignmentIsStaleWhileDisconnected(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		f.startThreeMembers()
		router, conn := env.MustConnectFaulty("router", time.Millisecond)
		assignments := router.ShardGroup(groupPath).WatchAssignment(env.Ctx)
		owners := testenv.MustReceive(env, assignments).Owners
		env.MakeUnreachable("router", conn)
		require.Equal(env, rxlock.Assignment{Owners: owners, Stale: true}, testenv.MustReceive(env, assignments))
		f.setShards(makeShardNames(0, 15))
		f.requireBalanced(15, 3)
		conn.IsUnreachable.Store(false)
		latest := testenv.MustReceive(env, assignments)
		require.False(env, latest.Stale)
		require.Equal(env, f.getOwners(), mapIdentities(latest))
	})
}

func TestWatchAssignmentEndsWithItsContextOrClient(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("router")
		group := c.ShardGroup(groupPath)
		ctx, cancel := env.NewCancelContext()
		canceled := group.WatchAssignment(ctx)
		closed := group.WatchAssignment(env.Ctx)
		testenv.MustReceive(env, canceled)
		testenv.MustReceive(env, closed)
		cancel()
		require.Empty(env, testenv.MustDrain(env, canceled))
		require.Empty(env, testenv.MustDrain(env, group.WatchAssignment(ctx)))
		c.Close()
		values := testenv.MustDrain(env, closed)
		require.ErrorIs(env, values[len(values)-1].Err, rxlock.ErrClosed)
		requireGroupPath(env, values[len(values)-1].Err)
	})
}

package shards_test

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

const rebalanceDelay = 5 * time.Minute

var withDelay = rxlock.WithRebalanceDelay(rebalanceDelay)

// runForEachRole runs test in a bubble for the coordinator of fixture.startThreeMembers, and for a waiter.
func runForEachRole(t *testing.T, test func(f *fixture, identity string)) {
	t.Parallel()
	for role, identity := range map[string]string{"coordinator": "a", "waiter": "b"} {
		t.Run(role, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) { test(newFixture(env), identity) })
		})
	}
}

func removeOwner(owners map[string]string, identity string) map[string]string {
	owners = maps.Clone(owners)
	maps.DeleteFunc(owners, func(_, owner string) bool { return owner == identity })
	return owners
}

func TestRestartedMemberGetsItsShardsBack(t *testing.T) {
	runForEachRole(t, func(f *fixture, identity string) {
		stopFuncs := f.startThreeMembers(withDelay)
		owners := f.getOwners()
		stopFuncs[identity]()
		f.Sleep(rebalanceDelay - time.Second)
		require.Equal(f, removeOwner(owners, identity), f.getOwners())
		f.requireAssignmentMatches()
		f.startMember(identity, withDelay)
		f.Sleep(rebalanceDelay)
		_, moveCount := f.requireBalanced(12, 3)
		require.Equal(f, owners, f.getOwners())
		require.Equal(f, 4, moveCount)
	})
}

func TestRollingRestartMovesNoShard(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		f := newFixture(env)
		stopFuncs := f.startThreeMembers(withDelay)
		owners := f.getOwners()
		for _, identity := range []string{"a", "b", "c"} {
			stopFuncs[identity]()
			f.startMember(identity, withDelay)
			require.Equal(env, 4, f.waitUntilBalanced(12, 3))
			require.Equal(env, owners, f.getOwners())
		}
	})
}

func TestMemberThatRestartsBeforeItsSessionExpiresGetsItsShardsBack(t *testing.T) {
	runForEachRole(t, func(f *fixture, identity string) {
		f.setShards(makeShardNames(0, 12))
		var crash func()
		for i, name := range []string{"a", "b", "c"} {
			c, conn := f.MustConnectFaulty(name, time.Millisecond)
			stop := f.startWork(c, f.newTrackedWork(name), withDelay)
			if name == identity {
				crash = func() {
					f.MakeUnreachable(name, conn)
					go stop()
				}
			}
			f.requireBalanced(12, i+1)
		}
		owners := f.getOwners()
		crash()
		f.Sleep(time.Second)
		f.startMember(identity, withDelay)
		f.Sleep(testenv.SessionTimeout / 2)
		require.Equal(f, removeOwner(owners, identity), f.getOwners())
		f.Sleep(testenv.SessionTimeout * 2 / 3)
		_, moveCount := f.requireBalanced(12, 3)
		require.Equal(f, owners, f.getOwners())
		require.Equal(f, 4, moveCount)
	})
}

func TestShardsMoveWhenTheDelayEnds(t *testing.T) {
	runForEachRole(t, func(f *fixture, identity string) {
		f.startThreeMembers(withDelay)[identity]()
		f.Sleep(rebalanceDelay - time.Second)
		require.Len(f, f.getOwners(), 8)
		f.Sleep(time.Second)
		_, moveCount := f.requireBalanced(12, 2)
		require.Equal(f, 4, moveCount)
	})
}

func TestDelayContinuesUnderANewCoordinator(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 12)
		stopCoordinator := f.startMember("a")
		f.requireBalanced(12, 1)
		stopDelayed := f.startMember("b", withDelay)
		f.startMember("c")
		f.requireBalanced(12, 3)
		stopDelayed()
		env.Sleep(rebalanceDelay / 4)
		env.Server.Disconnect("c") // it reads the same assignment again
		env.Sleep(rebalanceDelay / 4)
		stopCoordinator()
		env.Sleep(rebalanceDelay/2 - time.Second)
		require.Len(env, f.getOwners(), 8)
		env.Sleep(time.Second)
		f.requireBalanced(12, 1)
	})
}

func TestNewShardsDoNotWaitForAnAbsentMember(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		f.startThreeMembers(withDelay)["b"]()
		f.setShards(makeShardNames(0, 18))
		f.requireBalanced(14, 2)
		f.startMember("b", withDelay)
		f.requireBalanced(18, 3)
	})
}

func TestSecondMemberWithOneIdentityJoinsAfterTwoSessionTimeouts(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		f.startThreeMembers(withDelay)
		f.startWork(env.MustConnect("b"), f.newTrackedWork("second b"), withDelay)
		env.Sleep(2*testenv.SessionTimeout - 2*time.Second)
		f.requireBalanced(12, 3)
		env.Sleep(time.Second)
		f.requireBalanced(12, 4)
	})
}

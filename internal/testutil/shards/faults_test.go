package shards_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

var foreignData = map[string]string{"empty": "", "garbage": "\xff\x00{", "revocation": "__REVOKE__"}

func (f *fixture) overwriteZnode(znode, data string) {
	f.Helper()
	require.NoError(f, testenv.GetError(f.GetRawConn().Set(f.Chroot+znode, []byte(data), -1)))
}

func (f *fixture) deleteZnode(znode string) {
	f.Helper()
	require.NoError(f, f.GetRawConn().Delete(f.Chroot+znode, -1))
}

func (f *fixture) getMemberZnode(index int) string {
	return queuePath + "/" + f.GetChildren(queuePath)[index]
}

func TestForeignWriteToAMemberCostsAtMostARebalance(t *testing.T) {
	t.Parallel()
	faults := map[string]func(f *fixture, znode string){"deletion": (*fixture).deleteZnode}
	for name, data := range foreignData {
		faults[name] = func(f *fixture, znode string) { f.overwriteZnode(znode, data) }
	}
	for name, injectFault := range faults {
		for index, role := range []string{"coordinator", "successor", "waiter"} {
			for _, delay := range []time.Duration{0, time.Hour} {
				t.Run(fmt.Sprint(name, " ", role, " ", delay), func(t *testing.T) {
					testenv.RunInBubble(t, func(env *testenv.Env) {
						f := newFixture(env)
						f.startThreeMembers(rxlock.WithRebalanceDelay(delay))
						injectFault(f, f.getMemberZnode(index))
						env.Sleep(testenv.SessionTimeout)
						f.requireBalanced(12, 3)
						f.requireAssignmentMatches()

						// The next coordinator reads the data of every waiter.
						f.deleteZnode(f.getMemberZnode(0))
						env.Sleep(5 * time.Second)
						f.requireBalanced(12, 3)
						f.requireAssignmentMatches()
						f.startMember("d")
						f.requireBalanced(12, 4)
					})
				})
			}
		}
	}
}

func TestCoordinatorRestoresItsNodeDataAfterEachForeignWrite(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 4)
		c, _ := env.MustConnectFaulty("a", 100*time.Millisecond)
		f.startWork(c, f.newTrackedWork("a"))
		f.waitUntilBalanced(4, 1)
		znode := f.getMemberZnode(0)
		for range 2 { // the second write lands before the coordinator has read its own
			f.overwriteZnode(znode, "garbage")
			env.WaitUntil("the restored data", func() bool { return env.GetData(znode) != "garbage" })
		}
		_, moveCount := f.requireBalanced(4, 1)
		require.Zero(env, moveCount)
	})
}

func TestGroupKeepsItsListAfterAForeignWrite(t *testing.T) {
	t.Parallel()
	for name, data := range foreignData {
		t.Run(name, func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				f := newFixture(env)
				stopFuncs := f.startThreeMembers()
				f.overwriteZnode(listPath, data)
				_, moveCount := f.requireBalanced(12, 3)
				require.Zero(env, moveCount)

				var log testenv.LogBuffer
				f.startWork(env.MustConnect("d", log.WithLogger()), f.newTrackedWork("d"))
				f.requireBalanced(12, 3) // d cannot learn the names
				require.Contains(env, log.String(), "the list of shards is invalid")
				stopFuncs["a"]()
				f.requireBalanced(12, 2)
				f.setShards(makeShardNames(0, 12))
				f.requireBalanced(12, 3)
			})
		})
	}
}

func TestDeletedListIsAnEmptyList(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		f := newFixture(env)
		f.startThreeMembers()
		f.deleteZnode(listPath)
		f.waitUntilBalanced(0, 3)
		f.setShards(makeShardNames(0, 12))
		f.waitUntilBalanced(12, 3)
	})
}

func TestRunFailsIfItMayNotReadTheList(t *testing.T) {
	testenv.RunOnBothServers(t, func(env *testenv.Env) {
		f := newGroupFixture(env, 1)
		require.NoError(env, testenv.GetError(env.GetRawConn().SetACL(env.Chroot+listPath, zk.WorldACL(zk.PermAdmin), -1)))
		err := f.group.Run(env.Ctx, waitForCancel)
		require.ErrorIs(env, err, rxlock.ErrPermission)
		require.ErrorIs(env, testenv.MustReceive(env, f.group.WatchAssignment(env.Ctx)).Err, rxlock.ErrPermission)
	})
}

func TestPartitionedMemberIsReplacedAndRejoins(t *testing.T) {
	runForEachRole(t, func(f *fixture, identity string) {
		f.startThreeMembers()
		f.Server.Disconnect(identity)
		_, moveCount := f.requireBalanced(12, 3)
		require.Zero(f, moveCount, "a short outage must not move a shard")

		heal := f.Server.Partition(identity)
		f.setShards(makeShardNames(0, 18))
		f.Sleep(testenv.SessionTimeout)
		shardCounts, _ := f.requireBalanced(18, 2)
		require.NotContains(f, shardCounts, identity)
		heal()
		f.Sleep(testenv.SessionTimeout)
		_, moveCount = f.requireBalanced(18, 3)
		require.Equal(f, 6, moveCount)
		f.requireAssignmentMatches()
	})
}

func TestGroupRecoversWhenEverySessionExpires(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		f := newFixture(env)
		f.startThreeMembers()
		var healFuncs []func()
		for _, identity := range []string{"a", "b", "c"} {
			healFuncs = append(healFuncs, env.Server.Partition(identity))
		}
		env.Sleep(3 * testenv.ContainerCheckInterval)
		require.Empty(env, f.getOwners())
		for _, heal := range healFuncs {
			heal()
		}
		env.Sleep(testenv.SessionTimeout)
		f.requireBalanced(12, 3)
		f.requireAssignmentMatches()
	})
}

package shards_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestIdleRequestsAreLinearInTheMembers(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const shardCount = 10
		f := newGroupFixture(env, shardCount)
		var counters []*testenv.RequestCounter
		var requestsPerMember []float64
		for _, memberCount := range []int{10, testenv.ChooseSize(20, 200)} {
			for len(counters) < memberCount {
				name := fmt.Sprint(len(counters))
				c, counter := env.MustConnectCounting(name)
				counters = append(counters, counter)
				f.startWork(c, f.newTrackedWork(name))
			}
			f.requireBalanced(shardCount, memberCount)
			for _, counter := range counters {
				counter.RequestCount.Store(0)
			}
			const timeoutCount = 4
			env.Sleep(timeoutCount * testenv.SessionTimeout)
			requestCount := 0.0
			for _, counter := range counters {
				requestCount += float64(counter.RequestCount.Load()) / timeoutCount
			}
			env.Logf("%d idle members send %.0f requests in each session timeout", memberCount, requestCount)
			requestsPerMember = append(requestsPerMember, requestCount/float64(memberCount))
		}
		require.LessOrEqual(env, requestsPerMember[1], 1.1*requestsPerMember[0])
	})
}

func TestLargeGroupSettlesWithinASecondOfSimulatedTime(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		shardCount := testenv.ChooseSize(200, 10_000)
		memberCount := testenv.ChooseSize(10, 200)
		f := newFixture(env)
		var stopFuncs []func()
		startMember := func(name string) {
			c, _ := env.MustConnectFaulty(name, 2*time.Millisecond)
			stopFuncs = append(stopFuncs, f.startWork(c, f.newTrackedWork(name)))
		}
		for i := range memberCount - 1 {
			startMember(fmt.Sprint(i))
		}
		env.Sleep(time.Second)
		f.setShards(makeShardNames(0, shardCount))
		f.requireBalanced(shardCount, memberCount-1)
		startMember("new member")
		shardCounts, moveCount := f.requireBalanced(shardCount, memberCount)
		require.Equal(env, shardCounts["new member"], moveCount)

		for i, index := range []int{3, 0} { // a waiter, and the coordinator
			name := fmt.Sprint(index)
			expectedMoveCount := shardCounts[name]
			env.Server.Partition(name)
			go stopFuncs[index]()
			env.WaitForChildCount(queuePath, memberCount-i-1)
			shardCounts, moveCount = f.requireBalanced(shardCount, memberCount-i-1)
			require.Equal(env, expectedMoveCount, moveCount)
		}
	})
}

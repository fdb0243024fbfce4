package assign_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/assign"
	"github.com/rxlock/rxlock/stream"
)

const rebalanceDelay = 10 * time.Minute

func newDelayedMember(id, identity string) assign.Member {
	return assign.Member{ID: id, Identity: identity, Capacity: 1, Delay: rebalanceDelay}
}

func TestShardsOfAnAbsentMemberMoveAtItsDeadline(t *testing.T) {
	list := assign.NewList(makeShardNames("s", 6))
	members := []assign.Member{newMember("a", 1), newDelayedMember("b", "b")}
	before := assign.Assignment{}.Update(startTime, list, members, standbyTimeout)
	require.Zero(t, before.NextDeadline())

	a := before.Update(startTime, list, members[:1], standbyTimeout)
	deadline := startTime.Add(rebalanceDelay)
	require.Equal(t, deadline, a.NextDeadline())
	require.Zero(t, countMoves(before, a.Update(deadline.Add(-1), list, members[:1], standbyTimeout)))
	require.Len(t, a.Update(deadline, list, members[:1], standbyTimeout).ListShards("a"), 6)
}

func TestStandbyReplacesItsPredecessorOrBecomesActive(t *testing.T) {
	list := assign.NewList(makeShardNames("s", 6))
	other := newMember("a", 1)
	crashed := newDelayedMember("b1", "b")
	restarted := newDelayedMember("b2", "b")
	all := []assign.Member{other, crashed, restarted}
	before := assign.Assignment{}.Update(startTime, list, all[:2], standbyTimeout)
	a := before.Update(startTime, list, all, standbyTimeout)
	a = a.Update(startTime.Add(time.Second), list, all, standbyTimeout)
	require.Zero(t, countMoves(before, a))
	require.Equal(t, startTime.Add(standbyTimeout), a.NextDeadline())

	replaced := a.Update(startTime.Add(2*time.Second), list, []assign.Member{other, restarted}, standbyTimeout)
	require.Equal(t, before.ListShards("b1"), replaced.ListShards("b2"))
	require.Len(t, a.Update(a.NextDeadline(), list, all, standbyTimeout).ListShards("b2"), 2)
}

func TestOnlyActiveMembersGainShards(t *testing.T) {
	t.Parallel()
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 2))
		now := startTime
		var a assign.Assignment
		var members []assign.Member
		for step := range 50 {
			now = now.Add(time.Duration(random.IntN(100)) * time.Second)
			members = deleteRandomly(random, members, 1)
			if len(members) == 0 || random.IntN(2) == 0 {
				members = append(members, newDelayedMember(fmt.Sprint(step), fmt.Sprint("host", random.IntN(6))))
			}
			list := assign.NewList(makeShardNames("s", 30+random.IntN(10)))
			next := a.Update(now, list, members, standbyTimeout)
			require.NotContains(t, next.Owners, assign.NoOwner, "seed %d, step %d", seed, step)
			for _, e := range next.Entries {
				require.Equal(t, e.State != assign.Absent, slices.Contains(members, e.Member), "seed %d, step %d", seed, step)
				if e.State != assign.Active {
					require.Subset(t, a.ListShards(e.ID), next.ListShards(e.ID), "seed %d, step %d", seed, step)
				}
			}
			require.Zero(t, countMoves(next, next.Update(now, list, members, standbyTimeout)), "seed %d, step %d: not stable", seed, step)
			a = next
		}
	}
}

func TestLargestAssignmentFitsInATransaction(t *testing.T) {
	t.Parallel()
	members := makeMembers(400)
	for i := range members {
		members[i].Data = strings.Repeat("x", 1<<10)
	}
	a := assign.Assignment{}.Update(startTime, assign.NewList(makeShardNames("s", assign.MaxShardCount)), members, standbyTimeout)
	require.NotContains(t, a.Owners, assign.NoOwner)
	require.GreaterOrEqual(t, len(a.Entries), 200)
	require.Less(t, len(a.Encode("m0", startTime)), stream.MaxMultiBytes)
}

package assign_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/assign"
)

const standbyTimeout = time.Minute

var startTime = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func newMember(id string, capacity int) assign.Member {
	return assign.Member{ID: id, Identity: id, Capacity: capacity}
}

func makeMembers(count int) (members []assign.Member) {
	for i := range count {
		members = append(members, newMember(fmt.Sprint("m", i), 1))
	}
	return members
}

func makeShardNames(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s-%03d", prefix, i))
	}
	return names
}

// mapOwners returns the ID of the owner of each shard that has one.
func mapOwners(a assign.Assignment) map[string]string {
	owners := map[string]string{}
	for shard, index := range a.Owners {
		if index != assign.NoOwner {
			owners[a.List.Shards[shard]] = a.Entries[index].ID
		}
	}
	return owners
}

// countMoves returns the number of shards of next that had another owner in previous, or none.
func countMoves(previous, next assign.Assignment) (moveCount int) {
	previousOwners := mapOwners(previous)
	for shard, id := range mapOwners(next) {
		if previousOwners[shard] != id {
			moveCount++
		}
	}
	return moveCount
}

// isWithinOneShard reports whether load differs from the share of member by less than one.
func isWithinOneShard(load, shardCount int, member assign.Member, members []assign.Member) bool {
	totalCapacity := int64(0)
	for _, m := range members {
		totalCapacity += int64(m.Capacity)
	}
	difference := int64(load)*totalCapacity - int64(shardCount)*int64(member.Capacity)
	return -totalCapacity < difference && difference < totalCapacity
}

// computeMinMoves returns the fewest moves from previous to any balanced assignment of list to
// members. It tries every load of each member, by dynamic programming.
func computeMinMoves(previous assign.Assignment, list *assign.List, members []assign.Member) int {
	previousOwners := mapOwners(previous)
	keptCounts := map[string]int{}
	for _, shard := range list.Shards {
		keptCounts[previousOwners[shard]]++
	}
	movesByTotalLoad := map[int]int{0: 0}
	for _, m := range members {
		next := map[int]int{}
		for load := range len(list.Shards) + 1 {
			if !isWithinOneShard(load, len(list.Shards), m, members) {
				continue
			}
			for totalLoad, moveCount := range movesByTotalLoad {
				best, isKnown := next[totalLoad+load]
				if !isKnown {
					best = math.MaxInt
				}
				next[totalLoad+load] = min(best, moveCount+max(load-keptCounts[m.ID], 0))
			}
		}
		movesByTotalLoad = next
	}
	return movesByTotalLoad[len(list.Shards)]
}

func deleteRandomly[T any](random *rand.Rand, values []T, maxCount int) []T {
	for range min(random.IntN(maxCount+1), len(values)) {
		index := random.IntN(len(values))
		values = slices.Delete(values, index, index+1)
	}
	return values
}

func TestUpdateBalancesWithTheFewestMoves(t *testing.T) {
	t.Parallel()
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		maxCapacity := []int{1, 5, assign.MaxCapacity}[seed%3]
		var a assign.Assignment
		var members []assign.Member
		var shards []string
		for step := range 30 {
			if random.IntN(2) == 0 {
				shards = deleteRandomly(random, shards, 8)
				shards = append(shards, makeShardNames(fmt.Sprint(random.IntN(100)), random.IntN(12))...)
			}
			members = deleteRandomly(random, members, 2)
			for i := 0; i < random.IntN(4) || len(members) == 0; i++ {
				members = append(members, newMember(fmt.Sprint(step, "-", i), 1+random.IntN(maxCapacity)))
			}
			list := assign.NewList(shards)
			next := a.Update(startTime, list, members, standbyTimeout)

			require.NotContains(t, next.Owners, assign.NoOwner, "seed %d, step %d", seed, step)
			for _, m := range members {
				load := len(next.ListShards(m.ID))
				require.True(t, isWithinOneShard(load, len(list.Shards), m, members), "seed %d, step %d: %v has %d shards", seed, step, m, load)
			}
			require.Equal(t, computeMinMoves(a, list, members), countMoves(a, next), "seed %d, step %d", seed, step)
			require.True(t, next.Equal(next.Update(startTime, list, members, standbyTimeout)), "seed %d, step %d: not stable", seed, step)
			a = next
		}
	}
}

func TestUpdateWithNoMembersAssignsNothing(t *testing.T) {
	list := assign.NewList([]string{"a", "b"})
	a := assign.Assignment{}.Update(startTime, list, makeMembers(1), standbyTimeout)
	require.Empty(t, mapOwners(a.Update(startTime, list, nil, standbyTimeout)))
}

func TestShardsThatSortTogetherAreSpreadOverTheMembers(t *testing.T) {
	t.Parallel()
	const topicCount = 12
	for _, memberCount := range []int{2, 3, 4, 8, 12} {
		for _, partitionCount := range []int{8, 12, 32} {
			var topics [][]string
			for i := range topicCount {
				topics = append(topics, makeShardNames(fmt.Sprint("topic", i), partitionCount))
			}
			list := assign.NewList(slices.Concat(topics...))
			members := makeMembers(memberCount)
			var afterJoins, afterNewTopics assign.Assignment
			for i := range members {
				afterJoins = afterJoins.Update(startTime, list, members[:i+1], standbyTimeout)
			}
			for i := range topics {
				afterNewTopics = afterNewTopics.Update(startTime, assign.NewList(slices.Concat(topics[:i+1]...)), members, standbyTimeout)
			}
			afterRestarts := afterJoins
			for i := range 3 * memberCount {
				afterRestarts = afterRestarts.Update(startTime, list, members[1:], standbyTimeout)
				members = append(members[1:], newMember(fmt.Sprint("restarted", i), 1))
				afterRestarts = afterRestarts.Update(startTime, list, members, standbyTimeout)
			}
			for history, a := range map[string]assign.Assignment{"joins": afterJoins, "new topics": afterNewTopics, "restarts": afterRestarts} {
				owners := mapOwners(a)
				for _, topic := range topics {
					loads := map[string]int{}
					for _, shard := range topic {
						loads[owners[shard]]++
					}
					for _, load := range loads {
						require.LessOrEqual(t, load, partitionCount/memberCount+(partitionCount+2)/3, "%s: %d members, %d partitions: %v", history, memberCount, partitionCount, loads)
					}
				}
			}
		}
	}
}

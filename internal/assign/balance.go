package assign

import (
	"cmp"
	"slices"
)

// NoOwner is the owner of a shard that is not assigned.
const NoOwner = -1

// balance changes owners, the index into capacities for each shard, so that each member's load is
// within one shard of its share of the capacity. It moves the fewest shards that achieve that.
// Neighbouring shards go to different members where they can.
func balance(owners, capacities []int) {
	loads := countLoads(owners, len(capacities))
	targets := chooseTargets(loads, capacities, len(owners))
	releaseExcess(owners, loads, targets)
	fillDeficits(owners, loads, targets)
}

func countLoads(owners []int, memberCount int) []int {
	loads := make([]int, memberCount)
	for _, owner := range owners {
		if owner != NoOwner {
			loads[owner]++
		}
	}
	return loads
}

// chooseTargets rounds each member's share up or down. It rounds up first where the member has
// that many shards already, which saves a move.
func chooseTargets(loads, capacities []int, shardCount int) []int {
	targets := make([]int, len(capacities))
	totalCapacity := int64(0)
	for _, capacity := range capacities {
		totalCapacity += int64(capacity)
	}
	if totalCapacity == 0 {
		return targets
	}
	var fractional []int // the members whose share is not a whole number
	remainders := make([]int64, len(capacities))
	unassignedCount := shardCount
	for member, capacity := range capacities {
		share := int64(shardCount) * int64(capacity)
		targets[member] = int(share / totalCapacity)
		remainders[member] = share % totalCapacity
		unassignedCount -= targets[member]
		if remainders[member] > 0 {
			fractional = append(fractional, member)
		}
	}
	getSavedMoves := func(member int) int { return min(max(loads[member]-targets[member], 0), 1) }
	slices.SortStableFunc(fractional, func(a, b int) int {
		return cmp.Or(cmp.Compare(getSavedMoves(b), getSavedMoves(a)), cmp.Compare(remainders[b], remainders[a]))
	})
	for _, member := range fractional[:unassignedCount] {
		targets[member]++
	}
	return targets
}

// releaseExcess takes evenly spaced shards from each member that is above its target. Each member
// starts at another offset, or all would release shards from the same part of the list.
func releaseExcess(owners, loads, targets []int) {
	var donors []int
	for member, load := range loads {
		if load > targets[member] {
			donors = append(donors, member)
		}
	}
	accumulators := make([]int, len(loads))
	for i, member := range donors {
		accumulators[member] = loads[member] * (2*i + 1) / (2 * len(donors))
	}
	for shard, owner := range owners {
		if owner == NoOwner || loads[owner] <= targets[owner] {
			continue
		}
		accumulators[owner] += loads[owner] - targets[owner]
		if accumulators[owner] >= loads[owner] {
			accumulators[owner] -= loads[owner]
			owners[shard] = NoOwner
		}
	}
}

// fillDeficits gives the shards with no owner to the members that are below their targets. The
// shards of each are evenly spaced among those, so the members alternate.
func fillDeficits(owners, loads, targets []int) {
	type slot struct {
		member   int
		position float64 // from 0 to 1
	}
	var slots []slot
	for member, load := range loads {
		deficit := targets[member] - load
		for i := range deficit {
			slots = append(slots, slot{member, (float64(i) + 0.5) / float64(deficit)})
		}
	}
	slices.SortStableFunc(slots, func(a, b slot) int { return cmp.Compare(a.position, b.position) })
	for shard, owner := range owners {
		if owner == NoOwner && len(slots) > 0 {
			owners[shard] = slots[0].member
			slots = slots[1:]
		}
	}
}

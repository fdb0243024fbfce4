package deadlock

import (
	"cmp"
	"maps"
	"slices"
	"sort"
)

// This file divides the stuck calls into deadlocks, and selects a victim for each. The result
// depends only on the calls that a deadlock waits for, so each of its clients gets the same.

// maxVictimCandidates is how many calls of a deadlock are tried as its victim.
const maxVictimCandidates = 64

// A deadlock is calls that are stuck because of each other alone.
type deadlock struct {
	calls  []*call // oldest first
	victim *call
}

// findDeadlocks returns a deadlock of each knot in g. Other cycles are found once those are resolved.
func (g *graph) findDeadlocks() (deadlocks []deadlock) {
	for _, knot := range findKnots(slices.Collect(maps.Values(g.calls))) {
		// Take the deadlock that formed first, which newer calls do not change as they come and go.
		lastIndex := sort.Search(len(knot), func(i int) bool { return len(findStuckCalls(knot[:i+1])) > 0 })
		calls := findKnots(knot[:lastIndex+1])[0]
		deadlocks = append(deadlocks, deadlock{calls: calls, victim: selectVictim(calls, knot)})
	}
	return deadlocks
}

// findKnots returns each set of stuck calls that all wait for each other, and for no other stuck
// call. Each is sorted oldest first.
func findKnots(calls []*call) (knots [][]*call) {
	stuck := slices.Collect(maps.Keys(findStuckCalls(calls)))
	for _, component := range findSinkComponents(buildEdges(stuck)) {
		var knot []*call
		for _, vertex := range component {
			if vertex < len(stuck) {
				knot = append(knot, stuck[vertex])
			}
		}
		slices.SortFunc(knot, func(a, b *call) int { return cmp.Or(cmp.Compare(a.since, b.since), a.key.compare(b.key)) })
		knots = append(knots, knot)
	}
	return knots
}

// buildEdges returns the successors of each vertex. The first vertices are calls, with an edge to
// each queue in which they wait. The rest are those queues, with an edge to each of calls that
// has a hold there.
func buildEdges(calls []*call) (successors [][]int) {
	successors = make([][]int, len(calls))
	queueVertices := map[*queue]int{}
	for vertex, c := range calls {
		for _, w := range c.waits {
			if queueVertices[w.queue] == 0 {
				queueVertices[w.queue] = len(successors)
				successors = append(successors, nil)
			}
			successors[vertex] = append(successors[vertex], queueVertices[w.queue])
		}
	}
	for vertex, c := range calls {
		for _, h := range c.holds {
			if queueVertex, isWaitedFor := queueVertices[h.queue]; isWaitedFor {
				successors[queueVertex] = append(successors[queueVertex], vertex)
			}
		}
	}
	return successors
}

// selectVictim returns the newest of candidates whose holds, once released, free all of knot. If
// there is none, it returns the newest.
func selectVictim(candidates, knot []*call) *call {
	for _, candidate := range slices.Backward(candidates[max(len(candidates)-maxVictimCandidates, 0):]) {
		others := slices.DeleteFunc(slices.Clone(knot), func(c *call) bool { return c == candidate })
		if len(findStuckCalls(others)) == 0 {
			return candidate
		}
	}
	return candidates[len(candidates)-1]
}

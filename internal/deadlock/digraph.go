package deadlock

import "slices"

// This file has algorithms on a directed graph, which is given as the successors of each vertex.

// findSinkComponents returns the strongly connected components that no edge leaves.
func findSinkComponents(successors [][]int) (components [][]int) {
	predecessors := make([][]int, len(successors))
	for from, targets := range successors {
		for _, to := range targets {
			predecessors[to] = append(predecessors[to], from)
		}
	}
	// No root reaches an earlier one, so the last is in a sink. So is the last of those that
	// reach no sink found so far.
	var roots []int
	reachesRoot := make([]bool, len(successors))
	for vertex := range successors {
		if !reachesRoot[vertex] {
			roots = append(roots, vertex)
			markReachable(predecessors, vertex, reachesRoot)
		}
	}
	reachesSink := make([]bool, len(successors))
	isInSink := make([]bool, len(successors))
	for _, root := range slices.Backward(roots) {
		if !reachesSink[root] {
			markReachable(predecessors, root, reachesSink)
			components = append(components, markReachable(successors, root, isInSink))
		}
	}
	return components
}

// markReachable marks and returns the vertices that start reaches through unmarked ones.
func markReachable(successors [][]int, start int, isMarked []bool) (reached []int) {
	isMarked[start] = true
	reached = []int{start}
	for i := 0; i < len(reached); i++ {
		for _, next := range successors[reached[i]] {
			if !isMarked[next] {
				isMarked[next] = true
				reached = append(reached, next)
			}
		}
	}
	return reached
}

// findShortestCycle returns the vertices of a cycle in order, beginning with start, or nil.
func findShortestCycle(successors [][]int, start int) (cycle []int) {
	parents := map[int]int{}
	for pending := []int{start}; len(pending) > 0; pending = pending[1:] {
		for _, next := range successors[pending[0]] {
			if _, isVisited := parents[next]; !isVisited {
				parents[next] = pending[0]
				pending = append(pending, next)
			}
		}
	}
	for vertex, isOnCycle := parents[start]; isOnCycle; vertex = parents[vertex] {
		cycle = append(cycle, vertex)
		isOnCycle = vertex != start
	}
	slices.Reverse(cycle)
	return cycle
}

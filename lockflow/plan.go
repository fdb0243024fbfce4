package lockflow

import (
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
)

// This file divides the pending requests of a path into batches.

// batchLimits bound the batches whose creates are sent together.
type batchLimits struct{ tokenCount, nodeCount int }

// A batchPlan describes the batch for the first pending requests.
type batchPlan struct {
	size     int              // the number of requests
	modes    []contender.Mode // one for each node, in queue order
	cacheTTL time.Duration    // the shortest CacheTTL, if the batch has one node
}

func (b batchPlan) isMixed() bool { return len(b.modes) > 1 && b.modes[0] != b.modes[1] }

// planBatch returns the largest batch within limits, which must be positive.
func (p *pathState) planBatch(limits batchLimits) batchPlan {
	first := p.pending.First()
	plan := batchPlan{modes: []contender.Mode{first.Mode}, cacheTTL: first.CacheTTL}
	if first.requiresDedicatedNode() {
		plan.size = 1
		return plan
	}

	// With fewer nodes than take every permit, a later znode could overtake the last waiters.
	fullNodeCount := max((first.Mode.Permits()+first.Mode.Weight()-1)/first.Mode.Weight(), 1)
	if fullNodeCount > limits.nodeCount {
		limits.tokenCount = min(limits.tokenCount, limits.nodeCount)
	}
	canMix := first.Mode == contender.Exclusive && limits.nodeCount > 1
	hasReader := false
	followsReader := false
	for r := range p.pending.All() {
		isMixedReader := canMix && r.Mode == contender.Shared && !r.IsTry // such a try is about to fail
		if needsToken(r.Mode, followsReader) {
			limits.tokenCount--
		}
		if r.Mode != first.Mode && !isMixedReader || r.requiresDedicatedNode() || limits.tokenCount < 0 {
			break
		}
		plan.size++
		plan.cacheTTL = min(plan.cacheTTL, r.CacheTTL)
		hasReader = hasReader || isMixedReader
		followsReader = r.Mode == contender.Shared
	}
	if hasReader {
		return batchPlan{size: plan.size, modes: []contender.Mode{contender.Exclusive, contender.Shared}}
	}
	plan.modes = slices.Repeat(plan.modes, min(plan.size, fullNodeCount))
	return plan
}

package lockflow_test

import (
	"maps"
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow"
)

// This file checks the preemption of holders.

// checkPreemption checks a Preempted notification. Its rival may have been deleted since the listing.
func (env *testEnv) checkPreemption(req *request) {
	if !req.IsPreemptible || req.isPreempted {
		env.failf("%s was preempted twice, or is not preemptible", req.name)
	}
	req.isPreempted = true
	held := env.contenders[req.Dir+"/"+req.Node()]
	candidates := slices.Collect(maps.Values(env.contenders))
	for _, p := range env.peers {
		candidates = append(candidates, p.znode)
	}
	for _, n := range candidates {
		hasProof := n.Priority == 0 || n.Role == contender.RoleHolderless
		if n.parent == held.parent && n.Sequence > held.Sequence && n.Priority > req.Priority && hasProof {
			return
		}
	}
	env.failf("%s was preempted, but no candidate of a priority above %d has waited behind it", req.name, req.Priority)
}

// checkHoldersArePreempted fails if a preemptible holder keeps a request of higher priority
// waiting on a healthy network, and is not notified.
func (env *testEnv) checkHoldersArePreempted() {
	findUnnotified := func() (holder, waiter *request) {
		for _, holder := range env.requests {
			if holder.state != lockflow.Granted || holder.outer != nil || holder.Mode != contender.Exclusive || !holder.IsPreemptible || holder.isPreempted {
				continue
			}
			if uint32(holder.node.parent.sequence) >= lockflow.MaxSequence { // no announcement can be created
				continue
			}
			index := slices.IndexFunc(env.requests, func(waiter *request) bool {
				return waiter.HasBatch() && waiter.Dir == holder.Dir && waiter.Priority > holder.Priority && waiter.client.machine.HasDefaultLimits()
			})
			if index >= 0 {
				return holder, env.requests[index]
			}
		}
		return nil, nil
	}
	holder, waiter := findUnnotified()
	if holder == nil || env.mayDropEvents || env.hasMixedSpecs {
		return
	}
	env.runHealthyFor(3 * sessionTimeout)
	if laterHolder, laterWaiter := findUnnotified(); laterHolder == holder && laterWaiter == waiter {
		env.failf("%s was not preempted by %s", holder.name, waiter.name)
	}
}

//go:build unix

package main

import (
	"fmt"
	"slices"
)

// A sharingKind is a way in which a grant shares a znode, a transaction or a semaphore with others.
// Its value completes the phrase "a grant was made".
type sharingKind string

const (
	sharingWriterBatch   sharingKind = "to a writer on the znode of the writer before it"
	sharingMixedBatch    sharingKind = "to a writer on the znode of an earlier writer, with readers between them"
	sharingPermitBatch   sharingKind = "of one permit on the znode of an earlier grant"
	sharingWeightedBatch sharingKind = "of several permits on the znode of an earlier grant"
	sharingTransaction   sharingKind = "of permits on a znode that was created in one transaction with another"
	sharingWeights       sharingKind = "beside a holder with another weight"
	sharingPermitCounts  sharingKind = "beside a holder with another permit count"
	sharingLastToken     sharingKind = "with the last token of a znode"
	sharingReserve       sharingKind = "on the reserve of a cached znode"
)

var sharingKinds = []sharingKind{
	sharingWriterBatch, sharingMixedBatch, sharingPermitBatch, sharingWeightedBatch, sharingTransaction,
	sharingWeights, sharingPermitCounts, sharingLastToken, sharingReserve,
}

const (
	// tokensPerZxid is how many tokens the znodes of one transaction have.
	tokensPerZxid = 1024
	// recentGrantCount exceeds the workers of one client on one path, and so the size of a batch.
	recentGrantCount = 16
)

func isLastToken(token int64) bool { return token%tokensPerZxid == tokensPerZxid-1 }

// A sharingCounter counts the grants of one path by sharingKind. The zero value is ready to use.
type sharingCounter struct {
	recentGrants []hold // the latest first
	counts       map[sharingKind]int
}

// recordGrant counts next, which was granted beside holders. Calls must be in the order of the grants.
func (c *sharingCounter) recordGrant(next hold, holders []hold) {
	if c.counts == nil {
		c.counts = make(map[sharingKind]int)
	}
	for _, kind := range sharingKinds {
		if c.isOfKind(kind, next, holders) {
			c.counts[kind]++
		}
	}
	c.recentGrants = slices.Insert(c.recentGrants[:min(len(c.recentGrants), recentGrantCount-1)], 0, next)
}

func (c *sharingCounter) isOfKind(kind sharingKind, next hold, holders []hold) bool {
	sameNodeIndex := slices.IndexFunc(c.recentGrants, func(h hold) bool { return h.node == next.node })
	switch kind {
	case sharingWriterBatch: // a worker that follows itself has used a cached znode
		return next.mode == modeExclusive && sameNodeIndex == 0 && c.recentGrants[0].worker != next.worker
	case sharingMixedBatch:
		return next.mode == modeExclusive && sameNodeIndex > 0 && c.recentGrants[0].mode == modeShared
	case sharingPermitBatch:
		return next.weight == 1 && sameNodeIndex >= 0
	case sharingWeightedBatch:
		return next.weight > 1 && sameNodeIndex >= 0
	case sharingTransaction:
		return next.mode == modePermit && slices.ContainsFunc(c.recentGrants, func(h hold) bool {
			return h.node != next.node && h.token/tokensPerZxid == next.token/tokensPerZxid
		})
	case sharingWeights:
		return slices.ContainsFunc(holders, func(h hold) bool { return h.weight != next.weight })
	case sharingPermitCounts:
		return slices.ContainsFunc(holders, func(h hold) bool { return h.permitCount != next.permitCount })
	case sharingLastToken:
		return isLastToken(next.token)
	case sharingReserve:
		return next.isOnReserve
	}
	return false
}

// checkSharingCoverage returns an error unless counts has a grant of each of requiredKinds.
func checkSharingCoverage(counts map[sharingKind]int, requiredKinds []sharingKind) error {
	for _, kind := range requiredKinds {
		if counts[kind] == 0 {
			return fmt.Errorf("no grant was made %s", kind)
		}
	}
	return nil
}

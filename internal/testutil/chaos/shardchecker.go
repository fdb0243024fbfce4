//go:build unix

package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"
)

// A shardTerm is one call of a member's work, from the first to the last time that Check passed.
type shardTerm struct {
	client     int
	token      int64
	start, end timestamp
	isRunning  bool
}

func (t *shardTerm) String() string {
	return fmt.Sprintf("client %d (token %d, from %v to %v)", t.client, t.token, time.Duration(t.start), time.Duration(t.end))
}

func (t *shardTerm) precedes(next *shardTerm) bool {
	return t.end <= next.start && t.token < next.token
}

// The keys of shardChecker.counts.
const (
	countLists     = "lists"
	countTerms     = "terms"
	countMoves     = "moves"
	countLostTerms = "losses"
)

// A shardChecker holds the terms of each shard. It keeps them all, since a paused client reports
// late. It is safe for concurrent use.
type shardChecker struct {
	mu         sync.Mutex
	list       []string
	capacities map[int]int             // by live client
	terms      map[string][]*shardTerm // by shard
	counts     eventCounts
}

func newShardChecker() *shardChecker {
	return &shardChecker{capacities: make(map[int]int), terms: make(map[string][]*shardTerm), counts: make(eventCounts)}
}

func (c *shardChecker) setList(shards []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.list = shards
	c.counts[countLists]++
}

func (c *shardChecker) addMember(client, capacity int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.capacities[client] = capacity
}

// removeMember is called after the last event of client.
func (c *shardChecker) removeMember(client int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.capacities, client)
	for _, terms := range c.terms {
		for _, term := range terms {
			term.isRunning = term.isRunning && term.client != client
		}
	}
}

// recordEvent returns an error if the term of event overlaps another, or their tokens are out of order.
func (c *shardChecker) recordEvent(client int, event ShardEvent) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	terms := c.terms[event.Shard]
	index := slices.IndexFunc(terms, func(t *shardTerm) bool { return t.isRunning && t.client == client && t.token == event.Token })
	if event.Outcome == outcomeLost {
		c.counts[countLostTerms]++
		if index >= 0 {
			terms[index].isRunning = false
		}
		return nil
	}
	var term *shardTerm
	if index >= 0 {
		term = terms[index]
	} else {
		term = c.addTerm(client, event)
	}
	term.end = event.Time
	term.isRunning = event.Outcome == outcomeValid
	for _, other := range terms {
		if other != term && !other.precedes(term) && !term.precedes(other) {
			return fmt.Errorf("%s has two owners, or tokens out of order: %v and %v", event.Shard, other, term)
		}
	}
	return nil
}

func (c *shardChecker) addTerm(client int, event ShardEvent) *shardTerm {
	terms := c.terms[event.Shard]
	if len(terms) > 0 && terms[len(terms)-1].client != client {
		c.counts[countMoves]++
	}
	c.counts[countTerms]++
	term := &shardTerm{client: client, token: event.Token, start: event.Time}
	c.terms[event.Shard] = append(terms, term)
	return term
}

// checkSettledSince returns an error unless each shard of the list has a running work whose hold
// was valid since t, no other work runs, and each load is within one shard of its member's share.
func (c *shardChecker) checkSettledSince(t timestamp) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, shard := range c.list {
		if !slices.ContainsFunc(c.terms[shard], func(term *shardTerm) bool { return term.isRunning && term.end >= t }) {
			return fmt.Errorf("%s has no owner", shard)
		}
	}
	loads := make(map[int]int)
	for shard, terms := range c.terms {
		for i, term := range terms {
			if !term.isRunning {
				continue
			}
			if !slices.Contains(c.list, shard) {
				return fmt.Errorf("%s was removed, and is still run by %v", shard, term)
			}
			if slices.ContainsFunc(terms[:i], func(other *shardTerm) bool { return other.isRunning }) {
				return fmt.Errorf("%s is run by %v and an earlier owner", shard, term)
			}
			loads[term.client]++
		}
	}
	return c.checkBalance(loads)
}

// checkBalance takes the number of shards by client.
func (c *shardChecker) checkBalance(loads map[int]int) error {
	totalCapacity := 0
	for _, capacity := range c.capacities {
		totalCapacity += capacity
	}
	for client, capacity := range c.capacities {
		share := float64(len(c.list)*capacity) / float64(totalCapacity)
		if math.Abs(float64(loads[client])-share) > 1 {
			return fmt.Errorf("client %d has %d shards, expected %.1f to within one", client, loads[client], share)
		}
	}
	return nil
}

func (c *shardChecker) getCounts() eventCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.counts)
}

//go:build unix

package main

import (
	"fmt"
	"maps"
	"slices"
	"sync"
)

// The effects of faults that are observed on the servers, and counted beside the faults.
const (
	effectFullSync        = "SNAP sync"
	effectFuzzyRestart    = "restart from fuzzy snapshot"
	effectMixedVersions   = "server fault with mixed versions"
	effectUpgradeComplete = "complete upgrade"
)

// A faultCounter counts faults and their effects by name. It is safe for concurrent use, and the
// zero value is ready to use.
type faultCounter struct {
	mu     sync.Mutex
	counts eventCounts
}

func (c *faultCounter) record(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = make(eventCounts)
	}
	c.counts[name]++
}

func (c *faultCounter) getCounts() eventCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.counts)
}

func (c *faultCounter) countAll() (total int) {
	for _, count := range c.getCounts() {
		total += count
	}
	return total
}

// checkCoverage returns an error unless each of requiredNames has been recorded.
func (c *faultCounter) checkCoverage(requiredNames []string) error {
	counts := c.getCounts()
	missing := slices.DeleteFunc(slices.Clone(requiredNames), func(name string) bool { return counts[name] > 0 })
	if len(missing) > 0 {
		return fmt.Errorf("the required faults %q have not occurred", missing)
	}
	return nil
}

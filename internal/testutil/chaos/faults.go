//go:build unix

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// A fault chooses a target and affects it until heal is called.
type fault struct {
	name   string
	inject func(c *cluster, rng *rand.Rand) (heal func() error, err error)
}

// A faultGroup is a set of faults that are injected one at a time. Groups run concurrently, so that
// their faults often coincide.
type faultGroup struct {
	faults   []fault
	maxPause time.Duration // the longest pause between two faults
}

// newFaultGroups returns a group of each list. Server faults are less frequent: while the servers
// are down, no lock can pass to a second holder.
func newFaultGroups(serverFaults, clientFaults []fault) []faultGroup {
	return []faultGroup{{serverFaults, 4 * sessionTimeout}, {clientFaults, sessionTimeout}}
}

var (
	killClientFault     = fault{"kill client", killClient}
	blockRequestsFault  = fault{"block requests", newNetworkFault(isAnyClient, func(p *proxy.Proxy) { p.BlockDirection(proxy.Requests) })}
	blackholeSlowClient = fault{"blackhole client with slow clock", newNetworkFault((*clientSlot).hasSlowClock, (*proxy.Proxy).Blackhole)}

	clientFaults = []fault{
		killClientFault,
		{"pause client", pauseClient},
		{"blackhole client connections", newNetworkFault(isAnyClient, (*proxy.Proxy).Blackhole)},
		blackholeSlowClient,
		{"reset client connections", newNetworkFault(isAnyClient, (*proxy.Proxy).RefuseAndReset)},
		blockRequestsFault,
		{"block replies", newNetworkFault(isAnyClient, func(p *proxy.Proxy) { p.BlockDirection(proxy.Replies) })},
		{"blackhole open connection", newNetworkFault(isAnyClient, func(p *proxy.Proxy) {
			if p.OpenCount() > 0 {
				p.Blackhole()
			}
		})},
	}
)

// injectFaults injects the faults of group one at a time until ctx ends, and heals each. It
// iterates over the whole group, in a new order each time.
func (c *cluster) injectFaults(ctx context.Context, group faultGroup, rng *rand.Rand) error {
	for len(group.faults) > 0 {
		for _, i := range rng.Perm(len(group.faults)) {
			hasElapsed := sleepFor(ctx, randomDuration(rng, group.maxPause))
			if !hasElapsed {
				return nil
			}
			heal, err := group.faults[i].inject(c, rng)
			if err == nil {
				// Some outages end within the lease, some near its end, and some after the expiry.
				sleepFor(ctx, randomDuration(rng, sessionTimeout)+time.Duration(rng.IntN(3))*sessionTimeout)
				err = heal()
			}
			if err != nil {
				return fmt.Errorf("%s: %w", group.faults[i].name, err)
			}
			c.faults.record(group.faults[i].name)
		}
	}
	return nil
}

// sleepFor reports whether d elapsed before ctx ended.
func sleepFor(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func isAnyClient(*clientSlot) bool { return true }

// chooseClient returns a random client for which isEligible holds, preferring one with a slow
// exclusive hold.
func (c *cluster) chooseClient(rng *rand.Rand, isEligible func(*clientSlot) bool) *clientSlot {
	order := slices.DeleteFunc(rng.Perm(len(c.slots)), func(i int) bool { return !isEligible(c.slots[i]) })
	writers := c.checker.listSlowWriters()
	for _, i := range order {
		if slices.Contains(writers, c.slots[i].process.service.clientID) {
			return c.slots[i]
		}
	}
	return c.slots[order[0]]
}

func killClient(c *cluster, rng *rand.Rand) (func() error, error) {
	s := c.chooseClient(rng, isAnyClient)
	s.process.kill()
	return func() error { return c.startClient(s) }, nil
}

func pauseClient(c *cluster, rng *rand.Rand) (func() error, error) {
	p := c.chooseClient(rng, isAnyClient).process
	return p.Resume, p.Pause()
}

// newNetworkFault returns an injector that calls inject on each proxy of one client.
func newNetworkFault(isEligible func(*clientSlot) bool, inject func(*proxy.Proxy)) func(*cluster, *rand.Rand) (func() error, error) {
	return func(c *cluster, rng *rand.Rand) (func() error, error) {
		proxies := c.chooseClient(rng, isEligible).proxies
		for _, p := range proxies {
			inject(p)
		}
		return func() error {
			for _, p := range proxies {
				p.ClearFaults()
			}
			return nil
		}, nil
	}
}

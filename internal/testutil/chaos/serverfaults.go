//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

var (
	killFollowerFault = fault{"kill follower", newServerFault(chooseFollower, killServer)}

	serverFaults = []fault{
		{"kill leader", newServerFault(chooseLeader, killServer)},
		killFollowerFault,
		{"kill follower beyond commit log", newServerFault(chooseFollower, killBeyondCommitLog)},
		{"kill ensemble", newServerFault(chooseAllServers, killServer)},
		{"pause leader", newServerFault(chooseLeader, pauseServer)},
		{"pause follower", newServerFault(chooseFollower, pauseServer)},
		{"partition leader", newServerFault(chooseLeader, newPartition((*zkserver.Ensemble).Partition))},
		{"partition follower", newServerFault(chooseFollower, newPartition((*zkserver.Ensemble).Partition))},
		{"block traffic from leader", newServerFault(chooseLeader, newPartition((*zkserver.Ensemble).PartitionOutbound))},
		{"block traffic to leader", newServerFault(chooseLeader, newPartition((*zkserver.Ensemble).PartitionInbound))},
		{"block traffic from follower", newServerFault(chooseFollower, newPartition((*zkserver.Ensemble).PartitionOutbound))},
		{"block traffic to follower", newServerFault(chooseFollower, newPartition((*zkserver.Ensemble).PartitionInbound))},
	}
)

type (
	serverList = []*zkserver.Server
	// A serverInjector affects one server until heal is called.
	serverInjector func(*cluster, *zkserver.Server) (heal func() error, err error)
)

func chooseLeader(leader *zkserver.Server, _ serverList) serverList   { return serverList{leader} }
func chooseFollower(_ *zkserver.Server, others serverList) serverList { return others[:1] }
func chooseAllServers(leader *zkserver.Server, others serverList) serverList {
	return append(others, leader)
}

// newServerFault returns an injector that waits for a leader, and then calls inject on the servers
// that choose returns. Its heal verifies their listings once every server serves again.
func newServerFault(choose func(leader *zkserver.Server, others serverList) serverList, inject serverInjector) func(*cluster, *rand.Rand) (func() error, error) {
	return func(c *cluster, rng *rand.Rand) (_ func() error, err error) {
		c.serverFaultMu.Lock()
		defer func() {
			if err != nil {
				c.serverFaultMu.Unlock()
			}
		}()
		leader, others, err := c.ensemble.WaitForLeader()
		if err != nil {
			return nil, err
		}
		if len(c.fetchVersions()) > 1 {
			c.faults.record(effectMixedVersions)
		}
		rng.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
		targets := choose(leader, others)
		var heals []func() error
		for _, target := range targets {
			heal, err := inject(c, target)
			if err != nil {
				return nil, err
			}
			heals = append(heals, heal)
		}
		return func() error {
			defer c.serverFaultMu.Unlock()
			for _, heal := range heals {
				if err := heal(); err != nil {
					return err
				}
			}
			if err := c.ensemble.WaitUntilServing(); err != nil {
				return err
			}
			return verifyListings(targets)
		}, nil
	}
}

func killServer(c *cluster, s *zkserver.Server) (func() error, error) {
	s.Kill()
	isFuzzy, err := isLastSnapshotFuzzy(s.DataDir())
	if isFuzzy {
		c.faults.record(effectFuzzyRestart)
	}
	return s.Launch, err
}

// killBeyondCommitLog restarts s only when it lags by more transactions than the leader can replay,
// so that it needs the leader's whole tree.
func killBeyondCommitLog(c *cluster, s *zkserver.Server) (func() error, error) {
	s.Kill()
	killZxid, err := c.fetchLeaderZxid()
	return func() error {
		// After an election the difference is large anyway, and the sync may be of another kind.
		for zxid, deadline := killZxid, time.Now().Add(waitTimeout); zxid-killZxid <= commitLogCount && time.Now().Before(deadline); {
			time.Sleep(100 * time.Millisecond)
			zxid, err = c.fetchLeaderZxid()
			if err != nil {
				return err
			}
		}
		if err := s.Restart(); err != nil {
			return err
		}
		if hasLoggedFullSync(s) {
			c.faults.record(effectFullSync)
		}
		return nil
	}, err
}

func (c *cluster) fetchLeaderZxid() (zxid int64, err error) {
	err = waitUntil(context.Background(), "while reading the leader's zxid", func() error {
		leader, _, err := c.ensemble.WaitForLeader()
		if err == nil {
			zxid, err = leader.FetchZxid()
		}
		return err
	})
	return zxid, err
}

func pauseServer(_ *cluster, s *zkserver.Server) (func() error, error) {
	return s.Resume, s.Pause()
}

func newPartition(partition func(*zkserver.Ensemble, *zkserver.Server) (heal func(), err error)) serverInjector {
	return func(c *cluster, s *zkserver.Server) (func() error, error) {
		heal, err := partition(c.ensemble, s)
		return func() error {
			heal()
			return nil
		}, err
	}
}

// upgradeServers restarts one server after another on c.upgradeHome, at equal intervals within
// duration. The other faults continue in between.
func (c *cluster) upgradeServers(ctx context.Context, duration time.Duration) error {
	interval := duration / time.Duration(len(c.ensemble.Servers)+1)
	for _, s := range c.ensemble.Servers {
		hasElapsed := sleepFor(ctx, max(interval, minUpgradeInterval))
		if !hasElapsed {
			return nil
		}
		if err := c.upgradeServer(s); err != nil {
			return fmt.Errorf("upgrade of %s: %w", s.Addr(), err)
		}
	}
	c.faults.record(effectUpgradeComplete)
	return nil
}

// minUpgradeInterval exceeds the pause between two server faults, so that one occurs between two upgrades.
const minUpgradeInterval = 5 * sessionTimeout

func (c *cluster) upgradeServer(s *zkserver.Server) error {
	c.serverFaultMu.Lock()
	defer c.serverFaultMu.Unlock()
	if err := errors.Join(s.Upgrade(c.upgradeHome), c.ensemble.WaitUntilServing()); err != nil {
		return err
	}
	c.faults.record("upgrade server to " + s.FetchVersion())
	return verifyListings(serverList{s})
}

// fetchVersions returns the distinct releases of the servers that serve.
func (c *cluster) fetchVersions() (versions []string) {
	for _, s := range c.ensemble.Servers {
		if version := s.FetchVersion(); version != "" && !slices.Contains(versions, version) {
			versions = append(versions, version)
		}
	}
	return versions
}

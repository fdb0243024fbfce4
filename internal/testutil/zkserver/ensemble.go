package zkserver

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// An Ensemble is a set of servers that replicate one tree.
type Ensemble struct {
	Servers   []*Server // the voters
	Observers []*Observer
	// ObserverMaster is the follower through which the observers reach the leader. They are configured with
	// no other, so they stop serving if it stops following.
	ObserverMaster *Server
	peerProxies    []peerProxy
}

// A peerProxy carries the replication traffic of from while it is a follower of to.
type peerProxy struct {
	from, to *Server
	proxy    *proxy.Proxy
}

// A follower can end an election before its leader listens. It retries a refused connection, but after a
// reset it starts another election, while the leader waits for it until initLimit.
var withLeaderDialRetries = proxy.WithDialRetries(2 * time.Second)

// NewEnsemble starts the servers and waits until all serve. The caller must Close it.
func NewEnsemble(opts ...Option) (*Ensemble, error) {
	e := &Ensemble{}
	if err := e.start(newOptions(opts)); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *Ensemble) start(o options) error {
	for i := range o.voterCount {
		s, err := prepareServer(i+1, o)
		if err != nil {
			return err
		}
		e.Servers = append(e.Servers, s)
	}
	if err := e.prepareObservers(o); err != nil {
		return err
	}
	for _, s := range e.listMembers() {
		if err := e.configurePeerAddress(s, o.hasPeerProxies); err != nil {
			return err
		}
	}
	for _, s := range e.Servers {
		if err := s.Launch(); err != nil {
			return err
		}
	}
	if err := e.WaitUntilServing(); err != nil {
		return err
	}
	return e.startObservers()
}

// listMembers returns the voters and the observers.
func (e *Ensemble) listMembers() []*Server {
	members := slices.Clone(e.Servers)
	for _, o := range e.Observers {
		members = append(members, o.Server)
	}
	return members
}

// configurePeerAddress adds the address of to to every member's configuration. If hasPeerProxies,
// each other voter gets a dedicated proxy instead of to's quorum port.
func (e *Ensemble) configurePeerAddress(to *Server, hasPeerProxies bool) error {
	quorumPort, err := to.reservePort()
	if err != nil {
		return err
	}
	electionPort, err := to.reservePort()
	if err != nil {
		return err
	}
	isVoter := func(s *Server) bool { return slices.Contains(e.Servers, s) }
	role := "participant"
	if !isVoter(to) {
		role = "observer"
	}
	for _, from := range e.listMembers() {
		addr := quorumPort.Addr()
		if hasPeerProxies && from != to && isVoter(from) && isVoter(to) {
			p, err := proxy.New(addr, withLeaderDialRetries)
			if err != nil {
				return err
			}
			e.peerProxies = append(e.peerProxies, peerProxy{from, to, p})
			addr = p.Addr()
		}
		from.config = append(from.config, fmt.Sprintf("server.%d=%s:%d:%s", to.id, addr, electionPort.Number, role))
	}
	return nil
}

// Addr returns the voters as a connection string.
func (e *Ensemble) Addr() string { return strings.Join(e.Addrs(), ",") }

// Addrs returns each voter's host and port.
func (e *Ensemble) Addrs() []string {
	addrs := make([]string, len(e.Servers))
	for i, s := range e.Servers {
		addrs[i] = s.Addr()
	}
	return addrs
}

// WaitUntilServing waits until each voter has reported that it is serving.
func (e *Ensemble) WaitUntilServing() error {
	for _, s := range e.Servers {
		if err := s.WaitUntilServing(); err != nil {
			return err
		}
	}
	return nil
}

// WaitForLeader waits until there is a leader. It returns the leader and the other voters, regardless of
// their state.
func (e *Ensemble) WaitForLeader() (leader *Server, others []*Server, err error) {
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); time.Sleep(25 * time.Millisecond) {
		for i, s := range e.Servers {
			if s.FetchMode() == "leader" {
				return s, slices.Delete(slices.Clone(e.Servers), i, i+1), nil
			}
		}
	}
	return nil, nil, fmt.Errorf("no leader among %s after %v", e.Addr(), startTimeout)
}

// Partition blocks replication between s and its peers until heal is called. Clients can still reach s,
// and a follower keeps responding to them for five ticks. Election traffic is not blocked, so a
// partitioned leader may be reelected and stall the ensemble.
func (e *Ensemble) Partition(s *Server) (heal func(), err error) {
	return e.blockReplication(func(sender, receiver *Server) bool { return sender == s || receiver == s })
}

// PartitionOutbound is Partition for only the data that s sends.
func (e *Ensemble) PartitionOutbound(s *Server) (heal func(), err error) {
	return e.blockReplication(func(sender, _ *Server) bool { return sender == s })
}

// PartitionInbound is Partition for only the data that is sent to s.
func (e *Ensemble) PartitionInbound(s *Server) (heal func(), err error) {
	return e.blockReplication(func(_, receiver *Server) bool { return receiver == s })
}

func (e *Ensemble) blockReplication(shouldBlock func(sender, receiver *Server) bool) (heal func(), err error) {
	if len(e.peerProxies) == 0 {
		return nil, errors.New("partitioning a server requires WithPeerProxies")
	}
	var blocked []*proxy.Proxy
	for _, l := range e.peerProxies {
		if shouldBlock(l.from, l.to) {
			l.proxy.BlockDirection(proxy.Requests)
			blocked = append(blocked, l.proxy)
		}
		if shouldBlock(l.to, l.from) {
			l.proxy.BlockDirection(proxy.Replies)
			blocked = append(blocked, l.proxy)
		}
	}
	return func() {
		for _, p := range blocked {
			p.ClearFaults()
		}
	}, nil
}

// Close closes all servers.
func (e *Ensemble) Close() {
	for _, s := range e.listMembers() {
		s.Close()
	}
	for _, o := range e.Observers {
		if o.MasterProxy != nil {
			o.MasterProxy.Close()
		}
	}
	for _, l := range e.peerProxies {
		l.proxy.Close()
	}
}

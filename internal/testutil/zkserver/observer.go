package zkserver

import (
	"net"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
)

// An Observer is a non-voting server that follows [Ensemble.ObserverMaster].
type Observer struct {
	*Server
	// MasterProxy carries the traffic with the observer master. The observer's writes are in the direction
	// proxy.Requests.
	MasterProxy *proxy.Proxy
}

// prepareObservers adds the observers, and configures every voter as a possible observer master.
func (e *Ensemble) prepareObservers(o options) error {
	if o.observerCount == 0 {
		return nil
	}
	for i := range o.observerCount {
		s, err := prepareServer(o.voterCount+i+1, o)
		if err != nil {
			return err
		}
		s.config = append(s.config, "peerType=observer")
		e.Observers = append(e.Observers, &Observer{Server: s})
	}
	for _, s := range e.Servers {
		var err error
		s.observerMasterAddr, err = s.configurePort("observerMasterPort")
		if err != nil {
			return err
		}
	}
	return nil
}

// startObservers chooses the observer master and starts the observers. An observer connects to its
// own observerMasterPort setting on the voters' host, so that is set to its proxy's port.
func (e *Ensemble) startObservers() error {
	if len(e.Observers) == 0 {
		return nil
	}
	_, followers, err := e.WaitForLeader()
	if err != nil {
		return err
	}
	e.ObserverMaster = followers[0]
	for _, o := range e.Observers {
		o.MasterProxy, err = proxy.New(e.ObserverMaster.observerMasterAddr)
		if err != nil {
			return err
		}
		_, port, _ := net.SplitHostPort(o.MasterProxy.Addr()) // a listener's address is well formed
		o.config = append(o.config, "observerMasterPort="+port)
		if err := o.Launch(); err != nil {
			return err
		}
	}
	for _, o := range e.Observers {
		if err := o.WaitUntilServing(); err != nil {
			return err
		}
	}
	return nil
}

// Package deadlock finds cycles of nested acquisitions, within a client and between clients, and
// fails one waiter of each.
//
// A detector works in rounds, and only while a nested wait has lasted the timeout. In each it
// samples its client, publishes a report for each contended lock that such a waiter holds, follows
// the waits through the reports of other clients, and looks for a deadlock. Every client in one
// selects the same victim, whose client fails it once the deadlock is confirmed.
//
// No grant depends on this package: it can only withdraw a waiter.
package deadlock

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/stream"
)

const (
	// Rounds are a timeout apart, within these bounds.
	minRoundInterval = 100 * time.Millisecond
	maxRoundInterval = time.Second

	// While a deadlock awaits confirmation, the interval starts at this and grows by it.
	confirmationInterval = 10 * time.Millisecond

	// A large round is followed by a pause for each request or name, and for each entry of the
	// snapshot. That bounds the load on the ensemble and on the client.
	pausePerRead  = 2 * time.Millisecond
	pausePerEntry = 20 * time.Microsecond

	// roundTimeout is how long the requests of a round may take. The round then finds only the
	// deadlocks within the client.
	roundTimeout = time.Minute
)

// Config describes the client that a detector serves.
type Config struct {
	Engine   *engine.Engine
	Stream   *stream.Client
	Identity string
	Chroot   string
	Timeout  time.Duration // how long a wait must have lasted
}

type detector struct {
	Config
	exchange      exchange
	suspicions    map[string]*suspicion // by signature
	dirsToRewrite map[string]bool       // the reports whose rewrites confirm a suspicion
	votes         map[uint64]string     // see newSample
	hasWarned     bool
}

// Start runs a detector until cfg.Engine stops.
func Start(cfg Config) {
	d := &detector{Config: cfg}
	d.exchange = exchange{stream: cfg.Stream, clientID: cfg.Engine.GetClientID(), published: map[string][]byte{}}
	cfg.Engine.Spawn(d.run)
}

func (d *detector) run() {
	for delay := d.Timeout; ; {
		select {
		case <-d.Engine.Stopped():
			return
		case <-time.After(max(delay, confirmationInterval)):
		}
		age := d.Engine.GetOldestNestedWaitAge()
		if age < d.Timeout && len(d.exchange.published) == 0 {
			delay = d.Timeout - age
		} else {
			delay = d.runRound()
		}
	}
}

// runRound returns the delay until the next round.
func (d *detector) runRound() (delay time.Duration) {
	d.exchange.cost = 0
	s := d.takeSample()
	v := d.exchangeReports(s)
	if d.exchange.cost > 0 { // waits may have ended during the requests
		s = d.takeSample()
	}
	v.setReports(d.exchange.clientID, s.reports)
	d.resolveDeadlocks(s, v)

	delay = min(max(d.Timeout, minRoundInterval), maxRoundInterval)
	for _, suspicion := range d.suspicions {
		delay = min(delay, time.Duration(suspicion.roundCount)*confirmationInterval)
	}
	return max(delay, time.Duration(d.exchange.cost)*pausePerRead, time.Duration(s.entryCount)*pausePerEntry)
}

func (d *detector) takeSample() sample {
	return newSample(d.Engine.TakeSnapshot(), d.Identity, time.Now().Add(-d.Timeout), d.votes)
}

// exchangeReports publishes s, and returns the reports that it depends on, if they can be read.
func (d *detector) exchangeReports(s sample) *view {
	if !d.Engine.GetSession().IsConnected {
		return newView()
	}
	var sharedReports map[string]*report
	if s.mayHaveOtherClient {
		sharedReports = s.reports
	}
	ctx, cancel := context.WithTimeout(context.Background(), roundTimeout)
	defer cancel()
	err := d.exchange.publish(ctx, sharedReports, d.dirsToRewrite)
	if errors.Is(err, stream.ErrPermission) && !d.hasWarned {
		d.hasWarned = true
		d.Engine.Log(slog.LevelWarn, "rxlock: deadlock detection between clients needs the permission to create a znode beside the lock", slog.Any("error", err))
	}
	if !s.mayHaveOtherClient {
		return newView()
	}
	v := newView()
	v.setReports(d.exchange.clientID, s.reports)
	if err := d.exchange.extendView(ctx, v); err != nil {
		return newView()
	}
	return v
}

// resolveDeadlocks updates the suspicions, and fails each confirmed victim that is in s.
func (d *detector) resolveDeadlocks(s sample, v *view) {
	isLocal := func(c *call) bool { return c.key.clientID == d.exchange.clientID }
	previous := d.suspicions
	d.suspicions = map[string]*suspicion{}
	d.dirsToRewrite = map[string]bool{}
	d.votes = map[uint64]string{}
	for _, found := range newGraph(v.reports, v.listings).findDeadlocks() {
		if !slices.ContainsFunc(found.calls, isLocal) {
			continue
		}
		d.supportConfirmation(found)
		signature := found.formatSignature()
		d.suspicions[signature] = cmp.Or(previous[signature], new(suspicion))
		isConfirmed := d.suspicions[signature].observe(found, v.stats)
		if isConfirmed && isLocal(found.victim) {
			d.failWaiters(s.waiters[found.victim.key.id], found.newError(d.Chroot))
		}
	}
}

// supportConfirmation has the next round rewrite the client's reports of found, with its vote.
func (d *detector) supportConfirmation(found deadlock) {
	for _, c := range found.calls {
		if c.key.clientID == d.exchange.clientID {
			d.votes[c.key.id] = found.victim.key.String()
		}
	}
	for _, key := range found.listReports() {
		if key.clientID == d.exchange.clientID {
			d.dirsToRewrite[key.dir] = true
		}
	}
}

func (d *detector) failWaiters(waiters []engine.Waiter, err error) {
	d.Engine.Log(slog.LevelError, "rxlock: deadlock", slog.Any("error", err))
	for _, waiter := range waiters {
		waiter.Withdraw(err)
	}
}

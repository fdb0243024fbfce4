package engine

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/rxlock/rxlock/lockflow"
)

const (
	maxClassCount = 64
	overflowClass = "other" // counts the classes beyond maxClassCount
)

// Stats is a consistent copy of an engine's counters. Reentrant acquisitions are not counted.
type Stats struct {
	Session          *Session
	CreatedNodeCount int64
	LossCount        int64
	Classes          map[string]ClassCounters // by Spec.Class; it always has the empty name
	Total            ClassCounters            // the sum of Classes
}

// ClassCounters count the acquisitions of one class.
type ClassCounters struct {
	Outcomes                     Outcomes
	WaitDurations, HoldDurations Histogram
	HolderCount, WaiterCount     int
	OldestHoldAge, OldestWaitAge time.Duration // they omit classState.leaders and candidates
}

// Outcomes counts waits by their results. It converts to the public type of the same name.
type Outcomes struct{ Granted, Busy, TimedOut, Canceled, Failed int64 }

// GetStats returns the counters as of the current time.
func (e *Engine) GetStats() Stats {
	s := e.state.Lock()
	defer e.state.Unlock()
	s.advanceTime()
	stats := Stats{
		Session:          e.GetSession(),
		CreatedNodeCount: s.machine.NodesCreated(),
		LossCount:        s.counters.lossCount,
		Classes:          map[string]ClassCounters{},
	}
	now := time.Now()
	for name, class := range s.counters.classes {
		counters := class.getCounters(now)
		stats.Classes[name] = counters
		stats.Total.merge(&counters)
	}
	return stats
}

// updateCounters applies a notification for a to the counters and the registry.
func (s *lockedState) updateCounters(a *acquisition, n *lockflow.Notification) {
	if a.id == 0 { // the first notification: Queued, or Granted if a reenters without a wait
		s.lastAcquisitionID++
		a.id = s.lastAcquisitionID
		s.registry.add(a, s.selectClass(a).selectWaiterList(a), n.Time)
	}
	if a.list == nil {
		return
	}
	class := a.list.class
	isReentrant := a.request.Outer != nil
	switch {
	case n.Kind == lockflow.Failed:
		class.outcomes.countFailure(n.Err)
		s.registry.remove(a)
	case n.Kind == lockflow.Granted:
		class.outcomes.Granted++
		class.waitDurations.addSample(n.Time.Sub(a.since))
		s.registry.remove(a)
		s.registry.add(a, class.selectHolderList(a), n.Time)
	case n.Kind == lockflow.Released, n.Kind == lockflow.Lost, n.Kind == lockflow.Unlocked && isReentrant:
		class.holdDurations.addSample(n.Time.Sub(a.since))
		s.registry.remove(a)
		if errors.Is(n.Err, lockflow.ErrLost) && !isReentrant {
			s.recordLoss(a, n.Err)
		}
	}
}

func (s *lockedState) selectClass(a *acquisition) *classState {
	if a.request.Outer != nil {
		return s.counters.reentrant
	}
	return s.getOrCreateClass(a.spec.Class)
}

// recordLoss counts and logs the loss of a.hold.
func (s *lockedState) recordLoss(a *acquisition, err error) {
	s.counters.lossCount++
	s.engine.Log(slog.LevelError, "rxlock: lock lost", slog.String("path", a.spec.Path), slog.Int64("token", a.hold.token),
		slog.Any("caller", a.callSite), slog.Any("error", err))
}

type counters struct {
	lossCount int64
	classes   map[string]*classState // by Spec.Class
	reentrant *classState            // of all reentrant acquisitions; Stats omits it
}

// A classState has the acquisitions of one class: those in progress, and the totals of the rest.
type classState struct {
	waiters, nestedWaiters, holders acquisitionList
	candidates, leaders             acquisitionList // of leader elections, which have no expected duration
	outcomes                        Outcomes
	waitDurations, holdDurations    Histogram
}

func (s *lockedState) newClass() *classState {
	class := new(classState)
	for _, l := range []*acquisitionList{&class.waiters, &class.nestedWaiters, &class.holders, &class.candidates, &class.leaders} {
		l.class = class
		l.hasHolds = l == &class.holders || l == &class.leaders
		s.registry.lists = append(s.registry.lists, l)
	}
	return class
}

func (c *classState) selectWaiterList(a *acquisition) *acquisitionList {
	switch {
	case a.mayBeNested(): // first, because a nested candidate can be part of a deadlock
		return &c.nestedWaiters
	case a.isElection():
		return &c.candidates
	}
	return &c.waiters
}

func (c *classState) selectHolderList(a *acquisition) *acquisitionList {
	if a.isElection() {
		return &c.leaders
	}
	return &c.holders
}

// isElection reports whether a is for a term of a leader. Only those can be preempted.
func (a *acquisition) isElection() bool { return a.preempted != nil }

func (s *lockedState) getOrCreateClass(name string) *classState {
	classes := s.counters.classes
	if class := classes[name]; class != nil {
		return class
	}
	if len(classes) > maxClassCount { // the empty name does not count
		name = overflowClass
	}
	if classes[name] == nil {
		classes[name] = s.newClass()
	}
	return classes[name]
}

func (c *classState) getCounters(now time.Time) ClassCounters {
	return ClassCounters{
		Outcomes:      c.outcomes,
		WaitDurations: c.waitDurations,
		HoldDurations: c.holdDurations,
		HolderCount:   c.holders.length + c.leaders.length,
		WaiterCount:   c.waiters.length + c.nestedWaiters.length + c.candidates.length,
		OldestHoldAge: c.holders.getOldestAge(now),
		OldestWaitAge: max(c.waiters.getOldestAge(now), c.nestedWaiters.getOldestAge(now)),
	}
}

func (c *ClassCounters) merge(other *ClassCounters) {
	c.Outcomes.merge(other.Outcomes)
	c.WaitDurations.merge(&other.WaitDurations)
	c.HoldDurations.merge(&other.HoldDurations)
	c.HolderCount += other.HolderCount
	c.WaiterCount += other.WaiterCount
	c.OldestHoldAge = max(c.OldestHoldAge, other.OldestHoldAge)
	c.OldestWaitAge = max(c.OldestWaitAge, other.OldestWaitAge)
}

func (o *Outcomes) merge(other Outcomes) {
	o.Granted += other.Granted
	o.Busy += other.Busy
	o.TimedOut += other.TimedOut
	o.Canceled += other.Canceled
	o.Failed += other.Failed
}

func (o *Outcomes) countFailure(err error) {
	switch {
	case errors.Is(err, context.Canceled): // first, because the context's cause can be any error
		o.Canceled++
	case errors.Is(err, lockflow.ErrBusy):
		o.Busy++
	case errors.Is(err, context.DeadlineExceeded):
		o.TimedOut++
	default:
		o.Failed++
	}
}

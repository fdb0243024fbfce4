package lockflow

import (
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
)

// This file notifies a preemptible holder that a candidate of higher priority waits behind it. No
// request overtakes another: the holder's caller may release it and queue again. The holder
// needs no request of its own for that, since it lists the children for foreign.go.

const (
	// announcementDelay is how long a request with a priority waits before it has an announcement;
	// see [contender.Priority]. A process that crashes sooner preempts no holder.
	announcementDelay = 3 * time.Second

	// preemptionDelay is how long a holder must have seen a preemptor. It exceeds the time for which a
	// listing is current, so the candidates in between also know that preemptor when they are granted.
	preemptionDelay = 2 * time.Second
)

// A preemptor is a znode that may outrank a request of this client.
type preemptor struct {
	contender.Node
	since time.Time // of the first listing that showed it
}

func (r *LockRequest) isAnnouncement() bool { return r.isPlaceholder && r.Priority != 0 }

// scheduleAnnouncement follows the arrival of r.
func (p *pathState) scheduleAnnouncement(r *LockRequest) {
	if r.Priority != 0 && !r.IsTry && !r.isPlaceholder {
		p.unannounced = append(p.unannounced, r)
	}
}

// enqueueAnnouncements adds a placeholder for each request that has waited for announcementDelay.
// The client keeps the order of its requests, so that stays behind the request, and never blocks it.
func (p *pathState) enqueueAnnouncements() {
	m := p.machine
	for len(p.unannounced) > 0 {
		r := p.unannounced[0]
		if due := r.since.Add(announcementDelay); r.IsWaiting() && m.now.Before(due) {
			p.wakeAt(due)
			return
		}
		p.unannounced[0] = nil
		p.unannounced = p.unannounced[1:]
		if r.IsWaiting() {
			r.linked = &LockRequest{LockSpec: r.LockSpec, isPlaceholder: true, linked: r}
			m.acquire(r.linked) // which accepts it, as it has accepted r
		}
	}
}

// updatePreemptors applies a new listing. Where no znode has a priority, there are no preemptors.
func (p *pathState) updatePreemptors(listing []serverqueue.Entry) {
	var lowestPriority contender.Priority
	for _, e := range listing {
		if e.Priority < lowestPriority && p.machine.names.Owns(e.Name) {
			lowestPriority = e.Priority
		}
	}
	previous := p.preemptors
	p.preemptors = nil
	for _, e := range listing {
		if !e.Outranks(lowestPriority) || e.Status > serverqueue.Recallable {
			continue
		}
		current := preemptor{Node: e.Node, since: p.machine.now}
		if index, isKnown := slices.BinarySearchFunc(previous, current, comparePreemptors); isKnown && previous[index].Name == e.Name {
			current.since = previous[index].since
		}
		p.preemptors = append(p.preemptors, current)
	}
	slices.SortFunc(p.preemptors, comparePreemptors)
}

func comparePreemptors(a, b preemptor) int { return contender.CompareSequence(a.Node, b.Node) }

// findPreemptor returns the oldest preemptor to which r should yield on the node n, or nil.
func (n *node) findPreemptor(r *LockRequest) *preemptor {
	if !r.IsPreemptible || r == n.preempted || n.Mode != contender.Exclusive {
		return nil
	}
	for i := range n.path.preemptors {
		if candidate := &n.path.preemptors[i]; candidate.Sequence > n.Sequence && candidate.Outranks(r.Priority) {
			return candidate
		}
	}
	return nil
}

// preemptBeforeGrant has no delay, since r has no work to interrupt.
func (n *node) preemptBeforeGrant(r *LockRequest) {
	if n.findPreemptor(r) != nil {
		n.preempt(r)
	}
}

// preemptHolder does so once the holder has had the same preemptor for preemptionDelay.
func (p *pathState) preemptHolder() {
	n := p.held.First()
	if n == nil || !p.cache.isWatchingChildren { // without that watch, the preemptor may have gone
		return
	}
	holder := n.requests.holders.First()
	oldest := n.findPreemptor(holder)
	if oldest == nil {
		return
	}
	if due := oldest.since.Add(preemptionDelay); p.machine.now.Before(due) {
		p.wakeAt(due)
		return
	}
	n.preempt(holder)
}

func (n *node) preempt(r *LockRequest) {
	n.preempted = r
	n.machine.notify(Preempted, r, nil)
}

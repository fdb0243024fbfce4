package lockflow

import (
	"errors"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/list"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
	"github.com/rxlock/rxlock/stream"
)

// This file fails a try with ErrBusy. That must mean that a holder or waiter is ahead, and
// never that the network is slow.

// recallTimeout is how long a try waits, on top of three round trips, for another client to
// delete its cached znode.
const recallTimeout = 200 * time.Millisecond

// A tryList is the tries of one mode that wait on a path, in order of arrival.
type tryList struct {
	mode     contender.Mode
	requests list.List[LockRequest]
}

func (p *pathState) addTry(r *LockRequest) {
	index := slices.IndexFunc(p.tries, func(tries *tryList) bool { return tries.mode == r.Mode })
	if index < 0 {
		index = len(p.tries)
		p.tries = append(p.tries, &tryList{mode: r.Mode})
	}
	r.inTries = new(list.Element[LockRequest])
	r.inTries.Init(r)
	p.tries[index].requests.PushBack(r.inTries)
}

// failBlockedTries fails the tries that have a holder or waiter ahead.
func (p *pathState) failBlockedTries() {
	if len(p.tries) == 0 {
		return
	}
	p.tries = slices.DeleteFunc(p.tries, func(tries *tryList) bool { return tries.requests.Len() == 0 })
	for _, tries := range p.tries {
		if tries.requests.Len() == 0 {
			continue
		}
		isBlocked := p.isBlockedLocally(tries.mode) || p.pollBlockedByHolder()
		if !isBlocked {
			continue
		}
		// The tries that are next come first, and may be many, so the search starts at the back.
		e := tries.requests.Back()
		for e.Prev() != nil && !e.Prev().Item().isNext() {
			e = e.Prev()
		}
		for e != nil {
			r := e.Item()
			e = e.Next()
			if !r.isNext() {
				p.failTry(r)
			}
		}
	}
}

// failTriesUpTo fails the tries whose sequence is at most lastSequence.
func (p *pathState) failTriesUpTo(lastSequence uint64) {
	for _, tries := range p.tries {
		for r := range tries.requests.All() {
			if r.sequence <= lastSequence {
				p.failTry(r)
			}
		}
	}
}

// failTry fails r with ErrBusy, or only notifies it if it is in p.tries for ReportsBlocked.
func (p *pathState) failTry(r *LockRequest) {
	if !r.IsTry {
		r.inTries.Remove()
		p.machine.notify(Blocked, r, nil)
		return
	}
	if p.admitted.Len() == 0 {
		p.predictions.RecordTryBusy()
	}
	p.machine.failRequest(r, ErrBusy)
}

// pollBlockedByHolder reports whether p waits for more than a cached znode that is being
// recalled. While that is undecided, it has p reconciled again.
func (p *pathState) pollBlockedByHolder() bool {
	n := p.cache.blockedNode
	if n == nil {
		return p.getRecipe().pollBlocked(p)
	}
	if p.cache.queue.Ahead().Blocks(n.Mode, serverqueue.Active) {
		return true
	}
	deadline := n.since.Add(recallTimeout + 3*n.roundTrip)
	if p.machine.now.Before(deadline) {
		p.wakeAt(deadline)
		return false
	}
	return true
}

// needsPrecheck reports whether r, the first pending request, is a try that must list the
// queue before it joins. The znode of a failed try would fail the next try, so clients that
// keep trying would never find the lock free.
//
// The precheck costs a round trip, so it is omitted where tries have been succeeding, and where
// the create makes the parent. It costs nothing while r is not ready for a node.
func (p *pathState) needsPrecheck(r *LockRequest) bool {
	if !r.IsTry || r.sequence <= p.busy.lastPrecheckedSequence {
		return false
	}
	isWorthwhile := p.predictions.ExpectsBusy() && p.parent.MissingLevels() == 0 && p.getLastNode() == nil
	return isWorthwhile || !p.getRecipe().isReady(r)
}

// sendPrecheck does nothing while one is in flight.
func (p *pathState) sendPrecheck() {
	if p.busy.isPrechecking {
		return
	}
	m := p.machine
	p.busy.isPrechecking = true
	lastSequence := m.lastRequestSequence
	// Without the sync, a follower might show a holder that released before the try began.
	m.sendRequest(&stream.Sync{Path: p.dir}, pendingRequest{onResult: ignoreResult})
	p.sendRequest(&stream.GetChildren{Dir: p.dir}, func(r stream.Result) { p.onPrecheckResult(r, lastSequence) })
}

// onPrecheckResult fails the pending tries up to lastSequence that the listing shows to be
// blocked, and acts on any conflict. The listing after the create reports other errors.
func (p *pathState) onPrecheckResult(r stream.Result, lastSequence uint64) {
	m := p.machine
	p.busy.isPrechecking = false
	p.busy.lastPrecheckedSequence = lastSequence
	if r.Stat.Pzxid != p.busy.precheckPzxid {
		p.busy.precheckPzxid = r.Stat.Pzxid
		p.busy.lastProgressTime = m.now
	}
	if errors.Is(r.Err, stream.ErrNoNode) && p.creating.Len() == 0 {
		p.parent.ExpectMissing(1)
	}
	entries, _ := p.parseChildren(r.Children)
	p.failOnConflicts(p.findConflicts(entries))
	var ahead serverqueue.Counts
	for _, e := range entries {
		if n := p.nodesByName[e.Name]; !m.names.Owns(e.Name) || n != nil && n.requests.countOccupants() > 0 {
			ahead.Add(e)
		}
	}
	for _, tries := range p.tries {
		if !ahead.Blocks(tries.mode, serverqueue.Active) {
			continue
		}
		for try := range tries.requests.All() {
			if try.sequence > lastSequence {
				break
			}
			if try.inQueue.List() == &p.pending {
				p.failTry(try)
			}
		}
	}
}

package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/latch"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/lockflow"
)

// This file acquires several locks with the round trips of one, and with the outcome of acquiring
// them in order.
//
// A pipeline is requests that are enqueued at once. Each is speculative until those before it are
// granted.
//
// A speculative request has no Hold, timer, hook, counter or event: its notifications are
// deferred. It is then promoted, which applies them, or discarded. The rest of a pipeline is
// discarded as soon as its promoted request is blocked, so no caller waits for another holder
// while it holds, or queues for, a later lock.

// maxSpeculativeCount bounds the speculative requests of all pipelines of a client, apart from the
// first of each. Without it, concurrent pipelines could exhaust the session's quota of znodes.
const maxSpeculativeCount = 1024

// A PipelineResult is the outcome of [Engine.AcquirePipeline].
type PipelineResult struct {
	Holds      []*Hold // of a prefix of the requests, which is empty only if Err is set
	WasBlocked bool    // the last of Holds had to wait for another holder
	Err        error   // if it is set, the pipeline holds nothing
}

// A pipelineMember is one acquisition of a pipeline.
type pipelineMember struct {
	acquisition acquisition
	hook        WaitHook
	deadline    time.Time    // that of the Request
	partLost    *latch.Latch // it also identifies the pipelines of one multi-lock
	rejection   error        // why it was not enqueued, or nil
	results     ResultQueue
	progress    chan progress // gets the first progress after its promotion

	// Only lockedState accesses these.
	isPromoted bool
	deferred   []lockflow.Notification
}

// A progress is what a pipeline needs to know of a member before it can promote the next.
type progress uint8

const (
	progressGranted progress = iota
	progressBlocked
	progressFailed
)

// AcquirePipeline acquires a prefix of requests, which must be for distinct paths. The prefix ends at
// the latest with the first that has to wait for another holder. AcquirePipeline fires partLost with
// [ErrPartLost] when a hold that it has acquired is lost, even after it has returned, and fails
// with that error if partLost fires during a wait.
func (e *Engine) AcquirePipeline(ctx context.Context, requests []Request, partLost *latch.Latch) PipelineResult {
	for {
		reservedCount := e.reserveSpeculation(len(requests) - 1)
		members := e.enqueuePipeline(ctx, requests[:1+reservedCount], partLost)
		promotedCount, last := e.promoteInOrder(members)
		e.discardMembers(members[promotedCount:])
		e.speculativeCount.Add(-int64(reservedCount))
		if promotedCount > 0 {
			result := collectResults(members[:promotedCount], partLost)
			result.WasBlocked = last == progressBlocked
			return result
		}
	}
}

// reserveSpeculation adds up to count to e.speculativeCount, and returns how much it has added.
func (e *Engine) reserveSpeculation(count int) (reservedCount int) {
	for {
		current := e.speculativeCount.Load()
		reservedCount = min(count, maxSpeculativeCount-int(current))
		isReserved := e.speculativeCount.CompareAndSwap(current, current+int64(reservedCount))
		if isReserved {
			return reservedCount
		}
	}
}

// enqueuePipeline enqueues a speculative member for each of requests.
func (e *Engine) enqueuePipeline(ctx context.Context, requests []Request, partLost *latch.Latch) []*pipelineMember {
	var members, enqueued []*pipelineMember
	var inputs []lockflow.Input
	for _, request := range requests {
		m := &pipelineMember{hook: request.Hook, deadline: request.Deadline, partLost: partLost, results: make(ResultQueue, 1), progress: make(chan progress, 1)}
		m.rejection = e.initializeAcquisition(ctx, &m.acquisition, request, m.results)
		m.acquisition.member = m
		m.acquisition.request.ReportsBlocked = true
		m.acquisition.deferMaxHold()
		members = append(members, m)
		if m.rejection != nil {
			break
		}
		enqueued = append(enqueued, m)
		inputs = append(inputs, lockflow.Acquire{Request: &m.acquisition.request})
	}
	for i, rejection := range e.applyInputs(inputs) {
		enqueued[i].rejection = rejection
	}
	return members
}

// promoteInOrder promotes each member once the one before is granted. It returns how many it has
// promoted, and the progress of the last of them.
func (e *Engine) promoteInOrder(members []*pipelineMember) (promotedCount int, last progress) {
	for _, m := range members {
		isPromoted := e.promoteMember(m)
		if !isPromoted {
			break
		}
		promotedCount++
		last = receiveOrWithdraw(m, m.progress)
		if last != progressGranted {
			break
		}
	}
	return promotedCount, last
}

// promoteMember makes m an ordinary acquisition, and reports whether it did. It does not if m, or
// the hold that m reenters, has already ended; that request must be made again.
func (e *Engine) promoteMember(m *pipelineMember) (isPromoted bool) {
	s := e.state.Lock()
	defer e.state.Unlock()
	isLost := slices.ContainsFunc(m.deferred, func(n lockflow.Notification) bool { return n.Kind == lockflow.Lost })
	if isLost || errors.Is(m.rejection, lockflow.ErrNotHeld) {
		return false
	}
	a := &m.acquisition
	m.isPromoted = true
	if m.hook != nil {
		a.hookCall = startHook(a.ctx, m.hook)
	}
	if m.rejection != nil {
		m.progress <- progressFailed
		a.fail(m.rejection)
	}
	now := time.Now()
	for i := range m.deferred {
		m.deferred[i].Time = now
		s.updateAcquisition(a, &m.deferred[i])
	}
	m.deferred = nil
	return true
}

// discardMembers withdraws or releases members, which must be speculative.
func (e *Engine) discardMembers(members []*pipelineMember) {
	var inputs []lockflow.Input
	for _, m := range members {
		if m.rejection == nil {
			request := &m.acquisition.request
			inputs = append(inputs, lockflow.Withdraw{Request: request, Err: context.Canceled}, lockflow.Release{Request: request, IsUnused: true})
		}
	}
	e.applyInputs(inputs)
}

// collectResults waits for the result of each of members, which must be promoted.
func collectResults(members []*pipelineMember, partLost *latch.Latch) (collected PipelineResult) {
	onEnded := func(cause error) {
		if !errors.Is(cause, lockerr.ErrReleased) {
			partLost.Fire(ErrPartLost)
		}
	}
	for _, m := range members {
		result := receiveOrWithdraw(m, m.results)
		collected.Err = cmp.Or(collected.Err, result.Err)
		if result.Hold != nil {
			result.Hold.ended.AddListener(onEnded)
			collected.Holds = append(collected.Holds, result.Hold)
		}
	}
	if collected.Err != nil {
		UnlockUnusedHolds(collected.Holds)
		collected.Holds = nil
	}
	return collected
}

// receiveOrWithdraw receives from ch, which the end of the wait of m must make ready. If m.partLost
// fires first, it withdraws m.
func receiveOrWithdraw[T any](m *pipelineMember, ch <-chan T) T {
	select {
	case value := <-ch:
		return value
	case <-m.partLost.Done():
		Waiter{&m.acquisition}.Withdraw(ErrPartLost)
		return <-ch
	}
}

// isSpeculative must be called under the client's mutex.
func (a *acquisition) isSpeculative() bool { return a.member != nil && !a.member.isPromoted }

// recordProgress sends the progress that n reports, if any, unless m.progress is full.
func (m *pipelineMember) recordProgress(n *lockflow.Notification) {
	request := &m.acquisition.request
	isBlocked := n.Kind == lockflow.Blocked || n.Kind == lockflow.Queued && request.Outer != nil
	var reported progress
	switch {
	case n.Kind == lockflow.Granted:
		reported = progressGranted
	case n.Kind == lockflow.Failed:
		reported = progressFailed
	case isBlocked && request.IsWaiting(): // false if it was granted before its promotion
		reported = progressBlocked
	default:
		return
	}
	select {
	case m.progress <- reported:
	default:
	}
}

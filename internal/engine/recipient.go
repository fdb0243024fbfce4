package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxlock/rxlock/internal/lockerr"
)

// A Result is the outcome of a wait. Exactly one of its fields is set.
type Result struct {
	Hold *Hold
	Err  error
}

// A Recipient gets the result of an acquisition. Only this package can implement it.
type Recipient interface {
	// Deliver never blocks. ctx is the context of the wait.
	Deliver(ctx context.Context, result Result)
	// hasClaimWindow reports whether the hold may be put in a ResultChannel.
	hasClaimWindow() bool
}

// A blockingCall is the recipient of Engine.Acquire. It contains its acquisition, which saves
// an allocation.
type blockingCall struct {
	acquisition acquisition
	result      Result
	pending     sync.WaitGroup
}

func (c *blockingCall) Deliver(_ context.Context, result Result) {
	c.result = result
	c.pending.Done()
}

func (*blockingCall) hasClaimWindow() bool { return false }

// A ResultQueue is the recipient for an operator that receives every result itself. Its capacity
// must be at least the number of its acquisitions.
type ResultQueue chan Result

// Deliver sends result.
func (q ResultQueue) Deliver(_ context.Context, result Result) { q <- result }

func (ResultQueue) hasClaimWindow() bool { return true }

// Alternatives is the recipient for a call that needs only one of its acquisitions.
type Alternatives struct {
	ResultQueue
	remainingCount atomic.Int64 // those that have not failed
}

// NewAlternatives returns the recipient of count acquisitions.
func NewAlternatives(count int) *Alternatives {
	a := &Alternatives{ResultQueue: make(ResultQueue, count)}
	a.remainingCount.Store(int64(count))
	return a
}

// Deliver sends result.
func (a *Alternatives) Deliver(ctx context.Context, result Result) {
	if result.Err != nil {
		a.remainingCount.Add(-1)
	}
	a.ResultQueue.Deliver(ctx, result)
}

// A ResultChannel is the recipient whose channel the user receives from. H is the public type of a
// hold, and R that of a result. Its capacity must be 1. The goroutine that receives a hold owns it.
type ResultChannel[H any, R ~struct {
	Hold *H
	Err  error
}] chan R

// Deliver sends result. If its hold is still in the channel when ctx ends, when the hold ends or
// when the claim window has elapsed, it releases the hold and sends an error instead.
func (c ResultChannel[H, R]) Deliver(ctx context.Context, result Result) {
	h := result.Hold
	if h == nil {
		c <- R{Err: result.Err}
		return
	}
	c <- R{Hold: h.Wrapper.(*H)}

	var isRetracted atomic.Bool // a second retraction would receive the first one's error
	retractGrant := func(release func() error) {
		wasRetracted := isRetracted.Swap(true)
		if wasRetracted {
			return
		}
		select {
		case <-c:
			c <- R{Err: lockerr.MarkNotAcquired(release())}
		default:
		}
	}
	stopContextCallback := context.AfterFunc(ctx, func() {
		retractGrant(func() error {
			h.UnlockUnused()
			return h.wrapError(lockerr.CheckContext(ctx))
		})
	})
	window := h.getClaimWindow()
	timer := time.AfterFunc(max(window.duration, time.Until(window.earliestEnd)), func() {
		retractGrant(func() error { return h.releaseUnclaimed(window) })
	})
	h.ended.AddListener(func(cause error) {
		stopContextCallback()
		timer.Stop()
		retractGrant(func() error {
			go h.UnlockUnused() // lockedState.endHold calls this listener, so a direct call would deadlock
			return cause
		})
	})
}

func (ResultChannel[H, R]) hasClaimWindow() bool { return true }

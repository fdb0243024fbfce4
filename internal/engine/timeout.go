package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/lockflow"
)

// This file withdraws a waiting acquisition when its context ends or its deadline passes.

// maxProbeLead is the longest time by which a probe precedes the deadline of a wait.
const maxProbeLead = time.Second

// getDeadline returns when the wait of a ends, or the zero time if only its context bounds it.
func (a *acquisition) getDeadline() time.Time {
	switch {
	case a.member != nil && !a.member.deadline.IsZero():
		return a.member.deadline
	case a.spec.MaxWait > 0:
		return a.since.Add(a.spec.MaxWait)
	}
	return time.Time{}
}

// startWait sets the callback and the timer that withdraw a.
func (s *lockedState) startWait(a *acquisition) {
	if a.ctx.Done() != nil {
		a.wait.stopContextCallback = context.AfterFunc(a.ctx, a.onContextDone)
	}
	if a.recipient.hasClaimWindow() {
		s.addFullWindowWaiter(a)
	}
	earliestDeadline := a.getDeadline()
	if deadline, ok := a.ctx.Deadline(); ok && (earliestDeadline.IsZero() || deadline.Before(earliestDeadline)) {
		earliestDeadline = deadline
	}
	if earliestDeadline.IsZero() {
		return
	}
	// ErrBusy requires a server that still responds shortly before the deadline. A
	// wait that ends before the probe sends no request.
	timeout := earliestDeadline.Sub(a.since)
	probeLead := min(max(timeout/2, lockflow.ProbeTimeout), maxProbeLead)
	if probeLead <= timeout {
		a.wait.timer = time.AfterFunc(timeout-probeLead, a.onProbeTimer)
	} else {
		s.scheduleTimeout(a)
	}
}

// scheduleTimeout withdraws a at its deadline, if it has one.
func (s *lockedState) scheduleTimeout(a *acquisition) {
	if deadline := a.getDeadline(); !deadline.IsZero() {
		a.wait.timer = time.AfterFunc(time.Until(deadline), a.onTimeout)
	}
}

// stopWait reverses startWait.
func (s *lockedState) stopWait(a *acquisition) {
	if a.wait.stopContextCallback != nil {
		a.wait.stopContextCallback()
	}
	if a.wait.timer != nil {
		a.wait.timer.Stop()
	}
	s.removeFullWindowWaiter(a)
	a.wait = waitState{}
}

func (a *acquisition) onProbeTimer() {
	s := a.engine.state.Lock()
	defer a.engine.state.Unlock()
	s.step(lockflow.Probe{})
	if a.request.IsWaiting() {
		s.scheduleTimeout(a)
	}
}

func (a *acquisition) onTimeout() {
	a.engine.applyInput(lockflow.Withdraw{Request: &a.request, Err: ErrResponseTimeout, BusyErr: ErrMaxWaitExceeded})
}

// onContextDone withdraws a with the error of its context. After a deadline, that
// also matches ErrBusy if a holder or waiter is known to be ahead.
func (a *acquisition) onContextDone() {
	withdraw := lockflow.Withdraw{Request: &a.request, Err: lockerr.CheckContext(a.ctx)}
	if errors.Is(a.ctx.Err(), context.DeadlineExceeded) {
		withdraw.BusyErr = fmt.Errorf("%w: %w", lockflow.ErrBusy, withdraw.Err)
	}
	a.engine.applyInput(withdraw)
}

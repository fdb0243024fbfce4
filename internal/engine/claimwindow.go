package engine

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/rxlock/rxlock/internal/lockerr"
)

const (
	// claimBudgetDivisor relates an expired claim window to the total of the windows that
	// it shortens. Those can expire in turn, so the stall is at most T + T/4 + T/16 + ...
	claimBudgetDivisor = 4

	// minClaimWindow is the shortest window that is not rounded down to zero. The latency
	// of thousands of shorter timers would exceed their budget.
	minClaimWindow = 10 * time.Millisecond

	// receiveDelay is how long a caller may take from Acquire to its receive, however
	// short its window. These delays overlap, so they do not add up.
	receiveDelay = 100 * time.Millisecond
)

// A claimWindow is how long a grant may stay in a ResultChannel. A blocked receiver gets
// the grant directly from the send, so even a window of zero cannot fail it.
type claimWindow struct {
	duration    time.Duration
	earliestEnd time.Time // zero for a full window, which is a session timeout
}

func (w claimWindow) isShortened() bool { return !w.earliestEnd.IsZero() }

// getClaimWindow returns the shortest window among the parts of h.
func (h *Hold) getClaimWindow() claimWindow {
	window := claimWindow{duration: h.getEngine().GetSession().Timeout}
	for _, a := range h.parts {
		if a.claimWindow != nil && a.claimWindow.duration < window.duration {
			window = *a.claimWindow
		}
	}
	return window
}

// releaseUnclaimed releases a grant that was not received within window, and returns its error.
// The other channels that wait on its paths may have no receiver either, so their windows are
// shortened first.
func (h *Hold) releaseUnclaimed(window claimWindow) error {
	for _, a := range h.parts {
		a.engine.shortenClaimWindows(a.spec.Dir, window.duration/claimBudgetDivisor)
	}
	err := fmt.Errorf("%w for %v", lockerr.ErrUnclaimed, window.duration)
	if window.isShortened() {
		err = fmt.Errorf("%w, the shortened timeout after an earlier unclaimed grant", err)
	} else {
		log := h.getEngine().log
		log.Log(slog.LevelWarn, "rxlock: unclaimed grant handed back; receive from each channel that Acquire returns, or cancel its context",
			slog.String("path", h.path))
		log.Flush()
	}
	h.UnlockUnused()
	return h.wrapError(err)
}

func (e *Engine) shortenClaimWindows(dir string, budget time.Duration) {
	s := e.state.Lock()
	defer e.state.Unlock()
	s.advanceTime()
	s.divideClaimBudget(dir, budget)
}

// divideClaimBudget divides budget among s.fullWindowWaiters[dir]: equally among their contexts,
// and then among the acquisitions of each context. So a loop that has leaked thousands of
// acquisitions does not reduce the share of other callers.
func (s *lockedState) divideClaimBudget(dir string, budget time.Duration) {
	byContext := map[context.Context][]*acquisition{}
	for a := range s.fullWindowWaiters[dir] {
		s.removeFullWindowWaiter(a)
		var key context.Context // nil for the contexts that cannot be map keys
		if reflect.ValueOf(a.ctx).Comparable() {
			key = a.ctx
		}
		byContext[key] = append(byContext[key], a)
	}
	earliestEnd := time.Now().Add(receiveDelay)
	for _, acquisitions := range byContext {
		share := budget / time.Duration(len(byContext)) / time.Duration(len(acquisitions))
		if share < minClaimWindow {
			share = 0
		}
		window := &claimWindow{duration: share, earliestEnd: earliestEnd}
		for _, a := range acquisitions {
			a.claimWindow = window
		}
	}
}

func (s *lockedState) addFullWindowWaiter(a *acquisition) {
	dir := a.spec.Dir
	if s.fullWindowWaiters[dir] == nil {
		s.fullWindowWaiters[dir] = map[*acquisition]struct{}{}
	}
	s.fullWindowWaiters[dir][a] = struct{}{}
	a.hasFullWindow = true
}

func (s *lockedState) removeFullWindowWaiter(a *acquisition) {
	if !a.hasFullWindow {
		return
	}
	dir := a.spec.Dir
	delete(s.fullWindowWaiters[dir], a)
	a.hasFullWindow = false
	if len(s.fullWindowWaiters[dir]) == 0 {
		delete(s.fullWindowWaiters, dir)
	}
}

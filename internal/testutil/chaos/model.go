//go:build unix

package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// A hold is one grant to one worker.
type hold struct {
	worker  workerID
	library library
	mode    lockMode
	permitRequest
	node        string
	isOnReserve bool
	token       int64 // zero unless library.hasContract
	requestTime timestamp
	start       timestamp
}

func (h hold) String() string {
	mode := string(h.mode)
	if h.mode == modePermit {
		mode = fmt.Sprintf("%d of %d permits", h.weight, h.permitCount)
	}
	return fmt.Sprintf("%v (%s, %s, token %d, znode %q, from %v)", h.worker, h.library, mode, h.token, h.node, time.Duration(h.start))
}

// A holdBoundary is the first or the last time at which a hold was valid. Boundaries are the
// operations of the history. They have zero duration, so porcupine cannot reorder two overlapping
// holds.
type holdBoundary struct {
	hold
	time  timestamp
	isEnd bool
}

// A lockState is the sequential specification of one path.
type lockState struct {
	holders            []hold
	highestToken       int64 // the highest token of any hold
	lastExclusiveToken int64 // the latest exclusive hold's token
}

// applyBoundary returns the state after e, or a description of the rule that e violates.
func (s lockState) applyBoundary(e holdBoundary) (next lockState, violation string) {
	if e.isEnd {
		i := slices.Index(s.holders, e.hold)
		if i < 0 {
			return s, "ends before it begins"
		}
		s.holders = slices.Concat(s.holders[:i], s.holders[i+1:])
		return s, ""
	}
	if s.excludes(e.hold) {
		return s, fmt.Sprintf("overlaps %v", s.holders)
	}
	s.holders = append(slices.Clip(s.holders), e.hold)
	switch {
	case !e.library.hasContract():
		return s, ""
	case e.mode == modeExclusive && e.token <= s.highestToken:
		return s, fmt.Sprintf("has no token above %d", s.highestToken)
	case e.token <= s.lastExclusiveToken:
		return s, fmt.Sprintf("has no token above %d", s.lastExclusiveToken)
	}
	s.highestToken = max(s.highestToken, e.token)
	if e.mode == modeExclusive {
		s.lastExclusiveToken = e.token
	}
	return s, ""
}

// excludes reports whether next conflicts with the holders.
func (s lockState) excludes(next hold) bool {
	if len(s.holders) > 0 && (next.mode == modeExclusive || s.holders[0].mode != next.mode) {
		return true
	}
	return next.mode == modePermit && s.exceedsPermitCount(next.permitRequest)
}

// exceedsPermitCount reports whether a grant of request would take more permits in total than the
// permit count of request, or that of any holder.
func (s lockState) exceedsPermitCount(request permitRequest) bool {
	takenPermits := request.weight
	limit := request.permitCount
	for _, h := range s.holders {
		takenPermits += h.weight
		limit = min(limit, h.permitCount)
	}
	return takenPermits > limit
}

func (s lockState) equal(t lockState) bool {
	return s.highestToken == t.highestToken && s.lastExclusiveToken == t.lastExclusiveToken && slices.Equal(s.holders, t.holders)
}

// windowSize bounds the boundaries in one call to porcupine, whose memory use is quadratic in their number.
const windowSize = 2000

// A history is the holds on one path: the state after the boundaries that have been checked, and
// the pending ones.
type history struct {
	state     lockState
	pending   []holdBoundary
	sharing   sharingCounter
	handovers handoverCounter
}

// checkBefore checks and removes the boundaries before limit, all of which must have been reported.
func (h *history) checkBefore(limit timestamp) (checkedCount int, err error) {
	slices.SortStableFunc(h.pending, func(a, b holdBoundary) int { return cmp.Compare(a.time, b.time) })
	n, _ := slices.BinarySearchFunc(h.pending, limit, func(e holdBoundary, t timestamp) int { return cmp.Compare(e.time, t) })
	for window := range slices.Chunk(h.pending[:n], windowSize) {
		if err := h.checkWindow(window); err != nil {
			return 0, err
		}
	}
	h.pending = slices.Delete(h.pending, 0, n)
	return n, nil
}

// checkWindow advances h.state past window, if that is linearizable from h.state.
func (h *history) checkWindow(window []holdBoundary) error {
	model := porcupine.Model{
		Init: func() any { return h.state },
		Step: func(state, input, _ any) (bool, any) {
			next, violation := state.(lockState).applyBoundary(input.(holdBoundary))
			return violation == "", next
		},
		Equal: func(a, b any) bool { return a.(lockState).equal(b.(lockState)) },
	}
	operations := make([]porcupine.Operation, len(window))
	for i, e := range window {
		operations[i] = porcupine.Operation{Input: e, Call: int64(e.time), Return: int64(e.time)}
	}
	result, info := porcupine.CheckOperationsVerbose(model, operations, 0)
	if result != porcupine.Ok {
		return fmt.Errorf("the history is not linearizable: %s", h.state.describeViolation(window))
	}
	for _, i := range info.PartialLinearizations()[0][0] {
		h.handovers.recordBoundary(window[i], h.state)
		if !window[i].isEnd && window[i].library == libraryRxlock {
			h.sharing.recordGrant(window[i].hold, h.state.holders)
		}
		h.state, _ = h.state.applyBoundary(window[i])
	}
	return nil
}

// describeViolation describes the first boundary in window that violates a rule.
func (s lockState) describeViolation(window []holdBoundary) (violation string) {
	for _, e := range window {
		s, violation = s.applyBoundary(e)
		if violation != "" {
			return fmt.Sprintf("%v %s", e.hold, violation)
		}
	}
	return ""
}

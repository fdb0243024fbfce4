package engine

import (
	"context"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxlock/rxlock/internal/latch"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/lockflow"
)

// A Hold is the ownership that one acquisition gave, or a combination of several such parts.
// It is safe for concurrent use.
type Hold struct {
	// Wrapper is the public value that contains this Hold. [Constructors] sets it.
	Wrapper any

	path       string
	token      int64           // 0 for a combination
	parts      []*acquisition  // one for each lock
	acquireCtx context.Context // for its values, and the holds that it carries
	ended      latch.Latch
	revoked    latch.Latch
	// workSettled fires when the hold is unlocked. Unless the hold is a combination, it also
	// fires when its work calls Shutdown.
	workSettled latch.Latch
	combination atomic.Pointer[Hold] // the hold of which this one is a part, or nil
	// deadline is when a maximum hold time ends this hold or one that it reenters. It is nil if
	// there is none, and for a combination. Only lockedState stores it.
	deadline atomic.Pointer[time.Time]

	contextOnce sync.Once // most holds never need ctx
	ctx         context.Context

	// Unless the hold is a combination, these are the storage of parts and of the cause of ended.
	singlePart [1]*acquisition
	endError   PathError
}

// createHold sets a.hold, for a request that has been granted.
func (s *lockedState) createHold(a *acquisition) {
	h := s.engine.cfg.Constructors.NewHold()
	h.path = a.spec.Path
	h.token = a.request.Token()
	h.acquireCtx = a.ctx
	h.singlePart[0] = a
	h.parts = h.singlePart[:]
	if a.request.Outer != nil {
		outer := getAcquisition(a.request.Outer).hold
		h.deadline.Store(outer.deadline.Load())
		if outer.revoked.Cause() != nil {
			h.revoked.Fire(lockerr.ErrRevoked)
		}
	}
	a.hold = h
	if a.request.MaxHold > 0 {
		s.publishDeadline(a)
	}
}

// publishDeadline copies the machine's deadline for the hold of a, unless that has an earlier one.
func (s *lockedState) publishDeadline(a *acquisition) {
	deadline := s.machine.HoldDeadline(&a.request)
	if current := a.hold.deadline.Load(); !deadline.IsZero() && (current == nil || deadline.Before(*current)) {
		a.hold.deadline.Store(&deadline)
	}
}

// deferMaxHold keeps the grant of a, which must not be enqueued yet, from starting its MaxHold.
// [Hold.LimitDuration] does that instead.
func (a *acquisition) deferMaxHold() {
	if a.request.MaxHold > 0 {
		a.request.LockSpec = new(*a.request.LockSpec)
		a.request.MaxHold = 0
	}
}

// LimitDuration has h, which must not be a combination, end within timeout, unless that is 0.
func (h *Hold) LimitDuration(timeout time.Duration) {
	if timeout == 0 {
		return
	}
	a := h.parts[0]
	s := a.engine.state.Lock()
	defer a.engine.state.Unlock()
	s.step(lockflow.LimitHold{Request: &a.request, Timeout: timeout})
	s.publishDeadline(a)
}

// endHold keeps the first cause: a released hold can still be lost, while a reentrant hold
// within it continues.
func (s *lockedState) endHold(h *Hold, cause error) {
	if h.endError.Err == nil {
		h.endError = PathError{Path: h.path, Err: cause}
		h.ended.Fire(s.engine.cfg.Constructors.ConvertPathError(&h.endError))
	}
}

// CombineHolds returns one hold for parts, which must not be combinations. It ends in the same
// step as the first of them, so its holder too is notified before the next grant. It then
// releases the other parts, unless it is unlocked within getReleaseDelay.
func CombineHolds(acquireCtx context.Context, parts []*Hold) *Hold {
	h := parts[0].getEngine().cfg.Constructors.NewHold()
	h.acquireCtx = acquireCtx
	h.parts = make([]*acquisition, len(parts))
	paths := make([]string, len(parts))
	for i, part := range parts {
		h.parts[i] = part.parts[0]
		paths[i] = part.path
	}
	h.path = strings.Join(paths, ",")
	for _, part := range parts {
		part.combination.Store(h)
		part.ended.AddListener(h.ended.Fire)
		part.revoked.AddListener(h.revoked.Fire)
	}
	releaseDelay := h.getReleaseDelay()
	h.ended.AddListener(func(error) {
		timer := time.AfterFunc(releaseDelay, h.Unlock)
		h.workSettled.AddListener(func(error) { timer.Stop() })
	})
	return h
}

// getReleaseDelay returns how long the work under h may take to return after h has ended: the
// longest session timeout of its parts, or 0 if they were not acquired with [Request.RunsWork].
func (h *Hold) getReleaseDelay() (delay time.Duration) {
	for _, a := range h.parts {
		if a.request.RunsWork {
			delay = max(delay, a.engine.GetSession().Timeout)
		}
	}
	return delay
}

// getEngine returns the engine of the first part.
func (h *Hold) getEngine() *Engine { return h.parts[0].engine }

func (h *Hold) wrapError(err error) error { return h.getEngine().wrapPathError(h.path, err) }

// Path returns the [Spec.Path] of each part, joined by commas.
func (h *Hold) Path() string { return h.path }

// Token returns the fencing token, or 0 for a combination.
func (h *Hold) Token() int64 { return h.token }

// Spec returns the spec of the first part.
func (h *Hold) Spec() *Spec { return h.parts[0].spec }

// Node returns the path of the hold's znode relative to the lock's, or "" for a combination.
func (h *Hold) Node() string {
	if h.token == 0 {
		return ""
	}
	return h.parts[0].request.Node()
}

// Parts yields the parts of a combination, and otherwise h.
func (h *Hold) Parts() iter.Seq[*Hold] {
	return func(yield func(*Hold) bool) {
		for _, a := range h.parts {
			if !yield(a.hold) {
				return
			}
		}
	}
}

// GetPart returns the part that [Hold.Parts] yields at index.
func (h *Hold) GetPart(index int) *Hold { return h.parts[index].hold }

// Context returns a context that carries h and ends with it. It has the values of the acquiring
// context.
func (h *Hold) Context() context.Context {
	h.contextOnce.Do(func() { h.ctx, _ = h.DeriveContext(context.WithoutCancel(h.acquireCtx)) })
	return h.ctx
}

// DeriveContext returns a context that carries h, and ends with h, with parent, or by the cancel
// function, which need not be called.
func (h *Hold) DeriveContext(parent context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(contextWithHold(parent, h))
	h.ended.AddListener(cancel)
	return ctx, cancel
}

// Cause returns why the hold has ended, or nil. Unlike [Hold.Check], it does not read the clock.
func (h *Hold) Cause() error { return h.ended.Cause() }

// Check ends the hold if its lease has expired or its deadline has passed, and then returns
// [Hold.Cause].
func (h *Hold) Check() error {
	h.checkExpiry()
	return h.Cause()
}

// ValidUntil returns the earliest lease or deadline of the parts, or the zero time if the hold has
// ended.
func (h *Hold) ValidUntil() time.Time {
	expiry := h.checkExpiry()
	if h.Cause() != nil {
		return time.Time{}
	}
	return expiry
}

// checkExpiry ends each part whose lease has expired or whose deadline has passed, and returns the
// earliest of those times.
func (h *Hold) checkExpiry() (earliest time.Time) {
	var lease time.Time
	for i, a := range h.parts {
		if i == 0 || a.engine != h.parts[i-1].engine {
			lease = a.engine.getLease()
		}
		expiry := lease
		if deadline := a.hold.deadline.Load(); deadline != nil && deadline.Before(lease) {
			expiry = *deadline
			if a.hold.Cause() == nil && !time.Now().Before(expiry) {
				a.engine.applyInput(lockflow.Tick{})
			}
		}
		if i == 0 || expiry.Before(earliest) {
			earliest = expiry
		}
	}
	return earliest
}

// RevokeRequested returns a channel that is closed when revocation of any part is requested.
func (h *Hold) RevokeRequested() <-chan struct{} { return h.revoked.Done() }

// CancelOnRevoke calls cancel when revocation of any part is requested, or at once if it has been.
func (h *Hold) CancelOnRevoke(cancel context.CancelCauseFunc) {
	h.revoked.AddListener(func(cause error) { cancel(h.wrapError(cause)) })
}

// IsReentrant reports whether the first part reenters another hold.
func (h *Hold) IsReentrant() bool { return h.parts[0].request.Outer != nil }

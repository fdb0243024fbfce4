package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/lockflow"
)

// maxDeleteWait bounds the wait of ReleaseAfterWork.
const maxDeleteWait = time.Second

// Unlock ends the hold, and does not wait for its znodes to be deleted. It is idempotent.
func (h *Hold) Unlock() { h.unlockParts(lockflow.Release{}) }

// UnlockUnused is Unlock for a hold that no user has received, which therefore does not count
// towards a minimum interval.
func (h *Hold) UnlockUnused() { h.unlockParts(lockflow.Release{IsUnused: true}) }

// UnlockUnusedHolds is [Hold.UnlockUnused] for each of holds, whose deletes share transactions.
func UnlockUnusedHolds(holds []*Hold) {
	var parts []*acquisition
	for _, h := range holds {
		parts = append(parts, h.parts...)
	}
	releaseTogether(parts, lockflow.Release{IsUnused: true})
}

// unlockParts applies release to the request of each part.
func (h *Hold) unlockParts(release lockflow.Release) {
	if a := h.parts[0]; a.hold == h {
		release.Request = &a.request
		a.engine.applyInput(release)
		h.workSettled.Fire(nil)
		return
	}
	h.checkExpiry() // so that a part that has expired gives the cause
	h.workSettled.Fire(nil)
	releaseTogether(h.parts, release)
}

// releaseTogether applies release to the request of each of parts. The deletes of each engine
// share transactions.
func releaseTogether(parts []*acquisition, release lockflow.Release) {
	inputs := map[*Engine][]lockflow.Input{}
	for _, a := range parts {
		release.Request = &a.request
		inputs[a.engine] = append(inputs[a.engine], release)
	}
	for e, engineInputs := range inputs {
		e.applyInputs(engineInputs)
	}
	for _, a := range parts {
		a.hold.workSettled.Fire(nil)
	}
}

// Release is Unlock, and then waits until each znode that this frees is deleted, or ctx ends.
// It fails if the hold had already been lost, or if a delete fails.
func (h *Hold) Release(ctx context.Context) error {
	h.Unlock()
	if ctx == nil {
		return h.wrapError(lockerr.ErrNilContext)
	}
	if err := h.getLossError(); err != nil {
		return err
	}
	for _, a := range h.parts {
		if a.deletion == nil {
			continue
		}
		select {
		case <-a.deletion.done:
		case <-a.engine.stopped:
		case <-ctx.Done():
		}
		switch {
		case isClosed(a.deletion.done):
		case isClosed(a.engine.stopped):
			return a.wrapError(lockflow.ErrClosed)
		default:
			return h.wrapError(lockerr.CheckContext(ctx))
		}
	}
	return h.getReleaseError()
}

// ReleaseUnused is Release for a hold under which no work has run. It first waits until the
// interval record is restored, also if the hold was lost, which is then no error.
func (h *Hold) ReleaseUnused(ctx context.Context) error {
	if errors.Is(h.Cause(), lockerr.ErrReleased) {
		return h.Release(ctx)
	}
	listener := make(writeListener, len(h.parts))
	h.unlockParts(lockflow.Release{IsUnused: true, RestoreListener: listener})
	if ctx == nil {
		return h.wrapError(lockerr.ErrNilContext)
	}
	for _, a := range h.parts {
		err := listener.waitForResult(ctx, a.engine.stopped)
		if errors.Is(err, lockflow.ErrOutcomeUnknown) {
			err = cmp.Or(lockerr.CheckContext(ctx), lockflow.ErrClosed)
		}
		if err != nil {
			return h.wrapError(err)
		}
	}
	if h.getLossError() != nil {
		return nil
	}
	return h.Release(ctx)
}

// ReleaseAfterWork is Release with a short wait that is no error when it times out. On a healthy
// connection the lock is free when it returns, and a loss that only the delete reveals is reported.
func (h *Hold) ReleaseAfterWork(ctx context.Context) error {
	h.Unlock()
	var start time.Time // of the first wait; most releases of a shared znode have none
	for _, a := range h.parts {
		if a.deletion == nil {
			continue
		}
		if start.IsZero() {
			start = time.Now()
		}
		a.waitForDelete(ctx, start)
	}
	return h.getReleaseError()
}

// waitForDelete waits for a.deletion.done while the client is connected, until at most maxDeleteWait
// after start.
func (a *acquisition) waitForDelete(ctx context.Context, start time.Time) {
	session := a.engine.GetSession()
	if !session.IsConnected || isClosed(a.deletion.done) {
		return
	}
	timer := time.NewTimer(min(session.Timeout/8, maxDeleteWait) - time.Since(start))
	defer timer.Stop()
	select {
	case <-a.deletion.done:
	case <-session.outdated:
	case <-timer.C:
	case <-ctx.Done():
	}
}

// getLossError returns the error that ended a part before Unlock did, or nil. h must be unlocked.
func (h *Hold) getLossError() error {
	for _, a := range h.parts {
		if a.hold.endError.Err != lockerr.ErrReleased { //nolint:errorlint // it is never wrapped here
			return a.engine.cfg.Constructors.ConvertPathError(&a.hold.endError)
		}
	}
	return nil
}

// getReleaseError is getLossError, or else the errors of the deletes that have completed.
func (h *Hold) getReleaseError() error {
	if err := h.getLossError(); err != nil {
		return err
	}
	var deleteErrors []error
	for _, a := range h.parts {
		if a.deletion != nil && isClosed(a.deletion.done) && a.deletion.err != nil {
			deleteErrors = append(deleteErrors, a.deletion.err)
		}
	}
	return errors.Join(deleteErrors...)
}

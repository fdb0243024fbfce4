package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// Commit applies ops in one transaction, if every part of h still holds. The parts must belong to
// one engine. Unless the error matches [lockflow.ErrOutcomeUnknown], nothing was or will be
// applied. If ctx ends while the transaction is queued, it is not sent.
func (h *Hold) Commit(ctx context.Context, ops []stream.Op) error {
	if err := lockerr.CheckContext(ctx); err != nil {
		return err
	}
	listener := make(writeListener, 1)
	commit := lockflow.Commit{Ops: ops, Ticket: new(stream.Ticket), Listener: listener}
	for _, a := range h.parts {
		commit.Requests = append(commit.Requests, &a.request)
	}
	e := h.getEngine()
	e.applyInput(commit)
	err := listener.waitForResult(ctx, e.stopped)
	if !errors.Is(err, lockflow.ErrOutcomeUnknown) {
		return err
	}
	isUnsent := commit.Ticket.Cancel()
	if !isUnsent {
		return err
	}
	return cmp.Or(lockerr.CheckContext(ctx), lockflow.ErrNotConnected)
}

// SetNodeData changes the data of the znode of h, which must not be a combination. It waits until
// the change is applied, ctx ends or interrupt is closed. If h ends first there is no result, so
// interrupt must be closed then at the latest.
func (h *Hold) SetNodeData(ctx context.Context, data string, interrupt <-chan struct{}) error {
	a := h.parts[0]
	listener := make(writeListener, 1)
	a.engine.applyInput(lockflow.SetData{Request: &a.request, Data: data, Listener: listener})
	return listener.waitForResult(ctx, interrupt)
}

// A writeListener gets the results of writes. It needs the capacity for all of them.
type writeListener chan error

// waitForResult returns the result, or ErrOutcomeUnknown if ctx ends or interrupt is closed first.
func (w writeListener) waitForResult(ctx context.Context, interrupt <-chan struct{}) error {
	select {
	case err := <-w:
		return err
	case <-ctx.Done():
	case <-interrupt:
	}
	if len(w) > 0 {
		return <-w
	}
	if err := lockerr.CheckContext(ctx); err != nil {
		return fmt.Errorf("%w: %w", lockflow.ErrOutcomeUnknown, err)
	}
	return fmt.Errorf("%w: the hold ended before ZooKeeper responded", lockflow.ErrOutcomeUnknown)
}

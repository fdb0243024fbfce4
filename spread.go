package rxlock

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/rxlock/rxlock/internal/assign"
	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/internal/shardgroup"
)

// Spread is [ShardGroup.Run] for a fixed list of shards, which is not stored. Members whose lists
// differ, as in a rolling upgrade, never share a shard and leave none unowned, but balance only
// among those with the same list.
//
// Spread returns when ctx ends, when a call of work returns by itself, or when an acquisition
// fails. It then cancels the other calls and waits for them, and returns what [Lead] would, joined
// with their errors. If a work panics, Spread then panics with the same value. The error of a work
// whose shard has moved or was lost is logged.
func Spread(ctx context.Context, c *Client, path string, shards []string, work func(ctx context.Context, shard string, h *Hold) error) error {
	if c == nil || work == nil || len(shards) == 0 {
		return lockerr.MarkNotAcquired(wrapPathError(path, lockerr.NewInvalidArgument("Spread needs a client, a shard and work")))
	}
	g := c.ShardGroup(path)
	g.cfg.fixedList = assign.NewList(shards)
	if err := cmp.Or(g.checkUsable(ctx), g.checkList(ctx, g.cfg.fixedList)); err != nil {
		return lockerr.MarkNotAcquired(err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s := &spreadCall{group: g, work: work, ctx: ctx, cancel: cancel}
	g.cfg.handleError = s.handleError
	err := g.runMember(ctx, engine.GetCallSite().WithFallback(work), s.runWork)
	if s.panicErr != nil {
		panic(s.panicErr.Value)
	}
	if !errors.Is(err, errSpreadEnded) {
		s.errs = append(s.errs, err)
	}
	if len(s.errs) == 1 {
		return s.errs[0]
	}
	return errors.Join(s.errs...)
}

// errSpreadEnded is the cause of the contexts of the other works when one has ended Spread.
var errSpreadEnded = errors.New("this member is leaving Spread")

// A spreadCall collects the outcome of one call of Spread.
type spreadCall struct {
	group  *ShardGroup
	work   shardWork
	ctx    context.Context // ends when the member leaves
	cancel context.CancelCauseFunc

	mu       sync.Mutex
	errs     []error
	panicErr *shardgroup.PanicError // the first
}

// runWork returns only the errors that are to be logged.
func (s *spreadCall) runWork(ctx context.Context, shard string, h *Hold) error {
	err := maskWorkError(s.work(ctx, shard, h))
	holdErr := h.Check()
	switch {
	case s.ctx.Err() != nil, errors.Is(holdErr, ErrClosed):
		if !isCancellation(ctx, h, err) {
			s.recordError(err)
		}
	case errors.Is(context.Cause(ctx), ErrRebalanced), errors.Is(holdErr, ErrLost):
		return err
	default: // it has returned by itself, perhaps after it has released h
		s.recordError(err)
		s.cancel(errSpreadEnded)
	}
	return nil
}

func (s *spreadCall) handleError(shard string, err error) {
	panicErr, hasPanicked := errors.AsType[*shardgroup.PanicError](err)
	switch {
	case hasPanicked:
		s.group.logError(shard, err) // with the stack, which the second panic lacks
		s.mu.Lock()
		s.panicErr = cmp.Or(s.panicErr, panicErr)
		s.mu.Unlock()
	case errors.Is(err, shardgroup.ErrGoexit):
		s.recordError(s.group.newShardLock(shard).wrapError(err))
	case errors.Is(err, ErrNotAcquired):
		s.recordFirstError(err) // the other shards may all fail in the same way
	default:
		s.group.logError(shard, err)
		return
	}
	s.cancel(errSpreadEnded)
}

func (s *spreadCall) recordFirstError(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.errs) == 0 {
		s.errs = append(s.errs, err)
	}
}

// recordError does nothing if err is nil.
func (s *spreadCall) recordError(err error) {
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.errs = append(s.errs, err)
	}
}

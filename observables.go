package rxlock

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/lockerr"
)

// WhileLeading yields the items of source while this process holds l. Each observer is a
// candidate of its own, which campaigns as [Lead] does. In each term, WhileLeading calls source
// with a context that ends with the term, and observes the result with that context. After a
// loss, or after it has yielded the lock, it queues for the next term.
//
// The lock is released, and then the stream ends, when:
//
//   - The context given to Observe with rxgo.WithContext ends. That is the only way for an
//     observer to leave: one that merely stops reading, as Take and First do, keeps the lock.
//   - The source completes during a term.
//   - The source emits an error item during a term, which is then the stream's last item.
//   - The wait for a term fails, or the client is closed. The last item is the error of Lead.
//   - The function source panics, is nil or returns nil. The last item is an error, which has the
//     panic's value and stack, or matches [ErrInvalidArgument].
//
// A slow observer slows the source, and cannot delay a loss. An item that the observer has not
// received when its term ends is dropped. But one that an operator downstream or a buffer has
// received, or that is received concurrently with the loss, can be processed later. So give
// items that cause writes the term's context and [Hold.Token].
//
// RxGo cannot wait for a subscription to stop, so a function in the source's chain may still be
// running after the release. For work that must return first, use Lead.
//
// Build the source's chain anew in each call, with no pool. These leak no goroutine when the term
// ends: Just, Range, FromChannel, a Defer whose producer obeys its context, this package's
// observables, and Map, Filter, Scan, Distinct, DistinctUntilChanged, Skip, BufferWithCount, Take,
// TakeWhile and TakeUntil. Create, Interval, FlatMap, Debounce and BufferWithTime leak unless they
// are given rxgo.WithContext(ctx) themselves. Sample leaks even then.
func WhileLeading(l *Lock, source func(ctx context.Context, h *Hold) rxgo.Observable) rxgo.Observable {
	callSite := engine.GetCallSite()
	return rxgo.Defer([]rxgo.Producer{func(ctx context.Context, next chan<- rxgo.Item) {
		err := leadAndForward(ctx, l, callSite, source, next)
		if err != nil && ctx.Err() == nil {
			sendItem(ctx, l.getStoppedChannel(), next, rxgo.Error(err))
		}
	}})
}

// leadAndForward is Lead with a work that sends the items of source to next. It returns a
// panic as an error, since no caller of this goroutine could recover it.
func leadAndForward(ctx context.Context, l *Lock, callSite engine.CallSite, source func(context.Context, *Hold) rxgo.Observable, next chan<- rxgo.Item) (err error) {
	if source == nil {
		return lockerr.MarkNotAcquired(fmt.Errorf("rxlock: %w", lockerr.NewInvalidArgument("the source of WhileLeading is nil")))
	}
	defer func() {
		if value := recover(); value != nil {
			err = l.wrapError(fmt.Errorf("the source of WhileLeading panicked: %v\n%s", value, debug.Stack()))
			// The observer may have left, or may ignore error items.
			l.client.engine.Log(slog.LevelError, "rxlock: the source panicked", slog.String("path", l.cfg.Path), slog.Any("error", err))
		}
	}()
	return runTerms(ctx, l, callSite, func(ctx context.Context, h *Hold) error {
		observable := source(ctx, h)
		if observable == nil {
			return l.wrapError(lockerr.NewInvalidArgument("the source of WhileLeading returned nil"))
		}
		return forwardItems(ctx, observable, func(item rxgo.Item) error { return sendWhileHeld(ctx, h, next, item) })
	})
}

// sendWhileHeld sends item to next, unless h or ctx, the context of its work, ends first.
func sendWhileHeld(ctx context.Context, h *Hold, next chan<- rxgo.Item, item rxgo.Item) error {
	// A select chooses at random among the cases that are ready. Check also reads the clock, in
	// case the process was paused.
	if err := cmp.Or(h.Check(), ctx.Err()); err != nil {
		return err
	}
	select {
	case next <- item:
		return nil
	case <-h.Done(): // it can be closed before ctx ends
		return h.Check()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Merge yields the items of all sources, each in its own order, and completes when all have
// completed. The first error item cancels the other sources, and is the stream's last item. A nil
// source gives one that matches [ErrInvalidArgument].
//
// Unlike rxgo.Merge, it observes the sources anew for each observer, with the context given to
// Observe with rxgo.WithContext, and leaks no goroutine when that ends. Like any operator, it
// receives one item of each source ahead of its observer, and drops those on cancellation.
func Merge(sources ...rxgo.Observable) rxgo.Observable {
	sources = slices.Clone(sources)
	return rxgo.Defer([]rxgo.Producer{func(ctx context.Context, next chan<- rxgo.Item) {
		if err := forwardAll(ctx, sources, next); err != nil {
			rxgo.Error(err).SendContext(ctx, next)
		}
	}})
}

// forwardAll sends the items of sources to next, until all have completed or one has failed.
func forwardAll(ctx context.Context, sources []rxgo.Observable, next chan<- rxgo.Item) error {
	if index := slices.Index(sources, nil); index >= 0 {
		return fmt.Errorf("rxlock: %w", lockerr.NewInvalidArgument("source %d of Merge is nil", index))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	send := func(item rxgo.Item) error {
		item.SendContext(ctx, next)
		return ctx.Err()
	}
	var forwarders sync.WaitGroup
	for _, source := range sources {
		forwarders.Go(func() {
			if err := forwardItems(ctx, source, send); err != nil {
				cancel(err)
			}
		})
	}
	forwarders.Wait()
	return context.Cause(ctx)
}

// forwardItems observes source with ctx, and calls send with each value. It returns nil when source
// completes, and otherwise the error of an error item, of send or of ctx.
//
// It neither drains the source nor waits for its channel to be closed. Range and FromChannel do not
// close theirs on cancellation, and the items of FromChannel belong to its next observer.
func forwardItems(ctx context.Context, source rxgo.Observable, send func(rxgo.Item) error) error {
	items := source.Observe(rxgo.WithContext(ctx))
	for ctx.Err() == nil {
		select {
		case item, isOpen := <-items:
			if !isOpen {
				return ctx.Err()
			}
			if item.Error() {
				return item.E
			}
			if err := send(item); err != nil {
				return err
			}
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// getStoppedChannel returns the channel that is closed when the lock's client stops, or nil if
// the lock has no client.
func (l *Lock) getStoppedChannel() <-chan struct{} {
	if l == nil || l.client == nil {
		return nil
	}
	return l.client.engine.Stopped()
}

// finalSendTimeout is how long an observable waits for its observer once the client has stopped.
const finalSendTimeout = 250 * time.Millisecond

// newObservable returns an RxGo source that calls subscribe for each observer.
func newObservable[T any](stopped <-chan struct{}, subscribe func(context.Context) <-chan T) rxgo.Observable {
	return rxgo.Defer([]rxgo.Producer{func(ctx context.Context, next chan<- rxgo.Item) {
		for value := range subscribe(ctx) {
			if !sendItem(ctx, stopped, next, rxgo.Of(value)) {
				return
			}
		}
	}})
}

// sendItem sends item to next, and reports whether it did. It fails when ctx ends, or
// finalSendTimeout after stopped is closed.
func sendItem(ctx context.Context, stopped <-chan struct{}, next chan<- rxgo.Item, item rxgo.Item) bool {
	select {
	case next <- item:
		return true
	case <-ctx.Done():
		return false
	case <-stopped:
	}
	// An observer that still reads gets the last values, but one that has stopped
	// reading must not leak this goroutine.
	select {
	case next <- item:
		return true
	case <-time.After(finalSendTimeout):
		return false
	}
}

package rxlock

import (
	"context"
	"strconv"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/lockerr"
)

// An EventKind says what happened.
type EventKind int

// The kinds of event.
const (
	Idle      EventKind = iota // as the current state: there is nothing to report on the path
	Queued                     // an attempt waits
	Granted                    // it holds
	Suspended                  // it still holds, but the connection is down
	Resumed                    // the client has reconnected, and its znode still exists
	Lost                       // its hold ended with ErrLost or ErrClosed
	Released                   // its hold was released, at every level
	Canceled                   // its wait ended without a grant
	Lagged                     // events were dropped: discard your state; the current state follows

	SessionConnected    // from Client.Events only
	SessionDisconnected // the client tries to reconnect, unless Err is ErrClosed
	SessionExpired      // it opens a new session
)

var kindNames = [...]string{
	"Idle", "Queued", "Granted", "Suspended", "Resumed", "Lost", "Released", "Canceled", "Lagged",
	"SessionConnected", "SessionDisconnected", "SessionExpired",
}

func (k EventKind) String() string {
	if k < 0 || int(k) >= len(kindNames) {
		return "EventKind(" + strconv.Itoa(int(k)) + ")"
	}
	return kindNames[k]
}

// An Event reports a change in one of a client's attempts, or in its session.
// A reentrant acquisition causes none. The authoritative signal of a loss is the
// hold's context: an event may come later.
//
// Token and Context are those of the attempt's hold. For an attempt that has had
// none, and for [Lagged], they are those of the client's oldest hold on the path, if it
// has one; that context ends with the hold, but does not carry it for reentrancy.
// The session's events and the Lagged of [Client.Events] have no Path, and so say
// nothing about any hold.
type Event struct {
	Kind    EventKind
	Path    string
	Held    bool // whether this client has any hold on Path after the event
	Token   int64
	Attempt uint64 // the same in all events of one attempt
	Err     error  // why, for Lost, Canceled and SessionDisconnected
	Time    time.Time

	hold           *engine.Hold // may be nil
	isHoldBorrowed bool         // hold is that of another attempt
}

// Context returns the context of the event's hold, or an ended one.
func (e Event) Context() context.Context {
	if e.hold == nil {
		ctx, cancel := context.WithCancelCause(context.Background())
		cancel(e.Err)
		return ctx
	}
	if e.isHoldBorrowed {
		return engine.ContextWithoutHold(e.hold.Context())
	}
	return e.hold.Context()
}

var publicEventKinds = [...]EventKind{
	engine.Idle:                Idle,
	engine.Queued:              Queued,
	engine.Granted:             Granted,
	engine.Suspended:           Suspended,
	engine.Resumed:             Resumed,
	engine.Lost:                Lost,
	engine.Released:            Released,
	engine.Canceled:            Canceled,
	engine.Lagged:              Lagged,
	engine.SessionConnected:    SessionConnected,
	engine.SessionDisconnected: SessionDisconnected,
	engine.SessionExpired:      SessionExpired,
}

func convertEvent(source engine.Event) Event {
	event := Event{
		Kind:    publicEventKinds[source.Kind],
		Path:    source.Path,
		Held:    source.IsPathHeld,
		Attempt: source.AcquisitionID,
		Err:     source.Err,
		Time:    source.Time,
	}
	if source.Hold != nil {
		event.Token = source.Hold.Token()
		event.hold = source.Hold
		event.isHoldBorrowed = source.Kind.BorrowsHold()
	}
	return event
}

// Events reports this client's attempts on the lock's path, in order. It starts
// with the current state: an event for each hold and each waiter, or [Idle].
//
// A subscriber cannot slow a lock. One that falls some 4,000 events behind gets
// [Lagged] and the current state again. The channel is closed when ctx ends or
// the client is closed. Invalid input gives one [Canceled] event with the error.
func (l *Lock) Events(ctx context.Context) <-chan Event {
	return l.subscribe(ctx, engine.Filter{})
}

// subscribe returns the events on the path of l that pass filter.
func (l *Lock) subscribe(ctx context.Context, filter engine.Filter) <-chan Event {
	if err := l.checkUsable(ctx); err != nil {
		return newFailedSubscription(ctx, err)
	}
	filter.Spec = &l.cfg.Spec
	return l.client.engine.Subscribe(ctx, filter, convertEvent)
}

// Events is [Lock.Events] for every path, with the session's events as well.
// The current state starts with [SessionConnected] or [SessionDisconnected].
func (c *Client) Events(ctx context.Context) <-chan Event {
	if err := lockerr.CheckContext(ctx); err != nil {
		return newFailedSubscription(ctx, err)
	}
	return c.engine.Subscribe(ctx, engine.Filter{}, convertEvent)
}

// newFailedSubscription returns the closed channel of a subscription that cannot start.
func newFailedSubscription(ctx context.Context, err error) <-chan Event {
	return newClosedChannel(ctx, Event{Kind: Canceled, Err: err, Time: time.Now()})
}

// newClosedChannel returns a closed channel that has failure, or nothing if ctx has ended.
func newClosedChannel[T any](ctx context.Context, failure T) <-chan T {
	output := make(chan T, 1)
	if ctx == nil || ctx.Err() == nil {
		output <- failure
	}
	close(output)
	return output
}

// Observable is [Lock.Events] as an RxGo source of [Event] values. Each Observe
// subscribes again, until the context given to it with rxgo.WithContext ends or
// the client is closed. Failures are emitted as values, never as error items.
func (l *Lock) Observable() rxgo.Observable { return newObservable(l.getStoppedChannel(), l.Events) }

// Observable is [Client.Events] as an RxGo source, like [Lock.Observable].
func (c *Client) Observable() rxgo.Observable { return newObservable(c.engine.Stopped(), c.Events) }

package engine

import (
	"time"

	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/internal/pubsub"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

const (
	// clientTopic is the topic with the events of every path and of the session.
	clientTopic = ""

	// sessionKey is the session's key in the state of a feed. An acquisition's key is its id.
	sessionKey = 0
)

// An EventKind says what happened. Package rxlock documents the kinds.
type EventKind uint8

// The kinds of event.
const (
	Idle EventKind = iota
	Queued
	Granted
	Suspended
	Resumed
	Lost
	Released
	Canceled
	Lagged
	SessionConnected
	SessionDisconnected
	SessionExpired
)

// BorrowsHold reports whether events of kind k have no hold of their own, and so refer
// to the client's oldest hold on their path.
func (k EventKind) BorrowsHold() bool { return k == Queued || k == Canceled || k == Lagged }

func (k EventKind) isHolding() bool { return k == Granted || k == Suspended || k == Resumed }
func (k EventKind) isFinal() bool   { return k == Lost || k == Released || k == Canceled }

func (k EventKind) isSessionChange() bool {
	return k == SessionConnected || k == SessionDisconnected || k == SessionExpired
}

// An Event reports a change in an acquisition or in the session.
type Event struct {
	Kind          EventKind
	IsPathHeld    bool // whether the client has any hold on Path after the event
	Path          string
	AcquisitionID uint64
	Hold          *Hold // may be nil; see EventKind.BorrowsHold
	Err           error
	Time          time.Time
}

// setOldestHold completes e, given the client's oldest hold on its path or nil.
func (e *Event) setOldestHold(oldest *Hold) {
	e.IsPathHeld = oldest != nil
	if e.Kind.BorrowsHold() {
		e.Hold = oldest
	}
}

var eventKinds = map[lockflow.NotificationKind]EventKind{
	lockflow.Queued:    Queued,
	lockflow.Granted:   Granted,
	lockflow.Failed:    Canceled,
	lockflow.Suspended: Suspended,
	lockflow.Resumed:   Resumed,
	lockflow.Lost:      Lost,
	lockflow.Released:  Released,
}

// publishEvent publishes a notification for a, which must not be reentrant.
func (s *lockedState) publishEvent(a *acquisition, n *lockflow.Notification) {
	if s.feeds.IsEmpty() {
		return
	}
	kind, ok := eventKinds[n.Kind]
	if !ok {
		return
	}
	event := Event{Kind: kind, Path: a.spec.Path, AcquisitionID: a.id, Hold: a.hold, Err: a.wrapError(n.Err), Time: n.Time}
	if kind == Canceled {
		event.Err = lockerr.MarkNotAcquired(event.Err)
	}
	var oldest *Hold
	switch {
	case a.member != nil, n.Holder != nil && getAcquisition(n.Holder).isSpeculative():
		oldest = s.findOldestHold(a.spec.Dir) // n may have been deferred, or n.Holder has no Hold
	case n.Holder != nil:
		oldest = getAcquisition(n.Holder).hold
	}
	event.setOldestHold(oldest)
	for _, topic := range [...]string{a.spec.Dir, clientTopic} {
		switch feed := s.feeds.Find(topic); {
		case feed == nil:
		case kind.isFinal():
			feed.Remove(a.id, event)
		default:
			feed.Set(a.id, event)
		}
	}
}

// findOldestHold returns the first hold on dir whose grant has been published, or nil.
func (s *lockedState) findOldestHold(dir string) *Hold {
	for request := range s.machine.Holders(dir) {
		if h := getAcquisition(request).hold; h != nil {
			return h
		}
	}
	return nil
}

func (s *lockedState) publishSessionEvent(sessionEvent stream.SessionEvent) {
	feed := s.feeds.Find(clientTopic)
	if feed == nil {
		return
	}
	switch sessionEvent := sessionEvent.(type) {
	case stream.Connected:
		feed.Set(sessionKey, Event{Kind: SessionConnected, Time: time.Now()})
	case stream.Disconnected:
		feed.Set(sessionKey, Event{Kind: SessionDisconnected, Err: sessionEvent.Err, Time: time.Now()})
	case stream.Expired:
		feed.Set(sessionKey, Event{Kind: SessionExpired, Time: time.Now()})
	}
}

// initializeFeed gives the new feed of topic the current state. No step can run meanwhile, so no
// event is both in that state and after it.
func (s *lockedState) initializeFeed(feed *pubsub.Feed[Event], topic string) {
	if topic == clientTopic {
		kind := SessionDisconnected
		if s.engine.GetSession().IsConnected {
			kind = SessionConnected
		}
		feed.Set(sessionKey, Event{Kind: kind})
	}
	for request, state := range s.machine.Requests(topic) {
		if a := getAcquisition(request); !a.isSpeculative() {
			feed.Set(a.id, Event{Kind: eventKinds[state], Path: a.spec.Path, AcquisitionID: a.id, Hold: a.hold})
		}
	}
}

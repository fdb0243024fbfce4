package engine

import (
	"context"
	"iter"
	"time"

	"github.com/rxlock/rxlock/internal/pubsub"
)

const (
	maxSubscriberLag     = 4096 // how many events a subscriber may fall behind
	subscriberBufferSize = 64
)

// A Filter selects the events of a subscription. Idle and Lagged pass every filter.
type Filter struct {
	Spec            *Spec // the lock whose path to report; nil for every path and the session
	IsOwnershipOnly bool  // report only Granted, Released and Lost
}

func (f Filter) accepts(kind EventKind) bool {
	return !f.IsOwnershipOnly || kind == Granted || kind == Released || kind == Lost
}

// A subscription copies a feed to one channel. While that channel is full it does no work, and
// buffers nothing.
type subscription[E any] struct {
	ctx     context.Context
	stopped <-chan struct{}
	filter  Filter
	path    string // that of filter.Spec, or empty
	convert func(Event) E
	reader  *pubsub.Reader[Event]
	output  chan E
}

// Subscribe returns a channel with the current state and then each event, until ctx ends or the
// engine stops. It calls convert on the subscription's own goroutine.
func (e *Engine) Subscribe[E any](ctx context.Context, filter Filter, convert func(Event) E) <-chan E {
	s := &subscription[E]{ctx: ctx, stopped: e.stopped, filter: filter, convert: convert, output: make(chan E, subscriberBufferSize)}
	topic := clientTopic
	if filter.Spec != nil {
		topic = filter.Spec.Dir
		s.path = filter.Spec.Path
	}
	reader, snapshot, leave := e.joinFeed(topic)
	s.reader = reader
	e.Spawn(func() {
		defer close(s.output)
		defer leave()
		s.run(snapshot)
	})
	return s.output
}

// joinFeed returns a reader of topic, and the state at that reader's position.
func (e *Engine) joinFeed(topic string) (reader *pubsub.Reader[Event], snapshot iter.Seq[Event], leave func()) {
	s := e.state.Lock()
	defer e.state.Unlock()
	s.advanceTime()
	reader, leave = s.feeds.Subscribe(topic, func(feed *pubsub.Feed[Event]) { s.initializeFeed(feed, topic) })
	return reader, reader.Snapshot(), leave
}

func (s *subscription[E]) run(snapshot iter.Seq[Event]) {
	for {
		isComplete := s.sendSnapshot(snapshot) && s.reader.Follow(s.ctx, s.stopped, s.sendIfAccepted)
		if isComplete {
			return
		}
		snapshot = s.recoverFromLag()
		if snapshot == nil {
			return
		}
	}
}

// recoverFromLag skips to the end of the feed, sends Lagged, and returns the state at that
// position. It returns nil if s.ctx has ended.
func (s *subscription[E]) recoverFromLag() iter.Seq[Event] {
	for s.ctx.Err() == nil {
		// A stopped engine cannot wait for the subscriber, so the buffered events are discarded.
		// Its final state is small enough to fit in the buffer.
		for isClosed(s.stopped) && len(s.output) > 0 {
			select {
			case <-s.output:
			default:
			}
		}
		snapshot := s.reader.Snapshot()
		isSent := s.sendLagged(snapshot)
		if isSent {
			return snapshot
		}
	}
	return nil
}

// sendLagged sends a Lagged event whose hold agrees with snapshot, and reports whether it was sent.
func (s *subscription[E]) sendLagged(snapshot iter.Seq[Event]) bool {
	lagged := Event{Kind: Lagged, Path: s.path, Time: time.Now()}
	for event := range snapshot {
		if event.Path == s.path && event.Kind.isHolding() {
			lagged.setOldestHold(event.Hold)
			break
		}
	}
	return s.sendEvent(&lagged)
}

// sendSnapshot sends the session, then the holds, then the waiters, or Idle if there are none of
// those. It reports whether they were all sent.
func (s *subscription[E]) sendSnapshot(snapshot iter.Seq[Event]) bool {
	now := time.Now()
	isIdle := true
	oldestHolds := map[string]*Hold{} // by path
	isWaiter := func(kind EventKind) bool { return kind == Queued && s.filter.accepts(Queued) }
	for _, isInPass := range [...]func(EventKind) bool{EventKind.isSessionChange, EventKind.isHolding, isWaiter} {
		for event := range snapshot {
			if !isInPass(event.Kind) {
				continue
			}
			isIdle = false
			if event.Kind.isHolding() && oldestHolds[event.Path] == nil {
				oldestHolds[event.Path] = event.Hold
			}
			event.Kind = s.convertToState(event.Kind)
			event.Time = now
			event.Err = nil
			event.setOldestHold(oldestHolds[event.Path])
			isSent := s.sendEvent(&event)
			if !isSent {
				return false
			}
		}
	}
	if isIdle {
		return s.sendEvent(&Event{Kind: Idle, Path: s.path, Time: now})
	}
	return true
}

// convertToState returns the kind that describes the state after an event of that kind.
func (s *subscription[E]) convertToState(kind EventKind) EventKind {
	switch {
	case kind == SessionExpired:
		return SessionDisconnected
	case kind == Resumed, kind == Suspended && !s.filter.accepts(Suspended):
		return Granted
	}
	return kind
}

func (s *subscription[E]) sendIfAccepted(event *Event) bool {
	if !s.filter.accepts(event.Kind) {
		return true
	}
	return s.sendEvent(event)
}

// sendEvent reports whether it has sent event. It blocks while s.output is full, until s.ctx ends
// or the engine stops.
func (s *subscription[E]) sendEvent(event *Event) bool {
	if s.ctx.Err() != nil {
		return false
	}
	value := s.convert(*event)
	select {
	case s.output <- value:
		return true
	default:
	}
	select {
	case s.output <- value:
		return true
	case <-s.ctx.Done():
	case <-s.stopped:
	}
	return false
}

package stream

import (
	"context"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/internal/pubsub"
	"github.com/rxlock/rxlock/stream/internal/wire"
)

// Ordered returns every [Event] except the results of [Client.Results]. It supports one
// observer, and the connection blocks when that observer falls behind.
func (c *Client) Ordered() rxgo.Observable { return rxgo.FromChannel(c.ordered) }

// Sessions returns the latest [SessionEvent] and every later one. Before the first event, the
// latest is a Disconnected with a nil Err.
//
// Like [Client.WatchEvents] and [Client.Results], it supports any number of observers, none of
// which can block the connection. An observation lasts until its context ends or c is closed.
func (c *Client) Sessions() rxgo.Observable { return c.observeTopic(&c.sessionTopics, "") }

// WatchEvents returns the events of [Client.Sessions], and each [WatchEvent] for path or up to
// two levels below it. An observer that lags by more than watchEventMaxLag events gets the
// latest SessionEvent instead of those that it missed. So after a [Connected], it must assume
// that no watch is set.
func (c *Client) WatchEvents(path string) rxgo.Observable {
	return c.observeTopic(&c.watchTopics, path)
}

// The keys of a feed's items. Only sessionKey is part of the feed's state.
const (
	sessionKey = iota
	watchEventKey
)

// emit publishes e to its topics, and then sends it to the observer of Ordered.
func (c *Client) emit(e Event) {
	switch e := e.(type) {
	case SessionEvent:
		c.mu.Lock()
		close(c.statusChanged)
		c.status = e
		c.statusChanged = make(chan struct{})
		for _, feed := range append(c.sessionTopics.All(), c.watchTopics.All()...) {
			feed.Set(sessionKey, e)
		}
		c.mu.Unlock()
	case WatchEvent:
		for _, topic := range [...]string{e.Path, Parent(e.Path), Parent(Parent(e.Path))} {
			if feed := c.watchTopics.Find(topic); feed != nil {
				feed.Remove(watchEventKey, e)
			}
		}
		c.treeWatches.recordEvent(e)
	}
	if c.ordered != nil {
		c.ordered <- rxgo.Of(e)
	}
}

func (c *Client) observeTopic(topics *pubsub.Topics[Event], topic string) rxgo.Observable {
	return rxgo.Defer([]rxgo.Producer{func(ctx context.Context, next chan<- rxgo.Item) {
		c.mu.Lock()
		reader, unsubscribe := topics.Subscribe(topic, func(feed *pubsub.Feed[Event]) { feed.Set(sessionKey, c.status) })
		snapshot := reader.Snapshot()
		c.mu.Unlock()
		defer unsubscribe()

		send := func(e Event) bool { return rxgo.Of(e).SendContext(ctx, next) }
		snapshot(send)
		for {
			isComplete := reader.Follow(ctx, c.stopped, func(e *Event) bool { return send(*e) })
			if isComplete || ctx.Err() != nil {
				return
			}
			snapshot = reader.Snapshot() // the reader lagged
			snapshot(send)
		}
	}})
}

// Results sends requests for each observer, and yields their [Result] values in order. It waits
// for a connection, and resends them all if that fails, so they must be idempotent. If c is
// closed, or every server denies it, it yields one Result with that error and a nil Request.
//
// Each request is executed after the earlier ones, except that a GetData or a GetChildren may be
// overtaken. Those that are unsent when the observation ends are dropped. None may be a Create or
// a Delete. Observers may get the same Result.Children, so they must not modify it.
func (c *Client) Results(requests ...Request) rxgo.Observable {
	return rxgo.Defer([]rxgo.Producer{func(ctx context.Context, next chan<- rxgo.Item) {
		var results []Result
		for len(results) == 0 && len(requests) > 0 && ctx.Err() == nil {
			results = c.fetchResults(ctx, requests)
		}
		for _, r := range results {
			rxgo.Of(r).SendContext(ctx, next)
		}
	}})
}

// fetchResults returns the result of every request, or nil if c.status changes or ctx ends
// first.
func (c *Client) fetchResults(ctx context.Context, requests []Request) []Result {
	status, statusChanged := c.GetStatus()
	if status, ok := status.(Unreachable); ok && status.Denied {
		return []Result{{Err: status.Err}}
	}
	results := make([]Result, len(requests))
	pendingCount := len(requests)
	done := make(chan struct{})
	if connected, ok := status.(Connected); ok {
		cancel := connected.Connection.enqueueQueries(requests, func(index int, r Result) {
			results[index] = r
			pendingCount--
			if pendingCount == 0 {
				close(done)
			}
		})
		defer cancel()
	}
	select {
	case <-done:
		return results
	case <-c.stopped:
		return []Result{{Err: ErrClosed}}
	case <-statusChanged:
		return nil
	case <-ctx.Done():
		return nil
	}
}

// GetStatus returns the latest [SessionEvent], and a channel that is closed at the next.
func (c *Client) GetStatus() (status SessionEvent, statusChanged <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status, c.statusChanged
}

// RemoveWatch removes the watch that an [Exists] has set on path. The server keeps one watch
// for the whole connection, so RemoveWatch emits a [WatchEvent] that makes its other users set
// it again.
func (c *Client) RemoveWatch(path string) {
	c.sendRemoveWatches(path, wire.WatcherTypeData, func() { c.emit(WatchEvent{Path: path, Type: DataChanged}) })
}

// sendRemoveWatches calls onReply when the server has removed the watches. It does nothing while c
// is disconnected, since no watch outlives its connection.
func (c *Client) sendRemoveWatches(path string, watcherType wire.WatcherType, onReply func()) {
	status, _ := c.GetStatus()
	if connected, ok := status.(Connected); ok {
		conn := connected.Connection
		conn.enqueueCalls(&conn.locks.otherCalls, &call{
			Call:     wire.Call{OpCode: wire.OpRemoveWatches, Path: path, WatcherType: watcherType},
			onResult: func(wire.Reply) { onReply() },
		})
	}
}

package watcher

import (
	"context"
	"errors"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/stream"
)

const (
	eventBufferSize = 16

	// slowReadThreshold is how long a read runs before it subscribes to session events. Most
	// reads finish earlier, and avoid that cost.
	slowReadThreshold = 50 * time.Millisecond
)

var errDisconnected = errors.New("the client is disconnected")

// A cache reads the views of one path, and sets the server watches that report their next change.
// Its keys and values are those of a [registry].
type cache[K comparable, V any] interface {
	// readViews calls publish with the value of each of keys. It may omit one that has changed
	// during the read, if a watch event will report that. The values of newKeys, a subset of
	// keys, must include every change that preceded the call.
	readViews(ctx context.Context, keys, newKeys []K, publish func(K, V)) error
	// invalidatePath applies a watch event for serverPath, and reports whether it can change a value.
	invalidatePath(serverPath string) bool
	// invalidateWatched makes the next read set each watch again.
	invalidateWatched()
	// invalidateAll makes the next read use nothing that is cached.
	invalidateAll()
	// removeWatches removes the cache's watches from the server. It is the last call.
	removeWatches()
}

// A watch keeps the cache of one topic current, and publishes its values.
type watch[K comparable, V any] struct {
	client *Client
	topic  *topic[K, V]
	cache  cache[K, V]
	events <-chan rxgo.Item // session events and watch events, in the server's order
	// readNeeded has an item when a cache that collects its own watch events needs a read. It is
	// nil for any other.
	readNeeded <-chan struct{}

	// sessionEvent is the last one among events. It is nil until events has delivered the first,
	// which shows that no watch event can be missed.
	sessionEvent stream.SessionEvent
	// recheck fires once in each session timeout while there is a connection, and causes a read.
	// The server drops the events of a znode that the client may not read, including that of its
	// creation.
	recheck <-chan time.Time
}

// runWatch publishes to t until ctx, the context of its publisher, ends.
func (c *Client) runWatch[K comparable, V any](ctx context.Context, t *topic[K, V], pathCache cache[K, V]) {
	w := &watch[K, V]{client: c, topic: t, cache: pathCache}
	w.run(ctx, c.cfg.Stream.WatchEvents(t.path))
}

// run observes events, and publishes until ctx ends.
func (w *watch[K, V]) run(ctx context.Context, events rxgo.Observable) {
	w.client.addWatch()
	defer w.client.removeWatch()
	defer w.cache.removeWatches()
	w.events = events.Observe(rxgo.WithContext(ctx), rxgo.WithBufferedChannel(eventBufferSize))
	t := w.topic
	for ctx.Err() == nil {
		err := w.waitForChange()
		keys, newKeys := t.startRead()
		if err == nil && len(keys) > 0 {
			err = w.readWhileConnected(ctx, keys, newKeys)
		}
		if errors.Is(err, errDisconnected) {
			t.publishStale()
		} else if err != nil {
			t.publishError(err)
		}
	}
}

// waitForChange applies events until a read is needed and no event is buffered. It returns
// errDisconnected if that read would wait for a connection, and stream.ErrClosed if w.events is
// closed.
func (w *watch[K, V]) waitForChange() error {
	needsRead := false
	for !needsRead || w.sessionEvent == nil || len(w.events) > 0 {
		select {
		case item, isOpen := <-w.events:
			if !isOpen {
				return stream.ErrClosed
			}
			switch event := item.V.(type) {
			case stream.SessionEvent:
				w.applySessionEvent(event)
				needsRead = true
			case stream.WatchEvent:
				isRelevant := w.cache.invalidatePath(event.Path)
				needsRead = needsRead || isRelevant
			}
		case <-w.topic.joined:
			needsRead = true
		case <-w.readNeeded:
			needsRead = true
		case <-w.recheck:
			w.cache.invalidateWatched()
			w.scheduleRecheck()
			needsRead = true
		}
	}
	if blocksRequests(w.sessionEvent) {
		return errDisconnected
	}
	return nil
}

func (w *watch[K, V]) applySessionEvent(event stream.SessionEvent) {
	w.sessionEvent = event
	w.scheduleRecheck()
	if _, isConnected := event.(stream.Connected); isConnected {
		w.cache.invalidateAll() // a new connection has no watches
	}
}

func (w *watch[K, V]) scheduleRecheck() {
	w.recheck = nil
	if connected, ok := w.sessionEvent.(stream.Connected); ok {
		w.recheck = time.After(connected.Timeout)
	}
}

// readWhileConnected reads and publishes the views, but fails with errDisconnected where that would
// wait for a connection.
func (w *watch[K, V]) readWhileConnected(ctx context.Context, keys, newKeys []K) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(slowReadThreshold, func() {
		for item := range w.client.cfg.Stream.Sessions().Observe(rxgo.WithContext(ctx)) {
			if blocksRequests(item.V.(stream.SessionEvent)) {
				cancel(errDisconnected)
			}
		}
	})
	defer timer.Stop()
	return w.cache.readViews(ctx, keys, newKeys, w.topic.publishValue)
}

// blocksRequests reports whether requests wait for a connection after event. They do not
// if every server has denied the client: then they fail.
func blocksRequests(event stream.SessionEvent) bool {
	switch event := event.(type) {
	case stream.Connected:
		return false
	case stream.Unreachable:
		return !event.Denied
	}
	return true
}

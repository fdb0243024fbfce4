package watcher

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// A registry holds the topics that have subscribers. A topic is a path. Each subscriber selects a
// view of it with a key of type K, and receives that view's values of type V.
type registry[K comparable, V any] struct {
	// startPublisher starts the one goroutine that publishes to t, until ctx ends. That happens
	// when t has no subscriber left.
	startPublisher func(ctx context.Context, t *topic[K, V])
	isEqual        func(value, lastValue V) bool

	mu     sync.Mutex // also guards the topics and their views; it is not held during a delivery
	topics map[string]*topic[K, V]
}

// A topic is the subscribers of one path. Only its publisher may call startRead and the publish
// methods.
type topic[K comparable, V any] struct {
	registry *registry[K, V]
	path     string
	views    map[K]*view[V]
	joined   chan struct{} // has an item if a subscriber has joined since the last startRead
	cancel   context.CancelFunc
}

// A view is the subscribers that receive the same values. Each is in one of its sets.
//
// A subscriber never starts from lastValue, since its caller may have seen a change whose watch
// event is still in transit, or was dropped. It gets only the results of reads that start after
// it has joined.
type view[V any] struct {
	joining  subscriberSet[V] // no read has started for them
	starting subscriberSet[V] // they wait for their first value
	active   subscriberSet[V] // they have received lastValue

	lastValue V
	isStale   bool
}

type subscriberSet[V any] map[*subscriber[V]]struct{}

// subscribe delivers the values of a view of path to observer, until ctx ends or a read fails.
func (r *registry[K, V]) subscribe(ctx context.Context, path string, key K, observer Observer[V]) {
	s := &subscriber[V]{observer: observer}
	r.mu.Lock()
	t, hasPublisher := r.topics[path]
	var publisherCtx context.Context
	if !hasPublisher {
		t = &topic[K, V]{registry: r, path: path, views: map[K]*view[V]{}, joined: make(chan struct{}, 1)}
		publisherCtx, t.cancel = context.WithCancel(context.Background())
		r.topics[path] = t
	}
	t.addSubscriberLocked(key, s)
	s.stopAfterFunc = context.AfterFunc(ctx, func() { t.unsubscribe(key, s) })
	r.mu.Unlock()
	if !hasPublisher {
		r.startPublisher(publisherCtx, t)
	}
}

func (t *topic[K, V]) addSubscriberLocked(key K, s *subscriber[V]) {
	if t.views[key] == nil {
		t.views[key] = &view[V]{joining: subscriberSet[V]{}, starting: subscriberSet[V]{}, active: subscriberSet[V]{}}
	}
	t.views[key].joining[s] = struct{}{}
	notify(t.joined)
}

func (t *topic[K, V]) unsubscribe(key K, s *subscriber[V]) {
	s.close() // first, so that no observer is open once the publisher has returned
	t.registry.mu.Lock()
	defer t.registry.mu.Unlock()
	if v := t.views[key]; v != nil {
		delete(v.joining, s)
		delete(v.starting, s)
		delete(v.active, s)
		t.removeIfEmptyLocked(key)
	}
}

// removeIfEmptyLocked removes the view of key if it has no subscriber, and t with its last view.
func (t *topic[K, V]) removeIfEmptyLocked(key K) {
	if v := t.views[key]; len(v.joining)+len(v.starting)+len(v.active) > 0 {
		return
	}
	delete(t.views, key)
	if len(t.views) == 0 {
		delete(t.registry.topics, t.path)
		t.cancel()
	}
}

// startRead must precede each read. It returns the keys of all views, and of those among them with
// a subscriber that waits for its first value.
func (t *topic[K, V]) startRead() (keys, newKeys []K) {
	t.registry.mu.Lock()
	defer t.registry.mu.Unlock()
	select {
	case <-t.joined:
	default:
	}
	for key, v := range t.views {
		moveSubscribers(&v.starting, &v.joining)
		keys = append(keys, key)
		if len(v.starting) > 0 {
			newKeys = append(newKeys, key)
		}
	}
	return keys, newKeys
}

// publishValue delivers a result of the current read to the subscribers of key for which it is new.
func (t *topic[K, V]) publishValue(key K, value V) {
	var recipients []*subscriber[V]
	t.registry.mu.Lock()
	if v := t.views[key]; v != nil {
		if !t.registry.isEqual(value, v.lastValue) {
			recipients = slices.Collect(maps.Keys(v.active))
		} else if v.isStale {
			recipients = v.active.listStaleRecipients()
		}
		recipients = slices.AppendSeq(recipients, maps.Keys(v.starting))
		moveSubscribers(&v.active, &v.starting)
		v.lastValue = value
		v.isStale = false
	}
	t.registry.mu.Unlock()
	for _, s := range recipients {
		s.deliver(Update[V]{Value: value})
	}
}

// publishStale delivers the last value of each view again, unless that is already marked as stale.
func (t *topic[K, V]) publishStale() {
	recipients := map[*view[V]][]*subscriber[V]{}
	t.registry.mu.Lock()
	for _, v := range t.views {
		if !v.isStale {
			recipients[v] = v.active.listStaleRecipients()
			v.isStale = true
		}
	}
	t.registry.mu.Unlock()
	for v, subscribers := range recipients {
		for _, s := range subscribers {
			s.deliver(Update[V]{Value: v.lastValue, IsStale: true}) // only this goroutine sets lastValue
		}
	}
}

// publishError ends the subscriptions that preceded the current read. The others stay for the next
// read, since the cause of err may have been removed before they joined.
func (t *topic[K, V]) publishError(err error) {
	recipients := subscriberSet[V]{}
	t.registry.mu.Lock()
	for key, v := range t.views {
		moveSubscribers(&recipients, &v.starting)
		moveSubscribers(&recipients, &v.active)
		t.removeIfEmptyLocked(key)
	}
	t.registry.mu.Unlock()
	for s := range recipients {
		s.stopAfterFunc()
		s.deliver(Update[V]{Err: err})
		s.close()
	}
}

func moveSubscribers[V any](destination, source *subscriberSet[V]) {
	if len(*source) > 0 {
		maps.Copy(*destination, *source)
		*source = subscriberSet[V]{} // clear would keep the memory
	}
}

func (set subscriberSet[V]) listStaleRecipients() (recipients []*subscriber[V]) {
	for s := range set {
		if s.observer.ReportsStale {
			recipients = append(recipients, s)
		}
	}
	return recipients
}

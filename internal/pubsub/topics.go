package pubsub

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Topics are the feeds that have readers, by name.
type Topics[T any] struct {
	MaxLag int // the number of items by which a reader may lag, in addition to the size of the state

	feedCount atomic.Int32
	mu        sync.Mutex
	feeds     map[string]*Feed[T]
}

// IsEmpty reports whether no topic has a reader. It takes no lock.
func (t *Topics[T]) IsEmpty() bool { return t.feedCount.Load() == 0 }

// Find returns the feed of topic, or nil if it has no reader.
func (t *Topics[T]) Find(topic string) *Feed[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.feeds[topic]
}

// All returns every feed that has readers.
func (t *Topics[T]) All() []*Feed[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.feeds))
}

// Subscribe adds a reader to topic, until unsubscribe is called. For the first reader it calls
// initialize, which must set the current state. The caller must ensure that the publisher does
// not run concurrently.
func (t *Topics[T]) Subscribe(topic string, initialize func(*Feed[T])) (r *Reader[T], unsubscribe func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.feeds[topic]
	if f == nil {
		f = &Feed[T]{maxLag: t.MaxLag, currentEntries: map[uint64]*entry[T]{}}
		initialize(f)
		if t.feeds == nil {
			t.feeds = map[string]*Feed[T]{}
		}
		t.feeds[topic] = f
		t.feedCount.Add(1)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.readerCount++
	r = &Reader[T]{feed: f, offset: f.endOffset}
	return r, func() { t.removeReader(topic, r) }
}

func (t *Topics[T]) removeReader(topic string, r *Reader[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := r.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	r.seekLocked(f.endOffset)
	f.readerCount--
	if f.readerCount == 0 {
		delete(t.feeds, topic)
		t.feedCount.Add(-1)
	}
}

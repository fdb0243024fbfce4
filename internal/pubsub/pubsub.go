// Package pubsub delivers items from one publisher to any number of readers, in order.
// Publishing never blocks, and its cost does not depend on the number of readers. An inactive
// reader costs nothing: it detects that it has lagged when it reads again.
package pubsub

import (
	"context"
	"iter"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Feed holds the recent items of one topic, and its current state: the last item of each key
// that has not been removed.
type Feed[T any] struct {
	maxLag int

	mu           sync.Mutex
	log          []T    // the recent items, which a reader may not have read
	endOffset    uint64 // the number of items published
	readerCount  int
	laggingCount int           // the readers whose offset is below endOffset
	published    chan struct{} // closed at the next item; nil if no reader waits

	// entries holds the current state, mixed with superseded entries. It is append-only until
	// compaction replaces it, so a snapshot is a slice and an offset, and needs no copy.
	entries        []*entry[T]
	currentEntries map[uint64]*entry[T] // by key
}

type entry[T any] struct {
	item         T
	supersededAt atomic.Uint64 // the entry is part of the state at offsets below this
}

// Set publishes item, and makes it the current state of key.
func (f *Feed[T]) Set(key uint64, item T) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.publishLocked(item)
	f.supersedeLocked(key)
	e := &entry[T]{item: item}
	e.supersededAt.Store(math.MaxUint64)
	f.currentEntries[key] = e
	f.entries = append(f.entries, e)
}

// Remove publishes item, and removes key from the current state if it is there.
func (f *Feed[T]) Remove(key uint64, item T) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.publishLocked(item)
	f.supersedeLocked(key)
}

// supersedeLocked removes the entry of key from the state, and compacts entries if more than
// half are superseded.
func (f *Feed[T]) supersedeLocked(key uint64) {
	if e := f.currentEntries[key]; e != nil {
		e.supersededAt.Store(f.endOffset)
		delete(f.currentEntries, key)
	}
	if len(f.entries) > 2*len(f.currentEntries) {
		f.entries = slices.DeleteFunc(slices.Clone(f.entries), func(e *entry[T]) bool { return e.supersededAt.Load() <= f.endOffset })
	}
}

func (f *Feed[T]) publishLocked(item T) {
	f.endOffset++
	if f.readerCount == 0 {
		return
	}
	// A reader also needs time to read its snapshot, so the log grows with the state.
	if maxLogLength := f.maxLag + len(f.currentEntries); len(f.log) >= maxLogLength {
		f.log = f.log[len(f.log)-maxLogLength+1:]
	}
	f.log = append(f.log, item)
	f.laggingCount = f.readerCount
	if published := f.published; published != nil {
		// Waking many readers would take CPU time from the publisher, so a timer does it, with
		// a delay that grows with readerCount.
		time.AfterFunc(time.Duration(f.readerCount/50)*time.Millisecond, func() { close(published) })
		f.published = nil
	}
}

// A Reader is one goroutine's offset in a feed.
type Reader[T any] struct {
	feed   *Feed[T]
	offset uint64
	buffer [16]T
}

// Snapshot skips to the end of the feed, and returns a snapshot of the state at that offset.
func (r *Reader[T]) Snapshot() iter.Seq[T] {
	f := r.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	r.seekLocked(f.endOffset)
	entries := f.entries
	offset := f.endOffset
	return func(yield func(T) bool) {
		for _, e := range entries {
			if offset < e.supersededAt.Load() && !yield(e.item) {
				return
			}
		}
	}
}

// Follow calls send with each further item, whose pointer is valid only during the call. It
// returns true after the last item of a publisher that has closed done. It returns false when
// ctx ends, when send returns false, or when items were dropped; the reader can then continue
// from a new snapshot.
func (r *Reader[T]) Follow(ctx context.Context, done <-chan struct{}, send func(*T) bool) bool {
	isPublisherDone := false
	for ctx.Err() == nil {
		items, published, hasLagged := r.Next()
		for i := range items {
			if !send(&items[i]) {
				return false
			}
		}
		switch {
		case hasLagged:
			return false
		case published == nil:
			continue
		case isPublisherDone:
			return true
		}
		select {
		case <-published:
		case <-done:
			isPublisherDone = true
		case <-ctx.Done():
		}
	}
	return false
}

// Next returns the oldest unread items, which are valid until the next call. If there are
// none, it returns a channel that is closed when there are. If items were dropped, hasLagged
// is true, and the reader must take a new snapshot.
func (r *Reader[T]) Next() (items []T, published <-chan struct{}, hasLagged bool) {
	f := r.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	switch unreadCount := f.endOffset - r.offset; {
	case unreadCount > 0 && unreadCount <= uint64(len(f.log)):
		count := copy(r.buffer[:], f.log[len(f.log)-int(unreadCount):])
		r.seekLocked(r.offset + uint64(count))
		return r.buffer[:count], nil, false
	case unreadCount > 0:
		return nil, nil, true
	}
	clear(r.buffer[:]) // releases the items, since the wait may be long
	if f.published == nil {
		f.published = make(chan struct{})
	}
	return nil, f.published, false
}

// seekLocked sets r.offset, and frees the log once every reader has reached its end.
func (r *Reader[T]) seekLocked(offset uint64) {
	if f := r.feed; r.offset < f.endOffset && offset == f.endOffset {
		f.laggingCount--
		if f.laggingCount == 0 {
			f.log = nil
		}
	}
	r.offset = offset
}

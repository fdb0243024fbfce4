package watcher

import "sync"

// An Update is a value of a watch, or the error that ends it.
type Update[V any] struct {
	Value   V    // shared by all observers, so it must not be modified
	IsStale bool // the client is disconnected, and Value is the last that it read
	Err     error
}

// An Observer receives the updates of a watch. Its functions are called one at a time. They must
// not block, since one goroutine serves all observers of a path.
type Observer[V any] struct {
	ReportsStale bool // it gets its last value again after a disconnect, and one after the reconnect
	OnUpdate     func(Update[V])
	OnClose      func() // the last call
}

// A subscriber is one subscription to a view. It has no goroutine.
type subscriber[V any] struct {
	observer      Observer[V]
	stopAfterFunc func() bool // unregisters it from its context

	mu       sync.Mutex // held during each call of the observer
	isClosed bool
}

func (s *subscriber[V]) deliver(update Update[V]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isClosed {
		s.observer.OnUpdate(update)
	}
}

func (s *subscriber[V]) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isClosed {
		s.isClosed = true
		s.observer.OnClose()
	}
}

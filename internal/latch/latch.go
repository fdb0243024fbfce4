// Package latch provides a one-time event that does not allocate until its channel is
// requested or it has a second listener.
package latch

import (
	"sync"
	"sync/atomic"
)

// A Latch fires once, with a cause. The zero value has not fired.
type Latch struct {
	hasFired        atomic.Bool
	mu              sync.Mutex
	cause           error
	listeners       []func(error)
	inlineListeners [1]func(error) // the backing array of listeners, while there is only one
	done            chan struct{}
}

// Fire records cause and calls the listeners, unless l has fired already.
func (l *Latch) Fire(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	hadFired := l.hasFired.Swap(true)
	if hadFired {
		return
	}
	l.cause = cause
	if l.done != nil {
		close(l.done)
	}
	for _, listener := range l.listeners {
		listener(cause)
	}
	l.listeners = nil
	l.inlineListeners[0] = nil
}

// AddListener calls listener when l fires, or immediately if it has fired. listener must not block
// or call a method of l.
func (l *Latch) AddListener(listener func(cause error)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.hasFired.Load():
		listener(l.cause)
	case l.listeners == nil:
		l.listeners = append(l.inlineListeners[:0], listener)
	default:
		l.listeners = append(l.listeners, listener)
	}
}

// Cause returns nil until l fires. After that it returns the cause, but not before the
// listeners have returned.
func (l *Latch) Cause() error {
	if !l.hasFired.Load() {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cause
}

// Done returns a channel that is closed when l fires.
func (l *Latch) Done() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.done == nil {
		l.done = make(chan struct{})
		if l.hasFired.Load() {
			close(l.done)
		}
	}
	return l.done
}

// Package guarded has a value that can be reached only by locking its mutex.
package guarded

import "sync"

// A Value is a T and its mutex. Ordinary callers queue on a second mutex first, so a priority
// caller competes with at most one of them, however many there are.
type Value[T any] struct {
	callerMu sync.Mutex
	mu       sync.Mutex
	value    *T
}

// New returns a Value that guards value. The caller must not use that pointer again.
func New[T any](value *T) *Value[T] { return &Value[T]{value: value} }

// Lock returns the value, which may be used until [Value.Unlock].
func (v *Value[T]) Lock() *T {
	v.callerMu.Lock()
	v.mu.Lock()
	return v.value
}

// Unlock reverses [Value.Lock].
func (v *Value[T]) Unlock() {
	v.mu.Unlock()
	v.callerMu.Unlock()
}

// LockWithPriority bypasses the queue of [Value.Lock]. It returns the value, which may be used
// until [Value.UnlockWithPriority].
func (v *Value[T]) LockWithPriority() *T {
	v.mu.Lock()
	return v.value
}

// UnlockWithPriority reverses [Value.LockWithPriority].
func (v *Value[T]) UnlockWithPriority() { v.mu.Unlock() }

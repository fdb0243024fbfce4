package testenv

import (
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// TestTimeout bounds each wait for an expected event. Only a failing test reaches it.
	TestTimeout = 2 * SessionTimeout
	// SettleTime is how long a test waits before it asserts that an event has not occurred.
	SettleTime = 150 * time.Millisecond
)

// WaitUntil polls condition until it is true. After TestTimeout it fails the test with description.
func (env *Env) WaitUntil(description string, condition func() bool) {
	env.Helper()
	deadline := time.Now().Add(TestTimeout)
	for pollStart := time.Now(); !condition(); pollStart = time.Now() {
		require.True(env, time.Now().Before(deadline), "timed out after %v waiting for %s", TestTimeout, description)
		interval := 5 * time.Millisecond
		if !env.isInBubble {
			// A costly condition, such as a garbage collection, must not occupy a core.
			interval = min(max(interval, 4*time.Since(pollStart)), time.Second)
		}
		time.Sleep(interval)
	}
}

// Sleep sleeps for duration. In a bubble, it then waits until every other goroutine is blocked.
func (env *Env) Sleep(duration time.Duration) {
	time.Sleep(duration)
	if env.isInBubble {
		synctest.Wait()
	}
}

// MustReceive returns the next value of ch, and asserts that ch is not closed.
func MustReceive[T any](env *Env, ch <-chan T) T {
	env.Helper()
	value, isOpen := receiveWithTimeout(env, ch)
	require.True(env, isOpen, "the %T is closed", ch)
	return value
}

// MustDrain asserts that ch gets closed, and returns the values that it yields until then.
func MustDrain[T any](env *Env, ch <-chan T) (values []T) {
	env.Helper()
	for {
		value, isOpen := receiveWithTimeout(env, ch)
		if !isOpen {
			return values
		}
		values = append(values, value)
	}
}

func receiveWithTimeout[T any](env *Env, ch <-chan T) (value T, isOpen bool) {
	env.Helper()
	select {
	case value, isOpen = <-ch:
	case <-time.After(TestTimeout):
		env.Fatalf("timed out after %v receiving from a %T", TestTimeout, ch)
	}
	return value, isOpen
}

// RunAsync runs call in a goroutine, and returns a channel that yields its result.
func RunAsync(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

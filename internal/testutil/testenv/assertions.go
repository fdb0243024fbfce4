package testenv

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

// RequireGranted asserts that attempt is granted, and returns its hold.
func (env *Env) RequireGranted(attempt <-chan rxlock.Acquired) *rxlock.Hold {
	env.Helper()
	result := MustReceive(env, attempt)
	require.NoError(env, result.Err)
	require.NotNil(env, result.Hold)
	return result.Hold
}

// RequireFailed asserts that attempt fails with an error that matches expected and
// ErrNotAcquired, and contains each of substrings.
func (env *Env) RequireFailed(attempt <-chan rxlock.Acquired, expected error, substrings ...string) {
	env.Helper()
	result := MustReceive(env, attempt)
	require.ErrorIs(env, result.Err, expected)
	require.ErrorIs(env, result.Err, rxlock.ErrNotAcquired)
	require.Nil(env, result.Hold)
	for _, substring := range substrings {
		require.ErrorContains(env, result.Err, substring)
	}
}

// RequireWaiting asserts that none of attempts has an outcome after SettleTime.
func (env *Env) RequireWaiting(attempts ...<-chan rxlock.Acquired) {
	env.Helper()
	env.Sleep(SettleTime)
	for i, attempt := range attempts {
		require.Empty(env, attempt, "attempt %d has an outcome", i)
	}
}

// RequireGrantOrder releases hold, and asserts that attempts are granted one at a time, in
// the given order and with increasing tokens. It releases each of them.
func (env *Env) RequireGrantOrder(hold *rxlock.Hold, attempts ...<-chan rxlock.Acquired) {
	env.Helper()
	for i, attempt := range attempts {
		require.Zero(env, len(attempt), "attempt %d has an outcome before its predecessor is released", i)
		hold.Unlock()
		previousToken := hold.Token()
		hold = env.RequireGranted(attempt)
		require.Greater(env, hold.Token(), previousToken, "attempt %d", i)
	}
	env.MustRelease(hold)
}

// RequireEnded waits until hold ends, and asserts that its context's cause and Check match cause.
func (env *Env) RequireEnded(hold *rxlock.Hold, cause error) {
	env.Helper()
	MustDrain(env, hold.Done())
	require.ErrorIs(env, context.Cause(hold.Context()), cause)
	require.ErrorIs(env, hold.Check(), cause)
}

// RequireBusy asserts that lock.TryLock fails with ErrBusy.
func (env *Env) RequireBusy(lock *rxlock.Lock) {
	env.Helper()
	require.ErrorIs(env, GetError(lock.TryLock(env.Ctx)), rxlock.ErrBusy)
}

// RequireEvents asserts that the next events of ch have the expected kinds, and returns them.
func (env *Env) RequireEvents(ch <-chan rxlock.Event, expected ...rxlock.EventKind) (events []rxlock.Event) {
	env.Helper()
	for _, kind := range expected {
		event := MustReceive(env, ch)
		events = append(events, event)
		require.Equal(env, kind.String(), event.Kind.String(), "received %v, expected %v", GetEventKinds(events), expected)
	}
	return events
}

// GetEventKinds returns the Kind of each of events.
func GetEventKinds(events []rxlock.Event) (kinds []rxlock.EventKind) {
	for _, event := range events {
		kinds = append(kinds, event.Kind)
	}
	return kinds
}

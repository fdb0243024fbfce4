package testenv

import (
	"context"
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

// MustHold acquires lock, and asserts that it is granted.
func (env *Env) MustHold(lock *rxlock.Lock) *rxlock.Hold {
	env.Helper()
	return env.RequireGranted(lock.Acquire(env.Ctx))
}

// MustRelease releases hold, and asserts that there is no error.
func (env *Env) MustRelease(hold *rxlock.Hold) {
	env.Helper()
	require.NoError(env, hold.Release(env.Ctx))
}

// MustHoldAndRelease is MustHold followed by MustRelease. It returns the hold's token.
func (env *Env) MustHoldAndRelease(lock *rxlock.Lock) int64 {
	env.Helper()
	hold := env.MustHold(lock)
	env.MustRelease(hold)
	return hold.Token()
}

// MustEnqueue starts an attempt, and asserts that it creates a znode of its own.
func (env *Env) MustEnqueue(lock *rxlock.Lock) <-chan rxlock.Acquired {
	env.Helper()
	childCount := len(env.GetChildren(lock.Path()))
	attempt := lock.Acquire(env.Ctx)
	env.WaitForChildCount(lock.Path(), childCount+1)
	return attempt
}

// StartAttempts calls lock.Acquire count times, and does not wait for the outcomes.
func (env *Env) StartAttempts(lock *rxlock.Lock, count int) []<-chan rxlock.Acquired {
	attempts := make([]<-chan rxlock.Acquired, count)
	for i := range attempts {
		attempts[i] = lock.Acquire(env.Ctx)
	}
	return attempts
}

// AcquirePaths concurrently acquires count mutexes, whose paths are prefix and an index, and returns the outcomes.
func (env *Env) AcquirePaths(client *rxlock.Client, prefix string, count int) (holds []*rxlock.Hold, failures []error) {
	attempts := make([]<-chan rxlock.Acquired, count)
	for i := range attempts {
		attempts[i] = client.Mutex(fmt.Sprint(prefix, i)).Acquire(env.Ctx)
	}
	for _, attempt := range attempts {
		if result := MustReceive(env, attempt); result.Err != nil {
			failures = append(failures, result.Err)
		} else {
			holds = append(holds, result.Hold)
		}
	}
	return holds, failures
}

// GetContenders returns the queue of lock.
func (env *Env) GetContenders(lock *rxlock.Lock) []rxlock.Contender {
	env.Helper()
	queue, err := lock.Contenders(env.Ctx)
	require.NoError(env, err)
	return queue
}

// SummarizeQueue returns the identities in queue, with "*" appended for each holder.
func SummarizeQueue(queue []rxlock.Contender) (identities []string) {
	for _, contender := range queue {
		if contender.Held {
			contender.Identity += "*"
		}
		identities = append(identities, contender.Identity)
	}
	return identities
}

// DoNothing is a work function that returns nil immediately.
func DoNothing(context.Context, *rxlock.Hold) error { return nil }

// GetError returns the error of a call that also returns a value.
func GetError[T any](_ T, err error) error { return err }

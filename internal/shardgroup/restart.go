package shardgroup

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"
)

// This file contains the failure of one shard's work, and delays its restart.

// A PanicError is a panic that [CallIsolated] has recovered.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string {
	return fmt.Sprintf("the work panicked: %v\n\n%s", e.Value, e.Stack)
}

// Unwrap returns Value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// ErrGoexit is the error of a work that has ended its goroutine.
var ErrGoexit = errors.New("the work called runtime.Goexit")

// CallIsolated returns the error of work, a [*PanicError] or [ErrGoexit].
func CallIsolated(work func() error) error {
	result := make(chan error, 1)
	go func() {
		err := ErrGoexit
		defer func() {
			value := recover()
			if value != nil {
				err = &PanicError{Value: value, Stack: debug.Stack()}
			}
			result <- err
		}()
		err = work()
	}()
	return <-result
}

// The bounds of the delay before a restart.
const (
	minRestartDelay = 100 * time.Millisecond
	maxRestartDelay = 30 * time.Second
)

// Repeat calls attempt until that returns false or ctx ends. The delay in between doubles, with
// jitter, and starts again after an attempt that took longer than its maximum.
func Repeat(ctx context.Context, attempt func() (shouldRestart bool)) {
	delay := minRestartDelay
	for ctx.Err() == nil {
		start := time.Now()
		shouldRestart := attempt()
		if !shouldRestart {
			return
		}
		if time.Since(start) > maxRestartDelay {
			delay = minRestartDelay
		}
		select {
		case <-time.After(delay - rand.N(delay/4)):
		case <-ctx.Done():
		}
		delay = min(2*delay, maxRestartDelay)
	}
}

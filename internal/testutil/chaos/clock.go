//go:build unix

package main

import (
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"
)

// A timestamp is a reading of the monotonic clock that all processes on the machine share.
type timestamp time.Duration

func readClock() timestamp {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return timestamp(t.Nano())
}

// randomDuration returns a random duration below limit.
func randomDuration(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}

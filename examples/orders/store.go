package main

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// writeTime is long enough for two holders to collide, if there ever were two.
const writeTime = 20 * time.Millisecond

var (
	errOverlap = errors.New("two workers were in the critical section at once")
	errStale   = errors.New("stale fencing token")
)

// An orderStore simulates a database that numbers orders. It rejects a fencing token below
// maxToken, which stops a holder that was paused until the lock was granted to another.
type orderStore struct {
	writeMu    sync.Mutex // only for TryLock, to detect overlapping writers
	maxToken   int64
	orderCount int
}

// createOrder returns the number of a new order.
func (s *orderStore) createOrder(token int64) (int, error) {
	if !s.writeMu.TryLock() {
		return 0, errOverlap
	}
	defer s.writeMu.Unlock()
	if token < s.maxToken {
		return 0, fmt.Errorf("%w: %d is below %d", errStale, token, s.maxToken)
	}
	time.Sleep(writeTime)
	s.maxToken = token
	s.orderCount++
	return s.orderCount, nil
}

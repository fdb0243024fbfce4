package proxy

import "time"

// writeInterval is the transmission time of one write on a throttled connection.
const writeInterval = 10 * time.Millisecond

// A rateLimiter limits the bandwidth of one direction of a connection.
type rateLimiter struct {
	busyUntil time.Time // when the transmission of the bytes allowed so far ends
}

// waitForBytes sleeps for the transmission time of at most n bytes, and returns their count.
func (r *rateLimiter) waitForBytes(n, bytesPerSecond int) int {
	if bytesPerSecond == 0 {
		return n
	}
	n = min(n, max(1, bytesPerSecond/int(time.Second/writeInterval)))
	// Compensate for oversleeping, but let an idle connection accumulate at most writeInterval of credit.
	if earliest := time.Now().Add(-writeInterval); r.busyUntil.Before(earliest) {
		r.busyUntil = earliest
	}
	r.busyUntil = r.busyUntil.Add(time.Duration(n) * time.Second / time.Duration(bytesPerSecond))
	time.Sleep(time.Until(r.busyUntil))
	return n
}

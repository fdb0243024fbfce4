package predict

import "time"

// A Burst predicts the requests of callers that have just released permits of a path. Such callers
// tend to acquire again as soon as their deletes are answered, a moment apart. If the first had a
// create to itself, the others would wait a round trip for that.
type Burst struct {
	expectedCount int
	expiry        time.Time     // of expectedCount
	maxDelay      time.Duration // of the first request
}

// RecordRelease records a release that sends a delete, on a connection with that round trip.
func (b *Burst) RecordRelease(now time.Time, roundTrip time.Duration) {
	if now.After(b.expiry) {
		b.expectedCount = 0
	}
	b.expectedCount++
	b.expiry = now.Add(2 * roundTrip)
	b.maxDelay = roundTrip / 4
}

// RecordRequest records a new request.
func (b *Burst) RecordRequest() { b.expectedCount = max(b.expectedCount-1, 0) }

// GetDelay returns for how long a request that arrived at that time should wait for others.
func (b *Burst) GetDelay(arrival time.Time) time.Duration {
	if b.expectedCount == 0 || arrival.After(b.expiry) {
		return 0
	}
	return b.maxDelay
}

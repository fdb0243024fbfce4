package stream

import "time"

const (
	initialWindowBytes = 16 << 10
	minWindowBytes     = 1 << 10
	maxWindowBytes     = 256 << 10
)

// A window bounds the bytes in flight on a connection, so that a heartbeat never waits long
// behind the client's own requests. The other requests stay queued in the client, where a
// heartbeat can overtake them.
type window struct {
	sizeBytes         int
	inFlightBytes     int
	expectedReadBytes int           // the expected size of the next large reply
	minRoundTrip      time.Duration // the shortest round trip so far
	maxQueueDelay     time.Duration // by how much a round trip may exceed minRoundTrip
}

func newWindow(sessionTimeout time.Duration) window {
	return window{sizeBytes: initialWindowBytes, minRoundTrip: sessionTimeout, maxQueueDelay: sessionTimeout / 32}
}

func (w *window) hasCapacity() bool { return w.inFlightBytes < w.sizeBytes }

// recordReadSize records the size of a read's reply. Large replies tend to be consecutive, so
// the estimate decays gradually.
func (w *window) recordReadSize(byteCount int) {
	w.expectedReadBytes = max(byteCount, w.expectedReadBytes/2)
}

// recordSend adds a call of byteCount bytes, and returns the bytes in flight including it.
func (w *window) recordSend(byteCount int) (loadBytes int) {
	w.inFlightBytes += byteCount
	return w.inFlightBytes
}

// recordReply removes a call of byteCount bytes, for which recordSend returned loadBytes. From
// its roundTrip it estimates how many bytes the connection transfers in the maximum round
// trip, and moves sizeBytes to that. The estimate is at most twice loadBytes.
func (w *window) recordReply(byteCount, loadBytes int, roundTrip time.Duration) {
	w.inFlightBytes -= byteCount
	w.minRoundTrip = min(w.minRoundTrip, roundTrip)
	maxRoundTrip := w.minRoundTrip + w.maxQueueDelay
	capacityBytes := int(float64(loadBytes) * min(2, float64(maxRoundTrip)/float64(max(roundTrip, 1))))
	if roundTrip > maxRoundTrip {
		w.sizeBytes = max(min(w.sizeBytes, capacityBytes), minWindowBytes)
	} else {
		w.sizeBytes = min(max(w.sizeBytes, capacityBytes), maxWindowBytes)
	}
}

package stream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWindowAdaptsToBandwidth(t *testing.T) {
	const (
		timeout   = 4 * time.Second
		callBytes = 1000
	)
	for _, bytesPerSecond := range []int{125_000, 1_000_000, 100_000_000} {
		w := newWindow(timeout)
		var roundTrip time.Duration
		for range 1000 { // each reply frees capacity for an unbounded backlog
			for w.hasCapacity() {
				w.recordSend(callBytes)
			}
			roundTrip = 20*time.Millisecond + time.Duration(w.inFlightBytes)*time.Second/time.Duration(bytesPerSecond)
			w.recordReply(callBytes, w.inFlightBytes, roundTrip)
		}
		require.Less(t, roundTrip, timeout/8, "the round trip of a heartbeat")
		require.Greater(t, w.sizeBytes, min(bytesPerSecond/50, maxWindowBytes-1), "the window must cover the bandwidth-delay product")
	}
}

package stream

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// An endlessLane always has a call of callBytes, unless that is 0.
type endlessLane struct{ callBytes, sentBytes int }

func (l *endlessLane) isReady() bool { return l.callBytes > 0 }
func (l *endlessLane) popCall()      { l.sentBytes += l.callBytes }

func (l *endlessLane) peekCall() *call {
	if !l.isReady() {
		return nil
	}
	return &call{byteCount: l.callBytes}
}

func TestBackloggedLanesSendEqualByteCounts(t *testing.T) {
	const largestCallBytes = 400_000
	lanes := [laneCount]endlessLane{{callBytes: largestCallBytes}, {callBytes: 150}, {callBytes: 7000}}
	var queue fairQueue
	for i := range lanes {
		queue.lanes[i] = &lanes[i]
	}
	require.Equal(t, 150, queue.popCall().byteCount, "the smallest call must be first")
	for range 50_000 {
		queue.popCall()
	}
	require.InDelta(t, lanes[1].sentBytes, lanes[0].sentBytes, largestCallBytes)
	require.InDelta(t, lanes[1].sentBytes, lanes[2].sentBytes, 7000)
}

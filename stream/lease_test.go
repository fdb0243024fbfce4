package stream

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const testSessionTimeout = 4 * time.Second

var epoch = time.Unix(1e9, 0)

// TestLeaseSimulation simulates a client of a follower that reports to its leader twice a
// tick, or of an observer that reports likewise to such a follower. The pings may be late, and the
// client's clock slow or fast. Each lease must end before the session can expire, under either
// fault below.
func TestLeaseSimulation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		drawFraction := func(name string, whole time.Duration) time.Duration {
			return whole / 16 * time.Duration(rapid.IntRange(0, 16).Draw(t, name))
		}
		var (
			hopCount         = rapid.IntRange(1, 2).Draw(t, "hops")
			halfTick         = testSessionTimeout / 4 / time.Duration(rapid.IntRange(1, 10).Draw(t, "ticks in half a timeout"))
			pingInterval     = halfTick + testSessionTimeout/20/time.Duration(hopCount)
			clockEighths     = time.Duration(rapid.IntRange(7, 9).Draw(t, "the rate of the client's clock"))
			phase            = drawFraction("phase", pingInterval)
			masterPhase      = drawFraction("the observer master's phase", pingInterval)
			reportTimes      = []time.Duration{0} // when the handshake and each call are reported to the leader
			now, lastWriteAt time.Duration
			l                = newLease(testSessionTimeout, epoch, epoch)
		)
		if hopCount == 2 {
			l.timing = newTwoHopTiming(testSessionTimeout)
		}
		getNextPingTime := func(after, phase time.Duration) time.Duration {
			return after + pingInterval - (after+phase)%pingInterval
		}
		readClock := func(serverTime time.Duration) time.Time { return epoch.Add(serverTime * clockEighths / 8) }
		for range 30 {
			// The first two pauses give the shortest proofs.
			pauses := []time.Duration{0, l.timing.reportDelay*8/clockEighths + time.Millisecond, drawFraction("pause", testSessionTimeout/2)}
			sentAt := now + rapid.SampledFrom(pauses).Draw(t, "selected pause")
			receivedAt := sentAt + drawFraction("request latency", testSessionTimeout/16)
			now = receivedAt + drawFraction("reply latency", testSessionTimeout/2)
			p := proof(rapid.IntRange(0, 2).Draw(t, "proof"))
			if p == provesSession {
				lastWriteAt = receivedAt
			}
			reportedAt := getNextPingTime(receivedAt, phase)
			if hopCount == 2 {
				reportedAt = getNextPingTime(reportedAt, masterPhase)
			}
			reportTimes = append(reportTimes, reportedAt)

			// The follower may be partitioned as soon as it has forwarded this call. Or a new
			// leader, which resets each session's timeout, may be elected just after the last
			// write.
			deliveredCount, _ := slices.BinarySearch(reportTimes, receivedAt+1)
			expiry := min(reportTimes[deliveredCount-1], lastWriteAt) + testSessionTimeout
			until, isExtended := l.recordReply(p, readClock(sentAt), readClock(now))
			if isExtended && until.After(readClock(expiry)) {
				t.Fatalf("the lease ends at %v, but the session can expire at %v", until.Sub(epoch), readClock(expiry).Sub(epoch))
			}
		}
	})
}

func TestLeaseNeedsAllThreeCalls(t *testing.T) {
	timeAt := func(ms int) time.Time { return epoch.Add(time.Duration(ms) * time.Millisecond) }
	l := newLease(testSessionTimeout, timeAt(0), timeAt(1))
	recordCall := func(p proof, sentAt, repliedAt int) time.Time {
		until, _ := l.recordReply(p, timeAt(sentAt), timeAt(repliedAt))
		return until
	}
	require.Equal(t, timeAt(3500), recordCall(provesSession, 1, 2), "a handshake counts as A and B")

	require.Zero(t, recordCall(provesNothing, 100, 101), "A")
	require.Zero(t, recordCall(provesNothing, 1500, 1501), "a read does not count as B")
	require.False(t, l.needsWrite())
	require.Zero(t, recordCall(provesLeader, 1502, 1510), "B")
	require.True(t, l.needsWrite())
	require.Zero(t, recordCall(provesSession, 1509, 1511), "a write sent before B's reply does not count as C")
	require.Equal(t, timeAt(3600), recordCall(provesSession, 1512, 1513), "C")
}

func TestHeartbeatsLeaveTimeToReconnect(t *testing.T) {
	for timing, minRemaining := range map[heartbeatTiming]time.Duration{newOneHopTiming(testSessionTimeout): 3 * testSessionTimeout / 8, newTwoHopTiming(testSessionTimeout): 3 * testSessionTimeout / 16} {
		require.Less(t, timing.readTimeout, minRemaining)
		l := newLease(testSessionTimeout, epoch, epoch)
		l.timing = timing
		until, _ := l.recordReply(provesSession, epoch, epoch)
		for heartbeat := 1; heartbeat <= 100; heartbeat++ {
			now := epoch.Add(time.Duration(heartbeat) * timing.interval)
			require.GreaterOrEqual(t, until.Sub(now), minRemaining, "before heartbeat %d", heartbeat)
			l.recordReply(provesLeader, now, now.Add(time.Millisecond))
			if next, ok := l.recordReply(provesSession, now.Add(time.Millisecond), now.Add(2*time.Millisecond)); ok {
				until = next
			}
			require.Less(t, len(l.samples), 20)
		}
	}
}

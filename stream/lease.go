package stream

import "time"

// A proof is what the reply to a call proves about the session.
type proof int

const (
	provesNothing proof = iota // a follower without a leader still serves reads
	provesLeader               // a sync has reached some leader
	provesSession              // a write has found the session alive under a real leader
)

// A heartbeatTiming holds the intervals with which a connection maintains its lease. They
// depend on how long its server may take to report a client's activity to the leader.
type heartbeatTiming struct {
	reportDelay time.Duration // see getReportDelay
	interval    time.Duration // from one heartbeat to the next
	readTimeout time.Duration // the connection is aborted if the server sends nothing for this long
}

// getReportDelay returns how long a report may take over hopCount servers, by the client's clock.
// Each waits for a ping, which comes twice a tick, and the session timeout is at least two ticks.
func getReportDelay(sessionTimeout time.Duration, hopCount int) time.Duration {
	pingLateness := sessionTimeout / 20
	serverTime := time.Duration(hopCount)*sessionTimeout/4 + pingLateness
	return serverTime + serverTime/8 // the client's clock may run fast
}

// newOneHopTiming returns the timing for a server that reports to the leader directly.
func newOneHopTiming(sessionTimeout time.Duration) heartbeatTiming {
	return heartbeatTiming{
		reportDelay: getReportDelay(sessionTimeout, 1),
		interval:    sessionTimeout / 8,
		readTimeout: sessionTimeout / 5,
	}
}

// newTwoHopTiming returns the timing for an observer that reports through an observer master.
// Less of each lease remains when it is proven, so interval and readTimeout are shorter.
func newTwoHopTiming(sessionTimeout time.Duration) heartbeatTiming {
	return heartbeatTiming{
		reportDelay: getReportDelay(sessionTimeout, 2),
		interval:    sessionTimeout / 22, // 14 of these exceed reportDelay by a round trip
		readTimeout: sessionTimeout / 8,
	}
}

// A lease computes, from the calls of one connection, the time until which the session cannot
// expire. Only the leader expires sessions, and a follower reports its clients' activity twice
// a tick, so it takes three calls to prove that the leader has renewed the session:
//
//	A  any request with a reply: the server has seen activity
//	B  a sync or write, sent long enough after A's reply: the
//	   server's report of A has reached a leader
//	C  a write, sent after B's reply: that leader is the real one, and had
//	   not expired the session
//
// The session then cannot expire until sessionTimeout after A was sent. lease.pml is a checked
// model of this argument.
type lease struct {
	sessionTimeout time.Duration
	timing         heartbeatTiming
	samples        []sample  // candidates for A, oldest first
	lastSampledAt  time.Time // sentAt of the newest sample
}

// A sample is a call that may serve as A.
type sample struct {
	sentAt     time.Time
	repliedAt  time.Time
	reportedAt time.Time // when the reply to B arrived; zero until then
}

// newLease starts from a handshake, which renews the session at the leader and so counts as
// both A and B.
func newLease(sessionTimeout time.Duration, sentAt, repliedAt time.Time) lease {
	handshake := sample{sentAt: sentAt, repliedAt: repliedAt, reportedAt: repliedAt}
	return lease{
		sessionTimeout: sessionTimeout,
		timing:         newOneHopTiming(sessionTimeout),
		samples:        []sample{handshake},
		lastSampledAt:  sentAt,
	}
}

// recordReply records a call that was sent at sentAt and whose reply, which proves p, arrived
// at now. If that extends the lease, it returns the new deadline.
func (l *lease) recordReply(p proof, sentAt, now time.Time) (until time.Time, isExtended bool) {
	margin := l.sessionTimeout / 8 // for clock drift, and for the holder to stop
	var obsoleteCount int
	for i := range l.samples {
		s := &l.samples[i]
		switch {
		case s.reportedAt.IsZero() && p >= provesLeader && sentAt.Sub(s.repliedAt) > l.timing.reportDelay:
			s.reportedAt = now // this call is B for s
		case !s.reportedAt.IsZero() && p == provesSession && !sentAt.Before(s.reportedAt):
			until = s.sentAt.Add(l.sessionTimeout - margin) // this call is C for s
			isExtended = true
			obsoleteCount = i + 1
		case now.Sub(s.sentAt) > l.sessionTimeout:
			obsoleteCount = i + 1
		}
	}
	l.samples = l.samples[obsoleteCount:]
	if sentAt.Sub(l.lastSampledAt) >= l.sessionTimeout/64 {
		l.samples = append(l.samples, sample{sentAt: sentAt, repliedAt: now})
		l.lastSampledAt = sentAt
	}
	return until, isExtended
}

// needsWrite reports whether a write sent now would extend the lease.
func (l *lease) needsWrite() bool {
	return len(l.samples) > 0 && !l.samples[0].reportedAt.IsZero()
}

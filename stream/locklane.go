package stream

import "slices"

// pipelineDepth is approximately how many transactions a connection keeps in flight. Pending
// writes are sent once they number 1/pipelineDepth of the writes in flight. So a few callers
// never wait, and many share transactions, without a timer.
const pipelineDepth = 4

// maxEstimatedGetDataCount bounds the GetData requests in flight whose size is only estimated.
// Each may return 64 KiB of node data, however small the earlier replies were.
const maxEstimatedGetDataCount = 32

// A lockLane queues the requests of [Connection.Send] that have no [Ticket]. It sends them in
// rounds: all pending deletes and creates as transactions, and then all other pending requests.
// It is guarded by Connection.mu.
type lockLane struct {
	conn *Connection

	urgentCalls []*call // sent before the round: anchors, resent writes, and deletes that pass a backlog
	roundCalls  []*call // the rest of the current round
	roundBytes  int     // the size of roundCalls

	// The next round.
	deletes, creates []Request
	otherCalls       []*call
	pendingBytes     int // the approximate size of creates and otherCalls

	inFlightWriteCount    int // the sum of writeCount over the calls in flight
	estimatedGetDataCount int // in flight
}

// updateInFlightCounts records that c has been sent, if delta is 1, or answered, if it is -1.
func (l *lockLane) updateInFlightCounts(c *call, delta int) {
	l.inFlightWriteCount += delta * c.writeCount
	if c.isEstimatedGetData() {
		l.estimatedGetDataCount += delta
	}
}

func (l *lockLane) addCreate(r *Create) {
	l.creates = append(l.creates, r)
	l.pendingBytes += len(r.Dir) + len(r.Name) + len(r.Data)
}

func (l *lockLane) addCall(c *call) {
	l.otherCalls = append(l.otherCalls, c)
	l.pendingBytes += c.byteCount
}

func (l *lockLane) isReady() bool {
	switch {
	case len(l.urgentCalls) > 0 || l.areDeletesUrgent():
		return true
	case len(l.roundCalls) > 0:
		return l.roundCalls[0].replySize != replySizeMeasuring
	}
	return l.isRoundDue()
}

// isAwaitingAnchors reports whether a write could add or drop the id of an ACL that has no
// anchor yet.
func (l *lockLane) isAwaitingAnchors() bool { return l.conn.anchors.searchCount > 0 }

// areDeletesUrgent reports whether there are deletes that would wait behind more than a window
// of other calls. Other clients wait for those deletes.
func (l *lockLane) areDeletesUrgent() bool {
	return len(l.deletes) > 0 && l.roundBytes+l.pendingBytes > l.conn.window.sizeBytes && !l.isAwaitingAnchors()
}

func (l *lockLane) isRoundDue() bool {
	writeCount := len(l.deletes) + len(l.creates)
	switch {
	case l.isAwaitingAnchors():
		return false
	case writeCount == 0:
		return len(l.otherCalls) > 0
	}
	return writeCount*pipelineDepth >= l.inFlightWriteCount
}

func (l *lockLane) startRound() {
	l.roundCalls = append(l.conn.buildTransactionsLocked(slices.Concat(l.deletes, l.creates)), l.otherCalls...)
	for _, c := range l.roundCalls {
		l.roundBytes += c.byteCount
	}
	l.deletes = nil
	l.creates = nil
	l.otherCalls = nil
	l.pendingBytes = 0
}

// measureRound puts an exists request for each GetData of the round in front of the round. That
// delays the round by one round trip, and keeps its order.
func (l *lockLane) measureRound() {
	var measurements []*call
	for _, read := range l.roundCalls {
		if read.isEstimatedGetData() {
			read.replySize = replySizeMeasuring
			measurement := l.conn.newCall(&Exists{Path: read.Path}, func(r Result) { l.onMeasured(read, int(r.Stat.DataLength)) })
			measurements = append(measurements, measurement)
			l.roundBytes += measurement.byteCount
		}
	}
	l.roundCalls = append(measurements, l.roundCalls...)
}

func (l *lockLane) onMeasured(read *call, dataBytes int) {
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	read.replySize = replySizeCounted
	read.byteCount += dataBytes
	l.roundBytes += dataBytes
	l.conn.resumeLocked()
}

func (l *lockLane) peekCall() *call {
	if !l.isReady() {
		return nil
	}
	if l.areDeletesUrgent() {
		l.urgentCalls = append(l.urgentCalls, l.conn.buildTransactionsLocked(l.deletes)...)
		l.deletes = nil
	}
	if len(l.urgentCalls) > 0 {
		return l.urgentCalls[0]
	}
	if len(l.roundCalls) == 0 {
		l.startRound()
	}
	if l.roundCalls[0].isEstimatedGetData() && l.estimatedGetDataCount >= maxEstimatedGetDataCount {
		l.measureRound()
	}
	return l.roundCalls[0]
}

func (l *lockLane) popCall() {
	if len(l.urgentCalls) > 0 {
		popFirst(&l.urgentCalls)
		return
	}
	sent := popFirst(&l.roundCalls)
	l.roundBytes -= sent.byteCount
}

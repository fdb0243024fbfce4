package lockflow

import (
	"errors"
	"fmt"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// An intervalCheck is the three round trips before the grant of a request with a MinInterval:
// read the interval record, read the server's clock, and write the record if it is unchanged.
type intervalCheck struct {
	node      *node
	request   *LockRequest
	startStep uint64 // a check from an earlier connection starts again

	record    stream.Stat // as it was read; zero if it was missing
	lastGrant time.Time   // according to the record
	hasPassed bool        // the record has been written
}

func (n *node) hasCurrentIntervalCheck() bool {
	return n.intervalCheck != nil && n.machine.connection.includesStep(n.intervalCheck.startStep)
}

func (n *node) hasPassedIntervalCheck() bool {
	return n.hasCurrentIntervalCheck() && n.intervalCheck.hasPassed
}

// ensureIntervalCheck starts the check of r, unless it is in progress. The check ends by
// marking n dirty, or by failing r.
func (n *node) ensureIntervalCheck(r *LockRequest) {
	if !n.hasCurrentIntervalCheck() {
		c := &intervalCheck{node: n, request: r, startStep: n.machine.step}
		n.intervalCheck = c
		n.path.sendRequest(&stream.GetData{Path: r.getRecordPath()}, c.onRecordRead)
	}
}

func (r *LockRequest) getRecordPath() string { return r.Dir + contender.RecordSuffix }

// formatSignature returns the data of a record that is written for r. By it, a request whose
// write went unanswered recognises its own write.
func (m *Machine) formatSignature(r *LockRequest) string { return m.names.FormatSignature(r.sequence) }

func (c *intervalCheck) onRecordRead(result stream.Result) {
	r := c.request
	c.record = result.Stat
	c.lastGrant = contender.ParseLastGrant(result.Data, result.Stat.Mtime)
	switch {
	case errors.Is(result.Err, stream.ErrNoNode):
		c.writeRecord()
	case result.Err != nil:
		c.onError(result.Err)
	case result.Data == c.node.machine.formatSignature(r) && r.recordWrite != nil:
		c.lastGrant = r.recordWrite.lastGrant
		c.writeRecord()
	default:
		// Only a write shows the server's time. This one leaves no znode.
		clockPath := r.getRecordPath() + "/now"
		c.sendMulti(c.onClockRead, stream.Op{Kind: stream.OpCreateContainer, Path: clockPath}, stream.Op{Kind: stream.OpDelete, Path: clockPath})
	}
}

func (c *intervalCheck) onClockRead(result stream.Result) {
	r := c.request
	switch age := result.Stat.Ctime.Sub(c.lastGrant); {
	case errors.Is(result.Err, stream.ErrNodeExists):
		c.fail(fmt.Errorf("cannot read the clock under %q, which has a child named \"now\"", r.getRecordPath()))
	case result.Err != nil:
		c.onError(result.Err)
	case age < 0:
		// The record would refuse every grant until the clock reaches its time. The last grant
		// was no later than now, so the interval may count from now.
		c.sendMulti(c.onRecordRedated, newRecordOp(r.getRecordPath(), contender.RedatedRecordData, c.record))
	case age < r.MinInterval:
		c.fail(fmt.Errorf("%w, which was %v ago; the interval is %v", ErrTooSoon, age.Round(time.Millisecond), r.MinInterval))
	default:
		c.writeRecord()
	}
}

func (c *intervalCheck) onRecordRedated(result stream.Result) {
	if result.Err != nil {
		c.onError(result.Err)
		return
	}
	c.fail(fmt.Errorf("%w, which was dated %s, ahead of ZooKeeper's clock; the interval of %v starts again now",
		ErrTooSoon, c.lastGrant.UTC().Format(time.RFC3339), c.request.MinInterval))
}

func (c *intervalCheck) writeRecord() {
	n := c.node
	r := c.request
	if r.node == n && r.state == stateWaiting {
		r.recordWrite = &recordWrite{replaced: c.record, lastGrant: c.lastGrant}
		c.sendMulti(c.onRecordWritten, n.newCheckOp(), newRecordOp(r.getRecordPath(), n.machine.formatSignature(r), c.record))
	}
}

func (c *intervalCheck) onRecordWritten(result stream.Result) {
	switch n := c.node; {
	case n.state == nodeGone:
	case result.Err == nil:
		c.hasPassed = true
		n.markSeen()
		n.markDirty()
	case result.FailedOpIndex == 0 && errors.Is(result.Err, stream.ErrNoNode):
		n.onGone(errNodeDeleted)
	default:
		c.onError(result.Err)
	}
}

// onError starts again if another client has changed the record, and otherwise fails the request.
func (c *intervalCheck) onError(err error) {
	if isRecordConflict(err) {
		c.node.intervalCheck = nil
		c.node.markDirty()
		return
	}
	c.fail(fmt.Errorf("cannot update the interval record %q: %w", c.request.getRecordPath(), err))
}

func (c *intervalCheck) fail(err error) { c.node.failWaiters(err) }

func (c *intervalCheck) sendMulti(onResult func(stream.Result), ops ...stream.Op) {
	c.node.path.sendRequest(&stream.Multi{Ops: ops}, onResult)
}

// newRecordOp returns the operation that writes data to the record at path, if that still has
// the Stat that was read. That is zero for a missing record.
func newRecordOp(path, data string, read stream.Stat) stream.Op {
	if read.Czxid == 0 {
		return stream.Op{Kind: stream.OpCreate, Path: path, Data: []byte(data)}
	}
	return stream.Op{Kind: stream.OpSetData, Path: path, Data: []byte(data), Version: read.Version}
}

// isRecordConflict reports whether a write failed because the record changed after it was read.
func isRecordConflict(err error) bool {
	return errors.Is(err, stream.ErrNoNode) || errors.Is(err, stream.ErrNodeExists) || errors.Is(err, stream.ErrBadVersion)
}

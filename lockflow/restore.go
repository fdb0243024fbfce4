package lockflow

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// This file restores the interval record if a request has written it and no work has
// run under the grant, so that the interval is not used up with no run.

// A recordWrite is a write of the record that has been sent, and so may be applied.
type recordWrite struct {
	replaced  stream.Stat // the record as it was read; zero if it was missing
	lastGrant time.Time   // according to that record
}

// A recordRestore undoes a recordWrite. It needs no lock, since it writes only to the version
// that it has read, so it survives a disconnect and an expiry.
type recordRestore struct {
	recordWrite
	path       *pathState
	recordPath string
	signature  string
	node       *node    // kept until the restore ends, so that the next holder sees it; may be nil
	listener   Listener // gets the result; may be nil
}

// startRecordRestore undoes the write of r, if it has sent one. listener may be nil.
func (m *Machine) startRecordRestore(r *LockRequest, listener Listener) {
	if r.recordWrite == nil {
		m.notifyRestored(listener, nil)
		return
	}
	p := m.getOrCreatePath(r.Dialect.GetQueuePath(r.Dir))
	restore := &recordRestore{recordWrite: *r.recordWrite, path: p, recordPath: r.getRecordPath(), signature: m.formatSignature(r), node: r.node, listener: listener}
	p.recordRestores = append(p.recordRestores, restore)
	r.recordWrite = nil
	restore.sendRead()
}

func (m *Machine) notifyRestored(listener Listener, err error) {
	if listener != nil {
		m.notifyWritten(listener, err)
	}
}

func (n *node) awaitsRecordRestore() bool {
	return slices.ContainsFunc(n.path.recordRestores, func(restore *recordRestore) bool { return restore.node == n })
}

// sendRead starts s, or starts it again. While the client is disconnected, onConnected does that later.
func (s *recordRestore) sendRead() { s.path.sendRequest(&stream.GetData{Path: s.recordPath}, s.onRead) }

func (s *recordRestore) onRead(r stream.Result) {
	if r.Err != nil && !errors.Is(r.Err, stream.ErrNoNode) {
		s.finish(r.Err)
		return
	}
	// A write that went unanswered can still be applied to an unchanged record. Writing a new
	// version rules that out.
	isUnchanged := r.Stat.Czxid == s.replaced.Czxid && r.Stat.Version == s.replaced.Version
	if r.Data != s.signature && !isUnchanged {
		s.finish(nil)
		return
	}
	op := newRecordOp(s.recordPath, contender.FormatRestoredRecord(s.lastGrant), r.Stat)
	s.path.sendRequest(&stream.Multi{Ops: []stream.Op{op}}, s.onWritten)
}

func (s *recordRestore) onWritten(r stream.Result) {
	// A create fails with ErrNoNode if the directory is gone, and another read would not help.
	isCreate := r.Request.(*stream.Multi).Ops[0].Kind == stream.OpCreate
	if isRecordConflict(r.Err) && (!isCreate || errors.Is(r.Err, stream.ErrNodeExists)) {
		s.sendRead()
		return
	}
	s.finish(r.Err)
}

func (s *recordRestore) finish(err error) {
	if err != nil {
		err = fmt.Errorf("cannot restore the interval record %q: %w", s.recordPath, err)
	}
	s.path.machine.notifyRestored(s.listener, err)
	s.path.recordRestores = slices.DeleteFunc(s.path.recordRestores, func(other *recordRestore) bool { return other == s })
	if s.node != nil && s.node.state == nodeRestoring {
		s.node.delete(parentDeletion{})
	}
}

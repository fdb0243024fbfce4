package lockflow

import (
	"errors"
	"fmt"

	"github.com/rxlock/rxlock/lockflow/internal/list"
	"github.com/rxlock/rxlock/stream"
)

// A sentCommit is a Commit in flight.
type sentCommit struct {
	Commit
	inCommits list.Element[sentCommit]
}

// commit sends the writes of a hold behind a check of its znodes. No other client is granted
// while those exist, and no later request on them is granted before the reply. So the writes
// are applied before the next holder has the lock, or never. That needs no order between the
// transaction and later requests, which may overtake it.
func (m *Machine) commit(in Commit) {
	ops := make([]stream.Op, 0, len(in.Requests)+len(in.Ops))
	for _, r := range in.Requests {
		if r.state != stateHolding {
			m.notifyWritten(in.Listener, ErrNotHeld)
			return
		}
		ops = append(ops, r.node.newCheckOp())
	}
	if !m.connection.isUp {
		m.notifyWritten(in.Listener, ErrNotConnected)
		return
	}
	for _, r := range in.Requests {
		r.node.commitCount++
	}
	sent := &sentCommit{Commit: in}
	sent.inCommits.Init(sent)
	m.connection.commits.PushBack(&sent.inCommits)
	multi := &stream.Multi{Ops: append(ops, in.Ops...), Ticket: in.Ticket}
	m.sendRequest(multi, pendingRequest{onResult: func(result stream.Result) { m.onCommitResult(sent, result) }})
}

func (m *Machine) onCommitResult(in *sentCommit, result stream.Result) {
	in.inCommits.Remove()
	for _, r := range in.Requests {
		r.node.commitCount--
		r.node.markDirty()
	}
	err := result.Err
	switch checkCount := len(in.Requests); {
	case err == nil || result.FailedOpIndex < 0:
	case result.FailedOpIndex >= checkCount:
		err = &WriteError{in.Ops[result.FailedOpIndex-checkCount], err}
	case errors.Is(err, stream.ErrNoNode):
		if n := in.Requests[result.FailedOpIndex].node; n.state != nodeGone {
			n.onGone(errNodeDeleted)
		}
		err = ErrNotHeld
	default:
		err = fmt.Errorf("cannot check the hold's znode: %w", err)
	}
	m.notifyWritten(in.Listener, err)
}

// abandonCommits reports the commits of a connection that has ended. Each may still be applied
// for as long as its znodes exist, so no further request is granted on those.
func (m *Machine) abandonCommits() {
	for in := range m.connection.commits.All() {
		for _, r := range in.Requests {
			n := r.node
			n.seal()
			if n.excludesLaterGrants() {
				n.path.requeueFrom(n)
			}
			if n.partner != nil {
				n.path.requeueFrom(n.partner)
			}
			n.markDirty()
		}
		m.notifyWritten(in.Listener, fmt.Errorf("%w: the connection closed before ZooKeeper replied", ErrOutcomeUnknown))
	}
}

package lockflow

import (
	"errors"
	"fmt"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// A parentDeletion is the parents to delete in the same transaction as a node.
type parentDeletion struct {
	levelCount int
	version    int32 // that each must have
}

// discard starts to delete a node that no request needs.
func (n *node) discard() {
	m := n.machine
	if r := m.releasing; r != nil && r.node == n {
		n.releaser = r
		m.notify(DeleteSent, r, nil)
		if n.Mode.Permits() > 0 {
			n.path.burst.RecordRelease(m.now, n.roundTrip)
		}
	}
	n.path.predictions.RecordDelete(n.Role == contender.RoleCached, n.isContended, n.grantCount)
	n.recordTokenUse()
	if n.awaitsRecordRestore() {
		n.setState(nodeRestoring)
		return
	}
	n.delete(parentDeletion{levelCount: n.countParentsToDelete()})
}

// delete sends the delete of n. While the client is disconnected, onConnected does that later.
func (n *node) delete(parents parentDeletion) {
	n.setState(nodeDeleting)
	if n.machine.connection.isUp {
		n.deleteCount++
		n.path.parent.ExpectMissing(parents.levelCount)
		n.path.sendRequest(&stream.Delete{Path: n.getPath(), ParentCount: parents.levelCount, ParentVersion: parents.version}, n.onDeleteResult)
	}
}

func (n *node) onDeleteResult(r stream.Result) {
	request := r.Request.(*stream.Delete)
	if request.ParentCount > 0 {
		n.path.onParentDeleteResult(r.Err)
	}
	switch {
	case n.state == nodeGone: // its watch event came first
	case r.Err == nil:
		n.onGone(nil)
	case r.FailedOpIndex > 0: // a parent must stay, so nothing was deleted
		n.deleteCount--
		n.delete(parentDeletion{levelCount: r.FailedOpIndex - 1, version: request.ParentVersion})
	case errors.Is(r.Err, stream.ErrNoNode):
		if n.deleteCount == 1 { // no earlier delete can have been applied, so another client deleted it
			n.notifyReleaser(errNodeDeleted)
		}
		n.onGone(nil)
	default:
		n.setState(nodeUndeletable)
		n.machine.timers.cancel(&n.timer)
		n.wakeAt(n.machine.getRetryTime(n.since))
		n.notifyReleaser(fmt.Errorf("cannot delete the znode: %w", r.Err))
	}
}

// notifyReleaser ends the wait of the request whose release has freed n.
func (n *node) notifyReleaser(err error) {
	if n.releaser != nil {
		n.machine.notify(DeleteEnded, n.releaser, err)
		n.releaser = nil
	}
}

// onGone records that n no longer exists. Its holders are lost with cause, and its waiters
// queue again.
func (n *node) onGone(cause error) {
	n.path.requeueFrom(n)
	n.setState(nodeGone)
	n.machine.loseHolders(&n.requests, cause)
	n.notifyReleaser(nil)
}

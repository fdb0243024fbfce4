package lockflow

import "github.com/rxlock/rxlock/internal/contender"

// A Position describes where a request is in its queue. No grant depends on it.
type Position struct {
	// Sequence is the request's number in the order of arrival, which is the order of the client's
	// grants on a path.
	Sequence uint64
	// Node is the name of a znode of the client. A waiting request is behind every znode that is
	// ahead of it. It may be empty, or lack its sequence number.
	Node string
	// MayHaveOtherClient is false if the last listing of the queue showed no other client.
	MayHaveOtherClient bool
}

// GetPosition returns the position of a request that has been enqueued.
func (r *LockRequest) GetPosition() Position {
	// The waiters for Curator's semaphore queue at its guard, which a holder does not list.
	hasGuard := r.Dialect == contender.CuratorSemaphore
	position := Position{Sequence: r.sequence, MayHaveOtherClient: r.path.cache.hasOtherClient || hasGuard}
	n := r.node
	switch {
	case n != nil:
	case r.batch != nil:
		n = r.batch.nodes.First()
	default:
		n = r.path.getLastNode()
	}
	if n != nil {
		position.Node = n.Name
	}
	return position
}

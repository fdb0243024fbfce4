package lockflow

// A recipe adds conditions to the one queue algorithm. It has no state, and is given the path
// on which its requests queue.
type recipe interface {
	// prepare runs before r joins p.pending, and rejects r if it fails.
	prepare(p *pathState, r *LockRequest) error
	// isReady reports whether the waiting request r may have a node.
	isReady(r *LockRequest) bool
	// reconcile runs before the nodes of p are reconciled.
	reconcile(p *pathState)
	// isBlocked reports whether another client is known to keep p waiting, outside its queue.
	isBlocked(p *pathState) bool
	// pollBlocked is isBlocked for a path with tries, which should survive a short block.
	// While that is undecided, it has p reconciled again.
	pollBlocked(p *pathState) bool
}

// singleQueue is the recipe of a lock that is one queue, and so adds no condition.
type singleQueue struct{}

func (singleQueue) prepare(*pathState, *LockRequest) error { return nil }
func (singleQueue) isReady(*LockRequest) bool              { return true }
func (singleQueue) reconcile(*pathState)                   {}
func (singleQueue) isBlocked(*pathState) bool              { return false }
func (singleQueue) pollBlocked(*pathState) bool            { return false }

package watcher

import (
	"container/list"
	"sync"
)

// An ownerQueue is what one watcher of a subtree has yet to receive: the locks whose latest owner
// differs from the one that it was sent. A lock that is acquired and released while the reader is
// busy leaves nothing, so the size depends only on the locks that are held or were sent as held.
type ownerQueue struct {
	updated chan struct{} // has an item after an update
	closed  chan struct{}

	mu           sync.Mutex
	hasStarted   bool
	err          error
	latest, sent ownerTable
	pendingDirs  list.List // oldest change first
	elements     shrinkingMap[*list.Element]
}

// An ownerTable has the owners of the held locks.
type ownerTable struct{ shrinkingMap[ownerState] }

type ownerState struct {
	holder  *Contender
	isStale bool
}

func (t *ownerTable) getOwner(dir string) Owner {
	state := t.entries[dir]
	return Owner{Dir: dir, Holder: state.holder, IsStale: state.isStale}
}

func (t *ownerTable) setOwner(owner Owner) {
	if owner.Holder == nil {
		t.remove(owner.Dir)
	} else {
		t.set(owner.Dir, ownerState{holder: owner.Holder, isStale: owner.IsStale})
	}
}

func newOwnerQueue() *ownerQueue {
	return &ownerQueue{updated: make(chan struct{}, 1), closed: make(chan struct{})}
}

// applyUpdate is the OnUpdate of an [Observer].
func (q *ownerQueue) applyUpdate(update Update[treeUpdate]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case update.Err != nil:
		q.err = update.Err
	case update.IsStale:
		for dir, state := range q.latest.entries {
			q.setLatestLocked(Owner{Dir: dir, Holder: state.holder, IsStale: true})
		}
	case !q.hasStarted:
		q.hasStarted = true
		for owner := range update.Value.allOwners {
			q.setLatestLocked(owner)
		}
	default:
		for _, owner := range update.Value.readOwners {
			q.setLatestLocked(owner)
		}
	}
	notify(q.updated)
}

func (q *ownerQueue) close() { close(q.closed) }

func (q *ownerQueue) setLatestLocked(owner Owner) {
	q.latest.setOwner(owner)
	q.reconcileLocked(owner.Dir)
}

// reconcileLocked makes dir pending if, and only if, its latest owner has not been sent. A lock
// that stays pending keeps its position.
func (q *ownerQueue) reconcileLocked(dir string) {
	if q.latest.getOwner(dir) == q.sent.getOwner(dir) {
		q.dequeueLocked(dir)
	} else if q.elements.entries[dir] == nil {
		q.elements.set(dir, q.pendingDirs.PushBack(dir))
	}
}

func (q *ownerQueue) dequeueLocked(dir string) {
	if element := q.elements.entries[dir]; element != nil {
		q.pendingDirs.Remove(element)
		q.elements.remove(dir)
	}
}

// sendOwners sends the pending owners until q is closed, and returns the error that closed it, if
// any. output must have a capacity of 1 and no other sender.
func (q *ownerQueue) sendOwners[T any](output chan T, convert func(Owner) T) error {
	var lastSent, replaced Owner // replaced is what had been sent for that lock before lastSent
	for {
		var readyOutput chan<- T
		var value T
		next, isPending := q.peekOwner()
		if isPending {
			readyOutput = output
			value = convert(next)
		}
		select {
		case readyOutput <- value:
			lastSent = next
			replaced = q.markSent(next)
		case <-q.updated:
			if q.isOutdated(lastSent) && discardBuffered(output) {
				q.undoMarkSent(replaced)
			}
		case <-q.closed:
			return q.err // nothing is applied after close
		}
	}
}

func (q *ownerQueue) peekOwner() (owner Owner, isPending bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pendingDirs.Len() == 0 {
		return Owner{}, false
	}
	return q.latest.getOwner(q.pendingDirs.Front().Value.(string)), true
}

func (q *ownerQueue) isOutdated(owner Owner) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.latest.getOwner(owner.Dir) != owner
}

// markSent returns the owner that was sent for that lock before.
func (q *ownerQueue) markSent(owner Owner) (replaced Owner) {
	q.mu.Lock()
	defer q.mu.Unlock()
	replaced = q.sent.getOwner(owner.Dir)
	q.sent.setOwner(owner)
	q.dequeueLocked(owner.Dir)
	q.reconcileLocked(owner.Dir)
	return replaced
}

// undoMarkSent reverts the call of markSent that returned replaced. The lock is first in the queue
// again, so that frequent changes do not keep it from the reader.
func (q *ownerQueue) undoMarkSent(replaced Owner) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sent.setOwner(replaced)
	q.reconcileLocked(replaced.Dir)
	if element := q.elements.entries[replaced.Dir]; element != nil {
		q.pendingDirs.MoveToFront(element)
	}
}

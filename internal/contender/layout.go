package contender

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// This file says where a lock's znodes are. Every recipe queues directly under the lock's
// path, except Curator's semaphore, which has two queues one level down.

// The children of the path of Curator's semaphore.
const (
	LeasesName = "leases" // the queue of its permits
	GuardName  = "locks"  // the mutex that a contender must be first in before it queues there
)

// GetQueuePath returns the parent of the znodes of the lock at lockPath.
func (d Dialect) GetQueuePath(lockPath string) string {
	if d == CuratorSemaphore {
		return lockPath + "/" + LeasesName
	}
	return lockPath
}

// ListQueuePaths returns each result that [Dialect.GetQueuePath] can have for lockPath.
func ListQueuePaths(lockPath string) []string {
	return []string{lockPath, CuratorSemaphore.GetQueuePath(lockPath)}
}

// ConvertMode returns the mode in which a lock of that mode queues in dialect d. A mutex
// is one permit of Curator's semaphore.
func (d Dialect) ConvertMode(mode Mode) Mode {
	if d == CuratorSemaphore {
		return cmp.Or(mode, 1)
	}
	return mode
}

// HasUnknownPermitCount reports whether n is a permit whose name does not show the count.
func (n Node) HasUnknownPermitCount() bool { return n.Dialect == CuratorSemaphore && n.IsForeign() }

// GetRelativePath returns the path of n below that of its lock.
func (n Node) GetRelativePath() string {
	if n.Dialect == CuratorSemaphore {
		return LeasesName + "/" + n.Name
	}
	return n.Name
}

// ParseRelativePath is [Parse] for a path below that of a lock.
func ParseRelativePath(relativePath string) (Node, bool) {
	directory, name := path.Split(relativePath)
	if directory != "" && !IsNestedQueue(strings.TrimSuffix(directory, "/")) {
		return Node{}, false
	}
	return Parse(name)
}

// IsNestedQueue reports whether a lock's child of that name may have contenders of that lock.
func IsNestedQueue(name string) bool { return name == LeasesName || name == GuardName }

// ListNestedQueues returns the names of the nested queues that a lock with those children
// has. [MergeNestedQueues] takes their children in the same order.
func ListNestedQueues(children []string) []string {
	if slices.Contains(children, LeasesName) {
		return []string{LeasesName, GuardName}
	}
	return nil
}

// FindLock returns the path of the lock that n, a child of parentPath, contends for. If
// that lock has a second queue, whose path is no lock of its own, it returns that too.
func (n Node) FindLock(parentPath string) (lockPath, secondQueuePath string) {
	if lockPath, ok := strings.CutSuffix(parentPath, "/"+LeasesName); ok && n.Dialect == CuratorSemaphore {
		return lockPath, lockPath + "/" + GuardName
	}
	return parentPath, ""
}

// MergeNestedQueues is [ParseQueue] for the nested queues of one lock, given the children
// of each. The names that it returns are relative to the lock's path. defaultMode gives
// the permit count if no name shows it.
func MergeNestedQueues(children [][]string, defaultMode Mode) []Node {
	queue := slices.DeleteFunc(ParseQueue(children[0]), func(n Node) bool { return n.Dialect != CuratorSemaphore })
	leaseCount := len(queue)
	if leaseCount == 0 {
		return nil
	}
	guards := ParseQueue(children[1])

	// With no count at all, use the number of holders: each contender that has a lease,
	// except the one that is still first in the guard's queue.
	mode := Mode(defaultMode.Permits())
	if counted := slices.DeleteFunc(slices.Clone(queue), func(n Node) bool { return n.Mode.Permits() == 0 }); len(counted) > 0 {
		mode = slices.MinFunc(counted, func(a, b Node) int { return cmp.Compare(a.Mode, b.Mode) }).Mode
	} else if mode.Permits() == 0 {
		mode = Mode(max(leaseCount-min(len(guards), 1), 1))
	}

	switch {
	case leaseCount < mode.Permits(): // a permit is free, so no guard is a waiter
	case leaseCount > mode.Permits() && len(guards) > 0: // the last lease waits, and belongs to the first guard
		queue = append(queue, guards[1:]...)
	default:
		queue = append(queue, guards...)
	}
	for i := range queue {
		directory := LeasesName
		if i >= leaseCount {
			directory = GuardName
		}
		queue[i].Name = directory + "/" + queue[i].Name
		queue[i].Mode = cmp.Or(queue[i].Mode, mode)
	}
	return queue
}

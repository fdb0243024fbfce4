package lockflow

import (
	"iter"
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
)

// This file lists the requests of a machine, and changes nothing.

// LostRequests yields the requests that have lost their lock and whose work has yet to
// return, oldest first.
func (m *Machine) LostRequests() iter.Seq[*LockRequest] { return m.lostRunning.All() }

// Requests yields the outermost requests that hold or wait on dir, or on any path if dir is
// empty, each with its state: Queued, Granted or Suspended. On each path they are in queue order.
func (m *Machine) Requests(dir string) iter.Seq2[*LockRequest, NotificationKind] {
	return func(yield func(*LockRequest, NotificationKind) bool) {
		for p := range m.findPaths(dir) {
			for r := range p.allRequests() {
				isSelected := !r.isPlaceholder && (dir == "" || r.Dir == dir)
				if isSelected && !yield(r, r.summarizeState()) {
					return
				}
			}
		}
	}
}

// Holders yields the outermost requests that hold on dir, oldest first on each of its paths.
func (m *Machine) Holders(dir string) iter.Seq[*LockRequest] {
	return func(yield func(*LockRequest) bool) {
		for p := range m.findPaths(dir) {
			for n := range p.held.All() {
				for r := range n.requests.holders.All() {
					if r.Dir == dir && !yield(r) {
						return
					}
				}
			}
		}
	}
}

// findPaths yields the paths on which a lock at dir may queue, or every path if dir is empty.
func (m *Machine) findPaths(dir string) iter.Seq[*pathState] {
	if dir == "" {
		return m.pathsByAge.All()
	}
	var paths []*pathState
	for _, queuePath := range contender.ListQueuePaths(dir) {
		if p := m.paths[queuePath]; p != nil {
			paths = append(paths, p)
		}
	}
	return slices.Values(paths)
}

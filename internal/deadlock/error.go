package deadlock

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrDeadlock fails the victim of a deadlock.
var ErrDeadlock = errors.New("deadlock detected")

// maxDescribedWaits is how many waits of a cycle an error describes.
const maxDescribedWaits = 32

// newError describes the shortest cycle of d through its victim. Paths are shown relative to chroot.
func (d deadlock) newError(chroot string) error {
	var cycle []*call
	for _, vertex := range findShortestCycle(buildEdges(d.calls), slices.Index(d.calls, d.victim)) {
		if vertex < len(d.calls) {
			cycle = append(cycle, d.calls[vertex])
		}
	}
	var descriptions []string
	for i, waiter := range cycle[:min(len(cycle), maxDescribedWaits)] {
		descriptions = append(descriptions, describeEdge(waiter, cycle[(i+1)%len(cycle)], chroot))
	}
	if omittedCount := len(cycle) - len(descriptions); omittedCount > 0 {
		descriptions = append(descriptions, fmt.Sprintf("and %d more", omittedCount))
	}
	return fmt.Errorf("%w: %s", ErrDeadlock, strings.Join(descriptions, "; "))
}

// describeEdge describes a wait of waiter for a hold of holder. It quotes all text, which may come
// from another client.
func describeEdge(waiter, holder *call, chroot string) string {
	for _, w := range waiter.waits {
		for _, h := range holder.holds {
			if h.queue != w.queue {
				continue
			}
			path := w.queue.dir
			if strings.HasPrefix(path, chroot+"/") {
				path = path[len(chroot):]
			}
			return fmt.Sprintf("%.200q waits at %.400q for %.200q, which %.200q acquired at %.400q", waiter.identity, w.caller, path, holder.identity, h.Caller)
		}
	}
	return ""
}

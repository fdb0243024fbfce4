package stream

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// maxChangedPathCount bounds the paths that a TreeWatch collects between two calls of TakeChanges.
const maxChangedPathCount = 1 << 16

// A TreeWatch collects the paths of the znodes that an [AddWatch] reports as created, changed or
// deleted. Unlike an observable it is synchronous: it has every change that precedes a [Result] by
// the time that is delivered.
type TreeWatch struct {
	client     *Client
	root       string
	isRelevant func(WatchEvent) bool
	onChange   func()

	// The mutex of the client's treeWatchSet guards these fields.
	changedPaths map[string]bool
	hasGap       bool
}

// A treeWatchSet holds the open TreeWatch values of a client. It is safe for concurrent use.
type treeWatchSet struct {
	mu     sync.Mutex
	byRoot map[string][]*TreeWatch
}

// WatchTree starts to collect the paths of the events at or below root for which isRelevant
// returns true. It calls onChange when TakeChanges has something new. Neither function may block.
//
// The caller must send an [AddWatch] on each connection.
func (c *Client) WatchTree(root string, isRelevant func(WatchEvent) bool, onChange func()) *TreeWatch {
	w := &TreeWatch{client: c, root: root, isRelevant: isRelevant, onChange: onChange}
	set := &c.treeWatches
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.byRoot == nil {
		set.byRoot = map[string][]*TreeWatch{}
	}
	set.byRoot[root] = append(set.byRoot[root], w)
	return w
}

// TakeChanges returns the paths that have changed since its last call. If hasGap is true, changes
// have been missed, and the caller must send its [AddWatch] again and read the whole subtree.
func (w *TreeWatch) TakeChanges() (paths map[string]bool, hasGap bool) {
	w.client.treeWatches.mu.Lock()
	defer w.client.treeWatches.mu.Unlock()
	paths = w.changedPaths
	hasGap = w.hasGap
	w.changedPaths = nil
	w.hasGap = false
	return paths, hasGap
}

// Close stops collecting, and removes every watch of the connection on the root. Any other
// TreeWatch of that root then reports a gap.
func (w *TreeWatch) Close() {
	set := &w.client.treeWatches
	set.remove(w)
	w.client.sendRemoveWatches(w.root, wire.WatcherTypeAny, func() { set.recordRemoval(w.root) })
}

func (w *TreeWatch) addEventLocked(event WatchEvent) {
	switch {
	case w.hasGap || !w.isRelevant(event):
	case len(w.changedPaths) >= maxChangedPathCount:
		w.recordGapLocked()
	case w.changedPaths == nil:
		w.changedPaths = map[string]bool{event.Path: true}
		w.onChange()
	default:
		w.changedPaths[event.Path] = true
	}
}

func (w *TreeWatch) recordGapLocked() {
	w.changedPaths = nil
	w.hasGap = true
	w.onChange()
}

func (set *treeWatchSet) remove(w *TreeWatch) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.byRoot[w.root] = slices.DeleteFunc(set.byRoot[w.root], func(other *TreeWatch) bool { return other == w })
	if len(set.byRoot[w.root]) == 0 {
		delete(set.byRoot, w.root)
	}
}

// recordEvent passes event to the watches of its path and of the ancestors of that. The server
// sends one event for all of them.
func (set *treeWatchSet) recordEvent(event WatchEvent) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for root := event.Path; len(set.byRoot) > 0; root = Parent(root) {
		for _, w := range set.byRoot[root] {
			w.addEventLocked(event)
		}
		if len(root) <= len("/") {
			return
		}
	}
}

// recordRemoval records that the server no longer watches root.
func (set *treeWatchSet) recordRemoval(root string) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, w := range set.byRoot[root] {
		w.recordGapLocked()
	}
}

// explainUnsupportedWatch wraps deliver, which receives the result of an AddWatch. A server before
// 3.6 does not know the request, and WatchManagerOptimized throws an exception.
func explainUnsupportedWatch(deliver func(Result)) func(Result) {
	return func(r Result) {
		if errors.Is(r.Err, wire.Unimplemented) || errors.Is(r.Err, wire.MarshallingError) {
			r.Err = fmt.Errorf("%w: the server has no persistent recursive watches, which require ZooKeeper 3.6 or later "+
				"and a watchManagerName other than WatchManagerOptimized: %w", errors.ErrUnsupported, r.Err)
		}
		deliver(r)
	}
}

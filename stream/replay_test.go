package stream

import (
	"fmt"
	"maps"
	"testing"

	"pgregory.net/rapid"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// A replayTree is one parent in the memory of ZooKeeper 3.9, which keeps each znode by
// its path and, apart from that, each parent's list of children.
type replayTree struct {
	exists, isListed map[string]bool
}

const replayParent = "/lock"

// apply follows DataTree.createNode and deleteNode, for an operation of the log.
func (t replayTree) apply(op Op) {
	switch {
	case op.Kind == OpDelete:
		delete(t.exists, op.Path)
		delete(t.isListed, op.Path)
		if op.Path == replayParent {
			clear(t.isListed)
		}
	case op.Path != replayParent && !t.exists[replayParent], t.exists[op.Path]: // the replay skips it
	default:
		t.exists[op.Path] = true
		t.isListed[op.Path] = true
	}
}

// TestSimulationOfSnapshotReplay simulates consecutive holds of a lock whose parent is deleted
// between them. The server restarts from a snapshot that shows the parent at any time after
// the start of its log, and must list the last holder's znode.
func TestSimulationOfSnapshotReplay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log []Op
		var holder string
		for i := range rapid.IntRange(1, 4).Draw(t, "holdCount") {
			if holder != "" {
				log = append(log, Op{Kind: OpDelete, Path: holder}, Op{Kind: OpDelete, Path: replayParent})
			}
			log = appendOps(log, &Create{Dir: replayParent, Name: fmt.Sprint(i, "-lock-"), ParentCount: 1}, "")
			if last := &log[len(log)-1]; last.Kind == wire.OpCreateEphemeralSequential {
				last.Path += "0000000000"
			}
			holder = log[len(log)-1].Path
		}
		snapshotIndex := rapid.IntRange(0, len(log)).Draw(t, "snapshotIndex")
		replayIndex := rapid.IntRange(0, snapshotIndex).Draw(t, "replayIndex")

		tree := replayTree{map[string]bool{}, map[string]bool{}}
		for _, op := range log[:snapshotIndex] {
			tree.apply(op)
		}
		for _, op := range log[replayIndex:] {
			tree.apply(op)
		}
		expected := map[string]bool{replayParent: true, holder: true}
		if !maps.Equal(expected, tree.isListed) {
			t.Fatalf("after the replay the server lists %v, expected %v", tree.isListed, expected)
		}
	})
}

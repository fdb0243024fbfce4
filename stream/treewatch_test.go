package stream

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTreeWatchReportsAGapInsteadOfGrowing(t *testing.T) {
	c := newClient(t.Context(), Config{})
	changeCount := 0
	w := c.WatchTree("/a", func(event WatchEvent) bool { return event.Type != DataChanged }, func() { changeCount++ })
	for _, path := range []string{"/a", "/a/b/c", "/a/b/c", "/ab", "/", ""} {
		c.emit(WatchEvent{Path: path, Type: NodeDeleted})
	}
	c.emit(WatchEvent{Path: "/a/irrelevant", Type: DataChanged})
	paths, hasGap := w.TakeChanges()
	require.Equal(t, map[string]bool{"/a": true, "/a/b/c": true}, paths)
	require.False(t, hasGap)
	require.Equal(t, 1, changeCount)

	for i := range maxChangedPathCount + 2 {
		c.emit(WatchEvent{Path: "/a/" + strconv.Itoa(i), Type: NodeDeleted})
	}
	paths, hasGap = w.TakeChanges()
	require.Empty(t, paths)
	require.True(t, hasGap)

	w.Close()
	require.Empty(t, c.treeWatches.byRoot)
}

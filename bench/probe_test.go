package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// minSessionTimeout is the shortest timeout that a server with default settings grants.
const minSessionTimeout = 4 * time.Second

func TestSmallProbes(t *testing.T) {
	c, err := newCluster([]*zkserver.Server{zkserver.Start(t)})
	require.NoError(t, err)
	defer c.close()
	newEnv := func(root string) probeEnv {
		return probeEnv{cluster: c, addr: c.getAddrs()[0], root: root, roundCount: 1}
	}

	var out strings.Builder
	require.NoError(t, writeRecallTable(t.Context(), newEnv("/rival"), 2, &out))
	assert.Contains(t, out.String(), "| Cached and in a tight loop |")

	elections, err := measureElections(t.Context(), newEnv("/leader"), 3)
	require.NoError(t, err)
	assert.Len(t, elections, changesPerRound)

	_, err = measureListings(t.Context(), newEnv("/locks"), 5)
	require.NoError(t, err)

	treeEnv := newEnv("/tree")
	treeEnv.tempDir = t.TempDir()
	treeEnv.includesCurator = true
	zkserver.SkipOrFailOnError(t, writeTreeTable(t.Context(), treeEnv, []int{5}, &out))
	assert.Contains(t, out.String(), "| `WatchTree` | 5 |")
	assert.Contains(t, out.String(), "| `CuratorCache` | 5 |")

	traffic, err := measureTraffic(t.Context(), c.getAddrs()[0], 3, func(c *rxlock.Client) *rxlock.Lock { return c.Semaphore("/permits", 3) })
	require.NoError(t, err)
	assert.Positive(t, traffic.bytes)

	costs, err := measureRebalances(t.Context(), newEnv("/group"), "/group", groupSize{shardCount: 20, memberCount: 4},
		rxlock.WithLogger(nil), rxlock.WithSessionTimeout(minSessionTimeout))
	require.NoError(t, err)
	require.Len(t, costs, len(groupChanges))
	for i, minMoveCount := range []int{4, 4, 5} {
		assert.Equal(t, minMoveCount, costs[i].minMoveCount, groupChanges[i])
	}
	for i, cost := range costs {
		assert.GreaterOrEqual(t, cost.moveCount, cost.minMoveCount, groupChanges[i])
	}

	idle, err := measureIdleGroup(t.Context(), newEnv("/idle"), "/idle", groupSize{shardCount: 2, memberCount: 3}, time.Millisecond)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, idle.watchCount, 3, "each member watches the assignment")
}

func TestShardWithTwoOwnersFails(t *testing.T) {
	tracker := newShardTracker()
	require.True(t, tracker.addOwner(0, "a", nil))
	assert.ErrorIs(t, tracker.newWorkFunc(1)(t.Context(), "a", nil), errOverlap)
}

package serverqueue_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
)

const parentZxid = 7

func newEntry(sequence uint32, mode contender.Mode) serverqueue.Entry {
	return serverqueue.Entry{Node: contender.Node{Name: fmt.Sprint("n", sequence), Sequence: sequence, Mode: mode}}
}

func TestNewSortsAndDropsEntriesBehindTheTail(t *testing.T) {
	listing := []serverqueue.Entry{newEntry(5, 0), newEntry(2, 0), newEntry(9, 0), newEntry(1, 0)}
	q := serverqueue.New(slices.Clone(listing), serverqueue.Tail{NextSequence: 6}, parentZxid)
	require.False(t, q.Contains(listing[2].Node))
	require.True(t, q.AdvanceTo(listing[0].Node))
	require.Equal(t, []serverqueue.Entry{listing[3], listing[1]}, q.ListBlockers(contender.Exclusive))
}

func TestCountsMatchARecountUnderRandomDeletions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	modes := []contender.Mode{contender.Exclusive, contender.Shared, 3, contender.Mode(5).WithWeight(2)}
	for range 200 {
		var entries []serverqueue.Entry
		for sequence := range uint32(12) {
			entries = append(entries, newEntry(sequence, modes[random.IntN(len(modes))]))
		}
		q := serverqueue.New(slices.Clone(entries), serverqueue.Tail{NextSequence: 12}, parentZxid)
		last := entries[11].Node
		for range 30 {
			changed := &entries[random.IntN(11)]
			status := serverqueue.Status(random.IntN(int(serverqueue.Deleted) + 1))
			q.RaiseStatus(changed.Node, status)
			changed.Status = max(changed.Status, status)

			var expected serverqueue.Counts
			for _, e := range entries[:11] {
				expected.Add(e)
			}
			require.True(t, q.AdvanceTo(last))
			for maxStatus := range serverqueue.Deleted {
				require.Equal(t, expected.UpTo(maxStatus).Len(), q.Ahead().UpTo(maxStatus).Len())
				require.Equal(t, expected.Blocks(last.Mode, maxStatus), q.Ahead().Blocks(last.Mode, maxStatus))
			}
		}
	}
}

func TestBlockingFollowsModeAndStatus(t *testing.T) {
	const twoPermits contender.Mode = 2
	var ahead serverqueue.Counts
	ahead.Add(newEntry(1, twoPermits))
	require.False(t, ahead.Blocks(twoPermits, serverqueue.Active))
	require.True(t, ahead.Blocks(contender.Shared, serverqueue.Active))

	deleting := newEntry(2, twoPermits)
	deleting.Status = serverqueue.Deleting
	ahead.Add(deleting)
	require.False(t, ahead.Blocks(twoPermits, serverqueue.Recallable))
	require.True(t, ahead.Blocks(twoPermits, serverqueue.Deleting))
	require.True(t, ahead.UpTo(serverqueue.Recallable).IsBlockedByOne(contender.Exclusive))
	ahead.Add(newEntry(3, twoPermits))
	require.False(t, ahead.UpTo(serverqueue.Recallable).IsBlockedByOne(contender.Exclusive))
}

// Whichever entries are deleted, a znode stays blocked while those that it watches exist.
func TestWatchedBlockersSufficeToBlock(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	modeSets := [][]contender.Mode{{contender.Exclusive, contender.Shared, 3}, {2, 6, 6, 6, contender.Mode(6).WithWeight(4)}}
	blockedCount := 0
	for range 500 {
		modes := modeSets[random.IntN(len(modeSets))]
		var entries []serverqueue.Entry
		for sequence := range 2 + random.Uint32N(10) {
			entries = append(entries, newEntry(sequence, modes[random.IntN(len(modes))]))
		}
		last := entries[len(entries)-1].Node
		q := serverqueue.New(entries, serverqueue.Tail{NextSequence: last.Sequence + 1}, parentZxid)
		require.True(t, q.AdvanceTo(last))
		if !q.Ahead().Blocks(last.Mode, serverqueue.Active) {
			continue
		}
		blockedCount++
		var watched contender.Load
		for _, e := range q.ListBlockers(last.Mode) {
			watched.Add(e.Mode)
		}
		require.True(t, watched.Blocks(last.Mode))
		require.LessOrEqual(t, watched.Len(), max(last.Mode.Permits(), 1)+1)
	}
	require.Greater(t, blockedCount, 100)
}

func TestOnlyAListedQueueIsExtensible(t *testing.T) {
	var unknown serverqueue.Queue
	require.False(t, unknown.IsNextSequence(0))

	q := serverqueue.New([]serverqueue.Entry{newEntry(4, 0)}, serverqueue.Tail{NextSequence: 5, Zxid: 20}, parentZxid)
	require.False(t, q.IsNextSequence(6))
	require.True(t, q.IsNextSequence(5))
	require.True(t, q.HasParent(parentZxid))
	require.False(t, q.EndsAfter(21))

	appended := newEntry(5, 0).Node
	q.Append(appended, 22)
	require.True(t, q.Contains(appended))
	require.False(t, q.WasListed(appended))
	require.True(t, q.EndsAfter(21))
	require.True(t, q.IsNextSequence(6))
	q.RequireListing()
	require.False(t, q.IsNextSequence(6))
}

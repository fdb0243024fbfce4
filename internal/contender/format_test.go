package contender_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/contender"
)

const uuid = "0f8fad5b-d9cb-469f-a165-70867728950e"

func TestGeneratedNamesKeepTheStoredFormat(t *testing.T) {
	for _, test := range []struct {
		node     contender.Node
		expected string
	}{
		{contender.Node{Role: contender.RolePlain}, "8f10-a165-000000000001-lock-"},
		{contender.Node{Role: contender.RoleCached, Mode: contender.Shared}, "8f11-a165-000000000001-read-lock-"},
		{contender.Node{Role: contender.RolePlain, Mode: 3}, "8f10-a165-000000000001-permits3-lock-"},
		{contender.Node{Role: contender.RoleMultiplexed, Mode: contender.Mode(30).WithWeight(4)}, "8f12-a165-000000000001-permits30-weight4-lock-"},
		{contender.Node{Role: contender.RoleMultiplexed, Dialect: contender.Kazoo}, "8f12-a165-000000000001-__lock__"},
		{contender.Node{Role: contender.RolePlain, Dialect: contender.CuratorLatch}, "8f10-a165-000000000001-latch-"},
		{contender.Node{Role: contender.RolePlain, Mode: 2, Dialect: contender.CuratorSemaphore}, "8f10-a165-000000000001-permits2-lease-"},
		{contender.Node{Role: contender.RolePlain, Priority: 5, TokenIndex: 1023}, "8f10-a165-3ff000000001-priority5-lock-"},
		{contender.Node{Role: contender.RoleHolderless, Priority: -5, Dialect: contender.Kazoo}, "8f13-a165-000000000001-priority-5-__lock__"},
		{contender.Node{Role: contender.RolePlain, Priority: 5, Dialect: contender.CuratorLatch}, "8f10-a165-000000000001-priority5-latch-"},
		{contender.Node{Role: contender.RolePlain, Mode: contender.Shared, TokenIndex: contender.UnknownTokenIndex}, "8f10-a165-fff000000001-read-lock-"},
	} {
		generator := contender.NewGenerator(uuid)
		expected := test.node
		expected.Name = generator.Next(expected).Name + "0000000007"
		expected.Sequence = 7
		require.Equal(t, "_c_0f8fad5b-d9cb-"+test.expected+"0000000007", expected.Name)
		require.Len(t, expected.Name, contender.GetNameLength(expected.Mode, expected.Dialect, expected.Priority))

		parsed, _ := contender.Parse(expected.Name)
		require.Equal(t, expected, parsed)
		require.True(t, generator.Owns(expected.Name))
		other := contender.NewGenerator("1" + uuid[1:])
		require.False(t, other.Owns(expected.Name))
	}
}

func TestNestedQueuesCountEachContenderOnce(t *testing.T) {
	leases := []string{protected + "-lease-0000000002", protected + "-lease-0000000001"}
	guards := []string{protected + "-lock-0000000008", protected + "-lock-0000000009"}
	queue := contender.MergeNestedQueues([][]string{leases, guards}, 1)
	var paths []string
	for _, n := range queue {
		paths = append(paths, n.Name)
		_, ok := contender.ParseRelativePath(n.Name)
		require.True(t, ok, n.Name)
	}
	require.Equal(t, []string{"leases/" + leases[1], "leases/" + leases[0], "locks/" + guards[1]}, paths)
	require.Equal(t, 1, contender.CountHolders(queue))

	_, ok := contender.ParseRelativePath("nested/" + guards[0])
	require.False(t, ok)
}

func TestRestoredRecordHasTheTimeOfTheLastGrant(t *testing.T) {
	lastGrant := time.UnixMilli(1_700_000_000_123)
	mtime := lastGrant.Add(time.Hour)
	require.Equal(t, "restored 1700000000123", contender.FormatRestoredRecord(lastGrant))
	require.Equal(t, lastGrant, contender.ParseLastGrant(contender.FormatRestoredRecord(lastGrant), mtime))
	for _, data := range []string{"", "restored soon", contender.RedatedRecordData} {
		require.Equal(t, mtime, contender.ParseLastGrant(data, mtime), data)
	}
}

package quota_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/lockflow/internal/quota"
)

func TestFreeingBytesCountUntilTheyAreAbsent(t *testing.T) {
	q := quota.New(100)
	q.Move(60, quota.Absent, quota.InUse)
	require.True(t, q.HasSpace(40))
	require.False(t, q.WillHaveSpace(41))

	q.Move(60, quota.InUse, quota.Freeing)
	require.False(t, q.HasSpace(41))
	require.True(t, q.WillHaveSpace(100))

	q.Move(60, quota.Freeing, quota.Absent)
	require.True(t, q.HasSpace(100))
	require.False(t, q.HasSpace(101))
}

func TestFreedBytesAreReservedOnlyOnce(t *testing.T) {
	q := quota.New(100)
	q.Move(100, quota.Absent, quota.Freeing)
	q.Reserve(70)
	require.True(t, q.WillHaveSpace(30))
	require.False(t, q.WillHaveSpace(31))
	q.Unreserve(70)
	require.True(t, q.WillHaveSpace(100))
}

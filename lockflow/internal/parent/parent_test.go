package parent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/lockflow/internal/parent"
	"github.com/rxlock/rxlock/stream"
)

const depth = 3

func TestRetriesGoUpOneLevelAtATime(t *testing.T) {
	var s parent.State
	for _, expected := range []int{1, 2, 3, 3} {
		require.True(t, s.ApplyCreateError(stream.ErrNoNode, s.MissingLevels(), depth))
		require.Equal(t, expected, s.MissingLevels())
	}
	require.True(t, s.ApplyCreateError(stream.ErrNodeExists, 3, depth))
	require.Equal(t, 1, s.MissingLevels())
}

func TestDenialIsRetriedOnlyAfterAPrediction(t *testing.T) {
	var s parent.State
	s.ExpectMissing(1)
	require.True(t, s.ApplyCreateError(stream.ErrPermission, 1, depth))
	require.Zero(t, s.MissingLevels())
	require.True(t, s.ApplyCreateError(stream.ErrNoNode, 0, depth))
	require.False(t, s.ApplyCreateError(stream.ErrPermission, 1, depth))
}

func TestRenewalKeepsItsFirstDeadline(t *testing.T) {
	deadline := time.Unix(1e9, 0)
	var s parent.State
	s.StartRenewal(deadline)
	s.StartRenewal(deadline.Add(time.Hour))
	s.DelayCreate(deadline)
	require.False(t, s.IsRenewalOverdue(deadline.Add(-1)))
	require.True(t, s.IsRenewalOverdue(deadline))
	s.ApplyDelete()
	require.False(t, s.IsRenewing())
	require.Zero(t, s.NextCreateTime())
}

package nodedata_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/nodedata"
)

const identity = "host:1"

// mustSettle applies the write that s needs, and returns it.
func mustSettle(t *testing.T, s *nodedata.State) nodedata.Write {
	t.Helper()
	require.True(t, s.NeedsWrite())
	write := s.StartWrite(1)
	s.ApplyWrite(write)
	require.True(t, s.IsSettled())
	return write
}

func TestRevocationShowsInTheVersionUntilItsHoldEnds(t *testing.T) {
	s := nodedata.New(identity)
	require.True(t, s.ApplyRead(contender.RevokeData, 1, false))
	require.True(t, s.TakeRevocation(1))
	require.False(t, s.TakeRevocation(1), "the holder has been notified")
	require.Equal(t, nodedata.Write{Data: identity, Version: 1, SetCount: 2}, mustSettle(t, &s))

	require.False(t, s.EndHold(identity))
	require.Equal(t, nodedata.Write{Data: identity, Version: 3, SetCount: 1}, mustSettle(t, &s))
	require.False(t, s.TakeRevocation(2))
}

func TestRevocationBetweenHoldsIsDropped(t *testing.T) {
	s := nodedata.New(identity)
	require.True(t, s.ApplyRead(contender.RevokeData, 2, true))
	require.False(t, s.TakeRevocation(2))
	require.EqualValues(t, 2, mustSettle(t, &s).SetCount, "version 3 would show a revocation")
}

func TestHoldersDataIsResetWhenItsHoldEnds(t *testing.T) {
	s := nodedata.New(identity)
	s.Set("first")
	write := s.StartWrite(1)
	s.Set("second")
	require.False(t, s.ApplyWrite(write))
	require.Equal(t, "second", mustSettle(t, &s).Data)
	require.True(t, s.EndHold(identity))
	require.Equal(t, identity, mustSettle(t, &s).Data)
}

func TestRepeatedConflictsOrADeniedResetMakeTheZnodeStuck(t *testing.T) {
	s := nodedata.New(identity)
	for version := range int32(2) {
		require.False(t, s.IsStuck())
		s.ApplyRead(contender.RevokeData, version+1, true)
		s.StartWrite(1)
		s.ApplyConflict()
	}
	require.True(t, s.IsStuck())

	s = nodedata.New(identity)
	s.MarkReadOnly()
	require.False(t, s.IsStuck())
	s.ApplyRead(contender.RevokeData, 1, true)
	require.True(t, s.IsStuck())
}

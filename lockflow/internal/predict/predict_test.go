package predict_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/lockflow/internal/predict"
	"github.com/rxlock/rxlock/stream"
)

func TestConsecutiveSequenceNumbersPredictTheNext(t *testing.T) {
	client := predict.NewClient()
	p := client.NewPath()
	require.False(t, p.RecordCreate(0, 0, 2))
	levelCount, _ := client.MissingLevels()
	require.Equal(t, 2, levelCount)
	for sequence := range uint32(2) {
		require.False(t, p.ExpectsNextSequence())
		require.False(t, p.RecordCreate(stream.SecondSequence+sequence, 0, 0))
	}
	require.True(t, p.ExpectsNextSequence())
	require.True(t, p.RecordCreate(p.NextSequence()+1, 0, 0))
	require.False(t, p.ExpectsNextSequence())
}

func TestMixOfNewAndExistingPathsMakesBothPossible(t *testing.T) {
	client := predict.NewClient()
	usePaths := func(parentCounts ...int) (levelCount int, mayExist bool) {
		for _, parentCount := range parentCounts {
			p := client.NewPath()
			p.RecordCreate(0, 0, parentCount)
		}
		return client.MissingLevels()
	}
	_, mayExist := usePaths(2)
	require.False(t, mayExist)
	levelCount, mayExist := usePaths(0)
	require.True(t, mayExist)
	require.Equal(t, 2, levelCount)
	levelCount, mayExist = usePaths(0, 0, 0, 0)
	require.False(t, mayExist)
	require.Zero(t, levelCount)
}

func TestZnodesOfOneTransactionPredictNothing(t *testing.T) {
	const zxid = 7
	client := predict.NewClient()
	p := client.NewPath()
	for sequence := range uint32(8) {
		require.False(t, p.RecordCreate(sequence, zxid, 0))
		p.RecordZxid(zxid, 0)
	}
	require.False(t, p.ExpectsNextSequence())
	require.False(t, p.ExpectsNoForeignWrite())
	require.EqualValues(t, 8, p.NextSequence())
}

func TestOneForeignWriteEndsThePredictionOfNone(t *testing.T) {
	client := predict.NewClient()
	p := client.NewPath()
	for zxid := range int64(4) {
		require.False(t, p.ExpectsNoForeignWrite())
		p.RecordZxid(10+zxid, 9)
	}
	require.True(t, p.ExpectsNoForeignWrite())
	p.RecordZxid(15, 14)
	require.False(t, p.ExpectsNoForeignWrite())
}

func TestBusyTryRequiresPrechecksOnEveryPath(t *testing.T) {
	client := predict.NewClient()
	busy := client.NewPath()
	other := client.NewPath()
	busy.RecordTryBusy()
	for range 64 {
		require.True(t, other.ExpectsBusy())
		client.RecordTryGranted()
	}
	require.False(t, other.ExpectsBusy())
}

func TestCachingStopsAfterRepeatedRecalls(t *testing.T) {
	client := predict.NewClient()
	p := client.NewPath()
	for range 3 {
		require.True(t, p.ShouldCache())
		p.RecordDelete(true, true, 1)
	}
	require.False(t, p.ShouldCache())
	later := client.NewPath()
	require.False(t, later.ShouldCache())
	p.RecordDelete(true, true, 4)
	require.True(t, p.ShouldCache())
}

func TestBurstDelaysRequestsUntilEveryReleaserHasReturned(t *testing.T) {
	const roundTrip = 8 * time.Millisecond
	now := time.Unix(1, 0)
	var burst predict.Burst
	for range 3 {
		burst.RecordRelease(now, roundTrip)
	}
	for range 2 {
		burst.RecordRequest()
		require.Equal(t, roundTrip/4, burst.GetDelay(now.Add(roundTrip)))
		require.Zero(t, burst.GetDelay(now.Add(3*roundTrip)))
	}
	burst.RecordRequest()
	require.Zero(t, burst.GetDelay(now.Add(roundTrip)))
}

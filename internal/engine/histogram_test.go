package engine

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestHistogramBoundsAreInclusiveAndOverflowIsInNoBucket(t *testing.T) {
	var first, second Histogram
	first.addSample(time.Millisecond)
	second.addSample(time.Millisecond + 1)
	second.addSample(2 * time.Hour)
	first.merge(&second)

	require.EqualValues(t, 3, first.SampleCount)
	require.Equal(t, 2*time.Hour+2*time.Millisecond+1, first.Sum)
	buckets := maps.Collect(first.CumulativeBuckets())
	require.Len(t, buckets, BucketCount)
	require.EqualValues(t, 0, buckets[100*time.Microsecond])
	require.EqualValues(t, 1, buckets[time.Millisecond])
	require.EqualValues(t, 2, buckets[time.Hour])
}

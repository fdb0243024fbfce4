package engine

import (
	"iter"
	"slices"
	"time"
)

var bucketBounds = [...]time.Duration{
	100 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond,
	5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute, 10 * time.Minute, time.Hour,
}

// BucketCount is the number of buckets that [Histogram.CumulativeBuckets] yields.
const BucketCount = len(bucketBounds)

// A Histogram counts durations. The zero value is empty.
type Histogram struct {
	SampleCount int64
	Sum         time.Duration

	bucketCounts [BucketCount]int64 // not cumulative; a sample above the last bound is in none
}

// CumulativeBuckets yields each upper bound in ascending order, with the number of samples that
// are at most that.
func (h *Histogram) CumulativeBuckets() iter.Seq2[time.Duration, int64] {
	return func(yield func(time.Duration, int64) bool) {
		var cumulativeCount int64
		for i, bound := range bucketBounds {
			cumulativeCount += h.bucketCounts[i]
			if !yield(bound, cumulativeCount) {
				return
			}
		}
	}
}

func (h *Histogram) addSample(sample time.Duration) {
	h.SampleCount++
	h.Sum += sample
	if index, _ := slices.BinarySearch(bucketBounds[:], sample); index < BucketCount {
		h.bucketCounts[index]++
	}
}

func (h *Histogram) merge(other *Histogram) {
	h.SampleCount += other.SampleCount
	h.Sum += other.Sum
	for i, count := range other.bucketCounts {
		h.bucketCounts[i] += count
	}
}

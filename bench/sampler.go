package main

import (
	"math/rand/v2"
	"slices"
	"time"
)

// A sampler keeps a uniform sample of one worker's waits, so that a fast worker rarely reads
// the clock. It times every cycle at first, and halves that rate each time it is full. It
// chooses at random, to avoid aliasing with a library's periodic behaviour.
type sampler struct {
	limit     int // the maximum length of waits
	stride    int // one in stride cycles is timed, on average
	skipCount int // cycles before the next that is timed
	waits     []time.Duration
}

func newSampler(limit int) sampler { return sampler{limit: limit, stride: 1} }

// shouldTimeCycle reports whether to time the cycle that is about to begin.
func (s *sampler) shouldTimeCycle() bool {
	if s.skipCount > 0 {
		s.skipCount--
		return false
	}
	s.skipCount = rand.IntN(2*s.stride - 1)
	return true
}

func (s *sampler) addWait(wait time.Duration) {
	if len(s.waits) >= s.limit {
		s.downsample(2 * s.stride)
	}
	s.waits = append(s.waits, wait)
}

// downsample discards waits at random, to leave the sample that the longer stride would have given.
func (s *sampler) downsample(stride int) {
	s.waits = slices.DeleteFunc(s.waits, func(time.Duration) bool { return rand.IntN(stride) >= s.stride })
	s.stride = stride
}

// mergeSamples merges the samples so that every cycle has the same probability of being included.
func mergeSamples(samplers []*sampler) (waits []time.Duration) {
	stride := 1
	for _, s := range samplers {
		stride = max(stride, s.stride)
	}
	for _, s := range samplers {
		s.downsample(stride)
		waits = append(waits, s.waits...)
	}
	return waits
}

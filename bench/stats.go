package main

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// runCounters are what the workers counted while a run was measured.
type runCounters struct {
	elapsed        time.Duration
	grantsByClient []int           // for each client
	waits          []time.Duration // a uniform sample
	writerWaits    []time.Duration // the waits of the periodic writer, whose grants are not in grantsByClient
}

func (t runCounters) countCycles() (n int) {
	for _, g := range t.grantsByClient {
		n += g
	}
	return n
}

// A sample is the metrics of one run.
type sample struct {
	rate                 float64 // cycles a second
	elapsed              time.Duration
	p50, p99             time.Duration
	requestsPerCycle     float64 // to ZooKeeper, for each cycle; NaN on other servers
	minGrants, maxGrants int     // grants to one client
	writerWaits          []time.Duration
}

// computeSample requires at least one cycle. requestRate is in requests a second.
func (t runCounters) computeSample(requestRate float64) sample {
	rate := float64(t.countCycles()) / t.elapsed.Seconds()
	return sample{
		rate:             rate,
		elapsed:          t.elapsed,
		p50:              getQuantile(t.waits, 0.5),
		p99:              getQuantile(t.waits, 0.99),
		requestsPerCycle: requestRate / rate,
		minGrants:        slices.Min(t.grantsByClient),
		maxGrants:        slices.Max(t.grantsByClient),
		writerWaits:      t.writerWaits,
	}
}

// getQuantile returns the q-quantile of values by the nearest-rank method, or zero if values is empty.
func getQuantile[T cmp.Ordered](values []T, q float64) T {
	if len(values) == 0 {
		return *new(T)
	}
	rank := int(math.Ceil(q * float64(len(values))))
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

// An estimate summarizes one metric over several rounds.
type estimate struct {
	median float64
	spread float64 // half the range, as a fraction of median
}

func computeEstimate[T any](rounds []T, getMetric func(T) float64) estimate {
	values := make([]float64, len(rounds))
	for i, r := range rounds {
		values[i] = getMetric(r)
	}
	slices.Sort(values)
	last := len(values) - 1
	e := estimate{median: (values[last/2] + values[(last+1)/2]) / 2}
	if e.median > 0 {
		e.spread = (values[last] - values[0]) / 2 / e.median
	}
	return e
}

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A result holds every round of one workload on one setup.
type result struct {
	workload
	setup              setupName
	isCached           bool
	roundCount         int // of a library whose rounds do not overrun
	expectedWriteCount int // in all rounds of one library, if its periodic writer is never delayed
	samples            map[implName][]sample
}

func (r result) getRate(impl implName) (e estimate, hasRun bool) {
	if len(r.samples[impl]) == 0 {
		return estimate{}, false
	}
	return computeEstimate(r.samples[impl], func(s sample) float64 { return s.rate }), true
}

// hasRoundLongerThan reports whether a round of impl was measured for longer than limit.
func (r result) hasRoundLongerThan(impl implName, limit time.Duration) bool {
	return slices.ContainsFunc(r.samples[impl], func(s sample) bool { return s.elapsed > limit })
}

// formatRate returns the rate of impl, which must have run, with the spread of its rounds.
func (r result) formatRate(impl implName) string {
	rate, _ := r.getRate(impl)
	if roundCount := len(r.samples[impl]); roundCount < r.roundCount {
		return fmt.Sprintf("%s in %d of %d rounds", formatNumber(rate.median), roundCount, r.roundCount)
	}
	return rate.format(formatNumber)
}

// formatP99 returns the median over the rounds of the p99 wait of impl, which must have run.
func (r result) formatP99(impl implName) string {
	return formatSeconds(computeEstimate(r.samples[impl], func(s sample) float64 { return s.p99.Seconds() }).median)
}

// getBaseline returns the library that the workload's target refers to.
func (r result) getBaseline() implName {
	if r.isBaselineUncached {
		return implUncached
	}
	zkRate, _ := r.getRate(implZK)
	curatorRate, _ := r.getRate(implCurator)
	if zkRate.median > curatorRate.median {
		return implZK
	}
	return implCurator
}

// getRatio compares rxlock's median rate with that of the workload's baseline.
func (r result) getRatio() (ratio float64, isKnown bool) { return r.getRatioOver(r.getBaseline()) }

// getRatioOver compares rxlock's median rate with that of other.
func (r result) getRatioOver(other implName) (ratio float64, isKnown bool) {
	otherRate, _ := r.getRate(other)
	rxlockRate, hasRun := r.getRate(implRxlock)
	if !hasRun || otherRate.median == 0 {
		return 0, false
	}
	return rxlockRate.median / otherRate.median, true
}

// getWriterWaits returns the waits of the periodic writer of impl, in all rounds.
func (r result) getWriterWaits(impl implName) (waits []time.Duration) {
	for _, s := range r.samples[impl] {
		waits = append(waits, s.writerWaits...)
	}
	return waits
}

// formatStarvationNote returns a note for the ratio if rxlock's periodic writer made less than
// 80% of expectedWriteCount, and otherwise the empty string.
func (r result) formatStarvationNote() string {
	if writeCount := len(r.getWriterWaits(implRxlock)); 5*writeCount < 4*r.expectedWriteCount {
		return fmt.Sprintf(", with only %d of %d writes", writeCount, r.expectedWriteCount)
	}
	return ""
}

// getLabel returns the title, with a prefix if the workload is cached.
func (r result) getLabel() string {
	if r.isCached {
		return "Cached: " + strings.ToLower(r.title[:1]) + r.title[1:]
	}
	return r.title
}

package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// warmUpSpecs make the JVMs of the servers and of Curator compile every step of a lock cycle.
var warmUpSpecs = []string{"workers=64,locks=64", "clients=8,workers=2", "workers=64,walk=fresh"}

// maxOverrun is how far a round may exceed its duration, while it waits for a cycle to end, and
// still be repeated. A longer cycle is an average over so many requests that one round is enough.
const maxOverrun = 5 * time.Second

// A bench runs the workloads that its config selects.
type bench struct {
	config
	*serverPool
	progress   io.Writer
	startTime  time.Time
	runCount   int
	profiler   profiler
	isWarmedUp map[backend]bool
}

// runSetup runs every selected workload and probe that belongs on setup, and writes their tables.
func (b *bench) runSetup(ctx context.Context, setup setupName, w io.Writer) ([]result, error) {
	results, err := b.runWorkloads(ctx, setup)
	if err != nil {
		return nil, err
	}
	if len(results) > 0 {
		writeSetupReport(w, setup, results)
	}
	for _, p := range b.probes {
		if !slices.Contains(p.setups, setup) {
			continue
		}
		if err := b.warmUp(ctx, setup); err != nil {
			return results, fmt.Errorf("warming up on %s: %w", setup, err)
		}
		if err := b.runProbe(ctx, setup, p, w); err != nil {
			return results, fmt.Errorf("%s, %s: %w", setup, p.id, err)
		}
		b.logProgress("%s %s", setup, p.id)
	}
	return results, nil
}

func (b *bench) runWorkloads(ctx context.Context, setup setupName) ([]result, error) {
	workloads := slices.DeleteFunc(slices.Clone(b.workloads), func(w workload) bool {
		return !slices.Contains(w.setups, setup)
	})
	var results []result
	for i, w := range workloads {
		if err := b.warmUp(ctx, setup); err != nil {
			return nil, fmt.Errorf("warming up on %s: %w", setup, err)
		}
		r, err := b.compareImpls(ctx, setup, w)
		if err != nil {
			return nil, err
		}
		var rates []string
		for _, impl := range implNames {
			if rate, hasRun := r.getRate(impl); hasRun {
				rates = append(rates, fmt.Sprintf("%s %s/s", impl, formatNumber(rate.median)))
			}
		}
		b.logProgress("%s %d/%d %s: %s", setup, i+1, len(workloads), w.id, strings.Join(rates, ", "))
		results = append(results, r)
	}
	return results, nil
}

func (b *bench) logProgress(format string, args ...any) {
	fmt.Fprintf(b.progress, "%6v  %s\n", time.Since(b.startTime).Round(time.Second), fmt.Sprintf(format, args...))
}

// warmUp runs warmUpSpecs, once for each cluster.
func (b *bench) warmUp(ctx context.Context, setup setupName) error {
	c, err := b.getCluster(setup)
	if err != nil || b.isWarmedUp[c] || b.warmUpDuration == 0 {
		return err
	}
	b.isWarmedUp[c] = true
	b.logProgress("%s: warming up", setup)
	if setup == delayed {
		setup = loopback // the same server, with more cycles in the same time
	}
	impls := slices.DeleteFunc(slices.Clone(b.impls), func(n implName) bool { return !n.usesZooKeeper() || n == implUncached })
	for _, text := range warmUpSpecs {
		s, err := parseLoadSpec(text)
		if err != nil {
			return err
		}
		for _, impl := range impls {
			runDuration := b.warmUpDuration
			if impl == implCurator && len(b.isWarmedUp) == 1 { // The driver's JVM is not warmed up yet.
				runDuration *= 3
			}
			if _, err := b.runOnce(ctx, trial{setup: setup, impl: impl, spec: s, duration: runDuration}); err != nil {
				return fmt.Errorf("%s: %w", impl, err)
			}
		}
	}
	return nil
}

// compareImpls runs w with each library in every round, and rotates their order between rounds.
func (b *bench) compareImpls(ctx context.Context, setup setupName, w workload) (result, error) {
	r := result{workload: w, setup: setup, roundCount: b.roundCount, samples: make(map[implName][]sample)}
	s, err := parseLoadSpec(w.specText)
	if err != nil {
		return r, err
	}
	r.isCached = s.cacheTTL > 0
	duration := b.runDuration
	if s.writeInterval > 0 {
		r.expectedWriteCount = b.roundCount * int(duration/s.writeInterval)
	} else if w.isDetail {
		duration /= 2
	}
	impls := slices.DeleteFunc(slices.Clone(b.impls), func(n implName) bool {
		return !n.supportsOp(s.op) || n == implUncached && !w.isBaselineUncached ||
			!n.usesZooKeeper() && !slices.Contains(w.referenceSetups, setup)
	})
	for round := range b.roundCount {
		for offset := range impls {
			impl := impls[(round+offset)%len(impls)]
			if r.hasRoundLongerThan(impl, duration+maxOverrun) {
				continue
			}
			t := trial{setup: setup, impl: impl, spec: s, duration: duration, seed: uint64(round), isProfiled: b.cpuProfileFile != "" && impl == implRxlock}
			measured, err := b.runOnce(ctx, t)
			if err != nil {
				return r, fmt.Errorf("%s, %s, %s: %w", setup, w.id, impl, err)
			}
			r.samples[impl] = append(r.samples[impl], measured)
		}
	}
	return r, nil
}

//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// waitTimeout bounds each wait for the clients while no fault is active.
	waitTimeout = time.Minute
	// stallTimeout bounds the time between grants on a path while faults are injected.
	stallTimeout = 2 * time.Minute
	// coverageTimeout bounds the time for which a run is extended until each fault has occurred.
	coverageTimeout  = 10 * time.Minute
	progressInterval = 10 * time.Second
)

// A chaosRun is one run of the test.
type chaosRun struct {
	cluster
	out       io.Writer
	startTime time.Time
}

// runChaos injects the faults of config for duration, and then until each has occurred. It returns
// the first error.
func runChaos(ctx context.Context, config configuration, duration time.Duration, seed uint64, out io.Writer) (*chaosRun, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	chaos := &chaosRun{out: out, startTime: time.Now()}
	chaos.cluster = cluster{configuration: config, checker: newInvariantChecker(config.workload), shards: newShardChecker(), seed: seed, fail: fail}
	defer chaos.close()
	if err := chaos.start(ctx); err != nil {
		return chaos, err
	}
	fmt.Fprintf(out, "%7v  ZooKeeper %v\n", chaos.getElapsedTime(), chaos.fetchVersions())
	if err := chaos.listWriter.changeList(ctx); err != nil {
		return chaos, err
	}
	if err := waitUntil(ctx, "before any fault", chaos.newProgressCheck()); err != nil {
		return chaos, err
	}
	chaos.runFaultPhase(ctx, duration)
	// The end of the fault phase may have interrupted a change, whose outcome is then unknown.
	if err := chaos.listWriter.changeList(ctx); err != nil {
		return chaos, err
	}
	if err := waitUntil(ctx, "after the last fault", chaos.newProgressCheck()); err != nil {
		return chaos, err
	}
	if err := waitUntil(ctx, "after the last fault", chaos.checkCoverage); err != nil {
		return chaos, err
	}
	chaos.checker.requestStop()
	if err := waitUntil(ctx, "after the workers were requested to stop", chaos.checkIdle); err != nil {
		return chaos, err
	}
	if err := chaos.verifyReplicas(ctx); err != nil {
		return chaos, err
	}
	if err := chaos.verifyFinalCounters(); err != nil {
		return chaos, err
	}
	if err := waitUntil(ctx, "after the clients were requested to close", chaos.shutDownClients); err != nil {
		return chaos, err
	}
	return chaos, chaos.checker.checkHistories(readClock())
}

// newProgressCheck returns a check that passes once every path and worker has had a grant after
// this call, and the shards have valid owners in balance.
func (chaos *chaosRun) newProgressCheck() func() error {
	since := readClock()
	return func() error {
		return errors.Join(chaos.checker.checkProgressSince(since), chaos.shards.checkSettledSince(since))
	}
}

// checkCoverage first checks the histories, since only checked grants count as sharing.
func (chaos *chaosRun) checkCoverage() error {
	if err := chaos.checker.checkHistories(readClock()); err != nil {
		chaos.fail(err)
	}
	return chaos.checker.checkCoverage(chaos.requiredKinds)
}

// waitUntil polls check until it returns nil, for at most waitTimeout. phase is for the error message.
func waitUntil(ctx context.Context, phase string, check func() error) error {
	for deadline := time.Now().Add(waitTimeout); ; sleepFor(ctx, 50*time.Millisecond) {
		switch err := check(); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("timed out after %v, %s: %w", waitTimeout, phase, err)
		}
	}
}

// runFaultPhase injects faults for duration and until each has occurred, and checks the histories
// incrementally.
func (chaos *chaosRun) runFaultPhase(ctx context.Context, duration time.Duration) {
	failOn := func(err error) {
		if err != nil {
			chaos.fail(err)
		}
	}
	var injectors sync.WaitGroup
	defer injectors.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	endTime := time.Now().Add(duration)
	for i, group := range chaos.faultGroups {
		injectors.Go(func() { failOn(chaos.injectFaults(ctx, group, rand.New(rand.NewPCG(chaos.seed, uint64(i))))) })
	}
	if chaos.upgradeHome != "" {
		injectors.Go(func() { failOn(chaos.upgradeServers(ctx, duration)) })
	}
	injectors.Go(func() { failOn(chaos.listWriter.changeListRepeatedly(ctx)) })
	for lastReportTime := time.Now(); sleepFor(ctx, 250*time.Millisecond); {
		failOn(chaos.checker.checkHistories(readClock()))
		if err := chaos.checker.checkNoStallSince(readClock() - timestamp(stallTimeout)); err != nil {
			chaos.fail(fmt.Errorf("no progress for %v: %w", stallTimeout, err))
		}
		if time.Since(lastReportTime) >= progressInterval {
			lastReportTime = time.Now()
			counts := chaos.checker.getCounts()
			fmt.Fprintf(chaos.out, "%7v  %d grants, %d losses, %d faults\n",
				chaos.getElapsedTime(), counts[string(outcomeGranted)], counts[string(outcomeLost)], chaos.faults.countAll())
		}
		switch err := chaos.faults.checkCoverage(chaos.listRequiredFaults()); {
		case err == nil && time.Now().After(endTime):
			return
		case time.Since(endTime) > coverageTimeout:
			failOn(err)
		}
	}
}

func (chaos *chaosRun) getElapsedTime() time.Duration {
	return time.Since(chaos.startTime).Round(time.Second)
}

// printSummary must be called after runChaos has returned.
func (chaos *chaosRun) printSummary() {
	c := chaos.checker.getCounts()
	fmt.Fprintf(chaos.out, "\nConfiguration %s after %v, with seed %d:\n", chaos.name, chaos.getElapsedTime(), chaos.seed)
	fmt.Fprintf(chaos.out, "  grants    %d: exclusive %d, read %d, semaphore %d\n",
		c[string(outcomeGranted)], c[string(modeExclusive)], c[string(modeShared)], c[string(modePermit)])
	fmt.Fprintf(chaos.out, "  cached    %d grants on a znode that had been idle\n", c[countCached])
	sharingCounts := chaos.checker.countSharing()
	for _, kind := range sharingKinds {
		fmt.Fprintf(chaos.out, "  sharing   %d grants %s\n", sharingCounts[kind], kind)
	}
	handoverCounts := chaos.checker.countHandovers()
	for _, h := range chaos.workload.listRequiredHandovers() {
		fmt.Fprintf(chaos.out, "  handovers %d %v\n", handoverCounts[h], h)
	}
	fmt.Fprintf(chaos.out, "  losses    %d, and %d holds of killed clients\n", c[string(outcomeLost)], c[countKilledHolds])
	fmt.Fprintf(chaos.out, "  no grant  busy %d, canceled or timed out %d\n", c[string(outcomeBusy)], c[string(outcomeCanceled)])
	fmt.Fprintf(chaos.out, "  store     %d updates, %d stale accesses rejected\n", c[countUpdates], c[countRejections])
	fmt.Fprintf(chaos.out, "  commits   %d applied, %d rejected, %d of unknown outcome\n",
		c[string(commitApplied)], c[string(commitRejected)], c[string(commitUnknown)])
	fmt.Fprintf(chaos.out, "  shards    %v\n", chaos.shards.getCounts())
	fmt.Fprintf(chaos.out, "  history   %d operations checked\n", c[countChecked])
	fmt.Fprintf(chaos.out, "  faults    %d: %v\n", chaos.faults.countAll(), chaos.faults.getCounts())
}

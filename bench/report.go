package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"time"
)

// targetDefinition precedes each table that shows a target.
const targetDefinition = "A target is the minimum ratio that the project aims for on a workload: " +
	"the value in bench/catalog.go, or else 1x. It is no guarantee, and a ratio below it does not fail the run."

// writeSetupReport writes the Markdown for the results of one setup.
func writeSetupReport(w io.Writer, setup setupName, results []result) {
	fmt.Fprintf(w, "### %s\n\nCycles a second, and the 99th percentile of the wait. Ratios are over the faster peer, unless marked as over uncached rxlock. %s\n\n",
		setup.getTitle(), targetDefinition)
	writeHeader(w, "Workload", "rxlock", "`zk.Lock`", "Curator", "Ratio", "Target")
	for _, r := range results {
		cells := []string{r.getLabel()}
		for _, impl := range []implName{implRxlock, implZK, implCurator} {
			cell := emptyCell
			if _, hasRun := r.getRate(impl); hasRun {
				cell = r.formatRate(impl) + "<br>p99 " + r.formatP99(impl)
			}
			cells = append(cells, cell)
		}
		writeRow(w, append(cells, formatRatioCells(r)...)...)
	}
	reportHandover(w, results)
	reportWriters(w, results)

	fmt.Fprint(w, "\n<details><summary>Waits, requests and fairness</summary>\n\n")
	writeHeader(w, "Workload", "Library", "Cycles/s", "p50 wait", "p99 wait", "Requests a cycle", "Grants to a client")
	for _, r := range results {
		title := r.getLabel()
		for _, impl := range implNames {
			if _, hasRun := r.getRate(impl); hasRun {
				writeRow(w, append([]string{title, impl.getTitle(), r.formatRate(impl)}, formatDetailCells(r.samples[impl])...)...)
				title = ""
			}
		}
	}
	fmt.Fprint(w, "\n</details>\n\n")
}

// formatRatioCells returns the cells for the ratio and its target.
func formatRatioCells(r result) []string {
	ratio, isKnown := r.getRatio()
	if !isKnown {
		return []string{emptyCell, emptyCell}
	}
	ratioCell := "**" + formatNumber(ratio) + "x**"
	target := formatRatio(r.getTarget(r.setup))
	if r.isBaselineUncached {
		ratioCell += " uncached"
	}
	if ratio < r.getTarget(r.setup) {
		target += ", not met"
	}
	return []string{ratioCell + r.formatStarvationNote(), target}
}

func formatDetailCells(samples []sample) []string {
	requests := emptyCell
	if !math.IsNaN(samples[0].requestsPerCycle) {
		requests = computeEstimate(samples, func(s sample) float64 { return s.requestsPerCycle }).format(func(n float64) string {
			return strconv.FormatFloat(n, 'f', 2, 64)
		})
	}
	widestRange := slices.MaxFunc(samples, func(a, b sample) int { return (a.maxGrants - a.minGrants) - (b.maxGrants - b.minGrants) })
	grants := formatCount(widestRange.minGrants)
	if widestRange.maxGrants > widestRange.minGrants {
		grants += " to " + formatCount(widestRange.maxGrants)
	}
	return []string{
		computeEstimate(samples, func(s sample) float64 { return s.p50.Seconds() }).format(formatSeconds),
		computeEstimate(samples, func(s sample) float64 { return s.p99.Seconds() }).format(formatSeconds),
		requests,
		grants,
	}
}

// reportHandover compares the long queue with the short one, if both workloads ran.
func reportHandover(w io.Writer, results []result) {
	byID := make(map[string]result)
	for _, r := range results {
		byID[r.id] = r
	}
	if byID[shortQueueID].samples == nil || byID[longQueueID].samples == nil {
		return
	}
	fmt.Fprint(w, "\nTime from one grant to the next. The project aims for rxlock's to grow by at most 2x.\n\n")
	writeHeader(w, "Library", byID[shortQueueID].title, byID[longQueueID].title, "Growth")
	for _, impl := range implNames {
		short, _ := byID[shortQueueID].getRate(impl)
		if long, hasRun := byID[longQueueID].getRate(impl); hasRun {
			writeRow(w, impl.getTitle(), formatSeconds(1/short.median), formatSeconds(1/long.median), formatNumber(short.median/long.median)+"x")
		}
	}
}

// reportWriters shows whether the periodic writers kept their rate, since readers gain if they do not.
func reportWriters(w io.Writer, results []result) {
	var rows [][]string
	for _, r := range results {
		for _, impl := range implNames {
			if waits := r.getWriterWaits(impl); len(waits) > 0 {
				rows = append(rows, []string{r.getLabel(), impl.getTitle(), formatCount(len(waits)),
					formatSeconds(getQuantile(waits, 0.5).Seconds()), formatSeconds(slices.Max(waits).Seconds())})
			}
		}
	}
	if len(rows) == 0 {
		return
	}
	fmt.Fprint(w, "\nThe writer among the readers, in all rounds together. A library with no row here granted it no lock.\n\n")
	writeHeader(w, "Workload", "Library", "Writes", "p50 wait", "Maximum wait")
	for _, cells := range rows {
		writeRow(w, cells...)
	}
}

// reportRoundTrips expresses the results that have a roundTripCycleCount in round trips of the
// delayed setup.
func reportRoundTrips(w io.Writer, results []result) {
	var rows [][]string
	for _, r := range results {
		if _, hasRun := r.getRate(implRxlock); !hasRun || r.setup != delayed || r.roundTripCycleCount == 0 {
			continue
		}
		cells := []string{r.getLabel(), formatCount(r.roundTripCycleCount)}
		for _, impl := range []implName{implRxlock, r.getBaseline()} {
			cell := emptyCell
			if rate, _ := r.getRate(impl); rate.median > 0 {
				cell = formatNumber(float64(r.roundTripCycleCount) / rate.median / roundTrip.Seconds())
			}
			cells = append(cells, cell)
		}
		wait := computeEstimate(r.samples[implRxlock], func(s sample) float64 { return s.p50.Seconds() })
		rows = append(rows, append(cells, formatNumber(wait.median/roundTrip.Seconds())))
	}
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(w, "Elapsed time in round trips of %v, the server's time included. A cycle includes its release, and a wait does not.\n\n", roundTrip)
	writeHeader(w, "Workload", "Cycles", "rxlock", "Faster peer", "rxlock's p50 wait")
	for _, cells := range rows {
		writeRow(w, cells...)
	}
	fmt.Fprintln(w)
}

func reportMethod(w io.Writer, rounds int, runDuration time.Duration) {
	fmt.Fprintf(w, "Each value is the median of %d rounds of %v in steady state, or half as long for most detail workloads; ± is half the range of the rounds. "+
		"A round starts and ends at the end of a cycle, and is not repeated if that extends it by more than %v. "+
		"A cycle of rxlock's is a call of `Do`, unless the workload names another form. Waits are sampled. "+
		"Requests are those that ZooKeeper received from clients, heartbeats included. "+
		"Grants to a client are the minimum and the maximum in the round where they differ most. "+
		"etcd, redsync and rueidislock are included for reference, since their guarantees differ: "+
		"the Redis locks have no queue, no token and, on a default Redis, no log sync.\n\n", rounds, runDuration, maxOverrun)
}

package main

import (
	"fmt"
	"io"
	"slices"
)

// summarySetups are the columns of the summary.
var summarySetups = []setupName{delayed, loopback, ensemble}

// A comparison returns the library that a section of the summary compares rxlock with, and the
// target, if the result belongs in that section.
type comparison func(result) (other implName, target float64, isIncluded bool)

// writeSummary writes one table of the headline workloads, if any ran.
func writeSummary(w io.Writer, results []result) {
	overBaseline := func(isCached, isBaselineUncached bool) comparison {
		return func(r result) (implName, float64, bool) {
			return r.getBaseline(), r.getTarget(r.setup), r.isCached == isCached && r.isBaselineUncached == isBaselineUncached
		}
	}
	overRedsync := func(r result) (implName, float64, bool) {
		target, isSet := r.redsyncTargets[r.setup]
		return implRedsync, target, isSet
	}
	overRueidis := func(r result) (implName, float64, bool) { return implRueidis, 1, r.isCached }
	rows := slices.Concat(
		buildSummaryRows("Default options, over the faster peer", results, overBaseline(false, false)),
		buildSummaryRows("`WithCaching`, over the faster peer", results, overBaseline(true, false)),
		buildSummaryRows("`WithCaching`, over redsync", results, overRedsync),
		buildSummaryRows("`WithCaching`, over rueidislock", results, overRueidis),
		buildSummaryRows("`WithCaching`, over rxlock without it", results, overBaseline(true, true)))
	if len(rows) == 0 {
		return
	}
	fmt.Fprint(w, "### Summary\n\nTimes as fast, and in brackets rxlock's cycles a second. "+
		"Below them is the 99th percentile of the wait: rxlock's, then that of the library it is compared with. The peers are `zk.Lock` and Curator. "+
		targetDefinition+" A cell shows its target only if the ratio is below it.\n\n")
	writeHeader(w, "Workload", "At 2 ms", "On loopback", "Three servers")
	for _, cells := range rows {
		writeRow(w, cells...)
	}
	fmt.Fprintln(w)
}

// buildSummaryRows returns a heading and a row for each workload that compare has a ratio for,
// or nil if there is none.
func buildSummaryRows(heading string, results []result, compare comparison) [][]string {
	rows := [][]string{{"**" + heading + "**", "", "", ""}}
	for _, w := range catalog {
		cells := []string{w.title, emptyCell, emptyCell, emptyCell}
		hasRatio := false
		for _, r := range results {
			other, target, isIncluded := compare(r)
			ratio, isKnown := r.getRatioOver(other)
			if r.id != w.id || !w.isHeadline() || !isIncluded || !isKnown {
				continue
			}
			rate, _ := r.getRate(implRxlock)
			cell := fmt.Sprintf("**%sx** (%s)", formatNumber(ratio), formatNumber(rate.median))
			if ratio < target {
				cell += ", below target " + formatRatio(target)
			}
			cell += r.formatStarvationNote()
			cell += fmt.Sprintf("<br>%s vs %s", r.formatP99(implRxlock), r.formatP99(other))
			cells[1+slices.Index(summarySetups, r.setup)] = cell
			hasRatio = true
		}
		if hasRatio {
			rows = append(rows, cells)
		}
	}
	if len(rows) == 1 {
		return nil
	}
	return rows
}

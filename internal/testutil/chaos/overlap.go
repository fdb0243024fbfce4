//go:build unix

package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// comparedLibraries are the rows of an overlapTable.
var comparedLibraries = []library{libraryRxlock, libraryCurator, libraryZKLock}

// An overlapMeter measures the overlaps of exclusive holds, by the same rule for every library.
//
// No library can stop a process that is paused, so a hold counts only up to the first pause of its
// client that had not ended at its request. The zero value is ready to use.
type overlapMeter struct {
	holdEnds map[string][]holdBoundary // by path
	pauses   []pause
}

// A pause is the time for which the processes of a client were stopped.
type pause struct {
	client     int
	start, end timestamp
}

func (m *overlapMeter) addHold(path string, end holdBoundary) {
	if m.holdEnds == nil {
		m.holdEnds = make(map[string][]holdBoundary)
	}
	m.holdEnds[path] = append(m.holdEnds[path], end)
}

func (m *overlapMeter) beginPause(client int, at timestamp) {
	m.pauses = append(m.pauses, pause{client: client, start: at, end: math.MaxInt64})
}

func (m *overlapMeter) endPause(client int, at timestamp) {
	for i, p := range m.pauses {
		if p.client == client {
			m.pauses[i].end = min(p.end, at)
		}
	}
}

// getCountedEnd returns the time up to which the hold of end counts. It may precede the hold's start.
func (m *overlapMeter) getCountedEnd(end holdBoundary) timestamp {
	countedEnd := end.time
	for _, p := range m.pauses {
		if p.client == end.worker.client && p.end > end.requestTime {
			countedEnd = min(countedEnd, p.start)
		}
	}
	return countedEnd
}

func (m *overlapMeter) measureOverlaps() overlapTable {
	table := make(overlapTable)
	for ends := range maps.Values(m.holdEnds) {
		slices.SortFunc(ends, func(a, b holdBoundary) int { return cmp.Compare(a.start, b.start) })
		var latestEnd timestamp // of the earlier holds
		for _, e := range ends {
			row := table[e.library]
			row.holdCount++
			end := m.getCountedEnd(e)
			if e.start <= end && e.start < latestEnd {
				row.overlapCount++
				row.longestOverlap = max(row.longestOverlap, time.Duration(min(end, latestEnd)-e.start))
			}
			latestEnd = max(latestEnd, end)
			table[e.library] = row
		}
	}
	return table
}

// An overlapTable is the result of a comparison.
type overlapTable map[library]overlapRow

type overlapRow struct {
	holdCount      int
	overlapCount   int // of holds that began during an earlier one
	longestOverlap time.Duration
}

// checkOverlaps returns an error if rxlock has an overlap, or if no peer has one.
func (t overlapTable) checkOverlaps() error {
	switch {
	case t[libraryRxlock].overlapCount > 0:
		return fmt.Errorf("rxlock has %d overlaps", t[libraryRxlock].overlapCount)
	case t[libraryCurator].overlapCount+t[libraryZKLock].overlapCount == 0:
		return errors.New("neither Curator nor zk.Lock has an overlap, so the run does not show that it can detect one: run it for longer")
	}
	return nil
}

// String formats t in Markdown.
func (t overlapTable) String() string {
	lines := []string{"| Library | Holds | Overlaps | Longest overlap |", "|---|---|---|---|"}
	for _, l := range comparedLibraries {
		longest := "None"
		if t[l].overlapCount > 0 {
			longest = fmt.Sprintf("%.2f s", t[l].longestOverlap.Seconds())
		}
		lines = append(lines, fmt.Sprintf("| %s | %d | %d | %s |", l, t[l].holdCount, t[l].overlapCount, longest))
	}
	return strings.Join(lines, "\n")
}

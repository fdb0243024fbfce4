package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

const emptyCell = "–"

// writeHeader starts a table whose first column is text and whose others are numbers.
func writeHeader(w io.Writer, titles ...string) {
	writeRow(w, titles...)
	fmt.Fprintf(w, "|---|%s\n", strings.Repeat("--:|", len(titles)-1))
}

func writeRow(w io.Writer, cells ...string) { fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | ")) }

func (e estimate) format(unit func(float64) string) string {
	return fmt.Sprintf("%s ±%.0f%%", unit(e.median), 100*e.spread)
}

// formatNumber keeps at least three significant digits if n is 1 or more.
func formatNumber(n float64) string {
	switch {
	case n >= 99.95:
		return formatRounded(n)
	case n >= 9.995:
		return strconv.FormatFloat(n, 'f', 1, 64)
	default:
		return strconv.FormatFloat(n, 'f', 2, 64)
	}
}

func formatCount(n int) string { return humanize.Comma(int64(n)) }

func formatRounded(n float64) string { return formatCount(int(math.Round(n))) }

// formatRatio formats a round ratio, such as a target, without trailing zeros.
func formatRatio(ratio float64) string { return humanize.Commaf(ratio) + "x" }

func formatSeconds(s float64) string {
	value, prefix := humanize.ComputeSI(s)
	return formatNumber(value) + " " + prefix + "s"
}

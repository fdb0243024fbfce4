package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/assign"
	"github.com/rxlock/rxlock/internal/printable"
)

func newTopCommand(conn *connectionFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top [flags] [PATH]",
		Short: "Show the locks with the longest queues",
		Long: "Show a row for each lock at or below PATH, which is / by default: the longest queue first, and\n" +
			"then the oldest holder. At a terminal it refreshes until you press q. Otherwise it prints once.",
		Example: `  rxlock top
  rxlock top --once /jobs
  rxlock top --json | jq -r '.[] | select(.waiters > 10).path'`,
	}
	isOnce := cmd.Flags().Bool("once", false, "print every row once, even at a terminal")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array once")
	setPathHandler(cmd, checkRootPath, func(root string) error {
		if !*isOnce && !*asJSON && isTerminal(os.Stdout) && os.Getenv("TERM") != "dumb" {
			return runLiveTop(cmd.Context(), conn, root)
		}
		return conn.runQuery(cmd.Context(), func(ctx context.Context, client *rxlock.Client) error {
			return printTop(ctx, client, root, *asJSON)
		})
	})
	runWithPath := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			args = []string{"/"}
		}
		return runWithPath(cmd, args)
	}
	return cmd
}

// A summaryEntry is one lock and its first holder, as top prints it in JSON.
type summaryEntry struct {
	contenderEntry
	HolderCount int `json:"holders"`
	WaiterCount int `json:"waiters"`
}

func printTop(ctx context.Context, client *rxlock.Client, root string, asJSON bool) error {
	tree, err := readRankedSummaries(ctx, client, root)
	if err != nil {
		return err
	}
	summaries := tree.Queues
	if !asJSON {
		_, err := os.Stdout.WriteString(formatSummaryTable(summaries, math.MaxInt))
		return err
	}
	entries := make([]summaryEntry, len(summaries))
	for i, s := range summaries {
		entries[i] = summaryEntry{buildEntry(s.Path, s.Holder), s.HolderCount, s.WaiterCount}
	}
	return writeJSON(os.Stdout, entries)
}

// readRankedSummaries returns the locks at or below root in the order of compareSummaries.
func readRankedSummaries(ctx context.Context, client *rxlock.Client, root string) (rxlock.TreeSummary, error) {
	tree, err := client.SummarizeQueues(ctx, root)
	slices.SortFunc(tree.Queues, compareSummaries)
	return tree, err
}

// compareSummaries orders locks by most waiters, then by oldest holder, and then by path. A holder
// whose age is unknown counts as new. The members of a shard group wait by design, so their queues
// come last.
func compareSummaries(a, b rxlock.QueueSummary) int {
	getSortTime := func(s rxlock.QueueSummary) int64 {
		if s.Holder.Since.IsZero() {
			return math.MaxInt64
		}
		return s.Holder.Since.UnixMilli()
	}
	getSortWaiterCount := func(s rxlock.QueueSummary) int {
		if strings.HasPrefix(path.Base(s.Path), assign.QueueName) {
			return -1
		}
		return s.WaiterCount
	}
	return cmp.Or(cmp.Compare(getSortWaiterCount(b), getSortWaiterCount(a)), cmp.Compare(getSortTime(a), getSortTime(b)), cmp.Compare(a.Path, b.Path))
}

// formatSummaryTable returns a header and a line for each of summaries, or "" if there is none.
func formatSummaryTable(summaries []rxlock.QueueSummary, maxPathWidth int) string {
	if len(summaries) == 0 {
		return ""
	}
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PATH\tWAITERS\tSTATE\tAGE\tHOLDER")
	for _, s := range summaries {
		entry := buildEntry(s.Path, s.Holder)
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\n", elideMiddle(printable.Escape(s.Path), maxPathWidth), s.WaiterCount,
			entry.formatState(), entry.formatAge(), printable.Escape(describeHolders(s.Holder, s.HolderCount)))
	}
	_ = table.Flush() // a write to a Buffer cannot fail
	return text.String()
}

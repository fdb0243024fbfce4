package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/rxlock/rxlock/cmd/rxlock/internal/job"
	"github.com/rxlock/rxlock/internal/printable"
)

// redrawInterval is how often top checks the window's size and updates the ages.
const redrawInterval = 250 * time.Millisecond

// runLiveTop shows the locks at or below root on the terminal, until a key or a signal ends it.
func runLiveTop(ctx context.Context, conn *connectionFlags, root string) error {
	client, err := conn.connect(ctx, conn.getConnectTimeout())
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer signal.Stop(signals)
	terminal, err := openScreen()
	if err != nil {
		return err
	}
	defer terminal.restore()

	scans := startScanner(ctx, client, root)
	redraws := time.Tick(redrawInterval)
	var latest scan
	for latest.err == nil {
		width, height := terminal.getSize()
		if err := terminal.draw(formatFrame(root, latest, width, height), width, height); err != nil {
			return err
		}
		select {
		case latest = <-scans:
		case <-redraws:
		case sig := <-signals:
			return &exitError{code: job.GetSignalExitCode(sig.(syscall.Signal))}
		case key := <-terminal.keys:
			switch key {
			case 'q', 'Q':
				return nil
			case keyInterrupt:
				return &exitError{code: job.GetSignalExitCode(syscall.SIGINT)}
			case keySuspend:
				if err := terminal.suspend(); err != nil {
					return err
				}
			}
		}
	}
	return latest.err
}

// formatFrame returns the lines that show latest in a window of that size.
func formatFrame(root string, latest scan, width, height int) []string {
	const (
		headerLineCount = 3 // the status, an empty line, and the header of the table
		minPathWidth    = 12
	)
	visible := latest.summaries[:min(len(latest.summaries), max(height-headerLineCount, 0))]
	table := formatSummaryTable(visible, max(width*2/5, minPathWidth))
	return append([]string{formatStatus(root, latest), ""}, strings.Split(table, "\n")...)
}

// formatStatus returns the first line of a frame. The most important part is first, since a narrow
// window clips the rest.
func formatStatus(root string, latest scan) string {
	status := "reading"
	if !latest.startTime.IsZero() {
		waiterCount := 0
		for _, s := range latest.summaries {
			waiterCount += s.WaiterCount
		}
		status = fmt.Sprintf("locks: %d, waiters: %d, read %v ago", len(latest.summaries), waiterCount, time.Since(latest.startTime).Truncate(time.Second))
	}
	if latest.isStale {
		status = "STALE: lost the connection; " + status
	}
	return status + "; q quits; " + printable.Escape(root)
}

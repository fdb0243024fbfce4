package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/printable"
)

func newWatchCommand(conn *connectionFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch [flags] PATH",
		Short: "Watch a lock's holders and waiters",
		Long: `Show a lock's holders and waiters now and after each change, until interrupted.
With -r, show a line for the first holder of each held lock at or below PATH, and
then one for each change. While there is no connection, those are marked as stale.`,
		Example: `  rxlock watch /jobs/backup
  rxlock watch --json /jobs/backup | jq '.contenders | length'
  rxlock watch -r /jobs`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print a line of JSON for each change")
	recursive := cmd.Flags().BoolP("recursive", "r", false, "show the holder of every lock at or below PATH")
	check := func(path string) error { return checkLockOrRootPath(path, *recursive, "watch") }
	return setPathHandler(cmd, check, func(path string) error {
		ctx := cmd.Context()
		client, err := conn.connect(ctx, conn.getConnectTimeout())
		if err != nil {
			return err
		}
		defer client.Close()
		go watchConnectionState(ctx, client, printConnectionState)
		if *recursive {
			return watchTree(ctx, client, path, *asJSON)
		}
		return watchLock(ctx, client, path, *asJSON)
	})
}

func watchLock(ctx context.Context, client *rxlock.Client, path string, asJSON bool) error {
	lock := client.Mutex(path)
	for contenders := range lock.WatchContenders(ctx) {
		if err := writeChange(path, buildEntries(path, contenders), asJSON); err != nil {
			return err
		}
	}
	// The channel closes on a permanent error, which only Contenders reports.
	if _, err := lock.Contenders(ctx); err != nil {
		return err
	}
	return fmt.Errorf("the watch on %s has ended", path)
}

func watchTree(ctx context.Context, client *rxlock.Client, root string, asJSON bool) error {
	for change := range client.WatchTree(ctx, root) {
		if change.Err != nil {
			return change.Err
		}
		if err := writeOwnerChange(change, asJSON); err != nil {
			return err
		}
	}
	return fmt.Errorf("the watch on %s has ended", root)
}

func writeOwnerChange(change rxlock.OwnerChange, asJSON bool) error {
	now := time.Now()
	if asJSON {
		var holder *contenderEntry
		if change.Found {
			holder = new(buildEntry(change.Path, change.Contender))
		}
		return writeJSON(os.Stdout, struct {
			Time   time.Time       `json:"time"`
			Path   string          `json:"path"`
			Holder *contenderEntry `json:"holder"`
			Token  int64           `json:"token,omitzero,string"`
			Stale  bool            `json:"stale"`
		}{now.UTC(), change.Path, holder, change.Token, change.Stale})
	}
	_, err := fmt.Printf("%s %s is %s\n", now.Format(time.RFC3339), printable.Escape(change.Path), describeLeader(change.Leader))
	return err
}

func describeLeader(leader rxlock.Leader) string {
	if !leader.Found {
		return "free"
	}
	description := "held by " + printable.Escape(getDisplayName(leader.Identity, leader.Node))
	if leader.Cached {
		description += " (cached)"
	}
	if leader.Revoked {
		description += " (revoked)"
	}
	if leader.Stale {
		description += " (stale)"
	}
	return description
}

func writeChange(path string, entries []contenderEntry, asJSON bool) error {
	now := time.Now()
	if asJSON {
		return writeJSON(os.Stdout, struct {
			Time       time.Time        `json:"time"`
			Path       string           `json:"path"`
			Contenders []contenderEntry `json:"contenders"`
		}{now.UTC(), path, entries})
	}
	state := "taken"
	if len(entries) == 0 {
		state = "free"
	}
	if _, err := fmt.Printf("%s %s is %s\n", now.Format(time.RFC3339), printable.Escape(path), state); err != nil {
		return err
	}
	return writeTable(os.Stdout, entries)
}

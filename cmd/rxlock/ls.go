package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/rxlock/rxlock"
)

func newLsCommand(conn *connectionFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls [flags] PATH",
		Aliases: []string{"list"},
		Short:   "List the holders and waiters of a lock",
		Long:    "Show the holders of a lock, then its waiters in order. A free lock shows nothing.",
		Example: `  rxlock ls /jobs/backup
  rxlock ls -r /
  rxlock ls --json /jobs/backup | jq -r '.[] | select(.state == "held").identity'`,
	}
	recursive := cmd.Flags().BoolP("recursive", "r", false, "show every lock at or below PATH")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	check := func(path string) error { return checkLockOrRootPath(path, *recursive, "list") }
	return setPathHandler(cmd, check, func(path string) error {
		return conn.runQuery(cmd.Context(), func(ctx context.Context, client *rxlock.Client) error {
			entries, err := listContenders(ctx, client, path, *recursive)
			if err != nil {
				return err
			}
			if *asJSON {
				return writeJSON(os.Stdout, entries)
			}
			return writeTable(os.Stdout, entries)
		})
	})
}

// checkLockOrRootPath validates the PATH of a command that has the flag -r. verb says, for the
// error message, what that command does to a lock.
func checkLockOrRootPath(path string, isRecursive bool, verb string) error {
	if path == "/" && !isRecursive {
		return fmt.Errorf("%q is not a lock path; add -r to %s every lock", path, verb)
	}
	return checkRootPath(path)
}

// checkRootPath is rxlock.CheckPath for the root of a recursive listing, which may be "/".
func checkRootPath(path string) error {
	if path == "/" {
		return nil
	}
	return rxlock.CheckPath(path)
}

// maxConcurrentQueries equals the library's limit on the syncs in flight, of which each query sends one.
const maxConcurrentQueries = 64

// listContenders returns the contenders for root or, if isRecursive is set, for each lock at
// or below root.
func listContenders(ctx context.Context, client *rxlock.Client, root string, isRecursive bool) (entries []contenderEntry, err error) {
	paths := []string{root}
	if isRecursive {
		paths, err = client.Locks(ctx, root)
		if err != nil {
			return nil, err
		}
	}
	queues := make([][]contenderEntry, len(paths))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(maxConcurrentQueries)
	for i, path := range paths {
		readers.Go(func() error {
			contenders, err := client.Mutex(path).Contenders(ctx)
			queues[i] = buildEntries(path, contenders)
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	// JSON would encode a nil slice as null.
	return append([]contenderEntry{}, slices.Concat(queues...)...), nil
}

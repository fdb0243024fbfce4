package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock"
)

func newLeaderCommand(conn *connectionFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "leader [flags] PATH",
		Short: "Print the node data of a lock's holder",
		Long: `Print the node data of the lock's first holder and a newline: the value of
"rxlock run --data", or else its identity. At a terminal, control codes are escaped;
a pipe or a file gets the exact bytes. If the lock is free, the exit code is 1
and nothing is written to standard output.`,
		Example: `  rxlock run --data db1:5432 /db/primary ./serve.sh
  address=$(rxlock leader /db/primary)`,
	}
	return setPathHandler(cmd, rxlock.CheckPath, func(path string) error {
		return conn.runQuery(cmd.Context(), func(ctx context.Context, client *rxlock.Client) error {
			contenders, err := client.Mutex(path).Contenders(ctx)
			if err != nil {
				return err
			}
			if len(contenders) == 0 {
				return newNoHolderError(path)
			}
			return printNodeData(path, contenders[0])
		})
	})
}

func newNoHolderError(path string) error {
	return &exitError{exitNoHolder, fmt.Errorf("%s has no holder", path)}
}

// printNodeData prints the node data of leader. It fails if the data is unavailable, so that
// a script cannot mistake an empty line for it.
func printNodeData(path string, leader rxlock.Contender) error {
	data := leader.Identity
	switch {
	case leader.Since.IsZero():
		return fmt.Errorf("cannot read the znode that holds %s: %w", path, rxlock.ErrPermission)
	case data == "" && leader.Revoked:
		return fmt.Errorf("a revocation has overwritten the data of the znode that holds %s", path)
	}
	return printData(data + "\n")
}

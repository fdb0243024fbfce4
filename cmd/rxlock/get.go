package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock"
)

func newGetCommand(conn *connectionFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get [flags] PATH",
		Short: "Print the data that a Commit stored in a znode",
		Long: `Print the data of the znode at PATH, such as a checkpoint that a program stored with
Hold.Commit. A pipe or a file gets the exact bytes, with no newline added; at a terminal,
control codes are escaped. If there is no such znode, or only a parent of locks, the exit
code is 1 and nothing is written to standard output.`,
		Example: `  offset=$(rxlock get /etl/offset)
  rxlock get /etl/state >state.bin`,
	}
	return setPathHandler(cmd, rxlock.CheckPath, func(path string) error {
		return conn.runQuery(cmd.Context(), func(ctx context.Context, client *rxlock.Client) error {
			data, err := client.Get(ctx, path)
			if errors.Is(err, rxlock.ErrNotFound) {
				return &exitError{exitNoNode, err}
			}
			if err != nil {
				return err
			}
			return printStoredData(string(data))
		})
	})
}

// printStoredData prints data. At a terminal it ends the last line, so that the prompt does not
// follow it.
func printStoredData(data string) error {
	if isTerminal(os.Stdout) && data != "" && !strings.HasSuffix(data, "\n") {
		data += "\n"
	}
	return printData(data)
}

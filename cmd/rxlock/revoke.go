package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock"
)

func newRevokeCommand(conn *connectionFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke [flags] PATH",
		Short: "Request that a lock's holders release it",
		Long: `Request that the holders of a lock release it, and return without waiting. The request
is advisory: "rxlock run" sends TERM to its command, and a program may ignore it.
If a holder does not support revocation, as with kazoo, no holder is notified and the
exit code is 65.`,
		Example: "  rxlock revoke /jobs/backup",
	}
	return setPathHandler(cmd, rxlock.CheckPath, func(path string) error {
		return conn.runQuery(cmd.Context(), func(ctx context.Context, client *rxlock.Client) error {
			lock := client.Mutex(path)
			contenders, err := lock.Contenders(ctx)
			if err != nil {
				return err
			}
			holderNames := formatHolders(contenders)
			if holderNames == "" {
				printMessage("%s has no holder", path)
				return nil
			}
			if err := lock.RequestRevoke(ctx); err != nil {
				return err
			}
			printMessage("asked %s to release %s", holderNames, path)
			return nil
		})
	})
}

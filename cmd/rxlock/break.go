package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/contender"
)

func newBreakCommand(conn *connectionFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "break [flags] PATH",
		Short: "Remove a holder that ignores revocation",
		Long: `Delete the znode of a lock's holder. The next waiter is granted immediately, before
that holder can have stopped, so try "rxlock revoke" first.

At a terminal, break prints the holder and asks for confirmation. In a script, or if
there are several holders, it requires --node, and then does not prompt. It never
removes a waiter or a later holder. If it removes nothing, the exit code is not 0.`,
		Example: `  rxlock break /jobs/backup
  node=$(rxlock ls --json /jobs/backup | jq -r '.[0].node')
  rxlock break --node "$node" /jobs/backup`,
	}
	node := cmd.Flags().String("node", "", "remove the holder with this znode `name`, as 'rxlock ls --json' shows it")
	check := func(path string) error {
		if cmd.Flags().Changed("node") && *node == "" {
			return errors.New("--node must not be empty")
		}
		return rxlock.CheckPath(path)
	}
	return setPathHandler(cmd, check, func(path string) error {
		return conn.runQuery(cmd.Context(), func(ctx context.Context, client *rxlock.Client) error {
			return breakLock(ctx, client.Mutex(path), *node)
		})
	})
}

// breakLock removes the holder whose znode is named node. If node is empty, it removes the
// holder that the user confirms.
func breakLock(ctx context.Context, lock *rxlock.Lock, node string) error {
	contenders, err := lock.Contenders(ctx)
	if err != nil {
		return err
	}
	var holder rxlock.Contender
	if node != "" {
		holder, err = findHolderByNode(lock.Path(), contenders, node)
	} else {
		holder, err = confirmHolder(lock.Path(), contenders)
	}
	if err != nil {
		return err
	}
	// The queue is not listed again, so Break removes only the holder that was displayed,
	// however long the prompt took.
	switch err := lock.Break(ctx, holder); {
	case errors.Is(err, rxlock.ErrNotFound):
		return newNotRemovedError("%s has already released %s", getDisplayName(holder.Identity, holder.Node), lock.Path())
	case err != nil:
		return err
	}
	printMessage("removed %s from %s", describeContender(holder), lock.Path())
	return nil
}

func findHolderByNode(path string, contenders []rxlock.Contender, node string) (none rxlock.Contender, err error) {
	switch i := slices.IndexFunc(contenders, func(c rxlock.Contender) bool { return c.Node == node }); {
	case i < 0:
		return none, newNotRemovedError("%s has no znode %s", path, node)
	case !contenders[i].Held:
		return none, newNotRemovedError("%s is a waiter of %s, not a holder", describeContender(contenders[i]), path)
	default:
		return contenders[i], nil
	}
}

func confirmHolder(path string, contenders []rxlock.Contender) (none rxlock.Contender, err error) {
	held := slices.DeleteFunc(contenders, func(c rxlock.Contender) bool { return !c.Held })
	for _, holder := range held {
		printMessage("%s is held by %s", path, describeContender(holder))
	}
	switch {
	case !isTerminal(os.Stdin) || !isTerminal(os.Stderr):
		return none, &exitError{exitUsage, errors.New("cannot prompt without a terminal; specify the holder with --node NAME")}
	case len(held) == 0:
		return none, newNoHolderError(path)
	case len(held) > 1:
		// One confirmation must not also remove holders that are not stuck.
		return none, &exitError{exitUsage, fmt.Errorf("%s has %d holders; choose one with --node NAME", path, len(held))}
	case !held[0].Revoked && supportsRevocation(held[0]):
		printMessage("no revocation has been requested; 'rxlock revoke' is safer")
	}
	if !promptYesNo("Remove it, and grant the next waiter while it may still be running?") {
		return none, newNotRemovedError("the answer was not yes")
	}
	return held[0], nil
}

func supportsRevocation(c rxlock.Contender) bool {
	node, _ := contender.ParseRelativePath(c.Node)
	return node.SupportsRevocation()
}

func promptYesNo(question string) bool {
	fmt.Fprint(os.Stderr, question, " [y/N] ")
	answer, err := bufio.NewReader(os.Stdin).ReadString('\n')
	return err == nil && slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}

// describeContender identifies c uniquely, even among contenders with the same identity.
func describeContender(c rxlock.Contender) string {
	details := "znode " + c.Node
	if !c.Since.IsZero() {
		details += ", created " + c.Since.Format(time.RFC3339)
	}
	return fmt.Sprintf("%s (%s)", getDisplayName(c.Identity, c.Node), details)
}

func newNotRemovedError(format string, args ...any) error {
	return &exitError{exitNoHolder, fmt.Errorf(format+"; nothing was removed", args...)}
}

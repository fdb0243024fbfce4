package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rxlock/rxlock"
)

// heldNodesVariable is the environment variable that lists the znodes of the enclosing runs.
// A znode's name is unique, so it identifies the lock however the servers, chroot and path
// are spelled, and matches nothing after that run has exited.
const heldNodesVariable = "RXLOCK_HELD"

func getEnclosingNodes() []string { return strings.Fields(os.Getenv(heldNodesVariable)) }

// isHeldByEnclosingRun reports whether an enclosing "rxlock run" holds lock.
func isHeldByEnclosingRun(ctx context.Context, lock *rxlock.Lock) (bool, error) {
	enclosing := getEnclosingNodes()
	if len(enclosing) == 0 {
		return false, nil
	}
	contenders, err := lock.Contenders(ctx)
	return slices.ContainsFunc(contenders, func(c rxlock.Contender) bool {
		return slices.Contains(enclosing, c.Node)
	}), err
}

func newNestedRunError(path string) error {
	return &exitError{exitIncompatible, fmt.Errorf(
		"%s is held by the 'rxlock run' that this one is nested in, so waiting for it would deadlock", path)}
}

// buildEnvironment returns the command's environment: that of this process, plus the path,
// fencing token and znode of hold.
func buildEnvironment(hold *rxlock.Hold) []string {
	return append(os.Environ(),
		"RXLOCK_PATH="+hold.Path(),
		fmt.Sprint("RXLOCK_TOKEN=", hold.Token()),
		heldNodesVariable+"="+strings.Join(append(getEnclosingNodes(), hold.Node()), " "),
	)
}

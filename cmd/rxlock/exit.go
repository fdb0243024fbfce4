package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/cmd/rxlock/internal/job"
	"github.com/rxlock/rxlock/stream"
)

// Exit codes, which follow flock(1), sysexits.h and the shell.
const (
	exitBusy         = 1
	exitNoHolder     = 1 // leader found none, or break removed none
	exitNoNode       = 1 // get found no znode
	exitUsage        = 64
	exitIncompatible = 65
	exitUnreachable  = 69
	exitFailed       = 70
	exitLost         = 75
	exitPermission   = 77
	exitCannotRun    = 126
	exitNotFound     = 127
)

// An exitError carries an exit code, which may be 0. Any other error that reaches main comes
// from parsing the command line, and gives exitUsage.
type exitError struct {
	code  int
	cause error // nil when there is nothing to print
}

func (e *exitError) Error() string { return fmt.Sprintf("exit code %d: %v", e.code, e.cause) }

// classifyError assigns an exit code to an error that occurred after the command line was
// parsed.
func classifyError(err error) error {
	exitErr, isExitError := errors.AsType[*exitError](err)
	startErr, isStartError := errors.AsType[*job.StartError](err)
	switch {
	case err == nil:
		return nil
	case isExitError:
		return exitErr
	case isStartError && startErr.IsNotFound():
		return &exitError{exitNotFound, err}
	case isStartError:
		return &exitError{exitCannotRun, err}
	case errors.Is(err, rxlock.ErrLost), errors.Is(err, job.ErrLeaseExpiring):
		return &exitError{exitLost, err}
	case errors.Is(err, stream.ErrInvalidACL):
		return &exitError{exitUsage, fmt.Errorf("%w; %s", err, rejectedACLHint)}
	case errors.Is(err, rxlock.ErrInvalidArgument), errors.Is(err, rxlock.ErrInvalidPath):
		return &exitError{exitUsage, err}
	case errors.Is(err, rxlock.ErrPermission):
		return &exitError{exitPermission, fmt.Errorf("%w; %s", err, aclHint)}
	case errors.Is(err, rxlock.ErrIncompatible):
		return &exitError{exitIncompatible, err}
	case errors.Is(err, rxlock.ErrUnreachable), errors.Is(err, context.DeadlineExceeded):
		return &exitError{exitUnreachable, err}
	default:
		return &exitError{exitFailed, err}
	}
}

// reportError prints the error of cmd and returns the exit code.
func reportError(cmd *cobra.Command, err error) int {
	exitErr, ok := errors.AsType[*exitError](err)
	if !ok {
		printMessage("%v (see '%s --help')", err, cmd.CommandPath())
		return exitUsage
	}
	if exitErr.cause != nil {
		printMessage("%v", exitErr.cause)
	}
	return exitErr.code
}

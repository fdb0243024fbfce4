package rxotel

import (
	"context"
	"errors"

	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/rxlock/rxlock"
)

// An outcome is how a wait or a hold has ended.
type outcome struct {
	name    string
	isError bool
}

// classifyWait classifies a wait as [rxlock.Outcomes] does.
func classifyWait(err error) outcome {
	switch {
	case err == nil:
		return outcome{name: "granted"}
	case errors.Is(err, context.Canceled):
		return outcome{name: "canceled"}
	case errors.Is(err, rxlock.ErrBusy):
		return outcome{name: "busy"}
	case errors.Is(err, context.DeadlineExceeded):
		return outcome{name: "timed_out", isError: true}
	default:
		return outcome{name: "failed", isError: true}
	}
}

func classifyHold(cause error) outcome {
	switch {
	case errors.Is(cause, rxlock.ErrReleased):
		return outcome{name: "released"}
	case errors.Is(cause, rxlock.ErrClosed):
		return outcome{name: "closed"}
	default:
		return outcome{name: "lost", isError: true}
	}
}

// errorTypes are the values of error.type. An error can match several, so the more specific
// come first.
var errorTypes = []struct {
	err  error
	name string
}{
	{rxlock.ErrMaxHoldExceeded, "max_hold_exceeded"},
	{rxlock.ErrIncompatible, "incompatible"},
	{rxlock.ErrLost, "lost"},
	{rxlock.ErrDeadlock, "deadlock"},
	{rxlock.ErrClosed, "closed"},
	{rxlock.ErrPermission, "permission"},
	{rxlock.ErrUnreachable, "unreachable"},
	{rxlock.ErrLimit, "limit"},
	{rxlock.ErrReentry, "reentry"},
	{rxlock.ErrInvalidArgument, "invalid_argument"},
	{context.DeadlineExceeded, "timeout"},
}

func getErrorType(err error) string {
	for _, errorType := range errorTypes {
		if errors.Is(err, errorType.err) {
			return errorType.name
		}
	}
	return semconv.ErrorTypeOther.Value.AsString()
}

package rxlock

import (
	"context"

	"github.com/rxlock/rxlock/internal/engine"
)

// Detach returns a context for background work. It has the values of ctx, but
// carries no hold, so its acquisitions queue instead of reentering; and it has no
// deadline or cancellation, so it does not end with the hold.
func Detach(ctx context.Context) context.Context {
	if ctx == nil {
		return nil // the call that gets this context reports the error
	}
	return engine.ContextWithoutHold(context.WithoutCancel(ctx))
}

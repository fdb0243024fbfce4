package engine

import (
	"context"
	"iter"

	"github.com/rxlock/rxlock/lockflow"
)

// Goroutines have no identity, so reentrancy goes by context. A context carries its innermost
// hold, and the acquiring context of that hold carries the next.
type holdKey struct{}

func contextWithHold(ctx context.Context, h *Hold) context.Context {
	return context.WithValue(ctx, holdKey{}, h)
}

// ContextWithoutHold returns a context that is like ctx, but carries no hold.
func ContextWithoutHold(ctx context.Context) context.Context { return contextWithHold(ctx, nil) }

func holdFromContext(ctx context.Context) *Hold {
	h, _ := ctx.Value(holdKey{}).(*Hold)
	return h
}

// iterateHolds yields the holds that ctx carries, innermost first, including those that have ended.
func iterateHolds(ctx context.Context) iter.Seq[*Hold] {
	return func(yield func(*Hold) bool) {
		for h := holdFromContext(ctx); h != nil; h = holdFromContext(h.acquireCtx) {
			if !yield(h) {
				return
			}
		}
	}
}

// findOuterRequest returns the request of the innermost live hold of e on dir that ctx carries,
// or nil.
func (e *Engine) findOuterRequest(ctx context.Context, dir string) *lockflow.LockRequest {
	for h := range iterateHolds(ctx) {
		for _, a := range h.parts {
			if a.engine == e && a.spec.Dir == dir && a.hold.Cause() == nil {
				return &a.request
			}
		}
	}
	return nil
}

package rxlock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/lockflow"
)

// A Hold is the ownership that one acquisition gave. It is safe for concurrent
// use. Once it has ended it stays ended.
type Hold struct {
	client    *Client    // that of its first part
	multiLock *MultiLock // nil for the hold of a Lock
	state     engine.Hold
}

// allocateHold returns the state of a new Hold, so that the two take one allocation.
func (c *Client) allocateHold() *engine.Hold {
	h := &Hold{client: c}
	h.state.Wrapper = h
	return &h.state
}

// getPublicHold returns the Hold that contains state.
func getPublicHold(state *engine.Hold) *Hold { return state.Wrapper.(*Hold) }

func (h *Hold) wrapError(err error) error { return wrapPathError(h.Path(), err) }

// Path returns the lock's path. For a [MultiLock] it is the paths, joined by commas.
func (h *Hold) Path() string { return h.state.Path() }

// Token returns the fencing token. It is positive, and increases from each
// exclusive hold on a path to the next; a shared hold's lies between those of
// the exclusive holds around it. For a [MultiLock] it is 0: use [Hold.TokenFor].
func (h *Hold) Token() int64 { return h.state.Token() }

// TokenFor returns the fencing token of the hold's part on path, as that was given to the
// lock, or 0 if it has no such part. If several have that path, it returns the token of the
// first in [Hold.Parts].
func (h *Hold) TokenFor(path string) int64 {
	if h.multiLock != nil {
		// The part of locks that were merged has the path of only one, and their chroots may differ.
		if index := slices.IndexFunc(h.multiLock.locks, func(l *Lock) bool { return l.Path() == path }); index >= 0 {
			return h.state.GetPart(index).Token()
		}
	} else if h.Path() == path {
		return h.Token()
	}
	return 0
}

// Node returns the hold's znode, in the form of [Contender.Node]. For a
// [MultiLock] it is empty.
func (h *Hold) Node() string { return h.state.Node() }

// Context returns a context that ends with the hold; [context.Cause] then
// matches [ErrReleased], [ErrLost] or [ErrClosed]. It has the values of the
// acquiring context, but not its deadline, and carries the hold for reentrancy.
func (h *Hold) Context() context.Context { return h.state.Context() }

// Done is short for Context().Done().
func (h *Hold) Done() <-chan struct{} { return h.Context().Done() }

// Check returns nil while the hold is live, and otherwise why it ended. It
// reads the clock, so it is correct even just after the process was paused.
func (h *Hold) Check() error { return h.state.Check() }

// ValidUntil returns when the hold ends unless its lease is extended, which
// happens continually while ZooKeeper is reachable. It is never later than the
// timeout of [WithMaxHold]. For a hold that has ended it returns the zero time.
func (h *Hold) ValidUntil() (until time.Time) { return h.state.ValidUntil() }

// RevokeRequested is closed when revocation of the hold is requested, through
// [Lock.RequestRevoke] or Curator's Revoker. The holder may ignore it; see also
// [WithCancelOnRevoke].
func (h *Hold) RevokeRequested() <-chan struct{} { return h.state.RevokeRequested() }

// Parts returns, for a [MultiLock], a hold for each lock in the caller's order. Any
// other hold is its own only part.
func (h *Hold) Parts() []*Hold {
	var parts []*Hold
	for part := range h.state.Parts() {
		parts = append(parts, getPublicHold(part))
	}
	return parts
}

// Unlock ends the hold and returns at once. The znode is deleted in the
// background, with retries after any outage. It may be called any number of times.
func (h *Hold) Unlock() { h.state.Unlock() }

// Release is Unlock, and if that frees a znode it waits until the znode is deleted.
// The context cancels only that wait. If the hold had already been lost, or its
// client closed, Release returns [ErrLost] or [ErrClosed].
func (h *Hold) Release(ctx context.Context) error { return h.state.Release(ctx) }

// ReleaseUnused is Release for a hold whose work could not start. The grant then does not
// count for [WithMinInterval], so the next caller can be granted immediately. ReleaseUnused
// waits until the time of the previous grant is restored, also through an outage; the context
// cancels only that wait.
//
// It also applies to a hold that was lost, and does not report that loss. After Unlock or
// Release, and for a reentrant hold, it restores nothing.
func (h *Hold) ReleaseUnused(ctx context.Context) error { return h.state.ReleaseUnused(ctx) }

// SetNodeData changes the data of the hold's znode, which [WithNodeData] sets initially,
// for the rest of this hold. For [All] it changes each part's. While disconnected, it waits,
// and if ctx ends first the change may still be applied.
//
// It fails with [ErrInvalidArgument] on a lock created [WithCaching] or in the dialect
// [CuratorLatch], and for a reader that shares its znode with others.
func (h *Hold) SetNodeData(ctx context.Context, data string) error {
	if err := checkNodeData("the node data", data, maxNodeDataBytes); err != nil {
		return h.wrapError(err)
	}
	for part := range h.state.Parts() {
		if part.Spec().CacheTTL > 0 {
			return h.wrapError(lockerr.NewInvalidArgument("SetNodeData cannot be used with WithCaching, whose znode serves many attempts"))
		}
		// A reentrant hold has the znode of the outermost, whatever the dialect of its own lock.
		if n, _ := contender.Parse(part.Node()); n.Dialect.ElectsByNode() {
			return h.wrapError(lockerr.NewInvalidArgument("SetNodeData cannot be used with %v, since the next candidate would wait for ever; use WithNodeData", n.Dialect))
		}
	}
	for part := range h.state.Parts() {
		if err := lockerr.CheckContext(ctx); err != nil {
			return wrapPathError(part.Path(), err)
		}
		err := part.SetNodeData(ctx, data, h.Done())
		switch {
		case err == nil:
		case h.Check() != nil:
			return h.Check()
		case errors.Is(err, lockflow.ErrSharedNode):
			return wrapPathError(part.Path(), lockerr.NewInvalidArgument("%v; create the read lock WithNodeData", err))
		default:
			return wrapPathError(part.Path(), err)
		}
	}
	return nil
}

package rxlock

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/stream"
)

// RequestRevoke asks the lock's current holders to release it, through
// [Hold.RevokeRequested] or Curator's RevocationListener. It does not wait for
// them, and does nothing if there are none. If a holder's recipe does not support
// revocation, it notifies no holder and fails with [ErrIncompatible].
func (l *Lock) RequestRevoke(ctx context.Context) error {
	if err := l.checkUsable(ctx); err != nil {
		return err
	}
	nodes, err := l.client.watcher.ListNodes(ctx, l.getWatcherLock())
	if err != nil {
		return l.wrapError(err)
	}
	holders := nodes[:contender.CountHolders(nodes)]
	var reads []stream.Request
	for _, n := range holders {
		if !n.SupportsRevocation() {
			return l.wrapError(fmt.Errorf("%w: %q cannot be revoked, since the dialect %v does not support revocation", ErrIncompatible, n.Name, n.Dialect))
		}
		reads = append(reads, &stream.GetData{Path: stream.Child(l.cfg.Dir, n.Name)})
	}
	results, err := l.client.sendRequests(ctx, reads...)
	if err != nil {
		return l.wrapError(err)
	}
	var writes []stream.Request
	for i, n := range holders {
		// An rxlock holder keeps a request until its hold ends. Another would only conflict
		// with the holder's own writes to the znode.
		if n.IsForeign() || !n.IsRevoked(results[i].Data, results[i].Stat.Version) {
			write := stream.Op{Kind: stream.OpSetData, Path: stream.Child(l.cfg.Dir, n.Name), Data: []byte(contender.RevokeData), Version: stream.AnyVersion}
			writes = append(writes, &stream.Multi{Ops: []stream.Op{write}})
		}
	}
	results, err = l.client.sendRequests(ctx, writes...)
	for _, r := range results {
		if r.Err != nil && !errors.Is(r.Err, stream.ErrNoNode) {
			err = fmt.Errorf("cannot write to %q: %w", path.Base(r.Request.(*stream.Multi).Ops[0].Path), r.Err)
		}
	}
	return l.wrapError(err)
}

// Break deletes the znode of a contender that [Lock.Contenders] has returned. It is for
// a holder that ignores [Lock.RequestRevoke]: the next waiter is granted at once,
// before that holder can have stopped.
//
// It fails with [ErrNotFound] if that znode no longer exists, or if shown.Revoked is set
// and the znode has since passed to another hold of its process. Only a revocation request
// distinguishes consecutive holds on one znode, so for such a znode shown.Revoked must be set.
func (l *Lock) Break(ctx context.Context, shown Contender) error {
	if err := l.checkUsable(ctx); err != nil {
		return err
	}
	n, isContender := contender.ParseRelativePath(shown.Node)
	if !isContender || stream.CheckPath("/"+shown.Node) != nil {
		return l.wrapError(lockerr.NewInvalidArgument("%.200q is not the name of a contender", shown.Node))
	}
	isDirectChild := n.Name == shown.Node
	if isDirectChild && n.IsMultiplexed() && !shown.Revoked {
		return l.wrapError(lockerr.NewInvalidArgument("consecutive holds of one process share %q; revoke it first, so that a later hold is not broken", shown.Node))
	}
	nodePath := stream.Child(l.cfg.Dir, shown.Node)
	for {
		results, err := l.client.sendRequests(ctx, &stream.Sync{Path: nodePath}, &stream.GetData{Path: nodePath})
		if err != nil {
			return l.wrapError(err)
		}
		read := results[1]
		version := read.Stat.Version
		switch {
		case errors.Is(read.Err, stream.ErrPermission) && shown.Since.IsZero(): // Contenders could not read it either
			version = stream.AnyVersion
		case errors.Is(read.Err, stream.ErrPermission):
			return l.wrapError(fmt.Errorf("cannot read %q: %w", shown.Node, read.Err))
		case read.Err != nil, !read.Stat.Ctime.Equal(shown.Since), shown.Revoked && !n.IsRevoked(read.Data, version):
			return l.wrapError(fmt.Errorf("%w: %q no longer has the holder that was shown", ErrNotFound, shown.Node))
		}
		results, err = l.client.sendRequests(ctx, &stream.Multi{Ops: []stream.Op{{Kind: stream.OpDelete, Path: nodePath, Version: version}}})
		switch {
		case err != nil:
			return l.wrapError(err)
		case results[0].Err == nil, errors.Is(results[0].Err, stream.ErrNoNode):
			return nil
		case !errors.Is(results[0].Err, stream.ErrBadVersion):
			return l.wrapError(fmt.Errorf("cannot delete %q: %w", shown.Node, results[0].Err))
		}
	}
}

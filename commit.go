package rxlock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// A Write is one change for [Hold.Commit].
type Write struct {
	path     string
	data     []byte
	isDelete bool
}

// Put creates or replaces a persistent znode, and creates its missing parents.
//
// The server deletes an empty container with its data, so a Put to a parent that a lock
// recipe has created fails: with [ErrPermission] for rxlock's, and with [ErrIncompatible]
// for a znode that looks like Curator's.
func Put(path string, data []byte) Write { return Write{path: path, data: bytes.Clone(data)} }

// Delete removes a znode that has no children. It is no error if there is none.
func Delete(path string) Write { return Write{path: path, isDelete: true} }

// maxCommitAttempts bounds the retries of Commit, which are needed only while other programs
// create or delete the paths that it writes.
const maxCommitAttempts = 8

// Commit applies writes in order, all or none, and only while this hold has the
// lock: they are never applied after a later holder's. That needs no token, so it is the
// simplest safe way to keep a checkpoint, which [Client.Get] reads.
//
// While disconnected, it waits. If the writes were sent and the response is lost, or ctx
// ends before it, the error matches [ErrOutcomeUnknown]; after any other error
// nothing was written. Writes that are still queued when ctx ends are never sent.
//
// A work's context can end while its hold is valid, as when its shard moves. Pass
// [Hold.Context] to write a last checkpoint then.
//
// A transaction has at most 512 KiB, and nothing may be written below the hold's own path.
// A reader cannot commit, nor can the hold of [All] on several clients.
func (h *Hold) Commit(ctx context.Context, writes ...Write) error {
	writes, err := h.resolveWrites(ctx, writes)
	if err != nil {
		return err
	}
	// Paths that this client has written before are assumed to exist still.
	unknownPaths := h.client.writtenPaths.findUnknownPaths(writes)
	if len(unknownPaths) == 0 || h.checkCommitSize(buildCommitOps(writes, nil)) != nil {
		err = h.commitWithRetries(ctx, writes, nil)
	} else {
		err = h.commitUnknownPaths(ctx, writes, unknownPaths)
	}
	if err == nil {
		h.client.writtenPaths.recordWrites(writes)
	}
	return err
}

// commitWithRetries applies writes on the assumption that only missingPaths do not exist. If the
// server shows that to be false, it inspects the paths and retries.
func (h *Hold) commitWithRetries(ctx context.Context, writes []Write, missingPaths map[string]bool) error {
	for attempt := 1; ; attempt++ {
		ops := buildCommitOps(writes, missingPaths)
		if err := h.checkCommitSize(ops); err != nil {
			return err
		}
		rejection, err := h.sendCommit(ctx, ops)
		switch {
		case rejection == nil:
			return err
		case rejection.Op.Kind == stream.OpSetData && errors.Is(rejection, ErrPermission):
			return h.wrapError(h.client.explainDeniedPut(ctx, rejection))
		case attempt == maxCommitAttempts, !errors.Is(rejection, stream.ErrNoNode) && !errors.Is(rejection, stream.ErrNodeExists):
			return h.wrapError(rejection)
		}
		missingPaths, err = h.inspectPaths(ctx, writes)
		if err != nil {
			return err
		}
	}
}

// sendCommit waits for a connection, and sends ops as one transaction. If the server rejects one
// of them it returns rejection, and for any other failure err.
func (h *Hold) sendCommit(ctx context.Context, ops []stream.Op) (rejection *lockflow.WriteError, err error) {
	for {
		err = h.state.Commit(ctx, ops)
		rejection, isRejected := errors.AsType[*lockflow.WriteError](err)
		switch {
		case isRejected:
			return rejection, nil
		case errors.Is(err, lockflow.ErrNotHeld):
			return nil, h.state.Cause()
		case !errors.Is(err, lockflow.ErrNotConnected):
			return nil, h.wrapError(err)
		}
		err = h.client.engine.WaitUntilConnected(ctx, h.Done())
		if err != nil {
			return nil, h.wrapError(err)
		}
	}
}

// checkCommitSize returns an error if a transaction that checks the znode of each part of h, and
// then applies ops, may be too large.
func (h *Hold) checkCommitSize(ops []stream.Op) error {
	var checks []stream.Op
	for part := range h.state.Parts() {
		checks = append(checks, stream.Op{Kind: stream.OpCheck, Path: stream.Child(part.Spec().Dir, part.Node())})
	}
	if byteCount := h.client.stream.EstimateSize(slices.Concat(checks, ops)); byteCount > stream.MaxMultiBytes {
		return h.wrapError(fmt.Errorf("%w: the transaction has %d bytes, and the limit is 512 KiB", ErrLimit, byteCount))
	}
	return nil
}

// resolveWrites returns writes with the server's paths, or why h cannot commit them.
func (h *Hold) resolveWrites(ctx context.Context, writes []Write) ([]Write, error) {
	lockDirs := map[string]bool{}
	isReadOnly := true
	for part := range h.state.Parts() {
		if getPublicHold(part).client != h.client {
			return nil, h.wrapError(lockerr.NewInvalidArgument("the locks of this hold are on several clients, and a transaction is on one"))
		}
		lockDirs[part.Spec().Dir] = true
		isReadOnly = isReadOnly && part.Spec().Mode == contender.Shared
	}
	if isReadOnly {
		return nil, h.wrapError(lockerr.NewInvalidArgument("a reader cannot commit"))
	}
	resolved := slices.Clone(writes)
	for i, w := range writes {
		serverPath, err := resolvePath(h.client.chroot, w.path)
		if err != nil {
			return nil, wrapPathError(w.path, err)
		}
		if slices.ContainsFunc(listAncestors(serverPath), func(dir string) bool { return lockDirs[dir] }) {
			return nil, wrapPathError(w.path, lockerr.NewInvalidArgument("it is below the lock's path, which may have only contenders; store state in a sibling path"))
		}
		resolved[i].path = serverPath
	}
	if err := h.Check(); err != nil {
		return nil, err
	}
	err := lockerr.CheckContext(ctx)
	if errors.Is(err, context.Canceled) {
		err = fmt.Errorf("%w; the hold is still valid, so pass Hold.Context for a last write", err)
	}
	return resolved, h.wrapError(err)
}

// listAncestors returns the ancestors of a valid path, from the top down, without the root.
func listAncestors(path string) (ancestors []string) {
	for end := strings.LastIndexByte(path, '/'); end > 0; end = strings.LastIndexByte(path[:end], '/') {
		ancestors = append(ancestors, path[:end])
	}
	slices.Reverse(ancestors)
	return ancestors
}

// buildCommitOps returns the operations that apply writes, if only missingPaths do not exist.
func buildCommitOps(writes []Write, missingPaths map[string]bool) (ops []stream.Op) {
	existsAfterOps := map[string]bool{} // by the paths of ops
	addOp := func(kind stream.OpKind, path string, data []byte) {
		ops = append(ops, stream.Op{Kind: kind, Path: path, Data: data, Version: stream.AnyVersion})
		existsAfterOps[path] = kind != stream.OpDelete
	}
	isMissing := func(path string) bool {
		if exists, isWritten := existsAfterOps[path]; isWritten {
			return !exists
		}
		return missingPaths[path]
	}
	for _, w := range writes {
		switch {
		case w.isDelete && isMissing(w.path):
		case w.isDelete:
			addOp(stream.OpDelete, w.path, nil)
		case !isMissing(w.path):
			addOp(stream.OpSetData, w.path, w.data)
		default:
			for _, dir := range listAncestors(w.path) {
				if isMissing(dir) {
					addOp(stream.OpCreate, dir, []byte{})
					addOp(stream.OpSetData, dir, []byte{}) // at version 1, checkNotContainer accepts it
				}
			}
			addOp(stream.OpCreate, w.path, w.data)
		}
	}
	return ops
}

// Get returns the data of a znode. It sees every [Hold.Commit] that has returned
// before it, on any client, which costs the ensemble an empty write. If there is no such
// znode, or only a parent that rxlock has created for locks, the error matches [ErrNotFound].
func (c *Client) Get(ctx context.Context, path string) ([]byte, error) {
	l := c.Mutex(path)
	if err := l.checkUsable(ctx); err != nil {
		return nil, err
	}
	results, err := c.sendRequests(ctx, stream.NewReadBarrier(), &stream.GetData{Path: l.cfg.Dir})
	if err != nil {
		return nil, wrapPathError(path, err)
	}
	barrier := results[0]
	read := results[1]
	switch {
	case barrier.Err != nil && !errors.Is(barrier.Err, ErrPermission):
		return nil, wrapPathError(path, fmt.Errorf("cannot confirm that the server is up to date: %w", barrier.Err))
	case errors.Is(read.Err, stream.ErrNoNode):
		return nil, wrapPathError(path, ErrNotFound)
	case read.Err != nil:
		return nil, wrapPathError(path, read.Err)
	}
	isParent, err := c.isLockParent(ctx, read)
	switch {
	case err != nil:
		return nil, wrapPathError(path, err)
	case isParent:
		return nil, wrapPathError(path, fmt.Errorf("%w: the znode is only a parent of locks, and stores no data", ErrNotFound))
	}
	return []byte(read.Data), nil
}

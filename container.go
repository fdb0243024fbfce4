package rxlock

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// This file keeps Put and Get from using containers, which the server deletes with their
// data once they are empty. No reply shows whether a znode is one. Those that rxlock
// creates are unwritable, and those of other libraries are recognised by their use.

// inspectPaths returns which of the paths of writes and their ancestors are missing. It
// fails if a Put would write to another library's container, or if the hold ends first.
func (h *Hold) inspectPaths(ctx context.Context, writes []Write) (missing map[string]bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.Context(), cancel)()
	defer func() {
		err = h.wrapError(err)
		if cause := h.state.Cause(); cause != nil {
			err = cause
		}
	}()

	var requests []stream.Request
	indexes := map[string]int{} // of requests, by path
	for _, w := range writes {
		for _, path := range append(listAncestors(w.path), w.path) {
			if _, ok := indexes[path]; !ok {
				indexes[path] = len(requests)
				requests = append(requests, &stream.Exists{Path: path})
			}
		}
	}
	results, err := h.client.sendRequests(ctx, requests...)
	if err != nil {
		return nil, err
	}
	missing = map[string]bool{}
	for path, index := range indexes {
		missing[path] = errors.Is(results[index].Err, stream.ErrNoNode)
	}
	// Only the first write to a path applies to the existing znode.
	for _, w := range writes {
		index, isFirst := indexes[w.path]
		delete(indexes, w.path)
		if isFirst && !w.isDelete {
			if err := h.checkNotContainer(ctx, w.path, results[index].Stat); err != nil {
				return nil, err
			}
		}
	}
	return missing, nil
}

// checkNotContainer returns an error if the znode at path looks like a container of
// Curator's: it has never had data, it has had children, and either it has none left
// or it is the path or an ancestor of a lock.
func (h *Hold) checkNotContainer(ctx context.Context, path string, stat stream.Stat) error {
	if stat.DataLength > 0 || stat.Version != 0 || stat.Cversion == 0 {
		return nil
	}
	if !h.hasPartUnder(path) && stat.NumChildren > 0 {
		results, err := h.client.sendRequests(ctx, &stream.GetChildren{Dir: path})
		if err != nil {
			return err
		}
		children := results[0].Children
		if len(contender.ParseQueue(children)) == 0 && len(contender.ListNestedQueues(children)) == 0 {
			return nil
		}
	}
	return fmt.Errorf("%w: %q has had children and never data, so it may be a container, which the server deletes with its data; "+
		"use another path, or write to the znode once manually if it is persistent", ErrIncompatible, path)
}

// hasPartUnder reports whether h has a lock at path or below it.
func (h *Hold) hasPartUnder(path string) bool {
	for part := range h.state.Parts() {
		if strings.HasPrefix(part.Spec().Dir+"/", path+"/") {
			return true
		}
	}
	return false
}

// isLockParent reports whether read is that of a container that rxlock has created.
func (c *Client) isLockParent(ctx context.Context, read stream.Result) (bool, error) {
	if read.Data != stream.ParentMarker || read.Stat.Cversion == 0 {
		return false, nil
	}
	results, err := c.sendRequests(ctx, &stream.GetACL{Path: read.Request.(*stream.GetData).Path})
	if err != nil {
		return false, err
	}
	return !results[0].Writable, nil
}

// explainDeniedPut adds the reason to denied, if its path is a container of rxlock's.
func (c *Client) explainDeniedPut(ctx context.Context, denied *lockflow.WriteError) error {
	results, err := c.sendRequests(ctx, &stream.GetData{Path: denied.Op.Path})
	if err != nil {
		return denied
	}
	if isParent, _ := c.isLockParent(ctx, results[0]); !isParent {
		return denied
	}
	return fmt.Errorf("%w: it is a container that rxlock created as a parent of locks, which the server deletes with its data; use another path", denied)
}

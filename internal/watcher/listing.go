package watcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// A listing is the names of a lock's znodes.
type listing struct {
	children       []string
	nestedChildren [][]string // of each of contender.ListNestedQueues(children)
	isWatched      bool       // a watch event will report its next change
}

// selectNodes returns the znodes of a view, in order. Their names are relative to the lock's path.
func (l listing) selectNodes(key viewKey) []contender.Node {
	nodes := contender.ParseQueue(l.children)
	if len(l.nestedChildren) > 0 {
		nodes = append(contender.MergeNestedQueues(l.nestedChildren, key.mode), nodes...)
	}
	if key.scope == ScopeLeader {
		return nodes[:min(len(nodes), 1)]
	}
	return nodes
}

// collectNames returns the set of the listed paths, relative to the lock's path.
func (l listing) collectNames() map[string]bool {
	names := make(map[string]bool, len(l.children))
	for _, name := range l.children {
		names[name] = true
	}
	for i, queueName := range contender.ListNestedQueues(l.children) {
		for _, name := range l.nestedChildren[i] {
			names[queueName+"/"+name] = true
		}
	}
	return names
}

// listChildren lists c.dir. If that does not exist and c.setsWatches is set, it watches for its
// creation, whatever setsChildWatch is.
func (c *contenderCache) listChildren(ctx context.Context, setsChildWatch bool) (listing, error) {
	for {
		var requests []stream.Request
		if c.needsSync {
			requests = append(requests, &stream.Sync{Path: c.dir})
		}
		requests = append(requests, &stream.GetChildren{Dir: c.dir, Watch: setsChildWatch})
		results, err := c.client.sendRequests(ctx, requests...)
		if err != nil {
			return listing{}, err
		}
		c.needsSync = false
		result := results[len(results)-1]
		if !errors.Is(result.Err, stream.ErrNoNode) {
			c.hasExistsWatch = false
			nestedChildren, err := c.listNestedQueues(ctx, result.Children, setsChildWatch)
			return listing{children: result.Children, nestedChildren: nestedChildren, isWatched: setsChildWatch}, cmp.Or(result.Err, err)
		}
		if !c.setsWatches {
			return listing{}, nil
		}
		c.hasExistsWatch = true
		results, err = c.client.sendRequests(ctx, &stream.Exists{Path: c.dir, Watch: true})
		if err != nil {
			return listing{}, err
		}
		if errors.Is(results[0].Err, stream.ErrNoNode) {
			return listing{isWatched: true}, nil
		}
		c.removeExistsWatch() // c.dir was created first, so that did not fire the watch
	}
}

// listNestedQueues returns the children of each nested queue among the lock's children.
func (c *contenderCache) listNestedQueues(ctx context.Context, children []string, setsChildWatch bool) ([][]string, error) {
	names := contender.ListNestedQueues(children)
	if len(names) == 0 {
		return nil, nil
	}
	requests := make([]stream.Request, len(names))
	for i, name := range names {
		requests[i] = &stream.GetChildren{Dir: stream.Child(c.dir, name), Watch: setsChildWatch}
	}
	results, err := c.client.sendRequests(ctx, requests...)
	if err != nil {
		return nil, err
	}
	// Only the first queue has holders, so the others are optional.
	if err := results[0].Err; err != nil && !errors.Is(err, stream.ErrNoNode) {
		return nil, fmt.Errorf("cannot list its child %q: %w", names[0], err)
	}
	nestedChildren := make([][]string, len(results))
	for i, result := range results {
		nestedChildren[i] = result.Children
	}
	return nestedChildren, nil
}

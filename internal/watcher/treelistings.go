package watcher

import (
	"path"
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// A treeListings has the children of some znodes of a subtree, by path.
//
// Curator's semaphore has two nested queues, which look like locks but are none, unless one is the
// root of the subtree. So whether a path is held can depend on the znodes below it and beside it.
type treeListings map[string][]string

// findMissingQueues returns the paths that findHolder needs for the keys of l, and that l lacks.
func (l treeListings) findMissingQueues(rootDir string) []string {
	var dirs []string
	for dir, children := range l {
		for _, name := range contender.ListNestedQueues(children) {
			dirs = append(dirs, stream.Child(dir, name))
		}
		if dir != rootDir && path.Base(dir) == contender.GuardName {
			dirs = append(dirs, getSiblingLeasesDir(dir))
		}
	}
	return slices.DeleteFunc(dirs, func(dir string) bool {
		_, isListed := l[dir]
		return isListed
	})
}

// findHolder returns the first holder of the lock at dir, as a watch of that mutex would.
func (l treeListings) findHolder(dir, rootDir string) (holder contender.Node, isHeld bool) {
	isNestedQueue := dir != rootDir && contender.IsNestedQueue(path.Base(dir)) && slices.ContainsFunc(l[getSiblingLeasesDir(dir)], isLease)
	if isNestedQueue {
		return contender.Node{}, false
	}
	nodes := l.getListing(dir).selectNodes(viewKey{scope: ScopeLeader, mode: contender.Exclusive})
	if len(nodes) == 0 {
		return contender.Node{}, false
	}
	return nodes[0], true
}

// getListing returns the children of the lock at dir, with those of its nested queues.
func (l treeListings) getListing(dir string) listing {
	lockListing := listing{children: l[dir]}
	for _, name := range contender.ListNestedQueues(lockListing.children) {
		lockListing.nestedChildren = append(lockListing.nestedChildren, l[stream.Child(dir, name)])
	}
	return lockListing
}

func getSiblingLeasesDir(dir string) string {
	return stream.Child(stream.Parent(dir), contender.LeasesName)
}

func isLease(name string) bool {
	n, isContender := contender.Parse(name)
	return isContender && n.Dialect == contender.CuratorSemaphore
}

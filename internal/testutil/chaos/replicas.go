//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// A treeReader is the methods of [zk.Conn] that read a tree.
type treeReader interface {
	Children(path string) ([]string, *zk.Stat, error)
	Exists(path string) (bool, *zk.Stat, error)
}

var errUnlisted = errors.New("exists, but is not among its parent's children")

// verifyListings fails if one of servers omits an ephemeral znode from its parent's listing, which
// the replay of a log over a fuzzy snapshot can cause. Clients may be active.
func verifyListings(servers serverList) error {
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	for _, s := range servers {
		err := waitUntil(ctx, "while reading the listings", func() error {
			err := checkListings(s)
			if errors.Is(err, errUnlisted) {
				fail(fmt.Errorf("on %s: %w", s.Addr(), err))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func checkListings(s *zkserver.Server) error {
	conn, err := openAdminSession(s.Addr())
	if err != nil {
		return err
	}
	defer conn.Close()
	paths, err := s.FetchEphemeralPaths()
	if err != nil {
		return err
	}
	return checkListed(conn, paths)
}

// checkListed returns errUnlisted if one of paths exists before and after a listing that omits it.
func checkListed(reader treeReader, paths []string) error {
	listings := make(map[string][]string) // the latest of each parent
	for _, znodePath := range paths {
		parent, name := path.Dir(znodePath), path.Base(znodePath)
		if slices.Contains(listings[parent], name) {
			continue
		}
		existed, before, err := reader.Exists(znodePath)
		if err != nil {
			return err
		}
		if !existed {
			continue
		}
		listings[parent], _, err = reader.Children(parent)
		if err != nil && !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if slices.Contains(listings[parent], name) {
			continue
		}
		exists, after, err := reader.Exists(znodePath)
		if err != nil {
			return err
		}
		if exists && after.Czxid == before.Czxid {
			return fmt.Errorf("%s, created at zxid %#x, %w", znodePath, after.Czxid, errUnlisted)
		}
	}
	return nil
}

// verifyReplicas fails unless all servers list the same znodes, and do so again after all have been
// killed and have started from their data. The workers must have stopped.
func (c *cluster) verifyReplicas(ctx context.Context) error {
	if err := waitUntil(ctx, "before the last restart", c.checkTreesEqual); err != nil {
		return err
	}
	for _, s := range c.ensemble.Servers {
		s.Kill()
	}
	for _, s := range c.ensemble.Servers {
		if err := s.Launch(); err != nil {
			return err
		}
	}
	if err := c.ensemble.WaitUntilServing(); err != nil {
		return err
	}
	return waitUntil(ctx, "after the last restart", c.checkTreesEqual)
}

// checkTreesEqual returns an error unless each server lists all its znodes, and the same as the others.
func (c *cluster) checkTreesEqual() error {
	var expected []string
	for i, s := range c.ensemble.Servers {
		paths, err := fetchTree(s)
		if err != nil {
			return err
		}
		if i == 0 {
			expected = paths
		}
		if !slices.Equal(paths, expected) {
			return fmt.Errorf("only %s lists %q, and only %s lists %q",
				s.Addr(), subtractPaths(paths, expected), c.ensemble.Servers[0].Addr(), subtractPaths(expected, paths))
		}
	}
	return nil
}

func subtractPaths(paths, excluded []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return slices.Contains(excluded, p) })
}

// fetchTree returns the path of each znode of s. It fails unless the listings reach as many as s counts.
func fetchTree(s *zkserver.Server) ([]string, error) {
	conn, err := openAdminSession(s.Addr())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	paths := []string{"/"}
	for i := 0; i < len(paths); i++ {
		if path.Dir(paths[i]) == fillerPath {
			continue
		}
		children, _, err := conn.Children(paths[i])
		if err != nil {
			return nil, fmt.Errorf("%s on %s: %w", paths[i], s.Addr(), err)
		}
		slices.Sort(children)
		for _, name := range children {
			paths = append(paths, path.Join(paths[i], name))
		}
	}
	metrics, err := s.FetchMetrics()
	if err != nil {
		return nil, err
	}
	const rootAliasCount = 1 // a server counts the root as both "" and "/"
	if expected := metrics.ZnodeCount - rootAliasCount; int64(len(paths)) != expected {
		return nil, fmt.Errorf("%s lists %d znodes, expected %d", s.Addr(), len(paths), expected)
	}
	return paths, nil
}

package stream

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Limits on a path. They keep the transaction that creates all of its ancestors under the
// server's request limit of 1 MiB.
const (
	MaxPathBytes = 1024
	MaxPathDepth = 64
)

// CheckPath returns an error if path is not a valid path of a znode below the root.
func CheckPath(path string) error {
	switch {
	case len(path) > MaxPathBytes:
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(path), MaxPathBytes)
	case !strings.HasPrefix(path, "/"):
		return errors.New("it must start with a slash")
	case strings.Count(path, "/") > MaxPathDepth:
		return fmt.Errorf("it has more than %d segments", MaxPathDepth)
	case !utf8.ValidString(path):
		return errors.New("it is not UTF-8; use PathEscape")
	}
	if i := strings.IndexFunc(path, IsIllegalInPath); i >= 0 {
		r, _ := utf8.DecodeRuneInString(path[i:])
		return fmt.Errorf("ZooKeeper does not allow %U in a path; use PathEscape", r)
	}
	for segment := range strings.SplitSeq(path[1:], "/") {
		switch segment {
		case "":
			return errors.New("it has an empty segment: a repeated or trailing slash")
		case ".", "..":
			return fmt.Errorf("it has the segment %q", segment)
		}
	}
	return nil
}

// IsIllegalInPath reports whether the server rejects a path that contains r.
func IsIllegalInPath(r rune) bool {
	return r <= 0x1f || 0x7f <= r && r <= 0x9f || 0xd800 <= r && r <= 0xf8ff || r >= 0xfff0
}

// Parent returns the parent of path, which must be valid.
func Parent(path string) string { return path[:max(strings.LastIndexByte(path, '/'), 1)] }

// Ancestor applies [Parent] to path the given number of times.
func Ancestor(path string, levels int) string {
	for range levels {
		path = Parent(path)
	}
	return path
}

// Child returns the path of the named child of dir.
func Child(dir, name string) string { return strings.TrimSuffix(dir, "/") + "/" + name }

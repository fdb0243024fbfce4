package rxlock

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rxlock/rxlock/stream"
)

// reservedSegment is the name of the server's own subtree.
const reservedSegment = "zookeeper"

// CheckPath returns an error that matches [ErrInvalidPath] if path cannot name
// a lock on a client without a chroot. It needs no connection.
func CheckPath(path string) error {
	_, err := resolvePath("", path)
	return wrapPathError(path, err)
}

// resolvePath validates a user's path, and returns the server's. It does not normalize:
// "/orders/" is more likely an empty id than another name for "/orders".
func resolvePath(chroot, path string) (string, error) {
	dir := path
	if strings.HasPrefix(path, "/") {
		dir = chroot + path
	}
	err := stream.CheckPath(dir)
	if err == nil {
		err = checkSegments(dir)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrInvalidPath, err)
	}
	return dir, nil
}

func checkSegments(dir string) error {
	if firstSegment, _, _ := strings.Cut(dir[1:], "/"); firstSegment == reservedSegment {
		return errors.New("/zookeeper is reserved for the server")
	}
	for segment := range strings.SplitSeq(dir[1:], "/") {
		if isContenderName(segment) {
			// The error omits segment, since the chroot of a mistyped server list can contain a password.
			return errors.New("a segment would be parsed as a contender of the lock above it; use PathEscape")
		}
	}
	return nil
}

var contenderNamePattern = regexp.MustCompile(`(?:^lock-|-lock-|^latch-|-latch-|__lock__|__rlock__|__READ__|__WRIT__)(-?[0-9]{9,10})$`)

// isContenderName reports whether a segment is named like a znode in a lock's
// queue. Escapes are a stored format, so this rule is frozen: it must not follow
// the names that later releases can parse.
func isContenderName(segment string) bool {
	if len(segment) < len("lock-0000000000") || strings.Trim(segment[len(segment)-9:], "0123456789") != "" {
		return false // most paths skip the regular expression
	}
	match := contenderNamePattern.FindStringSubmatch(segment)
	if match == nil {
		return false
	}
	sequence, err := strconv.ParseInt(match[1], 10, 32)
	return err == nil && match[1] == fmt.Sprintf("%010d", sequence)
}

// PathEscape returns text as one path segment. Distinct texts stay distinct,
// and a text gives the same segment in every release.
//
// A character that is illegal in a path is written as %XX. A result of more than 255 bytes
// is truncated and ends in the SHA-256 of text.
func PathEscape(text string) string {
	const (
		maxBytes       = 255
		truncatedBytes = 128
	)
	if text == "" {
		return "%"
	}
	isReserved := isContenderName(text) || text == "." || text == ".." || text == reservedSegment

	var escaped []byte
	for rest := text; rest != "" && len(escaped) <= maxBytes; {
		r, size := utf8.DecodeRuneInString(rest) // an invalid byte is U+FFFD, which is illegal
		if r == '/' || r == '%' || stream.IsIllegalInPath(r) || isReserved && size == len(rest) {
			for _, b := range []byte(rest[:size]) {
				escaped = fmt.Appendf(escaped, "%%%02X", b)
			}
		} else {
			escaped = append(escaped, rest[:size]...)
		}
		rest = rest[size:]
	}
	if len(escaped) > maxBytes {
		return fmt.Sprintf("%s%%#%x", strings.ToValidUTF8(string(escaped[:truncatedBytes]), ""), sha256.Sum256([]byte(text)))
	}
	return string(escaped)
}

package peers

import (
	"strconv"
	"strings"
	"testing"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// ReleaseClient is a client of a release of rxlock. The data of its znodes is "released".
type ReleaseClient struct{ *Peer }

// A Release is the program that runs a [ReleaseClient].
type Release struct{ program Program }

// BuildFirstRelease is BuildReleaseAt for the first release.
func BuildFirstRelease(t testing.TB) Release {
	t.Helper()
	return BuildReleaseAt(t, Format1Release)
}

// BuildReleaseAt is BuildRelease for tests. The program is deleted when t ends. Without the git
// history it skips or fails as zkserver.SkipOrFailOnError does.
func BuildReleaseAt(t testing.TB, commit ReleaseCommit) Release {
	t.Helper()
	program, err := BuildRelease(t.TempDir(), commit)
	zkserver.SkipOrFailOnError(t, err)
	return Release{program}
}

// Start connects a client to servers until t ends.
func (r Release) Start(t testing.TB, servers string) ReleaseClient {
	t.Helper()
	return ReleaseClient{startConnected(t, r.program, servers).NewPeer()}
}

// PathEscape returns the result of the release's PathEscape for text.
func (r ReleaseClient) PathEscape(text string) (string, error) {
	value, err := r.sendQuery(0, "escape", strconv.Quote(text))
	if err != nil {
		return "", err
	}
	return strconv.Unquote(value)
}

// StartSpread starts a member of Spread at path. Each of its works keeps an entry in markerDirectory,
// named by the shard's PathEscape, and fails if that exists. The first release has no Spread.
func (r ReleaseClient) StartSpread(path, markerDirectory string, shards []string) error {
	_, err := r.sendQuery(0, "spread", path, markerDirectory, strings.Join(shards, "\t"))
	return err
}

// StopSpread cancels the member at path and waits for it. It fails if a work has failed.
func (r ReleaseClient) StopSpread(path string) error {
	_, err := r.sendQuery(0, "stop-spread", path)
	return err
}

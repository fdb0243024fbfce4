//go:build unix

package snapshots

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

const (
	user          = "alice"
	superuser     = "super"
	password      = "secret"
	maxCycleCount = 2 // complete lock cycles during one snapshot
)

var (
	readOnlyACL = zk.WorldACL(zk.PermRead)
	// userACL differs from every ACL that a client here gives its own znodes, so it does not keep their ids in the ACL table.
	userACL = slices.Concat(zk.DigestACL(zk.PermAll, user, password), readOnlyACL)
)

// An authVariant is a client's credentials and the permissions that the tree gives it.
type authVariant struct {
	name         string
	options      []rxlock.Option
	ancestorACL  []zk.ACL // of the root and paddedPath
	directoryACL []zk.ACL // of lockDirectory
	lockPathACL  []zk.ACL // if not nil, each lock path is a persistent znode with this ACL
}

func listAuthVariants() []authVariant {
	digest := []rxlock.Option{rxlock.WithDigestAuth(user, password)}
	sasl := []rxlock.Option{rxlock.WithSASL(rxlock.SASLDigest(user, password))}
	customACL := []rxlock.Option{rxlock.WithACL(rxlock.ACL{Scheme: "ip", ID: "127.0.0.0/8", Perms: rxlock.PermAll})}
	return []authVariant{
		{"no auth", nil, openACL, openACL, nil},
		{"WithDigestAuth", digest, openACL, openACL, nil},
		{"WithSASL", sasl, openACL, openACL, nil},
		{"WithACL", customACL, openACL, openACL, nil},
		{"rights only under the directory", digest, readOnlyACL, userACL, nil},
		{"rights only under the lock path", digest, readOnlyACL, readOnlyACL, userACL},
	}
}

func getSnapshotCount() int {
	if os.Getenv("RXLOCK_FULL_SIZE") == "1" {
		return 30
	}
	return 4
}

// A server drops an ACL's id with the last znode that has that ACL. If a znode
// with that ACL is then created during a snapshot, it refers to an id that the
// snapshot's ACL table lacks, and no server can start from that snapshot.
func TestEverySnapshotLoads(t *testing.T) {
	t.Parallel()
	superDigest := zk.DigestACL(zk.PermAll, superuser, password)[0].ID
	server := zkserver.Start(t, slices.Concat(serverOptions, []zkserver.Option{
		zkserver.WithSASLDigest(map[string]string{user: password}),
		zkserver.WithJVMFlags("-Dzookeeper.DigestAuthenticationProvider.superDigest=" + superDigest),
	})...)
	admin := zkserver.OpenSession(t, server.Addr())
	require.NoError(t, admin.AddAuth("digest", []byte(superuser+":"+password)))
	createFixtures(t, admin)

	outputDirectory := t.TempDir()
	var snapshotDirectories []string
	for _, variant := range listAuthVariants() {
		for _, reusesClient := range []bool{true, false} {
			name := variant.name + ", new client each time"
			if reusesClient {
				name = variant.name + ", new path each time"
			}
			t.Run(name, func(t *testing.T) {
				w := &workload{t: t, server: server, admin: admin, variant: variant, reusesClient: reusesClient}
				snapshotDirectories = append(snapshotDirectories, w.recordSnapshots(filepath.Join(outputDirectory, name))...)
			})
		}
	}

	for index, result := range loadSnapshots(t, snapshotDirectories) {
		if result != "ok" {
			t.Errorf("snapshot %q does not load: %s", strings.TrimPrefix(snapshotDirectories[index], outputDirectory+"/"), result)
		}
	}
}

// A workload acquires one mutex at a time: either by one client on a new path
// each time, or by a new client each time on one path.
type workload struct {
	t            *testing.T
	server       *zkserver.Server
	admin        *zk.Conn
	variant      authVariant
	reusesClient bool

	client    *rxlock.Client
	hold      *rxlock.Hold
	pathIndex int
}

// recordSnapshots runs the workload through getSnapshotCount snapshots. It copies
// each to a directory of its own in outputDirectory, and returns those directories.
func (w *workload) recordSnapshots(outputDirectory string) (snapshotDirectories []string) {
	w.resetTree()
	// Earlier workloads have made the server drop ACL ids. Its fault then affects any
	// client's first use of an ACL, so that precedes the snapshots.
	w.acquireLock()
	w.releaseLock()

	for index := range getSnapshotCount() {
		isHeldAtStart := index%2 == 1
		if isHeldAtStart {
			w.acquireLock()
		}
		snapshot := pauseNextSnapshot(w.t, w.server, w.admin)
		if isHeldAtStart {
			w.releaseLock()
		}
		for range index / 2 % (maxCycleCount + 1) {
			w.acquireLock()
			w.releaseLock()
		}
		w.acquireLock()
		snapshot.finish(w.t, w.admin, w.hold.Path())
		w.releaseLock()

		directory := filepath.Join(outputDirectory, strconv.Itoa(index))
		copyDataFile(w.t, snapshot.fileName, directory)
		snapshotDirectories = append(snapshotDirectories, directory)
	}

	logFiles, err := filepath.Glob(filepath.Join(getLogDirectory(w.server), "log.*"))
	require.NoError(w.t, err)
	for _, logFile := range logFiles {
		copyDataFile(w.t, logFile, filepath.Join(outputDirectory, "log"))
	}
	return snapshotDirectories
}

// resetTree deletes the znodes of earlier workloads, which would keep their ACLs' ids in use, and applies w.variant.
func (w *workload) resetTree() {
	w.deleteDescendants("/")
	for _, ancestor := range []string{"/", paddedPath} {
		_, err := w.admin.SetACL(ancestor, w.variant.ancestorACL, -1)
		require.NoError(w.t, err)
	}
	createZnode(w.t, w.admin, lockDirectory, w.variant.directoryACL)
	if w.variant.lockPathACL != nil {
		for index := range 1 + getSnapshotCount()*(maxCycleCount+2) {
			createZnode(w.t, w.admin, formatLockPath(index), w.variant.lockPathACL)
		}
	}
}

// deleteDescendants deletes every znode under parent, except the fixtures and the server's own.
func (w *workload) deleteDescendants(parent string) {
	children, _, err := w.admin.Children(parent)
	require.NoError(w.t, err)
	for _, child := range children {
		childPath := path.Join(parent, child)
		if childPath == "/zookeeper" || childPath == counterPath {
			continue
		}
		w.deleteDescendants(childPath)
		if childPath != paddedPath {
			require.NoError(w.t, w.admin.Delete(childPath, -1))
		}
	}
}

func formatLockPath(index int) string { return fmt.Sprint(lockDirectory, "/lock", index) }

func (w *workload) acquireLock() {
	if w.client == nil {
		w.client = connectClient(w.t, w.server.Addr(), w.variant.options...)
	}
	w.hold = acquireMutex(w.t, w.client, formatLockPath(w.pathIndex))
}

// releaseLock also does the work of the server's container sweep, because an
// empty parent keeps its ACL's id in use only until that sweep.
func (w *workload) releaseLock() {
	require.NoError(w.t, w.hold.Release(newContext(w.t)))
	if w.reusesClient {
		w.pathIndex++
	} else {
		require.NoError(w.t, w.client.Close())
		w.client = nil
	}
	if w.variant.lockPathACL == nil {
		deleteParent(w.t, w.admin, w.hold.Path())
	}
}

// copyDataFile copies a snapshot or a transaction log into the data directory dataDirectory.
func copyDataFile(t *testing.T, fileName, dataDirectory string) {
	content, err := os.ReadFile(fileName)
	require.NoError(t, err)
	directory := filepath.Join(dataDirectory, "version-2")
	require.NoError(t, os.MkdirAll(directory, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(directory, filepath.Base(fileName)), content, 0o600))
}

// loadSnapshots returns "ok" or the server's exception for each of snapshotDirectories.
func loadSnapshots(t *testing.T, snapshotDirectories []string) []string {
	classpath, err := zkserver.Classpath()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "java", slices.Concat([]string{
		"-cp", classpath, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=off", filepath.Join("testdata", "LoadSnapshots.java"),
	}, snapshotDirectories)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s", &stderr)
	results := strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' })
	require.Len(t, results, len(snapshotDirectories), "%s", output)
	return results
}

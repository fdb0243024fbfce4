//go:build unix

package snapshots

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

const (
	// paddedPath is the znode in whose data a snapshot pauses. At that point the
	// server has serialized its ACL table, and no descendant of paddedPath.
	paddedPath = "/corp"
	// paddingSize exceeds the capacity of a FIFO, 64 KiB, plus the server's buffers.
	paddingSize = 256 << 10
	// counterPath is the znode that is written to trigger a snapshot.
	counterPath = "/counter"
	// zxidMargin exceeds the number of transactions that other sessions commit between two writes to counterPath.
	zxidMargin = 32
)

// serverOptions make snapshots frequent and cheap, and disable the container sweep.
var serverOptions = []zkserver.Option{
	zkserver.WithConfig("snapCount=40", "preAllocSize=16", "forceSync=no"),
	zkserver.WithJVMFlags("-Dznode.container.checkIntervalMs=3600000"),
}

// createFixtures creates the znodes that pauseNextSnapshot needs.
func createFixtures(t *testing.T, admin *zk.Conn) {
	createZnode(t, admin, counterPath, openACL)
	_, err := admin.Create(paddedPath, make([]byte, paddingSize), 0, openACL)
	require.NoError(t, err)
}

// A pausedSnapshot is a snapshot that the server is writing to a FIFO. The
// snapshot thread is blocked on that FIFO while the server handles requests, as
// on a slow disk, so the overlap with a test's transactions is deterministic.
type pausedSnapshot struct {
	fileName string
	zxid     int64 // the last transaction before the snapshot began
	reader   *os.File
	content  bytes.Buffer
}

func getLogDirectory(server *zkserver.Server) string {
	return filepath.Join(server.DataDir(), "version-2")
}

// pauseNextSnapshot writes to counterPath until server begins a snapshot. admin must be connected to server.
func pauseNextSnapshot(t *testing.T, server *zkserver.Server, admin *zk.Conn) *pausedSnapshot {
	t.Helper()
	// The file name has the zxid at which the snapshot begins, and the server
	// randomizes that. So each possible name gets a FIFO.
	var candidates []*pausedSnapshot
	var started *pausedSnapshot
	defer func() {
		for _, candidate := range candidates {
			if candidate != started {
				require.NoError(t, os.Remove(candidate.fileName))
				require.NoError(t, candidate.reader.Close())
			}
		}
	}()

	var nextZxid int64
	for deadline := time.Now().Add(testTimeout); started == nil; started = findStartedSnapshot(t, candidates) {
		require.True(t, time.Now().Before(deadline), "no snapshot began within %v", testTimeout)
		stat, err := admin.Set(counterPath, nil, -1)
		require.NoError(t, err)
		// The first FIFO is zxidMargin ahead, where no snapshot can have begun yet.
		if nextZxid == 0 {
			nextZxid = stat.Mzxid + zxidMargin
		}
		for ; nextZxid <= stat.Mzxid+zxidMargin; nextZxid++ {
			candidates = append(candidates, createFIFO(t, server, nextZxid))
		}
	}
	t.Cleanup(func() { started.reader.Close() })
	return started
}

func createFIFO(t *testing.T, server *zkserver.Server, zxid int64) *pausedSnapshot {
	fileName := filepath.Join(getLogDirectory(server), fmt.Sprintf("snapshot.%x", zxid))
	require.NoError(t, unix.Mkfifo(fileName, 0o600))
	reader, err := os.OpenFile(fileName, os.O_RDONLY|unix.O_NONBLOCK, 0)
	require.NoError(t, err)
	return &pausedSnapshot{fileName: fileName, zxid: zxid, reader: reader}
}

// findStartedSnapshot returns the candidate that the server has opened, or nil.
// The server's first write is the flush that the data of paddedPath causes.
func findStartedSnapshot(t *testing.T, candidates []*pausedSnapshot) *pausedSnapshot {
	for _, candidate := range candidates {
		// A FIFO without a writer returns io.EOF. One with a writer blocks until there is data.
		_, err := io.CopyN(&candidate.content, candidate.reader, 1)
		if err == nil {
			return candidate
		}
		require.ErrorIs(t, err, io.EOF)
	}
	return nil
}

// finish lets the server complete the snapshot, and replaces the FIFO with a regular file.
// It fails the test unless the snapshot is fuzzy: it must contain the holder's
// znode under lockPath, and that znode must be newer than the snapshot's zxid.
func (s *pausedSnapshot) finish(t *testing.T, admin *zk.Conn, lockPath string) {
	t.Helper()
	_, err := admin.Sync(lockPath)
	require.NoError(t, err)
	children, _, err := admin.Children(lockPath)
	require.NoError(t, err)
	require.Len(t, children, 1)
	holderPath := lockPath + "/" + children[0]
	_, stat, err := admin.Exists(holderPath)
	require.NoError(t, err)
	require.Greater(t, stat.Czxid, s.zxid, "%s was created before the snapshot began", holderPath)

	require.NoError(t, s.reader.SetReadDeadline(time.Now().Add(testTimeout)))
	_, err = s.content.ReadFrom(s.reader)
	require.NoError(t, err)
	require.NoError(t, os.Remove(s.fileName))
	require.NoError(t, os.WriteFile(s.fileName, s.content.Bytes(), 0o600))
	require.True(t, bytes.Contains(s.content.Bytes(), []byte(holderPath)), "the snapshot does not contain %s", holderPath)
}

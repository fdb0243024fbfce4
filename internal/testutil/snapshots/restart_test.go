//go:build unix

package snapshots

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// Since 3.8.5 and 3.9.4, if a parent is deleted and created again during a
// snapshot, replay omits from getChildren a child that the snapshot contains.
func TestRestartedFollowerListsHolderThatAcquiredDuringSnapshot(t *testing.T) {
	t.Parallel()
	ensemble := zkserver.StartEnsemble(t, serverOptions...)
	leader, followers, err := ensemble.WaitForLeader()
	require.NoError(t, err)
	follower := followers[0]
	leaderAdmin := zkserver.OpenSession(t, leader.Addr())
	createFixtures(t, leaderAdmin)
	createZnode(t, leaderAdmin, lockDirectory, openACL)
	// This hold keeps the ids of rxlock's ACLs in use, which excludes the fault of TestEverySnapshotLoads.
	acquireMutex(t, connectClient(t, leader.Addr()), "/unrelated")

	for _, test := range []struct {
		name          string
		deletesParent bool
	}{
		{"no other client deletes the parent", false},
		{"another client deletes the parent", true},
	} {
		t.Run(test.name, func(t *testing.T) {
			require.NoError(t, follower.WaitUntilServing())
			lockPath := lockDirectory + "/" + test.name
			admin := zkserver.OpenSession(t, follower.Addr())
			clientA := connectClient(t, leader.Addr())
			clientB := connectClient(t, leader.Addr())
			holdA := acquireMutex(t, clientA, lockPath)

			snapshot := pauseNextSnapshot(t, follower, admin)
			require.NoError(t, holdA.Release(newContext(t)))
			if test.deletesParent {
				deleteParent(t, admin, lockPath)
			}
			holdB := acquireMutex(t, clientB, lockPath)
			snapshot.finish(t, admin, lockPath)

			admin.Close()
			follower.Kill()
			deleteLaterSnapshots(t, follower, snapshot.zxid)
			require.NoError(t, follower.Restart())

			_, err := connectClient(t, follower.Addr()).Mutex(lockPath).TryLock(newContext(t))
			require.NoError(t, holdB.Check())
			require.ErrorIs(t, err, rxlock.ErrBusy, "TryLock by C while B holds the lock")
		})
	}
}

// deleteLaterSnapshots makes a stopped server restore from the snapshot that began at zxid.
func deleteLaterSnapshots(t *testing.T, server *zkserver.Server, zxid int64) {
	fileNames, err := filepath.Glob(filepath.Join(getLogDirectory(server), "snapshot.*"))
	require.NoError(t, err)
	for _, fileName := range fileNames {
		fileZxid, err := strconv.ParseInt(strings.TrimPrefix(filepath.Ext(fileName), "."), 16, 64)
		require.NoError(t, err)
		if fileZxid > zxid {
			require.NoError(t, os.Remove(fileName))
		}
	}
}

//go:build unix

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

const (
	// commitLogCount is how many transactions a leader keeps in memory for its followers.
	commitLogCount = 500
	// The filler znodes make a snapshot last long enough for transactions to overlap it.
	fillerPath       = "/filler"
	fillerZnodeCount = 1000
)

// snapshotOptions make a server write a snapshot every 200 to 400 transactions, and delete old ones
// when it starts. As a leader it sends its whole tree, and not its log file, to a follower that lags
// by more than commitLogCount.
var snapshotOptions = []zkserver.Option{
	zkserver.WithConfig("snapCount=400", "preAllocSize=128", "autopurge.purgeInterval=1",
		"snapshotSizeFactor=-1", fmt.Sprint("commitLogCount=", commitLogCount)),
	zkserver.WithJVMFlags("-Dorg.slf4j.simpleLogger.log.org.apache.zookeeper.server.quorum.Learner=info"),
}

// hasLoggedFullSync reports whether s has had a SNAP sync since its last start.
func hasLoggedFullSync(s *zkserver.Server) bool {
	return strings.Contains(s.ReadOutput(), "Getting a snapshot from leader")
}

// createFillerZnodes creates the filler znodes on the first server, unless they exist.
func (c *cluster) createFillerZnodes() error {
	conn, err := openAdminSession(c.ensemble.Servers[0].Addr())
	if err != nil {
		return err
	}
	defer conn.Close()
	// No client uses this ACL, so only rxlock's anchors keep the ids of its ACLs in use.
	acl := zk.WorldACL(zk.PermRead | zk.PermCreate)
	creates := []any{&zk.CreateRequest{Path: fillerPath, Acl: acl}}
	for i := range fillerZnodeCount {
		creates = append(creates, &zk.CreateRequest{Path: fmt.Sprint(fillerPath, "/", i), Acl: acl})
	}
	_, err = conn.Multi(creates...)
	if errors.Is(err, zk.ErrNodeExists) {
		return nil
	}
	return err
}

// isLastSnapshotFuzzy reports whether the server applied a transaction while it wrote the newest
// snapshot in dataDirectory. The file's name has the zxid at its start, and its last section begins
// with the zxid at its end.
func isLastSnapshotFuzzy(dataDirectory string) (bool, error) {
	fileNames, err := filepath.Glob(filepath.Join(dataDirectory, "version-2", "snapshot.*"))
	if err != nil {
		return false, err
	}
	var lastFileName string
	var startZxid uint64
	for _, fileName := range fileNames {
		if zxid, err := strconv.ParseUint(filepath.Ext(fileName)[1:], 16, 64); err == nil && zxid >= startZxid {
			lastFileName = fileName
			startZxid = zxid
		}
	}
	content, err := os.ReadFile(lastFileName)
	if err != nil {
		return false, fmt.Errorf("the last snapshot in %s: %w", dataDirectory, err)
	}
	sectionEnd := []byte("\x00\x00\x00\x01/")
	content, isComplete := bytes.CutSuffix(content, sectionEnd)
	_, lastSection, hasSections := bytes.CutLast(content, sectionEnd)
	if !isComplete || !hasSections || len(lastSection) < 8 {
		return false, nil // the server was killed while it wrote the file
	}
	endZxid := binary.BigEndian.Uint64(lastSection)
	return endZxid > startZxid && endZxid>>32 == startZxid>>32, nil
}

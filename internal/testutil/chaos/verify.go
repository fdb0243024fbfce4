//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock/internal/assign"
)

// verifyFinalCounters checks the final state of each counter znode and then deletes it, the
// persistent lock paths and the list of shards, so that any remaining znode is a leak. The
// workers must have stopped.
func (c *cluster) verifyFinalCounters() error {
	conn, err := openAdminSession(c.ensemble.Addrs()...)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, path := range listLockPaths(c.checker.workload.specs) {
		last, writeCount, err := readAndDeleteCounter(conn, formatCounterPath(path))
		if err == nil {
			err = c.checker.verifyFinalState(path, last, writeCount)
		}
		if err != nil {
			return fmt.Errorf("the counter of %s: %w", path, err)
		}
	}
	for _, path := range c.workload.listPersistentPaths() {
		if err := conn.Delete(path, -1); err != nil {
			return fmt.Errorf("cannot delete %s: %w", path, err)
		}
	}
	return conn.Delete(groupPath+"/"+assign.ListName, -1)
}

// readAndDeleteCounter deletes the counter znode at path, and returns its data and its number of writes.
func readAndDeleteCounter(conn *zk.Conn, path string) (last CounterData, writeCount int64, err error) {
	data, stat, err := conn.Get(path)
	if errors.Is(err, zk.ErrNoNode) {
		return last, 0, nil
	} else if err != nil {
		return last, 0, err
	}
	err = errors.Join(json.Unmarshal(data, &last), conn.Delete(path, stat.Version))
	return last, int64(stat.Version) + 1, err
}

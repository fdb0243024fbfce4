// Package snapshots has only tests. They acquire and release locks while a real
// ZooKeeper server writes a fuzzy snapshot, and check the state that a server
// restores from that snapshot and its transaction log.
package snapshots

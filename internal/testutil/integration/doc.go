// Package integration has only tests. They use rxlock's public API on real ZooKeeper servers, and
// inject faults into connections, servers and processes.
//
// The soak tests are small by default. RXLOCK_FULL_SIZE=1 gives them 100,000 attempts and 100,000
// paths, and runs 5,000 workers on the throttled connection.
package integration

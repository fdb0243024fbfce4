// Package load tests one client with many requests, paths or subscribers: outcomes under
// contention, limits, backlogs on a slow link, memory use and random workloads.
//
// The tests run at a small size by default, and at full size with RXLOCK_FULL_SIZE=1.
package load

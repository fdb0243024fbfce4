//go:build !linux

package proxy

import "time"

// A preciseTimer sleeps with the precision of the Go runtime on this system.
type preciseTimer struct{}

func (*preciseTimer) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*preciseTimer) close() {}

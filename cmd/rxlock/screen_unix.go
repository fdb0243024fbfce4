//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// stopOwnJob stops this process's group as Ctrl-Z does, and returns once it continues.
func stopOwnJob() {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = syscall.Kill(0, syscall.SIGTSTP)
	select {
	case <-continued:
	case <-time.After(time.Second): // the kernel discards the signal if no shell controls the job
	}
}

//go:build !linux

package child

import "os/exec"

// Only Linux can kill a child when its parent exits, or wait for a stop without reaping.

func setParentDeathSignal(*exec.Cmd) {}

func waitUntilStopped(int) error { return nil }

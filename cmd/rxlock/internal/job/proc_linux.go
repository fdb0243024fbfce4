package job

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// A process is a snapshot of one entry of /proc.
type process struct {
	pid, parentPID, session int
	group                   processGroup
	startTime               uint64 // in ticks since boot; with pid, it identifies the process
	isZombie                bool
}

// sendSignal sends sig to p, and never to a later process that reuses its pid. The handle
// refers to one process, and startTime, read again, shows whether that is p.
func (p process) sendSignal(sig syscall.Signal) {
	handle, _ := os.FindProcess(p.pid) // always succeeds on Unix
	defer handle.Release()             //nolint:errcheck // likewise
	if current, err := readProcess(p.pid); err == nil && current.startTime == p.startTime {
		_ = handle.Signal(sig) // it may have exited, or run as another user
	}
}

func readProcesses() (all []process, err error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		switch p, err := readProcess(pid); {
		case err == nil:
			all = append(all, p)
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ESRCH), errors.Is(err, fs.ErrPermission):
		default:
			return all, err
		}
	}
	return all, nil
}

// readProcess reads the fields that proc_pid_stat(5) describes.
func readProcess(pid int) (process, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return process{}, err
	}
	// The name before these fields may contain any character, including parentheses.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const state, parent, pgrp, session, startTime = 0, 1, 2, 3, 19
	if len(fields) <= startTime {
		return process{}, syscall.ESRCH
	}
	p := process{pid: pid, isZombie: fields[state] == "Z"}
	_, err = fmt.Sscan(strings.Join([]string{fields[parent], fields[pgrp], fields[session], fields[startTime]}, " "),
		&p.parentPID, &p.group, &p.session, &p.startTime)
	return p, err
}

package job

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A processTree is the descendants of this process, which is their subreaper. Its methods
// must not run while another goroutine reaps.
type processTree struct {
	group        processGroup // the command's
	rootPID      int
	session      int
	minStartTime uint64 // an older child was inherited through a shell's "exec", and is not part of the job
}

// newTree returns the tree of a job whose guard has not been reaped.
func newTree(guard int, command processGroup) processTree {
	first, _ := readProcess(guard) // without it, every child counts
	session, _ := unix.Getsid(0)   // cannot fail for the calling process
	return processTree{group: command, rootPID: os.Getpid(), session: session, minStartTime: first.startTime}
}

// hasLiveProcess reports whether any process in s is, or may be, running.
//
// A scan is not atomic: a process can fork and exit while it runs. But each descendant is
// below a child of rootPID, and children stay listed until they are reaped. So a zombie
// child counts, which causes another scan.
func (t processTree) hasLiveProcess(s processScope) bool {
	if errors.Is(unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD) {
		return false
	}
	all, err := readProcesses()
	return err != nil || slices.ContainsFunc(t.selectMembers(all, s), func(p process) bool {
		return !p.isZombie || p.parentPID == t.rootPID
	})
}

// sendSignal sends sig once to each process in s.
func (t processTree) sendSignal(s processScope, sig syscall.Signal) {
	all, _ := readProcesses() // the KILL that follows is retried until it succeeds
	for _, p := range t.selectMembers(all, s) {
		p.sendSignal(sig)
	}
}

// kill sends one round of KILL to s. The caller repeats it while hasLiveProcess(s) is true.
func (t processTree) kill(s processScope) {
	t.killChildren(s)
	all, _ := readProcesses()
	members := t.selectMembers(all, s)

	// Processes that fork quickly can escape any scan, but not a signal to their group. That
	// signal is safe if an unreaped child keeps the group id in use, and the group has no
	// process outside members.
	nonMemberCounts := map[processGroup]int{}
	for _, p := range all {
		nonMemberCounts[p.group]++
	}
	for _, p := range members {
		nonMemberCounts[p.group]--
	}
	for _, p := range members {
		if p.parentPID == t.rootPID && nonMemberCounts[p.group] == 0 {
			p.group.sendSignal(syscall.SIGKILL)
		}
	}
	for _, p := range members {
		p.sendSignal(syscall.SIGKILL)
	}
}

// killChildren takes microseconds where a scan takes milliseconds, and so can catch a
// process that keeps forking into new groups. It kills the newest children first.
func (t processTree) killChildren(s processScope) {
	list, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", t.rootPID)) // not every kernel has it
	for _, field := range slices.Backward(strings.Fields(string(list))) {
		pid, _ := strconv.Atoi(field)
		if p, err := readProcess(pid); err == nil && p.startTime >= t.minStartTime && t.isInScope(s, p) {
			_ = syscall.Kill(pid, syscall.SIGKILL) // a child keeps its pid until it is reaped
		}
	}
}

// selectMembers returns the processes in s from all, parents first.
func (t processTree) selectMembers(all []process, s processScope) []process {
	children := map[int][]process{}
	for _, p := range all {
		children[p.parentPID] = append(children[p.parentPID], p)
	}
	found := []process{{pid: t.rootPID, startTime: t.minStartTime}}
	for i := 0; i < len(found); i++ {
		parent := found[i]
		for _, child := range children[parent.pid] {
			// A process that is older than parent is the child of an earlier process with
			// that pid.
			if child.startTime >= parent.startTime && child.pid != t.rootPID {
				found = append(found, child)
			}
		}
	}
	return slices.DeleteFunc(found[1:], func(p process) bool { return !t.isInScope(s, p) })
}

// isInScope reports whether a descendant belongs to s.
func (t processTree) isInScope(s processScope, p process) bool {
	return s == scopeAll || p.session == t.session && (s == scopeSession || p.group == t.group)
}

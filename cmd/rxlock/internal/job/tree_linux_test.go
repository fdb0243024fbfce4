package job

import (
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// The command's tests run real jobs. These tests cover what those cannot reproduce: pid
// reuse.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSelectMembers(t *testing.T) {
	job := processTree{rootPID: 10, group: 11, session: 1, minStartTime: 100}
	all := []process{
		{pid: 10, parentPID: 11, group: 10, session: 1, startTime: 100}, // a stale reading must not create a cycle
		{pid: 11, parentPID: 10, group: 11, session: 1, startTime: 100},
		{pid: 12, parentPID: 11, group: 12, session: 1, startTime: 101},
		{pid: 13, parentPID: 10, group: 13, session: 13, startTime: 102},
		{pid: 20, parentPID: 12, group: 20, session: 1, startTime: 50}, // of an earlier process 12
		{pid: 21, parentPID: 10, group: 21, session: 1, startTime: 99}, // from before the job
		{pid: 22, parentPID: 21, group: 21, session: 1, startTime: 200},
		{pid: 23, parentPID: 1, group: 11, session: 1, startTime: 200},
	}
	for s, expected := range map[processScope][]int{scopeCommandGroup: {11}, scopeSession: {11, 12}, scopeAll: {11, 12, 13}} {
		var pids []int
		for _, p := range job.selectMembers(all, s) {
			pids = append(pids, p.pid)
		}
		assert.ElementsMatch(t, expected, pids, "scope %d", s)
	}
}

func TestSendSignalSkipsAReusedPID(t *testing.T) {
	child := exec.Command("sleep", "60")
	require.NoError(t, child.Start())
	current, err := readProcess(child.Process.Pid)
	require.NoError(t, err)
	earlier := current
	earlier.startTime--

	earlier.sendSignal(syscall.SIGKILL)
	current.sendSignal(syscall.SIGTERM)
	assert.EqualError(t, child.Wait(), "signal: terminated")
}

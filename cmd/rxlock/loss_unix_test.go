//go:build unix

package main

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/cmd/rxlock/internal/job"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// ignoreTermScript is a script that survives TERM, and has a child that does too.
const ignoreTermScript = `trap "" TERM; sleep 60 & echo pid=$!; trap "echo got TERM" TERM; echo pid=$$; ` + loopForever

func TestLostJobExitsBeforeTheNextGrant(t *testing.T) {
	t.Parallel()
	// After a reconnect, the client deletes the znode before the session would expire.
	for name, shouldHeal := range map[string]bool{"outage lasts": false, "outage ends": true} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			zkProxy := proxy.Start(t, env.addr)
			p := env.startScript(ignoreTermScript, "--servers", zkProxy.Addr(), "--session-timeout", "8")
			grandchild := p.requirePID()
			child := p.requirePID()
			next := env.enqueueWaiter("next")

			zkProxy.Blackhole()
			p.requireOutput("got TERM")
			if shouldHeal {
				zkProxy.ClearFaults()
			}
			env.requireGranted(next)
			env.requireReaped(child)
			env.requireReaped(grandchild)
			assert.Contains(t, p.requireExit(exitLost).stderr.String(), env.path)
		})
	}
}

func TestLossIsReportedThoughTheCommandSucceeds(t *testing.T) {
	env := newTestEnv(t)
	p := env.startScript(`trap "exit 0" TERM; echo ready; ` + loopForever)
	p.requireOutput("ready")
	env.deleteHolderNode()
	assert.NotContains(t, p.requireExit(exitLost).stderr.String(), "ERROR", "the library's log is disabled")
}

func TestJobSurvivesAShortOutage(t *testing.T) {
	env := newTestEnv(t)
	zkProxy := proxy.Start(t, env.addr)
	// The command runs for longer than its initial lease.
	p := env.startScript("echo ready; sleep 6", "--servers", zkProxy.Addr(), "--session-timeout", "5")
	p.requireOutput("ready")
	zkProxy.ResetConnections()
	p.requireExit(0)
	assert.Greater(t, zkProxy.AcceptedCount(), 1)
}

func TestJobDiesWithRxlock(t *testing.T) {
	env := newTestEnv(t)
	p := env.startScript(ignoreTermScript)
	grandchild := p.requirePID()
	child := p.requirePID()
	env.enqueueWaiter("next")
	p.sendSignal(syscall.SIGKILL)
	env.waitForProcessState(child, "")
	env.waitForProcessState(grandchild, "")
	assert.Len(t, env.listContenders(), 2, "the session is yet to expire")
}

func TestJobDoesNotOutliveAStoppedRxlock(t *testing.T) {
	env := newTestEnv(t)
	p := env.startScript(ignoreTermScript, "--session-timeout", "6")
	grandchild := p.requirePID()
	child := p.requirePID()
	next := env.enqueueWaiter("next")
	p.sendSignal(syscall.SIGSTOP)
	env.requireGranted(next)
	assert.Empty(t, getProcessState(child))
	assert.Empty(t, getProcessState(grandchild))
	p.sendSignal(syscall.SIGCONT)
	p.requireExit(exitLost)
}

func TestKillAfterSendsTermEarlyEnoughForASlowExit(t *testing.T) {
	env := newTestEnv(t)
	zkProxy := proxy.Start(t, env.addr)
	// By default this job would have 0.6 s.
	p := env.startScript(`trap "sleep 0.8; echo drained" TERM; echo pid=$$; `+loopForever,
		"--servers", zkProxy.Addr(), "--session-timeout", "10", "--kill-after", "2")
	child := p.requirePID()
	next := env.enqueueWaiter("next")
	zkProxy.Blackhole()
	env.requireGranted(next)
	env.requireReaped(child)
	p.requireOutput("drained")
	p.requireExit(exitLost)
}

func TestJobIsKilledAfterTermEvenIfTheLeaseRecovers(t *testing.T) {
	env := newTestEnv(t)
	zkProxy := proxy.Start(t, env.addr)
	p := env.startScript(ignoreTermScript, "--servers", zkProxy.Addr(), "--session-timeout", "10", "--kill-after", "2")
	grandchild := p.requirePID()
	child := p.requirePID()
	zkProxy.RefuseAndReset()
	p.requireOutput("got TERM")
	zkProxy.ClearFaults()
	p.requireExit(exitLost)
	env.requireReaped(child, grandchild)
}

func TestMaxKillAfterDoesNotTerminateAHealthyJob(t *testing.T) {
	env := newTestEnv(t)
	// A lease is shortest where the ensemble's membership lists an observer.
	env.addr = zkserver.Start(t, zkserver.WithJVMFlags("-Dzookeeper.skipACL=yes")).Addr()
	_, err := env.connectRaw().Set("/zookeeper/config", []byte("server.4=127.0.0.1:2888:3888:observer"), -1)
	require.NoError(t, err)

	// The command runs for longer than its initial lease.
	p := env.startScript("sleep 11", "--servers", env.addr, "--kill-after", job.MaxKillAfter(defaultSessionTimeout).String())
	probeHold := env.mustAcquire(env.connect("probe").Mutex("/probe"))
	require.Eventually(t, func() bool { return time.Until(probeHold.ValidUntil()) < defaultSessionTimeout/3 },
		testTimeout, pollInterval, "leases are as long as without observers")
	p.requireExit(0)
}

func TestKillAfterAboveTheMaximumIsRejected(t *testing.T) {
	env := newTestEnv(t)
	env.mustHold("holder") // both errors are reported without queueing
	assert.Contains(t, env.startScript("true", "--kill-after", "4").requireExit(exitUsage).stderr.String(), "--session-timeout is 15s, which allows at most 3s")
	assert.Contains(t, env.startScript("true", "-k", "3").requireExit(exitUsage).stderr.String(), "the server grants only 10s")
}

//go:build unix

package main

import (
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/zktest"
)

func TestNestedRunOnTheSameLockFailsImmediately(t *testing.T) {
	env := newTestEnv(t)
	for _, inner := range []string{
		"$LOCK", "$LOCK/", "-s $LOCK", "-n -E 0 $LOCK", "-w 1h $LOCK", "--permits 2 $LOCK",
		"$LOCK-between rxlock run $LOCK",
		"--servers " + proxy.Start(t, env.addr).Addr() + " $LOCK",
		"--servers " + env.addr + path.Dir(env.path) + " /lock",
	} {
		p := env.startScript("rxlock run " + inner + " echo ran").requireExit(exitIncompatible)
		assert.Empty(t, p.stdout.String(), inner)
		assert.Contains(t, p.stderr.String(), "is held by the 'rxlock run' that this one is nested in", inner)
	}
}

func TestNestedRunOnAnotherLockWaitsAsUsual(t *testing.T) {
	env := newTestEnv(t)
	env.startScript("rxlock run --servers " + zktest.Start(t).Addr() + " $LOCK true").requireExit(0)
	env.startScript("rxlock run --servers " + env.addr + "/elsewhere $LOCK true").requireExit(0)

	hold := env.mustHold("holder")
	p := env.startRxlock("run", env.path+"-outer", "rxlock", "run", env.path, "true")
	env.waitForWaiter()
	hold.Unlock()
	p.requireExit(0)
}

func TestNestedReaderOrPermitRunsIfItNeedNotWait(t *testing.T) {
	env := newTestEnv(t)
	env.startScript("rxlock run -s $LOCK true", "-s").requireExit(0)
	env.startScript("rxlock run $LOCK true", "-s").requireExit(exitIncompatible)
	env.startScript("rxlock run --permits 2 $LOCK true", "--permits", "2").requireExit(0)
	env.startScript("rxlock run --permits 1 $LOCK true", "--permits", "1").requireExit(exitIncompatible)

	p := env.startScript("echo in; "+loopUntilDone+"; rxlock run -s $LOCK true", "-s")
	p.requireOutput("in")
	env.enqueueWaiter("writer")
	env.createDoneFile()
	p.requireExit(exitIncompatible)
}

func TestEnvironmentOfAFinishedRunIsIgnored(t *testing.T) {
	env := newTestEnv(t)
	env.environ = append(env.environ, strings.Fields(env.startScript("env | grep ^RXLOCK").requireExit(0).stdout.String())...)
	hold := env.mustHold("holder")
	p := env.startScript("true")
	env.waitForWaiter()
	hold.Unlock()
	p.requireExit(0)
}

package main

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rxlock/rxlock/zktest"
)

func TestMaxHoldKillsEveryDescendantBeforeTheNextGrant(t *testing.T) {
	env := newTestEnv(t)
	tree := env.startProcessTree("--max-hold", "5")
	env.mustHold("next")
	tree.requireReaped()
	assert.Equal(t, "rxlock: the job was terminated because it held "+env.path+" for longer than --max-hold 5s\n",
		tree.requireExit(exitLost).stderr.String())
}

func TestMaxHoldDoesNotAffectAShorterJob(t *testing.T) {
	env := newTestEnv(t)
	assert.Empty(t, env.startScript("exit 7", "--max-hold", "1h").requireExit(7).stderr.String())
}

func TestMaxHoldSendsTermAtItsTimeoutAndKillAfterThat(t *testing.T) {
	env := newTestEnv(t)
	env.addr = zktest.Start(t).Addr()
	start := time.Now()
	// By default this job would have 2.5 s after TERM.
	p := env.startScript(`trap "echo got TERM; sleep 3; echo drained; exit 0" TERM; `+loopForever,
		"--servers", env.addr, "--session-timeout", "40", "--max-hold", "3", "--kill-after", "8")
	p.requireOutput("got TERM")
	assert.GreaterOrEqual(t, time.Since(start), 3*time.Second)
	p.requireOutput("drained")
	assert.Contains(t, p.requireExit(exitLost).stderr.String(), "--max-hold 3s")
}

func TestMaxHoldKillsTheJobOfAStoppedRxlock(t *testing.T) {
	env := newTestEnv(t)
	// The lease lasts much longer than --max-hold, and its expiry would give another message.
	p := env.startScript(ignoreTermScript,
		"--servers", zktest.Start(t).Addr(), "--session-timeout", "40", "--max-hold", "3", "--kill-after", "0.1")
	grandchild := p.requirePID()
	child := p.requirePID()
	p.sendSignal(syscall.SIGSTOP)
	env.waitForProcessState(child, "")
	env.waitForProcessState(grandchild, "")
	p.sendSignal(syscall.SIGCONT)
	assert.Contains(t, p.requireExit(exitLost).stderr.String(), "--max-hold 3s")
}

func TestMaxHoldOfNestedRuns(t *testing.T) {
	t.Parallel()
	t.Run("the outer timeout kills the inner job", func(t *testing.T) {
		env := newTestEnv(t)
		p := env.startScript(`rxlock run --max-hold 1h $LOCK-inner sh -c 'trap "" TERM; setsid sleep 60 & echo pid=$!; wait'`, "--max-hold", "5")
		daemon := p.requirePID()
		env.mustHold("next")
		env.requireReaped(daemon)
		assert.Contains(t, p.requireExit(exitLost).stderr.String(), "--max-hold 5s")
	})
	t.Run("the inner timeout does not end the outer job", func(t *testing.T) {
		env := newTestEnv(t)
		p := env.startScript(`rxlock run --max-hold 0.2 $LOCK-inner sleep 60; echo status=$?`, "--max-hold", "1h")
		assert.Equal(t, "status=75\n", p.requireExit(0).stdout.String())
	})
}

//go:build unix

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQuickCronJobRunsOnOneOfThreeHosts(t *testing.T) {
	env := newTestEnv(t)
	var hosts []*process
	for range 3 {
		hosts = append(hosts, env.startScript("echo ran", "-n", "-E", "0", "--min-interval", "50m"))
		time.Sleep(300 * time.Millisecond) // by which the hosts' clocks differ
	}
	output := ""
	for _, p := range hosts {
		output += p.requireExit(0).stdout.String() + p.stderr.String()
	}
	assert.Equal(t, "ran\n", output)
}

func TestTooSoonCountsAsBusy(t *testing.T) {
	env := newTestEnv(t)
	env.startScript("true", "--min-interval", "1h").requireExit(0)
	for _, flag := range []string{"-x", "-n", "-w1h", "-s"} {
		p := env.startScript("echo ran", "--min-interval", "1h", flag).requireExit(exitBusy)
		assert.Empty(t, p.stdout.String()+p.stderr.String(), flag)
	}
	reason := env.startScript("true", "--min-interval", "1h", "--verbose", "-E", "9").requireExit(9).stderr.String()
	assert.Contains(t, reason, "the interval is 1h")
	assert.NotRegexp(t, goIdentifierPattern, reason)
	env.startScript("true").requireExit(0)
}

func TestJobRunsAgainAfterTheInterval(t *testing.T) {
	env := newTestEnv(t)
	env.startScript("true", "--min-interval", "0.5").requireExit(0)
	require.Eventually(t, func() bool {
		p := env.startScript("true", "--min-interval", "0.5")
		<-p.exited
		return p.cmd.ProcessState.Success()
	}, testTimeout, 10*pollInterval)
}

func TestEveryTimeFlagTakesDays(t *testing.T) {
	env := newTestEnv(t)
	env.startScript("true", "--min-interval", "6d", "-w", "1w", "--max-hold", "1d12h", "-k", "0.00001d", "--session-timeout", "0.001d").requireExit(0)
	assert.Contains(t, env.startScript("true", "--min-interval", "1.5d", "--verbose").requireExit(exitBusy).stderr.String(), "the interval is 36h")
	assert.Contains(t, env.startScript("true", "--min-interval", "6", "d").requireExit(exitUsage).stderr.String(), "without a space")
}

package stream

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// This file checks lease.pml with Spin, and replays its traces through the code.

var isModelCheckEnabled = flag.Bool("model-check", false, "check lease.pml exhaustively")

// In the model, a session timeout is 160 units of a client's clock.
const (
	modelUnit           = 100 * time.Millisecond
	modelSessionTimeout = 160 * modelUnit
)

// modelMacros are definitions that override those of lease.pml.
type modelMacros map[string]string

// formatUnits rounds down, which errs towards a violation for a delay. The replay shows that the
// lease time is exact.
func formatUnits(d time.Duration) string { return fmt.Sprint(int(d / modelUnit)) }

// mustWriteModel writes lease.pml to a new directory, with the code's constants and then overrides.
func mustWriteModel(t *testing.T, overrides modelMacros) (directory string) {
	if _, err := exec.LookPath("spin"); err != nil {
		zkserver.SkipOrFailOnError(t, fmt.Errorf("spin is %w (on Debian: apt-get install spin gcc)", zkserver.ErrNotInstalled))
	}
	l := newLease(modelSessionTimeout, epoch, epoch)
	until, _ := l.recordReply(provesSession, epoch, epoch)
	macros := modelMacros{
		"LEASE_TIME":    formatUnits(until.Sub(epoch)),
		"ONE_HOP_DELAY": formatUnits(newOneHopTiming(modelSessionTimeout).reportDelay),
		"TWO_HOP_DELAY": formatUnits(newTwoHopTiming(modelSessionTimeout).reportDelay),
	}
	maps.Copy(macros, overrides)
	var source []byte
	for name, value := range macros {
		source = fmt.Appendf(source, "#define %s %s\n", name, value)
	}
	model, err := os.ReadFile("lease.pml")
	require.NoError(t, err)
	directory = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(directory, "lease.pml"), append(source, model...), 0o644))
	return directory
}

func mustRun(t *testing.T, directory string, args ...string) string {
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = directory
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// mustCheckModel searches every state of the model until the property fails, and returns Spin's report.
func mustCheckModel(t *testing.T, overrides modelMacros) string {
	if !*isModelCheckEnabled {
		t.Skip("needs -model-check")
	}
	t.Parallel()
	directory := mustWriteModel(t, overrides)
	mustRun(t, directory, "spin", "-a", "lease.pml")
	mustRun(t, directory, "gcc", "-O1", "-w", "-DSAFETY", "-DNOREDUCE", "-o", "pan", "pan.c")
	// -b makes it an error to exceed the depth -m. -E lets processes wait for ever, as they do once both clients have stopped.
	return mustRun(t, directory, "./pan", "-b", "-m2000000", "-w25", "-E", "-n")
}

func TestModelHasNoLeaseAfterExpiry(t *testing.T) {
	report := mustCheckModel(t, nil)
	t.Log(report)
	require.Contains(t, report, "errors: 0\n")
	require.NotContains(t, report, "Search not completed")
}

// Each assumption is exceeded by the smallest amount that the model can express.
func TestModelNeedsEachAssumptionAndStep(t *testing.T) {
	t.Parallel()
	for name, overrides := range map[string]modelMacros{
		"a clock slower than the bound":       {"SLOW_RATE": "6"},
		"a clock faster than the bound":       {"FAST_RATE": "10"},
		"pings later than the bound":          {"LATENESS": "2"},
		"a session timeout under two ticks":   {"HALF_TICK": "6"},
		"a server that grants a shorter time": {"OBSERVER_T": "(T - 1)"},

		"a read instead of the sync":      {"IS_CALL_B(call)": "true"},
		"a sync instead of the write":     {"IS_CALL_C(call)": "(call != READ)"},
		"no margin":                       {"LEASE_TIME": formatUnits(modelSessionTimeout)},
		"no delay before the sync":        {"ONE_HOP_DELAY": "-1", "TWO_HOP_DELAY": "-1"},
		"no delay for an observer master": {"TWO_HOP_DELAY": "ONE_HOP_DELAY"},
		"no allowance for a fast clock":   {"ONE_HOP_DELAY": "50", "TWO_HOP_DELAY": "88", "SLOW_RATE": "FAST_RATE"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Regexp(t, `assertion violated .*clients\[c\].proof`, mustCheckModel(t, overrides))
		})
	}
}

// A modelReply is a line of a trace: the reply to a call, as its client sees it.
type modelReply struct {
	clientIndex, serverIndex int
	call                     string
	sentAt, repliedAt        int
	isCallA                  bool // the model starts to prove this call
	deadline                 int  // of the model's lease, if this reply proves one
}

const modelObserverIndex = 2

func convertModelTime(units int) time.Time { return epoch.Add(time.Duration(units) * modelUnit) }

// apply passes r to l as a connection would, and returns the deadline if that gives a valid lease.
func (r modelReply) apply(l *lease) (until time.Time) {
	sentAt, repliedAt := convertModelTime(r.sentAt), convertModelTime(r.repliedAt)
	if r.call == "HANDSHAKE" {
		*l = newLease(modelSessionTimeout, sentAt, repliedAt)
		if r.serverIndex == modelObserverIndex {
			l.timing = newTwoHopTiming(modelSessionTimeout)
		}
		return time.Time{}
	}
	proofs := map[string]proof{"READ": provesNothing, "SYNC": provesLeader, "WRITE": provesSession}
	until, _ = l.recordReply(proofs[r.call], sentAt, repliedAt)
	if !until.After(repliedAt) {
		return time.Time{}
	}
	return until
}

// A replayedClient is the code's side of one client of a trace.
type replayedClient struct {
	chosen    lease     // proves only the calls that the model does
	full      lease     // proves every call
	fullUntil time.Time // the latest deadline of full
	isExpired bool
	proofKind string // of the call that chosen proves
}

// replayReply asserts that the code and the model get the same deadline from r.
func (c *replayedClient) replayReply(t *testing.T, r modelReply) {
	if until := r.apply(&c.full); !until.IsZero() {
		require.False(t, c.isExpired, "a lease after the expiry, from %+v", r)
		c.fullUntil = until
	}

	// Let only the call A add a sample, which replaces any that the model has dropped.
	c.chosen.lastSampledAt = convertModelTime(r.sentAt)
	if r.isCallA {
		c.chosen.samples = nil
		c.chosen.lastSampledAt = time.Time{}
		c.proofKind = fmt.Sprint("from a handshake: ", r.call == "HANDSHAKE")
	}
	until := r.apply(&c.chosen)
	if r.call == "HANDSHAKE" && !r.isCallA {
		c.chosen.samples = nil
	}
	var expected time.Time
	if r.deadline != 0 {
		expected = convertModelTime(r.deadline)
	}
	require.Equal(t, expected, until, "the deadline after %+v", r)
}

// replayTrace passes each line of trace to the code, and counts the deadlines that it has compared.
func replayTrace(t *testing.T, trace string, deadlineCounts map[string]int) {
	require.NotContains(t, trace, "Error")
	var clients [2]replayedClient
	for line := range strings.Lines(trace) {
		switch kind, fields, _ := strings.Cut(line, " "); kind {
		case "reply":
			var r modelReply
			_, err := fmt.Sscan(fields, &r.clientIndex, &r.serverIndex, &r.call, &r.sentAt, &r.repliedAt, &r.isCallA, &r.deadline)
			require.NoError(t, err, line)
			c := &clients[r.clientIndex]
			c.replayReply(t, r)
			if r.deadline != 0 {
				deadlineCounts[fmt.Sprintf("client %d, server %d, %s", r.clientIndex, r.serverIndex, c.proofKind)]++
			}
		case "expiry":
			var clientIndex, expiredAt int
			_, err := fmt.Sscan(fields, &clientIndex, &expiredAt)
			require.NoError(t, err, line)
			clients[clientIndex].isExpired = true
			require.False(t, clients[clientIndex].fullUntil.After(convertModelTime(expiredAt)), "a lease outlasts its session")
		}
	}
}

func TestModelTracesGiveTheCodesDeadlines(t *testing.T) {
	t.Parallel()
	traceCount := 4
	if *isModelCheckEnabled {
		traceCount = 100
	}
	deadlineCounts := map[string]int{}
	for _, rate := range []string{"7", "8", "9"} {
		directory := mustWriteModel(t, modelMacros{"TRACE": "1", "SLOW_RATE": rate, "FAST_RATE": rate})
		for seed := range traceCount {
			replayTrace(t, mustRun(t, directory, "spin", "-T", "-u100000", fmt.Sprint("-n", rate, seed), "lease.pml"), deadlineCounts)
		}
	}
	t.Log(deadlineCounts)
	require.Len(t, deadlineCounts, 8, "three servers for one client and one for the other, each with both kinds of proof")
}

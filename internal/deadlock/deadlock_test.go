package deadlock

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.checks": "1000", "rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

func TestSinkComponentsAgreeWithReachability(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		vertexCount := rapid.IntRange(1, 8).Draw(t, "vertexCount")
		successors := rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, vertexCount-1), 0, 2), vertexCount, vertexCount).Draw(t, "successors")
		listReachable := func(start int) []int {
			return slices.Sorted(slices.Values(markReachable(successors, start, make([]bool, vertexCount))))
		}
		var expected, actual [][]int
		for vertex := range vertexCount {
			reachable := listReachable(vertex)
			isInSink := !slices.ContainsFunc(reachable, func(other int) bool { return !slices.Contains(listReachable(other), vertex) })
			if isInSink && reachable[0] == vertex {
				expected = append(expected, reachable)
			}
		}
		for _, component := range findSinkComponents(successors) {
			actual = append(actual, slices.Sorted(slices.Values(component)))
		}
		require.ElementsMatch(t, expected, actual)
	})
}

func TestReportFormat(t *testing.T) {
	const data = `{"identity":"a","calls":[{"since":7,` +
		`"waits":[{"id":3,"mode":-1,"caller":"a.go:2","path":"/y","queue":"/y","node":"n","ahead":[0]}],` +
		`"holds":[{"id":2,"outer":1,"mode":0,"caller":"a.go:1"}],"vote":"v"}]}`
	require.JSONEq(t, data, string(decodeReport([]byte(data)).encode()))
	key := reportKey{contender.FormatClientID("01234567-89ab-cdef-0123-456789abcdef"), "/x"}
	require.Equal(t, "/x%_c_01234567-89ab-waits", key.getPath())
}

func TestInvalidReportHasNoCalls(t *testing.T) {
	for _, data := range []string{"", "[]", `{"calls":[{}]}`, `{"calls":[{"waits":[{"path":"/x","queue":"x"}]}]}`, `{"calls":[{"since":"x"}]}`} {
		require.Empty(t, decodeReport([]byte(data)).Calls, data)
	}
}

func TestLargeReportKeepsItsOldestCalls(t *testing.T) {
	r := new(report)
	for i := range 100_000 {
		r.Calls = append(r.Calls, callRecord{Since: int64(i), Waits: []waitRecord{{Dir: "/x", QueuePath: "/x", Node: strings.Repeat("n", 100)}}})
	}
	data := r.encode()
	require.LessOrEqual(t, len(data), maxReportBytes)
	calls := decodeReport(data).Calls
	require.Greater(t, len(calls), 1000)
	require.EqualValues(t, len(calls)-1, calls[len(calls)-1].Since)
}

// findTwoClientDeadlock returns the deadlock of the clients a and b, whose victim is "b0".
func findTwoClientDeadlock(t *testing.T, remoteVote string) deadlock {
	newReport := func(waitedDir, vote string) *report {
		return &report{Calls: []callRecord{{Waits: []waitRecord{{Dir: waitedDir}}, Holds: []acquisitionRecord{{ID: 1}}, Vote: vote}}}
	}
	deadlocks := newGraph(map[reportKey]*report{{"a", "/x"}: newReport("/y", "b0"), remoteKey: newReport("/x", remoteVote)}, nil).findDeadlocks()
	require.Len(t, deadlocks, 1)
	return deadlocks[0]
}

var remoteKey = reportKey{"b", "/y"}

func TestConfirmationNeedsTwoRewritesAfterTheSecondRoundAndEveryVote(t *testing.T) {
	rounds := []stream.Stat{
		{Czxid: 1, Version: 0}, {Czxid: 1, Version: 5}, {Czxid: 1, Version: 6},
		{Czxid: 2, Version: 9}, // created again
		{Czxid: 2, Version: 10}, {Czxid: 2, Version: 11},
	}
	for _, vote := range []string{"b0", "a0", ""} {
		var s suspicion
		for i, stat := range rounds {
			isConfirmed := s.observe(findTwoClientDeadlock(t, vote), map[reportKey]stream.Stat{remoteKey: stat})
			require.Equal(t, vote == "b0" && i == len(rounds)-1, isConfirmed, "round %d with the vote %q", i, vote)
		}
	}
}

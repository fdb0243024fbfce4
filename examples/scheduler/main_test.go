package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/examples/internal/demotest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachLeaderResumesFromTheCheckpoint(t *testing.T) {
	demotest.RunOnBothServers(t, run, func(t *testing.T, lines []string) {
		var addresses, terms []string
		for _, line := range lines {
			if _, address, ok := strings.Cut(line, " sees the leader at "); ok {
				addresses = append(addresses, address)
			} else {
				terms = append(terms, line)
			}
		}
		require.NotEmpty(t, addresses)
		require.Subset(t, []string{"east:8080", "west:8080"}, addresses)

		first := "east"
		second := "west"
		if strings.HasPrefix(terms[0], second) {
			first, second = second, first
		}
		require.Equal(t, []string{
			first + " leads", first + " sends the report",
			first + " runs job 1", first + " runs job 2", first + " runs job 3",
			second + " leads",
			second + " runs job 4", second + " runs job 5", second + " runs job 6",
		}, terms)
	})
}

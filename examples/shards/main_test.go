package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/examples/internal/demotest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachMessageIsHandledOnceByItsOwner(t *testing.T) {
	demotest.RunOnBothServers(t, run, func(t *testing.T, lines []string) {
		owners := map[string]string{}
		nextOffsets := map[string]int{}
		var lastRoutes string
		for _, line := range lines {
			words := strings.Fields(line)
			name := words[0]
			if name == "router" {
				lastRoutes = line
				continue
			}
			verb := words[1]
			partition := words[2]
			if verb == "starts" {
				require.NotContains(t, owners, partition, line)
				owners[partition] = name
			}
			require.Equal(t, name, owners[partition], line)
			require.Equal(t, strconv.Itoa(nextOffsets[partition]), words[4], line)
			switch verb {
			case "handles":
				nextOffsets[partition]++
			case "stops":
				delete(owners, partition)
			}
		}
		assert.Empty(t, owners)
		assert.Contains(t, strings.Join(lines, "\n"), rxlock.ErrRebalanced.Error())
		assert.Equal(t, "router routes map[p1:bob:8080 p2:bob:8080 p3:bob:8080 p4:bob:8080]", lastRoutes)
	})
}

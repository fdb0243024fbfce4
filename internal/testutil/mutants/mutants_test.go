// Package mutants is the mutation test of the simulations. It violates one safety condition at
// a time, in a build overlay that leaves the source unchanged, and expects a simulation to
// report the violation. Run it with make mutants.
package mutants

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var isEnabled = flag.Bool("mutants", false, "compile and simulate each mutant")

const checkoutDirectory = "../../.."

var failurePattern = regexp.MustCompile(`\[rapid\] failed after (\d+) tests: (.*)`)

// mustApply returns the source of m.file with the mutation.
func (m mutant) mustApply(t *testing.T) string {
	source, err := os.ReadFile(filepath.Join(checkoutDirectory, m.file))
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), m.original), "occurrences of %q in %s", m.original, m.file)
	return strings.Replace(string(source), m.original, m.replacement, 1)
}

// getSimulatedPackage returns the package whose simulation must detect m.
func (m mutant) getSimulatedPackage() string {
	if strings.HasPrefix(m.file, "stream/") {
		return "stream"
	}
	return "lockflow"
}

// This test needs no flag, so an edit that outdates a mutant fails make test.
func TestEachMutantMatchesItsSource(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.condition, func(t *testing.T) { m.mustApply(t) })
	}
}

// A failure with a mutant means nothing unless the same schedules pass without it.
func TestOriginalCodePasses(t *testing.T) {
	skipUnlessEnabled(t)
	for _, pkg := range []string{"lockflow", "stream"} {
		t.Run(pkg, func(t *testing.T) {
			t.Parallel()
			require.Regexp(t, `^ok`, string(runSimulations(t, pkg)))
		})
	}
}

func TestEachMutantIsDetected(t *testing.T) {
	skipUnlessEnabled(t)
	for _, m := range mutants {
		t.Run(m.condition, func(t *testing.T) {
			t.Parallel()
			directory := t.TempDir()
			mutantFile := filepath.Join(directory, "mutant.go")
			require.NoError(t, os.WriteFile(mutantFile, []byte(m.mustApply(t)), 0o644))
			originalFile, err := filepath.Abs(filepath.Join(checkoutDirectory, m.file))
			require.NoError(t, err)
			overlay, err := json.Marshal(map[string]map[string]string{"Replace": {originalFile: mutantFile}})
			require.NoError(t, err)
			overlayFile := filepath.Join(directory, "overlay.json")
			require.NoError(t, os.WriteFile(overlayFile, overlay, 0o644))

			output := runSimulations(t, m.getSimulatedPackage(), "-overlay="+overlayFile)
			failure := failurePattern.FindSubmatch(output)
			require.NotNil(t, failure, "no violation was reported:\n%.2000s", output)
			t.Logf("detected after %s schedules: %s", failure[1], failure[2])
		})
	}
}

// skipUnlessEnabled makes t parallel, or skips it without the flag -mutants.
func skipUnlessEnabled(t *testing.T) {
	if !*isEnabled {
		t.Skip("needs -mutants")
	}
	t.Parallel()
}

// runSimulations returns the output of the simulations of pkg.
func runSimulations(t *testing.T, pkg string, buildFlags ...string) []byte {
	cmd := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"test"}, buildFlags, []string{
		"-trimpath", "-vet=off", "-run=Simulation", ".", "-rapid.seed=1", "-rapid.checks=40000", "-rapid.shrinktime=1ns", "-rapid.nofailfile",
	})...)
	cmd.Dir = filepath.Join(checkoutDirectory, pkg)
	output, _ := cmd.CombinedOutput() // a detected mutant makes the command fail
	return output
}

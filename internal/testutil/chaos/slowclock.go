//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rxlock/rxlock/internal/testutil/zkserver/child"
)

// A clockRate is the speed of a client's clocks and timers, in thousandths of the true speed.
// It does not affect readClock, which is a system call.
type clockRate int

const (
	trueClockRate  clockRate = 1000
	clockRateEnv             = "RXLOCK_CHAOS_CLOCK_RATE"
	programPackage           = "github.com/rxlock/rxlock/internal/testutil/chaos"
)

// formatEnv returns the environment entry that sets the rate of a program from buildSlowClockProgram.
func (r clockRate) formatEnv() string { return fmt.Sprintf("%s=%d", clockRateEnv, r) }

func (r clockRate) scale(trueDuration timestamp) time.Duration {
	return time.Duration(trueDuration) * time.Duration(r) / time.Duration(trueClockRate)
}

// slowClockSource is added to package runtime. From the start of the process, the monotonic clock
// and the wall clock both lag by a share of the elapsed time.
const slowClockSource = `package runtime

var slowClockOrigin, slowClockDeficit int64

func init() {
	var rate int64
	for _, digit := range gogetenv("` + clockRateEnv + `") {
		rate = rate*10 + int64(digit-'0')
	}
	slowClockOrigin = nanotime1()
	slowClockDeficit = 1000 - rate
}

//go:nosplit
func scaleNanotime(mono int64) int64 { return mono - (mono-slowClockOrigin)*slowClockDeficit/1000 }

func scaleNow(sec int64, nsec int32, mono int64) (int64, int32, int64) {
	scaled := scaleNanotime(mono)
	wall := sec*1e9 + int64(nsec) - (mono - scaled)
	return wall / 1e9, int32(wall % 1e9), scaled
}
`

// runtimePatches make every timer, deadline and reading of package time use slowClockSource.
var runtimePatches = []struct{ fileName, original, replacement string }{
	{"time_nofake.go", "return nanotime1()", "return scaleNanotime(nanotime1())"},
	{"time.go", "return time_now()", "return scaleNow(time_now())"},
}

// buildSlowClockProgram builds this program with an overlay of package runtime, so that rxlock is
// unchanged and clockRateEnv sets the rate of its clocks.
func buildSlowClockProgram(ctx context.Context, outputDirectory string) (program string, err error) {
	program = filepath.Join(outputDirectory, "chaos")
	overlayFile, err := writeRuntimeOverlay(ctx, outputDirectory)
	if err == nil {
		_, err = runGo(ctx, slices.Concat([]string{"build", "-buildvcs=false", "-overlay", overlayFile, "-o", program}, child.BuildFlags(), []string{programPackage})...)
	}
	if err != nil {
		return "", fmt.Errorf("cannot build the client with a slow clock: %w", err)
	}
	return program, nil
}

// writeRuntimeOverlay writes the patched sources to outputDirectory, and returns the file for go build's -overlay.
func writeRuntimeOverlay(ctx context.Context, outputDirectory string) (overlayFile string, err error) {
	runtimeDirectory, err := runGo(ctx, "list", "-f", "{{.Dir}}", "runtime")
	if err != nil {
		return "", err
	}
	sources := map[string]string{"slowclock.go": slowClockSource}
	for _, patch := range runtimePatches {
		source, err := os.ReadFile(filepath.Join(runtimeDirectory, patch.fileName))
		if err != nil {
			return "", err
		}
		if count := strings.Count(string(source), patch.original); count != 1 {
			return "", fmt.Errorf("runtime/%s has %q %d times, expected once", patch.fileName, patch.original, count)
		}
		sources[patch.fileName] = strings.Replace(string(source), patch.original, patch.replacement, 1)
	}
	replacements := make(map[string]string)
	for fileName, source := range sources {
		replacement := filepath.Join(outputDirectory, fileName)
		replacements[filepath.Join(runtimeDirectory, fileName)] = replacement
		if err := os.WriteFile(replacement, []byte(source), 0o600); err != nil {
			return "", err
		}
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replacements})
	overlayFile = filepath.Join(outputDirectory, "overlay.json")
	return overlayFile, errors.Join(err, os.WriteFile(overlayFile, overlay, 0o600))
}

// runGo runs the go command, and returns its trimmed stdout.
func runGo(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	return strings.TrimSpace(string(output)), err
}

// verifyClockRate fails unless this process's monotonic clock, wall clock and timers run at
// expected, to within 1%. Each reading lies between two of the true time, so a pause cannot fail it.
func verifyClockRate(expected clockRate) error {
	const sleepDuration = 50 * time.Millisecond
	beforeStart := readClock()
	start := time.Now()
	afterStart := readClock()
	time.Sleep(sleepDuration)
	beforeEnd := readClock()
	end := time.Now()
	afterEnd := readClock()

	lowerBound := expected.scale(beforeEnd-afterStart) * 99 / 100
	upperBound := expected.scale(afterEnd-beforeStart) * 101 / 100
	for name, elapsed := range map[string]time.Duration{"monotonic": end.Sub(start), "wall": end.Round(0).Sub(start.Round(0))} {
		if elapsed < lowerBound || elapsed > upperBound {
			return fmt.Errorf("the %s clock advanced by %v, expected %v to %v at the rate %d/%d", name, elapsed, lowerBound, upperBound, expected, trueClockRate)
		}
	}
	if upperBound < sleepDuration {
		return fmt.Errorf("a timer of %v fired within %v at the rate %d/%d", sleepDuration, upperBound, expected, trueClockRate)
	}
	return nil
}

package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

func TestMain(m *testing.M) {
	// The tests assert no speed, so their JVMs need no optimizing compiler.
	if err := os.Setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func mustParseJob(t *testing.T, text, addr, root string) job {
	s, err := parseLoadSpec(text)
	require.NoError(t, err)
	return newJob(s, implRxlock, []string{addr}, root, 0)
}

func getWorkload(id string) workload {
	return catalog[slices.IndexFunc(catalog, func(w workload) bool { return w.id == id })]
}

func startWithoutLocks(t *testing.T, text string) (runningJob, error) {
	s := fakeSession{func(string, bool) error { return nil }}
	return dialer(s.dial).start(t.Context(), mustParseJob(t, text, "unused", "/r"))
}

func TestOverlapFailsTheRun(t *testing.T) {
	for _, text := range []string{
		"clients=2", "op=semaphore,workers=4", "op=readwrite,workers=2", "op=read,writer=1ms", "clients=2,locks=3,walk=random",
		"op=semaphore,permits=2,workers=3", "op=read,writepercent=10,workers=2", "op=read,writepercent=100,workers=2", "op=all,parts=37,workers=2",
	} {
		running, err := startWithoutLocks(t, text+",hold=5ms")
		if err == nil {
			<-running.(*workerGroup).ctx.Done()
			_, err = running.stop()
		}
		assert.ErrorIs(t, err, errOverlap, text)
	}
}

func TestCompatibleHoldersAreNoOverlap(t *testing.T) {
	for _, text := range []string{
		"workers=4,locks=4", "workers=4,walk=fresh", "clients=2,locks=6,walk=own", "op=semaphore,workers=3", "op=read,workers=4",
		"op=semaphore,permits=13,workers=13", "op=read,writepercent=50,workers=2,locks=2", "workers=3,locks=30000,walk=alternate",
	} {
		running, err := startWithoutLocks(t, text+",hold=5ms")
		require.NoError(t, err, text)
		_, err = running.stop()
		assert.NoError(t, err, text)
	}
}

func TestStatistics(t *testing.T) {
	counters := runCounters{elapsed: 2 * time.Second, grantsByClient: []int{30, 50, 20}}
	for wait := 100; wait > 0; wait-- {
		counters.waits = append(counters.waits, time.Duration(wait))
	}
	assert.Equal(t, sample{rate: 50, elapsed: 2 * time.Second, p50: 50, p99: 99, requestsPerCycle: 3, minGrants: 20, maxGrants: 50}, counters.computeSample(150))

	identity := func(v float64) float64 { return v }
	assert.Equal(t, estimate{median: 100, spread: 0.2}, computeEstimate([]float64{130, 90, 100}, identity))
	assert.Equal(t, estimate{median: 4, spread: 1}, computeEstimate([]float64{9, 1, 3, 5}, identity))
}

func TestReportComparesWithTheFasterPeer(t *testing.T) {
	r := result{workload: catalog[0], setup: delayed, samples: map[implName][]sample{
		implRxlock:  {{rate: 1170, p99: 9 * time.Millisecond}, {rate: 1300, p99: 2 * time.Millisecond}, {rate: 1430, p99: time.Millisecond}},
		implZK:      {{rate: 500, p99: time.Second}},
		implCurator: {{rate: 1000, p99: 30 * time.Millisecond}},
		implRedsync: {{rate: 9000}},
	}}
	var out strings.Builder
	writeSetupReport(&out, delayed, []result{r})
	assert.Contains(t, out.String(), "| One worker, one lock | 1,300 ±10%<br>p99 2.00 ms | 500 ±0%<br>p99 1.00 s | 1,000 ±0%<br>p99 30.0 ms | **1.30x** | 1.4x, not met |")
	assert.Contains(t, out.String(), targetDefinition)
}

func TestSummarySeparatesCachedAndDefault(t *testing.T) {
	measured := func(id string, setup setupName, rate float64) result {
		return result{workload: getWorkload(id), setup: setup, isCached: strings.HasPrefix(id, "cached/"), samples: map[implName][]sample{
			implRxlock:   {{rate: rate, p99: time.Second}},
			implUncached: {{rate: 400, p99: 2 * time.Second}},
			implZK:       {{rate: 200, p99: 3 * time.Second}},
			implCurator:  {{rate: 100, p99: 4 * time.Second}},
			implRedsync:  {{rate: 10_000, p99: 5 * time.Second}},
			implRueidis:  {{rate: 15_000, p99: 6 * time.Second}},
		}}
	}
	results := []result{
		measured("cached/one", loopback, 150_000), measured("cached/one", delayed, 180_000),
		measured("cached/clients16", delayed, 380), measured("main/clients16", ensemble, 204),
		measured("api/try", loopback, 300),
	}
	for _, r := range results[1:] {
		delete(r.samples, implRueidis)
	}
	var out strings.Builder
	writeSummary(&out, results)
	assert.Contains(t, out.String(), targetDefinition)
	_, table, _ := strings.Cut(out.String(), "--:|\n")
	assert.Equal(t, []string{
		"| **Default options, over the faster peer** |  |  |  |",
		"| 16 clients, one lock | – | – | **1.02x** (204), below target 1.05x<br>1.00 s vs 3.00 s |",
		"| **`WithCaching`, over the faster peer** |  |  |  |",
		"| One worker, one lock | **900x** (180,000), below target 3,000x<br>1.00 s vs 3.00 s | **750x** (150,000)<br>1.00 s vs 3.00 s | – |",
		"| **`WithCaching`, over redsync** |  |  |  |",
		"| One worker, one lock | – | **15.0x** (150,000), below target 20x<br>1.00 s vs 5.00 s | – |",
		"| **`WithCaching`, over rueidislock** |  |  |  |",
		"| One worker, one lock | – | **10.0x** (150,000)<br>1.00 s vs 6.00 s | – |",
		"| **`WithCaching`, over rxlock without it** |  |  |  |",
		"| 16 clients, one lock | **0.95x** (380)<br>1.00 s vs 2.00 s | – | – |",
	}, strings.Split(strings.TrimSpace(table), "\n"))
}

func TestReportInRoundTrips(t *testing.T) {
	samples := map[implName][]sample{implRxlock: {{rate: 200, p50: 3 * time.Millisecond}}, implCurator: {{rate: 50}}}
	var out strings.Builder
	reportRoundTrips(&out, []result{
		{workload: getWorkload("kinds/all1000"), setup: delayed, samples: samples},
		{workload: getWorkload("kinds/all1000"), setup: loopback, samples: samples},
		{workload: getWorkload("kinds/permits8"), setup: delayed, samples: samples},
		{workload: getWorkload("first/path"), setup: delayed, samples: samples},
	})
	_, table, _ := strings.Cut(out.String(), "--:|\n")
	assert.Equal(t, []string{
		"| `All` of 1,000 free locks | 1 | 2.50 | 10.0 | 1.50 |",
		"| First use of a new path and of an existing one, alternately | 2 | 5.00 | 20.0 | 1.50 |",
	}, strings.Split(strings.TrimSpace(table), "\n"))
}

func TestStarvedWriterMarksTheRatio(t *testing.T) {
	r := result{expectedWriteCount: 10, samples: map[implName][]sample{implRxlock: {{writerWaits: make([]time.Duration, 7)}}, implZK: {{rate: 1}}}}
	assert.Contains(t, formatRatioCells(r)[0], "only 7 of 10 writes")
	r.samples[implRxlock][0].writerWaits = make([]time.Duration, 8)
	assert.NotContains(t, formatRatioCells(r)[0], "writes")
}

func TestOverlapDetectorDetectsReaderAndWriterInEitherOrder(t *testing.T) {
	for _, readerFirst := range []bool{true, false} {
		g := newOverlapDetector(loadSpec{op: opRead, clientCount: 3, workersPerClient: 1, lockCount: 2})
		require.True(t, g.enter(0, 0, readerFirst))
		assert.True(t, g.enter(1, 1, !readerFirst), "another lock")
		assert.False(t, g.enter(2, 0, !readerFirst))
	}
}

func TestSampleIsBoundedAndUniform(t *testing.T) {
	const limit = 4_000
	timed := 0
	fill := func(cycles int, wait func(cycle int) time.Duration) *sampler {
		s := newSampler(limit)
		for cycle := range cycles {
			if s.shouldTimeCycle() {
				timed++
				s.addWait(wait(cycle))
			}
		}
		return &s
	}
	fast := fill(900_000, func(cycle int) time.Duration { return time.Duration(cycle) })
	slow := fill(100_000, func(cycle int) time.Duration { return time.Duration(900_000 + cycle) })
	assert.Less(t, timed, 100_000)
	assert.LessOrEqual(t, len(fast.waits), limit)
	waits := mergeSamples([]*sampler{fast, slow})
	assert.InDelta(t, 500_000, int(getQuantile(waits, 0.5)), 80_000)
}

func TestCatalogParses(t *testing.T) {
	for _, w := range catalog {
		_, err := parseLoadSpec(w.specText)
		assert.NoError(t, err, w.id)
	}
}

func TestBadFlagsNameTheCause(t *testing.T) {
	for args, cause := range map[string]string{
		"-setups wan":                       `"wan" is not one of`,
		"-impls ,":                          "empty",
		"-run (":                            "missing closing )",
		"-run nothing":                      "no workload",
		"-run waiters -setups 2ms":          "no workload",
		"-rounds 0":                         "above 0",
		"-shape workers=many":               "whole number",
		"-shape size=3":                     "the settings are",
		"-shape op=reenter,workers=2":       "a lock for each worker",
		"-shape workers=2,locks=3,walk=own": "the same number",
		"-shape writer=1s":                  "op=read",
		"-shape op=semaphore,cache=1s":      "cannot be cached",
		"-shape permits=5":                  "op=semaphore",
		"-shape parts=5":                    "op=all",
		"-shape writepercent=5":             "op=read",
		"-shape op=read,writepercent=101":   "from 0 to 100",
		"-shape op=commitnew,workers=2":     "a lock for each worker",
		"-shape walk=alternate,workers=2":   "an existing path for each worker",
		"-chart chart.txt":                  ".svg",
		"main/one":                          "-run",
		"-shape hold=-1s -setups 2ms ":      "negative",
	} {
		_, err := parseConfig(strings.Fields(args), io.Discard)
		assert.ErrorContains(t, err, cause, args)
	}
}

func TestShortRun(t *testing.T) {
	chart := filepath.Join(t.TempDir(), "chart.svg")
	cpu := filepath.Join(t.TempDir(), "cpu.prof")
	var out bytes.Buffer
	zkserver.SkipOrFailOnError(t, run(t.Context(), []string{
		"-setups", "2ms", "-impls", "rxlock, zk, curator", "-run", "main/one", "-rounds", "1",
		"-duration", "300ms", "-warm", "0", "-chart", chart, "-cpuprofile", cpu,
	}, &out, io.Discard))
	assert.Regexp(t, `\| One worker, one lock( \| [\d.,]+ ±0%<br>p99 [\d.]+ m?s){3} \| \*\*[\d.]+x\*\* \| 1.4x`, out.String())

	assert.Regexp(t, `^### Summary\n(.*\n)+\| One worker, one lock \| \*\*[\d.]+x\*\* \(`, out.String())

	svg, err := os.ReadFile(chart)
	require.NoError(t, err)
	assert.Contains(t, string(svg), "One worker, one lock")
	data, err := os.ReadFile(cpu)
	require.NoError(t, err)
	_, err = profile.ParseData(data)
	assert.NoError(t, err)
}

func TestRunsLeaveNoZnodes(t *testing.T) {
	c, err := newCluster([]*zkserver.Server{zkserver.Start(t)})
	require.NoError(t, err)
	defer c.close()
	clearPaths, err := c.preparePaths(job{loadSpec: loadSpec{pattern: patternRoundRobin, lockCount: 2*maxOpsPerMulti + 1}, root: "/r"})
	require.NoError(t, err)
	_, err = c.admins[0].Create(getLockPath("/r", 2*maxOpsPerMulti)+"/child", nil, 0, openACL)
	require.NoError(t, err)

	require.NoError(t, clearPaths())
	remaining, _, err := c.admins[0].Children("/")
	require.NoError(t, err)
	assert.Equal(t, []string{"zookeeper"}, remaining)
}

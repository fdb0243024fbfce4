package rxprom_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/zktest"
)

const (
	scrapeInterval = time.Minute
	scrapeCount    = 8 // the last is beyond the threshold of the documented rules
)

var rulesPattern = regexp.MustCompile("(?ms)^```yaml\r?\n(groups:.*?)^```")

// A workload starts goroutines that use client until ctx ends. other is a second client, which
// is not scraped.
type workload func(ctx context.Context, t *testing.T, client, other *rxlock.Client)

// recordSeries runs start on a fake clock, and returns the samples of each gauge that has the
// label class, in the notation of promtool.
func recordSeries(t *testing.T, start workload) map[string]string {
	samples := map[string]string{}
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		client := mustConnect(t, server, "scraped")
		start(t.Context(), t, client, mustConnect(t, server, "other"))
		for range scrapeCount {
			time.Sleep(scrapeInterval)
			for key, metric := range mustScrape(t, client) {
				if name, class, hasClass := strings.Cut(key, ","); hasClass && metric.Gauge != nil {
					samples[fmt.Sprintf("%s{class=%q}", name, class)] += fmt.Sprintf("%f ", metric.GetGauge().GetValue())
				}
			}
		}
	})
	return samples
}

// requireAlerts has Prometheus's rule engine evaluate the rules of docs/operations.md during a
// workload. It asserts that exactly the expected alerts, each with the class "order", have fired.
func requireAlerts(t *testing.T, start workload, expected ...string) {
	promtool, err := exec.LookPath("promtool")
	if err != nil && os.Getenv("RXLOCK_REQUIRE_SERVERS") != "1" {
		t.Skip(err)
	}
	require.NoError(t, err)
	page, err := os.ReadFile("../docs/operations.md")
	require.NoError(t, err)
	rules := rulesPattern.FindSubmatch(page)
	require.NotNil(t, rules, "the page has no alerting rules")

	type object = map[string]any
	var inputSeries, expectedSamples []object
	for series, values := range recordSeries(t, start) {
		inputSeries = append(inputSeries, object{"series": series, "values": strings.TrimSpace(values)})
	}
	for _, name := range expected {
		expectedSamples = append(expectedSamples, object{"labels": fmt.Sprintf(`{alertname=%q,class="order"}`, name), "value": 1})
	}
	testFile, err := json.Marshal(object{ // JSON is valid YAML
		"rule_files": []string{"rules.yml"},
		"tests": []object{{
			"interval":     scrapeInterval.String(),
			"input_series": inputSeries,
			"promql_expr_test": []object{{
				"expr":        `max by (alertname, class) (max_over_time(ALERTS{alertstate="firing"}[1h]))`,
				"eval_time":   ((scrapeCount - 1) * scrapeInterval).String(),
				"exp_samples": expectedSamples,
			}},
		}},
	})
	require.NoError(t, err)

	command := exec.CommandContext(t.Context(), promtool, "test", "rules", "test.yml")
	command.Dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(command.Dir, "rules.yml"), rules[1], 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(command.Dir, "test.yml"), testFile, 0o600))
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// runUntilCanceled calls run in a goroutine, and asserts that it lasts until the test ends.
func runUntilCanceled(t *testing.T, run func() error) {
	var running sync.WaitGroup
	running.Go(func() { assert.ErrorIs(t, run(), context.Canceled) })
	t.Cleanup(running.Wait)
}

func newOrderLock(client *rxlock.Client, path string) *rxlock.Lock {
	return client.Mutex(path, rxlock.WithClass("order"))
}

func waitForCancel(ctx context.Context, _ *rxlock.Hold) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAlertsFireUnderADeadlock(t *testing.T) {
	requireAlerts(t, func(ctx context.Context, t *testing.T, client, other *rxlock.Client) {
		var outerHolds sync.WaitGroup
		outerHolds.Add(2)
		for c, paths := range map[*rxlock.Client][2]string{client: {"/a", "/b"}, other: {"/b", "/a"}} {
			runUntilCanceled(t, func() error {
				return newOrderLock(c, paths[0]).Do(ctx, func(ctx context.Context, _ *rxlock.Hold) error {
					outerHolds.Done()
					outerHolds.Wait()
					return newOrderLock(c, paths[1]).Do(ctx, waitForCancel)
				})
			})
		}
	}, "RxlockHoldStuck", "RxlockWaitStuck")
}

func TestAlertFiresUnderALeakedHoldBesideHealthyTraffic(t *testing.T) {
	requireAlerts(t, func(ctx context.Context, t *testing.T, client, other *rxlock.Client) {
		startHealthyTraffic(ctx, t, client, other)
		_, err := newOrderLock(client, "/leaked").Lock(ctx)
		require.NoError(t, err)
	}, "RxlockHoldStuck")
}

func TestAlertFiresBehindTheLeakedHoldOfAnotherClient(t *testing.T) {
	requireAlerts(t, func(ctx context.Context, t *testing.T, client, other *rxlock.Client) {
		mustLock(t, other, "/leaked")
		newOrderLock(client, "/leaked").Acquire(ctx)
	}, "RxlockWaitStuck")
}

func TestNoAlertFiresForHealthyTraffic(t *testing.T) { requireAlerts(t, startHealthyTraffic) }

// startHealthyTraffic gives client a lock that always has a holder and waiters, a leader, a
// candidate, shards, and a member of a shard group that runs under a hold.
func startHealthyTraffic(ctx context.Context, t *testing.T, client, other *rxlock.Client) {
	for range 3 {
		runUntilCanceled(t, func() (err error) {
			for err == nil {
				err = newOrderLock(client, "/busy").Do(ctx, func(context.Context, *rxlock.Hold) error {
					time.Sleep(7 * time.Second)
					return nil
				})
			}
			return err
		})
	}
	spreadShards := func(ctx context.Context, c *rxlock.Client, path string) error {
		return rxlock.Spread(ctx, c, path, []string{"a", "b"}, func(ctx context.Context, _ string, h *rxlock.Hold) error { return waitForCancel(ctx, h) })
	}
	mustLock(t, other, "/follower")
	runUntilCanceled(t, func() error { return spreadShards(ctx, other, "/nested") })
	time.Sleep(time.Second) // so that other is the coordinator
	runUntilCanceled(t, func() error { return rxlock.Lead(ctx, client.Mutex("/follower"), waitForCancel) })
	runUntilCanceled(t, func() error { return spreadShards(ctx, client, "/shards") })
	runUntilCanceled(t, func() error {
		return rxlock.Lead(ctx, client.Mutex("/leader"), func(ctx context.Context, _ *rxlock.Hold) error { return spreadShards(ctx, client, "/nested") })
	})
	time.Sleep(10 * time.Second)
	require.Equal(t, 1, client.Stats().Classes["shard-group"].Waiting)
	require.Equal(t, 4, client.Stats().Classes[""].Held, "the leader and three shards")
}

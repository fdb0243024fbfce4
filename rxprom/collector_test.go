package rxprom_test

import (
	"context"
	"fmt"
	"go/parser"
	"go/token"
	"log"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/rxprom"
	"github.com/rxlock/rxlock/zktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func mustConnect(t *testing.T, server *zktest.Server, identity string) *rxlock.Client {
	t.Helper()
	client, err := rxlock.Connect(t.Context(), "127.0.0.1", rxlock.WithDialer(server.Dial),
		rxlock.WithIdentity(identity), rxlock.WithSessionTimeout(8*time.Second))
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func mustLock(t *testing.T, client *rxlock.Client, path string) *rxlock.Hold {
	t.Helper()
	hold, err := client.Mutex(path).Lock(t.Context())
	require.NoError(t, err)
	return hold
}

// mustScrape returns the client's metrics by name and label values, as in
// "rxlock_waits_total,order,busy", once the client is idle.
func mustScrape(t *testing.T, client *rxlock.Client) map[string]*dto.Metric {
	t.Helper()
	synctest.Wait()
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(rxprom.NewCollector(client, nil)))
	families, err := registry.Gather()
	require.NoError(t, err)
	metrics := map[string]*dto.Metric{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			key := family.GetName()
			for _, label := range metric.GetLabel() {
				key += "," + label.GetValue()
			}
			metrics[key] = metric
		}
	}
	return metrics
}

func requireValues(t *testing.T, client *rxlock.Client, expected map[string]float64) {
	t.Helper()
	metrics := mustScrape(t, client)
	for name, value := range expected {
		require.Contains(t, metrics, name)
		require.Equal(t, value, metrics[name].GetCounter().GetValue()+metrics[name].GetGauge().GetValue(), name)
	}
}

func requireOneSample(t *testing.T, histogram *dto.Histogram, seconds float64) {
	t.Helper()
	require.EqualValues(t, 1, histogram.GetSampleCount())
	require.InDelta(t, seconds, histogram.GetSampleSum(), 0.1)
	require.NotEmpty(t, histogram.GetBucket())
	for _, bucket := range histogram.GetBucket() {
		require.Equal(t, bucket.GetUpperBound() >= seconds, bucket.GetCumulativeCount() == 1, "%v", bucket)
	}
}

func TestCountersAndGaugesFollowTheClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		client := mustConnect(t, server, "a")
		mustLock(t, mustConnect(t, server, "b"), "/busy")
		mustLock(t, client, "/one")
		hold := mustLock(t, client, "/two")
		ctx, cancel := context.WithCancel(t.Context())
		client.Mutex("/busy").Acquire(ctx)
		requireValues(t, client, map[string]float64{
			"rxlock_nodes_created_total": 3, "rxlock_grants_total": 2, "rxlock_losses_total": 0,
			"rxlock_held": 2, "rxlock_waiting": 1, "rxlock_connected": 1, "rxlock_session_timeout_seconds": 8,
		})
		cancel()

		server.Disconnect("a")
		time.Sleep(time.Second)
		requireValues(t, client, map[string]float64{"rxlock_reconnects_total": 1, "rxlock_session_expiries_total": 0})

		server.Expire("a")
		<-hold.Done()
		time.Sleep(time.Second)
		requireValues(t, client, map[string]float64{
			"rxlock_losses_total": 2, "rxlock_session_expiries_total": 1, "rxlock_held": 0, "rxlock_waiting": 0,
		})

		require.NoError(t, client.Close())
		requireValues(t, client, map[string]float64{"rxlock_connected": 0, "rxlock_grants_total": 2})
	})
}

func TestHistogramsAreInSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		client := mustConnect(t, server, "a")
		time.AfterFunc(700*time.Millisecond, mustLock(t, mustConnect(t, server, "b"), "/job").Unlock)
		hold := mustLock(t, client, "/job")
		time.Sleep(7 * time.Second)
		require.NoError(t, hold.Release(t.Context()))

		metrics := mustScrape(t, client)
		requireOneSample(t, metrics["rxlock_wait_seconds"].GetHistogram(), 0.7)
		requireOneSample(t, metrics["rxlock_hold_seconds"].GetHistogram(), 7)
	})
}

func TestWaitsByClassAndOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		client := mustConnect(t, server, "a")
		otherHold := mustLock(t, mustConnect(t, server, "b"), "/order")
		order := client.Mutex("/order", rxlock.WithClass("order"))
		mustLock(t, client, "/plain")
		for range 3 {
			_, err := order.TryLock(t.Context())
			require.ErrorIs(t, err, rxlock.ErrBusy)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		order.Acquire(ctx)
		order.Acquire(ctx)
		requireValues(t, client, map[string]float64{"rxlock_class_waiting,order": 2, "rxlock_class_waiting,": 0})
		time.Sleep(time.Second / 2)
		requireValues(t, client, map[string]float64{
			"rxlock_oldest_wait_seconds,order": 0.5, "rxlock_oldest_wait_seconds,": 0, "rxlock_oldest_hold_seconds,order": 0,
		})
		<-ctx.Done()
		ctx, cancel = context.WithCancel(t.Context())
		order.Acquire(ctx)
		cancel()

		time.AfterFunc(700*time.Millisecond, otherHold.Unlock)
		hold, err := order.Lock(t.Context())
		require.NoError(t, err)
		time.Sleep(7 * time.Second)
		requireValues(t, client, map[string]float64{"rxlock_oldest_hold_seconds,order": 7, "rxlock_oldest_wait_seconds,order": 0})
		hold.Unlock()
		requireValues(t, client, map[string]float64{
			"rxlock_waits_total,order,granted": 1, "rxlock_waits_total,order,busy": 5, "rxlock_waits_total,order,timed_out": 0,
			"rxlock_waits_total,order,canceled": 1, "rxlock_waits_total,order,failed": 0, "rxlock_waits_total,,granted": 1,
			"rxlock_class_held,order": 0, "rxlock_class_held,": 1, "rxlock_grants_total": 2,
		})
		metrics := mustScrape(t, client)
		requireOneSample(t, metrics["rxlock_class_wait_seconds,order"].GetHistogram(), 0.7)
		requireOneSample(t, metrics["rxlock_class_hold_seconds,order"].GetHistogram(), 7)
	})
}

func TestMetricsExistBeforeAnyConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unconnected, err := rxlock.New("127.0.0.1", rxlock.WithDialer(func(context.Context, string, string) (net.Conn, error) {
			return nil, net.ErrClosed
		}))
		require.NoError(t, err)
		defer unconnected.Close()
		listSeries := func(c *rxlock.Client) []string { return slices.Sorted(maps.Keys(mustScrape(t, c))) }
		require.Equal(t, listSeries(mustConnect(t, zktest.Start(t), "a")), listSeries(unconnected))

		registry := prometheus.NewPedanticRegistry()
		require.NoError(t, registry.Register(rxprom.NewCollector(unconnected, nil)))
		unconnected.Mutex("/late", rxlock.WithClass("late")).Acquire(t.Context())
		count, err := testutil.GatherAndCount(registry, "rxlock_class_waiting")
		require.NoError(t, err)
		require.Equal(t, 2, count, "a class that appears after registration")
		require.NoError(t, unconnected.Close())
		requireValues(t, unconnected, map[string]float64{"rxlock_connected": 0, "rxlock_waits_total,late,failed": 1})
	})
}

func TestCallersLabelsKeepTheirNames(t *testing.T) {
	collector := rxprom.NewCollector(mustConnect(t, zktest.Start(t), "a"), prometheus.Labels{"class": "gold", "outcome": "x"})
	require.NoError(t, testutil.CollectAndCompare(collector, strings.NewReader(`
# HELP rxlock_class_held Current holds, by class.
# TYPE rxlock_class_held gauge
rxlock_class_held{class="gold",lock_class="",outcome="x"} 0
`), "rxlock_class_held"))
}

func TestClientsShareARegistry(t *testing.T) {
	server := zktest.Start(t)
	orders := mustConnect(t, server, "a")
	billing := mustConnect(t, server, "b")
	mustLock(t, orders, "/orders/1")
	mustLock(t, orders, "/orders/2")

	registry := prometheus.NewPedanticRegistry()
	register := func(client *rxlock.Client, name string) error {
		return registry.Register(rxprom.NewCollector(client, prometheus.Labels{"client": name}))
	}
	require.NoError(t, register(orders, "orders"))
	require.NoError(t, register(billing, "bill\"ing\n"))
	require.Error(t, register(billing, "orders"), "the same labels twice")
	require.ErrorContains(t, register(billing, "\xff"), "UTF-8")
	require.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP rxlock_held Current holds.
# TYPE rxlock_held gauge
rxlock_held{client="bill\"ing\n"} 0
rxlock_held{client="orders"} 2
`), "rxlock_held"))
}

func TestMetricsAreWellNamedAndDocumented(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "collector.go", nil, parser.ParseComments|parser.PackageClauseOnly)
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		client := mustConnect(t, zktest.Start(t), "a")
		problems, err := testutil.CollectAndLint(rxprom.NewCollector(client, nil))
		require.NoError(t, err)
		require.Empty(t, problems)

		names := map[string]bool{}
		for key := range mustScrape(t, client) {
			names[strings.Split(key, ",")[0]] = true
		}
		require.Len(t, names, strings.Count(file.Doc.Text(), "\trxlock_"))
		for name := range names {
			require.Contains(t, file.Doc.Text(), "\t"+name+" ")
		}
	})
}

func ExampleNewCollector() {
	server, err := zktest.New()
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	client, err := rxlock.Connect(context.Background(), server.Addr())
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(rxprom.NewCollector(client, prometheus.Labels{"client": "orders"}))

	hold, err := client.Mutex("/orders/42").Lock(context.Background())
	if err != nil {
		log.Panic(err)
	}
	defer hold.Unlock()
	families, err := registry.Gather()
	if err != nil {
		log.Panic(err)
	}
	for _, family := range families {
		if family.GetName() == "rxlock_held" {
			fmt.Println(family.GetName(), family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output: rxlock_held 1
}

// Package rxprom exports the metrics of an rxlock client to Prometheus.
//
//	prometheus.MustRegister(rxprom.NewCollector(client, nil))
//
// The metrics are:
//
//	rxlock_nodes_created_total      counter    lock znodes created in ZooKeeper
//	rxlock_grants_total             counter    holds granted
//	rxlock_losses_total             counter    holds lost
//	rxlock_reconnects_total         counter    reconnections
//	rxlock_session_expiries_total   counter    sessions that expired
//	rxlock_held                     gauge      current holds
//	rxlock_waiting                  gauge      current waiters
//	rxlock_connected                gauge      1 when connected to ZooKeeper, else 0
//	rxlock_session_timeout_seconds  gauge      the timeout that the server granted
//	rxlock_wait_seconds             histogram  waits that ended in a grant
//	rxlock_hold_seconds             histogram  holds that have ended
//
// These have the label class, from [rxlock.WithClass]. It is empty for locks without one:
//
//	rxlock_waits_total              counter    waits that have ended, also by outcome
//	rxlock_class_held               gauge      current holds
//	rxlock_class_waiting            gauge      current waiters
//	rxlock_class_wait_seconds       histogram  waits that ended in a grant
//	rxlock_class_hold_seconds       histogram  holds that have ended
//	rxlock_oldest_hold_seconds      gauge      the age of the oldest current hold, or 0
//	rxlock_oldest_wait_seconds      gauge      the age of the oldest current wait, or 0
//
// The two ages omit leaders, candidates and shards, as [rxlock.Stats] does. They reveal a
// deadlock or a leaked hold, which no histogram counts until it has ended.
//
// The label outcome is granted, busy, timed_out, canceled or failed. Every metric
// exists before the client has connected; a class's series appear at its first wait.
//
// No metric has a label for the path, and a client has a bounded number of classes,
// so the number of series does not grow with the locks that a program acquires.
package rxprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rxlock/rxlock"
)

// NewCollector returns a collector that reads client.Stats on each scrape. It
// starts no goroutine and makes no network call.
//
// The labels, which may be nil, are added to every metric. To put several clients in
// one registry, give each the same label names with other values, such as
// {"client": "orders"} and {"client": "billing"}. If they include class or outcome,
// the collector names its own label lock_class or lock_outcome.
func NewCollector(client *rxlock.Client, labels prometheus.Labels) prometheus.Collector {
	if client == nil {
		panic("rxprom: NewCollector needs a client, got nil")
	}
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		// One snapshot, so that the metrics of a scrape agree with each other.
		stats := client.Stats()
		sink := metricSink{out: out, constLabels: labels}
		collectClient(sink, stats)
		for name, class := range stats.Classes {
			collectClass(sink.withLabel("class", name), class)
		}
	})
}

func collectClient(sink metricSink, stats rxlock.Stats) {
	connected := 0.0
	if stats.Connected {
		connected = 1
	}
	sink.sendCounter("nodes_created_total", "Lock znodes created in ZooKeeper.", stats.NodesCreated)
	sink.sendCounter("grants_total", "Holds granted.", stats.Grants)
	sink.sendCounter("losses_total", "Holds lost.", stats.Losses)
	sink.sendCounter("reconnects_total", "Reconnections to ZooKeeper.", stats.Reconnects)
	sink.sendCounter("session_expiries_total", "ZooKeeper sessions that expired.", stats.Expiries)
	sink.sendGauge("held", "Current holds.", float64(stats.Held))
	sink.sendGauge("waiting", "Current waiters.", float64(stats.Waiting))
	sink.sendGauge("connected", "1 when connected to ZooKeeper, else 0.", connected)
	sink.sendGauge("session_timeout_seconds", "The session timeout that the server granted.", stats.SessionTimeout.Seconds())
	sink.sendHistogram("wait_seconds", "Duration of waits that ended in a grant.", stats.Waits, stats.WaitTotal)
	sink.sendHistogram("hold_seconds", "Duration of holds that have ended.", stats.Holds, stats.HoldTotal)
}

// collectClass uses separate metric names, since a class label on the client's metrics would
// change the results of existing queries.
func collectClass(sink metricSink, class rxlock.ClassStats) {
	outcomes := class.Outcomes
	for outcome, count := range map[string]int64{
		"granted": outcomes.Granted, "busy": outcomes.Busy, "timed_out": outcomes.TimedOut, "canceled": outcomes.Canceled, "failed": outcomes.Failed,
	} {
		sink.withLabel("outcome", outcome).sendCounter("waits_total", "Waits that have ended, by class and outcome.", count)
	}
	sink.sendGauge("class_held", "Current holds, by class.", float64(class.Held))
	sink.sendGauge("class_waiting", "Current waiters, by class.", float64(class.Waiting))
	sink.sendGauge("oldest_hold_seconds", "Age of the oldest current hold, by class, without leaders and shards.", class.OldestHold.Seconds())
	sink.sendGauge("oldest_wait_seconds", "Age of the oldest current wait, by class, without candidates for leadership.", class.OldestWait.Seconds())
	sink.sendHistogram("class_wait_seconds", "Duration of waits that ended in a grant, by class.", class.Waits, class.WaitTotal)
	sink.sendHistogram("class_hold_seconds", "Duration of holds that have ended, by class.", class.Holds, class.HoldTotal)
}

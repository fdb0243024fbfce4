package rxprom

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rxlock/rxlock"
)

// A metricSink sends the metrics of one scrape, all with the same labels.
type metricSink struct {
	out                     chan<- prometheus.Metric
	constLabels             prometheus.Labels // the caller's
	labelNames, labelValues []string          // the collector's own
}

// withLabel returns a metricSink with one more label. If constLabels has that name, the
// label's name gets the prefix "lock_".
func (s metricSink) withLabel(name, value string) metricSink {
	if _, isInUse := s.constLabels[name]; isInUse {
		return s.withLabel("lock_"+name, value)
	}
	s.labelNames = append(slices.Clip(s.labelNames), name)
	s.labelValues = append(slices.Clip(s.labelValues), value)
	return s
}

func (s metricSink) sendCounter(name, help string, value int64) {
	desc := s.newDesc(name, help)
	metric, err := prometheus.NewConstMetric(desc, prometheus.CounterValue, float64(value), s.labelValues...)
	s.send(desc, metric, err)
}

func (s metricSink) sendGauge(name, help string, value float64) {
	desc := s.newDesc(name, help)
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, s.labelValues...)
	s.send(desc, metric, err)
}

func (s metricSink) sendHistogram(name, help string, h rxlock.Histogram, total time.Duration) {
	buckets := make(map[float64]uint64, len(h.Buckets))
	for _, bucket := range h.Buckets {
		buckets[bucket.UpTo.Seconds()] = uint64(bucket.Count)
	}
	desc := s.newDesc(name, help)
	metric, err := prometheus.NewConstHistogram(desc, uint64(h.Count), total.Seconds(), buckets, s.labelValues...)
	s.send(desc, metric, err)
}

func (s metricSink) newDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("rxlock_"+name, help, s.labelNames, s.constLabels)
}

// send sends metric. If err is set, as for an invalid label, it sends an invalid metric, so
// that Register returns an error instead of panicking.
func (s metricSink) send(desc *prometheus.Desc, metric prometheus.Metric, err error) {
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

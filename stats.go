package rxlock

import (
	"time"

	"github.com/rxlock/rxlock/internal/engine"
)

// Stats are a client's metrics since it was created. They count neither reentrant
// acquisitions nor idle cached znodes.
type Stats struct {
	NodesCreated int64 // contender znodes; one can serve many grants
	Grants       int64
	Losses       int64 // holds that ended with ErrLost
	Reconnects   int64
	Expiries     int64

	Outcomes  Outcomes
	WaitTotal time.Duration // of the waits that ended in a grant
	HoldTotal time.Duration // of the holds that have ended
	Waits     Histogram
	Holds     Histogram

	Held    int
	Waiting int
	// OldestHold and OldestWait are the ages of the oldest current hold and wait, or 0. They
	// omit those of [Lead] and of a [ShardGroup], which last indefinitely by design, except
	// for a wait whose context carries a hold.
	OldestHold, OldestWait time.Duration

	Connected      bool
	SessionTimeout time.Duration // as the server granted it; 0 before the first session

	// Classes splits the metrics by [WithClass]. Locks without one are under the
	// empty name, which is always present.
	Classes map[string]ClassStats
}

// ClassStats are the metrics of one class of locks, as in [Stats].
type ClassStats struct {
	Outcomes               Outcomes
	WaitTotal, HoldTotal   time.Duration
	Waits, Holds           Histogram
	Held, Waiting          int
	OldestHold, OldestWait time.Duration
}

// Outcomes counts waits by how they ended.
type Outcomes struct {
	Granted  int64
	Busy     int64 // ErrBusy, whichever deadline ended the wait, and ErrTooSoon
	TimedOut int64 // context.DeadlineExceeded without ErrBusy: ZooKeeper did not respond in time
	Canceled int64 // context.Canceled
	Failed   int64 // any other error
}

// A Histogram counts durations.
type Histogram struct {
	Count   int64
	Buckets []Bucket
}

// A Bucket counts all the durations that are at most UpTo.
type Bucket struct {
	UpTo  time.Duration
	Count int64
}

// Stats returns the client's metrics at one instant.
func (c *Client) Stats() Stats {
	counters := c.engine.GetStats()
	total := convertClassCounters(&counters.Total)
	stats := Stats{
		NodesCreated:   counters.CreatedNodeCount,
		Grants:         total.Outcomes.Granted,
		Losses:         counters.LossCount,
		Reconnects:     counters.Session.ReconnectCount,
		Expiries:       counters.Session.ExpiryCount,
		Outcomes:       total.Outcomes,
		WaitTotal:      total.WaitTotal,
		HoldTotal:      total.HoldTotal,
		Waits:          total.Waits,
		Holds:          total.Holds,
		Held:           total.Held,
		Waiting:        total.Waiting,
		OldestHold:     total.OldestHold,
		OldestWait:     total.OldestWait,
		Connected:      counters.Session.IsConnected,
		SessionTimeout: counters.Session.Timeout,
		Classes:        make(map[string]ClassStats, len(counters.Classes)),
	}
	for name, class := range counters.Classes {
		stats.Classes[name] = convertClassCounters(&class)
	}
	return stats
}

func convertClassCounters(counters *engine.ClassCounters) ClassStats {
	return ClassStats{
		Outcomes:   Outcomes(counters.Outcomes),
		WaitTotal:  counters.WaitDurations.Sum,
		HoldTotal:  counters.HoldDurations.Sum,
		Waits:      convertHistogram(&counters.WaitDurations),
		Holds:      convertHistogram(&counters.HoldDurations),
		Held:       counters.HolderCount,
		Waiting:    counters.WaiterCount,
		OldestHold: counters.OldestHoldAge,
		OldestWait: counters.OldestWaitAge,
	}
}

func convertHistogram(source *engine.Histogram) Histogram {
	histogram := Histogram{Count: source.SampleCount, Buckets: make([]Bucket, 0, engine.BucketCount)}
	for upperBound, count := range source.CumulativeBuckets() {
		histogram.Buckets = append(histogram.Buckets, Bucket{UpTo: upperBound, Count: count})
	}
	return histogram
}

package deadlock

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rxlock/rxlock/stream"
)

// Reports are read at different times, and each may be outdated, so a deadlock among them need
// never have existed. It is confirmed only if it stays the same while each other client in it
// rewrites its reports twice, counted from the second round that shows it.
//
// That round begins with a write, so its reads are current. A client takes each sample after its
// last write was answered, so its second rewrite has a sample from after that round began. All
// waits and holds of the deadlock thus existed both before and after that instant, and so at it.
//
// Each of those reports must also vote for the same victim. A client fails its victim before it
// writes again, so it never votes for another in a report that still shows the cycle. So no two
// clients fail a waiter for one cycle.

// confirmingWriteCount is how often a report must be rewritten.
const confirmingWriteCount = 2

// A suspicion is a deadlock that consecutive rounds have shown.
type suspicion struct {
	roundCount int
	baselines  map[reportKey]stream.Stat
}

// observe records one more round, which has read stats, and reports whether d is confirmed.
func (s *suspicion) observe(d deadlock, stats map[reportKey]stream.Stat) (isConfirmed bool) {
	s.roundCount++
	if s.roundCount == 1 {
		s.baselines = map[reportKey]stream.Stat{}
		return false
	}
	isConfirmed = !slices.ContainsFunc(d.calls, func(c *call) bool { return c.vote != d.victim.key.String() })
	for _, key := range d.listReports() {
		stat, isOtherClient := stats[key]
		if !isOtherClient {
			continue
		}
		if s.baselines[key].Czxid != stat.Czxid {
			s.baselines[key] = stat
		}
		isConfirmed = isConfirmed && stat.Version-s.baselines[key].Version >= confirmingWriteCount
	}
	return isConfirmed
}

// listHolds returns the holds of d for which it waits.
func (d deadlock) listHolds() (holds map[acquisitionKey]*hold) {
	isWaitedFor := map[*queue]bool{}
	for _, c := range d.calls {
		for _, w := range c.waits {
			isWaitedFor[w.queue] = true
		}
	}
	holds = map[acquisitionKey]*hold{}
	for _, c := range d.calls {
		for _, h := range c.holds {
			if isWaitedFor[h.queue] {
				holds[acquisitionKey{c.key.clientID, h.ID}] = h
			}
		}
	}
	return holds
}

// listReports returns the reports that show d. It may repeat some.
func (d deadlock) listReports() (keys []reportKey) {
	for key, h := range d.listHolds() {
		keys = append(keys, reportKey{key.clientID, h.queue.dir})
	}
	return keys
}

// formatSignature returns text that is equal for deadlocks with the same calls, holds and victim.
func (d deadlock) formatSignature() string {
	parts := []string{fmt.Sprint("victim", d.victim.key)}
	for _, c := range d.calls {
		parts = append(parts, fmt.Sprint("call", c.key))
	}
	for key := range d.listHolds() {
		parts = append(parts, fmt.Sprint("hold", key))
	}
	slices.Sort(parts)
	return strings.Join(parts, ",")
}

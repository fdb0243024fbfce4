// Package scanlimit limits the rate at which a client lists one path to scan for the znodes
// of recipes that cannot see its own.
package scanlimit

import "time"

const (
	// minInterval is how long a listing counts as current. While the children keep changing
	// they are listed once in each interval, after an initial burst of burstSize listings.
	minInterval = 500 * time.Millisecond
	burstSize   = 3

	// firstScanDivisor puts the first scan at a fifth of the interval, which most holds do
	// not reach.
	firstScanDivisor = 5

	// timePerName lengthens the interval where many clients list a long queue, so that the
	// server sends all of them together at most 200,000 names a second.
	timePerName = 5 * time.Microsecond
)

// A Limiter schedules the scans of one path on one connection. The zero value allows one
// at any time.
type Limiter struct {
	interval       time.Duration
	dueTime        time.Time // of the next scan, if the rate allows it
	debtEnd        time.Time // each scan moves it one interval further
	suspendedUntil time.Time
}

// SetInterval derives Interval from a listing of nameCount contenders. countClients returns
// how many clients are likely to scan them, and is called only for a long queue.
func (l *Limiter) SetInterval(nameCount int, countClients func() int, maxInterval time.Duration) {
	timePerListing := timePerName * time.Duration(nameCount)
	l.interval = minInterval
	if timePerListing*time.Duration(nameCount) > minInterval {
		l.interval = max(minInterval, min(timePerListing*time.Duration(countClients()), maxInterval))
	}
}

// Interval returns how long a listing counts as current.
func (l *Limiter) Interval() time.Duration { return l.interval }

// Postpone records that the children are known as of now.
func (l *Limiter) Postpone(now time.Time) { l.dueTime = now.Add(l.interval / firstScanDivisor) }

// Expedite makes a scan due now, if the rate allows it.
func (l *Limiter) Expedite(now time.Time) { l.dueTime = now }

// Suspend allows no scan before until.
func (l *Limiter) Suspend(until time.Time) { l.suspendedUntil = until }

// IsSuspended reports whether now is before the time of the last Suspend.
func (l *Limiter) IsSuspended(now time.Time) bool { return now.Before(l.suspendedUntil) }

// NextTime returns the earliest time for the next scan.
func (l *Limiter) NextTime() time.Time {
	burstTime := l.debtEnd.Add(-(burstSize - 1) * l.interval)
	return getLater(getLater(l.dueTime, l.suspendedUntil), burstTime)
}

// RecordScan counts a scan that is sent now.
func (l *Limiter) RecordScan(now time.Time) { l.debtEnd = getLater(l.debtEnd, now).Add(l.interval) }

func getLater(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

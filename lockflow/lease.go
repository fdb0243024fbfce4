package lockflow

import (
	"fmt"
	"time"

	"github.com/rxlock/rxlock/lockflow/internal/quota"
)

// Lease returns when all holds end unless the lease is extended.
func (m *Machine) Lease() time.Time { return m.lease }

// NeedsLease reports whether the client has or is creating a znode that it does not delete.
func (m *Machine) NeedsLease() bool { return m.quota.Bytes(quota.InUse) > 0 }

// IsLeaseValid reports whether now is before lease by both clocks that a time.Time has: the
// monotonic clock stops while the computer sleeps, and the wall clock can be set back.
func IsLeaseValid(now, lease time.Time) bool {
	return now.Before(lease) && now.UnixNano() < lease.UnixNano()
}

func (m *Machine) hasLease() bool {
	return !m.connection.isClosingSession && IsLeaseValid(m.now, m.lease)
}

func (m *Machine) onLeaseExtended(until time.Time) {
	m.lease = until
	m.longestStepGap = 0
	for n := range m.awaitingLease.All() {
		n.inMachineList.Remove()
		n.markDirty()
	}
}

// getHoldTickInterval returns the longest time between two steps during a hold, in a
// process that is running.
func (m *Machine) getHoldTickInterval() time.Duration { return m.sessionTimeout / 8 }

// recordStepGap measures the time from the last step to now, by both clocks.
func (m *Machine) recordStepGap(now time.Time) {
	if m.holderCount > 0 {
		m.longestStepGap = max(m.longestStepGap, now.Sub(m.now), now.Round(0).Sub(m.now.Round(0)))
	}
}

// explainLeaseExpiry returns the cause for the holds that an expired lease ends.
func (m *Machine) explainLeaseExpiry() error {
	if m.longestStepGap > 3*m.getHoldTickInterval() {
		return fmt.Errorf("%w: this process was paused, or its clock jumped, for about %v, and the lease expired",
			ErrLost, m.longestStepGap.Round(time.Millisecond))
	}
	return errLeaseExpired
}

package lockflow

import (
	"fmt"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/quota"
)

// This file keeps each create within the session's quota.Quota.

var errQuotaExceeded = fmt.Errorf("%w: the paths of this client's znodes would exceed %d bytes", ErrLimit, quota.DefaultLimit)

type quotaVerdict uint8

const (
	quotaAvailable quotaVerdict = iota
	quotaPending                // the path is reconciled again when there is space, or can be none
	quotaExceeded               // there is no space unless a caller releases a lock
)

// getPathLength returns the length of the path of such a znode under p.
func (p *pathState) getPathLength(mode contender.Mode, dialect contender.Dialect, priority contender.Priority) int {
	return len(p.dir) + len("/") + contender.GetNameLength(mode, dialect, priority)
}

// countOptionalNodes returns how many znodes like that of r fit in the part of the quota that is
// for those which a path can do without.
func (p *pathState) countOptionalNodes(r *LockRequest) int {
	longestMode := r.Mode
	if r.Mode == contender.Exclusive && r.Dialect.Supports(contender.Shared) { // its batch may have readers
		longestMode = contender.Shared
	}
	return p.machine.quota.OptionalBytes() / p.getPathLength(longestMode, r.Dialect, r.Priority)
}

// claimQuota finds space for a znode whose path has that many bytes. It discards idle nodes if
// it must, and reserves the space that is being freed.
func (p *pathState) claimQuota(bytes int) quotaVerdict {
	m := p.machine
	if m.quota.HasSpace(bytes) {
		return quotaAvailable
	}
	for !m.quota.WillHaveSpace(bytes) && m.idleNodes.Len() > 0 {
		n := m.idleNodes.First()
		n.discard()
		n.path.markDirty()
	}
	if !m.quota.WillHaveSpace(bytes) {
		return quotaExceeded
	}
	m.quota.Reserve(bytes)
	p.reservedBytes = bytes
	m.awaitingQuota.PushBack(&p.inAwaitingQuota)
	return quotaPending
}

func (p *pathState) isAwaitingQuota() bool { return p.inAwaitingQuota.List() != nil }

// cancelQuotaWait releases the reservation of p, if it has one.
func (p *pathState) cancelQuotaWait() {
	p.machine.quota.Unreserve(p.reservedBytes)
	p.reservedBytes = 0
	p.inAwaitingQuota.Remove()
}

// resumePathAwaitingQuota marks the path dirty that has waited longest for space, if it has
// that space or can no longer get it.
func (m *Machine) resumePathAwaitingQuota() {
	p := m.awaitingQuota.First()
	if p != nil && (m.quota.HasSpace(p.reservedBytes) || !m.quota.WillHaveSpace(0)) {
		p.cancelQuotaWait()
		p.markDirty()
	}
}

package lockflow

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/rxlock/rxlock/lockflow/internal/serverqueue"
	"github.com/rxlock/rxlock/stream"
)

// This file deletes the znodes above a queue.
//
// Empty parents are left to the server's container sweep, since deleting one and creating it
// again during a snapshot corrupts servers. The client deletes a parent only if its sequence
// counter is exhausted, or if it leaves parents faster than the server sweeps them.
//
// Another program can replace a parent at any moment with a znode of any version and data.
// So a parent is deleted only in the same transaction as a znode of ours beneath it, which
// fails unless the parent is still the one under which that znode was created.

const (
	// maxShortHold is the age below which a node counts as that of a short hold.
	maxShortHold = time.Second

	// maxSequence is well below the value at which the server's counter sticks or wraps.
	maxSequence = math.MaxInt32 - 1<<24 + 1
)

// countParentsToDelete returns how many parents to delete with n. Only containers that were
// created in its own transaction qualify, and only if no other request has used them.
func (n *node) countParentsToDelete() int {
	m := n.machine
	p := n.path
	levelCount := min(n.parentCount, countLevels(p.dir)-countLevels(m.cfg.Chroot))
	if levelCount == 0 || n.Dialect.NeedsPersistentParents() || n.isContended || p.isUsedApartFrom(n) {
		return 0
	}
	isShort := n.grantCount <= 1 && m.now.Sub(n.createTime) < maxShortHold
	isRetained := m.retention.Retain(m.now, stream.Ancestor(p.dir, levelCount-1), levelCount, isShort)
	if isRetained {
		return 0
	}
	return levelCount
}

// onParentDeleteResult handles the outcome of a delete that included parents.
func (p *pathState) onParentDeleteResult(err error) {
	if err != nil {
		p.parent.ExpectPresent()
		return
	}
	p.parent.ApplyDelete()
	p.setQueue(serverqueue.Queue{})
}

// startParentRenewal reads the parent of n, whose sequence number is at least maxSequence.
// If n still exists when it is deleted, its parent is the one that was read.
func (n *node) startParentRenewal() {
	n.path.parent.StartRenewal(n.machine.now.Add(n.machine.sessionTimeout))
	n.setState(nodeRenewing)
	n.path.sendRequest(&stream.GetData{Path: n.path.dir}, n.renewParent)
}

func (p *pathState) awaitsRenewal() bool { return p.renewing != nil && p.parent.IsRenewing() }

// renewParent deletes the parent that was read, if an rxlock client created it and n is its
// only child. The next create then starts a new counter.
func (n *node) renewParent(read stream.Result) {
	if n.state != nodeRenewing {
		return
	}
	m := n.machine
	p := n.path
	failPending := func(advice string) {
		m.failRequests(&p.pending, fmt.Errorf("%w: the sequence numbers of this path are exhausted; %s", ErrLimit, advice))
	}
	// Clients that retry at the same moments would keep finding each other's znodes.
	jitter := minRetryDelay / 256 * time.Duration(crc32.ChecksumIEEE([]byte(n.Name))%256)
	p.parent.DelayCreate(m.now.Add(minRetryDelay/2 + jitter))

	var parents parentDeletion
	isMarked := read.Err == nil && read.Data == stream.ParentMarker
	switch {
	case errors.Is(read.Err, stream.ErrNoNode), read.Err == nil && read.Stat.NumChildren == 0: // n is gone already
	case !isMarked:
		failPending("delete its znode and create it again")
	case p.parent.IsRenewalOverdue(m.now):
		failPending("its znode is renewed when it has no children")
	case read.Stat.NumChildren == 1:
		parents = parentDeletion{levelCount: 1, version: read.Stat.Version}
	default:
		p.failTriesUpTo(p.lastCreateSequence)
	}
	n.delete(parents)
}

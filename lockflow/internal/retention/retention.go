// Package retention decides whether an empty parent is left to the server's container
// sweep or deleted by the client that created it.
//
// Leaving it is safer, since a parent that is deleted and created again during a snapshot
// can lose children from its child list. But the server sweeps only 10,000 containers a
// minute, so a client that uses many paths once each has to delete most of them.
package retention

import (
	"hash/crc32"
	"path"
	"time"
)

// Window is the period to which Limits apply, and that of the server's sweep.
const Window = time.Minute

// Limits are how many empty parents a client leaves in each Window.
type Limits struct {
	// PerDirectory applies to parents that served one short hold. It keeps the single-use
	// paths of one directory from using up PerClient.
	PerDirectory int
	// PerClient lets the server's sweep keep up with twenty clients.
	PerClient int
	// Reused takes the place of both for a path that the client has deleted before.
	Reused int
}

// DefaultLimits suit a server with the default rate of sweeping.
var DefaultLimits = Limits{PerDirectory: 100, PerClient: 400, Reused: 2000}

// deletedSlots is the number of deleted paths that a Policy can remember.
const deletedSlots = 1 << 14

// A Policy counts the empty parents that one client has left.
type Policy struct {
	limits      Limits
	windowEnd   time.Time
	count       int
	byDirectory map[string]int
	deleted     []uint32 // a direct-mapped cache of the hashes of deleted paths
}

// New returns a Policy that has left no parent.
func New(limits Limits) Policy { return Policy{limits: limits} }

// Retain reports whether to leave an empty parent, and counts it if so. The parent has
// levelCount levels, of which top is the shallowest. isShort says that it served one
// short hold.
func (p *Policy) Retain(now time.Time, top string, levelCount int, isShort bool) bool {
	if !now.Before(p.windowEnd) {
		p.windowEnd = now.Add(Window)
		p.count = 0
		p.byDirectory = map[string]int{}
	}
	directory := path.Dir(top)
	hash := crc32.ChecksumIEEE([]byte(top))
	isWithinLimits := p.count < p.limits.PerClient && (!isShort || p.byDirectory[directory] < p.limits.PerDirectory)
	isReused := p.deleted != nil && p.deleted[hash%deletedSlots] == hash
	if isWithinLimits || isReused && p.count < p.limits.Reused {
		p.count += levelCount
		p.byDirectory[directory]++
		return true
	}
	if p.deleted == nil {
		p.deleted = make([]uint32, deletedSlots)
	}
	p.deleted[hash%deletedSlots] = hash
	return false
}

// Package quota bounds the total length of the paths of a session's ephemeral znodes.
//
// The server deletes them in one transaction when the session ends, and a transaction of
// twice DefaultLimit can stop the ensemble (ZOOKEEPER-4306).
package quota

// DefaultLimit is the limit in bytes.
const DefaultLimit = 1 << 20

// A Usage is how a znode counts towards a Quota.
type Usage uint8

// The usages. A znode counts from when its create is sent until it is known to be gone, so
// a Quota never counts less than the server has.
const (
	Absent  Usage = iota
	InUse         // it stays until a caller releases it
	Freeing       // it will be deleted without any caller's help
)

// A Quota counts bytes of paths.
type Quota struct {
	limit    int
	byUsage  [Freeing + 1]int
	reserved int // for creates that wait until Freeing znodes are gone
}

// New returns an empty Quota with that limit.
func New(limit int) Quota { return Quota{limit: limit} }

// Limit returns the limit.
func (q *Quota) Limit() int { return q.limit }

// Bytes returns the total of the znodes with that usage, which must not be Absent.
func (q *Quota) Bytes(usage Usage) int { return q.byUsage[usage] }

// Reserved returns the total of the reservations.
func (q *Quota) Reserved() int { return q.reserved }

// Move changes the usage of a znode whose path has that many bytes.
func (q *Quota) Move(bytes int, from, to Usage) {
	q.byUsage[from] -= bytes
	q.byUsage[to] += bytes
}

// HasSpace reports whether a znode of that many bytes may be created now.
func (q *Quota) HasSpace(bytes int) bool { return q.byUsage[InUse]+q.byUsage[Freeing]+bytes <= q.limit }

// OptionalBytes returns the space for znodes that only save time. They may fill half the limit,
// so that a backlog on some paths fails no lock on another.
func (q *Quota) OptionalBytes() int {
	return max(q.limit/2-q.byUsage[InUse]-q.byUsage[Freeing], 0)
}

// WillHaveSpace reports whether such a znode fits beside the reservations, once every
// Freeing znode is gone.
func (q *Quota) WillHaveSpace(bytes int) bool { return q.byUsage[InUse]+q.reserved+bytes <= q.limit }

// Reserve sets bytes aside for a create that waits.
func (q *Quota) Reserve(bytes int) { q.reserved += bytes }

// Unreserve undoes Reserve.
func (q *Quota) Unreserve(bytes int) { q.reserved -= bytes }

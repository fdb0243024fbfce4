package serverqueue

import "github.com/rxlock/rxlock/internal/contender"

// Counts summarizes the entries in some part of a queue, by status. The zero value has none.
type Counts struct{ byMaxStatus [Deleted]contender.Load }

// Add counts e.
func (c *Counts) Add(e Entry) {
	for status := e.Status; status < Deleted; status++ {
		c.byMaxStatus[status].Add(e.Mode)
	}
}

// raiseStatus records that e, which has been added, has the higher status to.
func (c *Counts) raiseStatus(e Entry, to Status) {
	for status := e.Status; status < to; status++ {
		c.byMaxStatus[status].Remove(e.Mode)
	}
}

// UpTo returns the load of the entries with a status up to maxStatus, which must be below Deleted.
func (c *Counts) UpTo(maxStatus Status) *contender.Load { return &c.byMaxStatus[maxStatus] }

// Blocks reports whether the entries with a status up to maxStatus keep a znode of that
// mode waiting.
func (c *Counts) Blocks(mode contender.Mode, maxStatus Status) bool {
	return c.UpTo(maxStatus).Blocks(mode)
}

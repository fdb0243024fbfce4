package shardgroup

import (
	"context"
	"time"

	"github.com/rxlock/rxlock/internal/assign"
	"github.com/rxlock/rxlock/internal/watcher"
)

// publishIntervalPerMember limits the reads that new assignments cause to 1,000 a second, since
// every member reads each.
const publishIntervalPerMember = time.Millisecond

// A Term is a hold of the group's mutex.
type Term struct {
	Node           string // the name of its znode
	SessionTimeout time.Duration
	SetNodeData    func(ctx context.Context, data string) error
}

// A coordinator is the state of one term.
type coordinator struct {
	term   Term
	record assign.Member
	source *source

	assignment   assign.Assignment
	needsPublish bool

	published       string    // the node data that it wrote last
	nextPublishTime time.Time // the earliest
	// repairTime is set while the watch has yet to show published. If it shows other data after
	// that, another program has written it.
	repairTime time.Time
}

// coordinate publishes the successors of previous until ctx ends.
func (m *Member) coordinate(ctx context.Context, term Term, previous assign.Assignment) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := &coordinator{
		term:         term,
		record:       m.Record,
		source:       m.Group.startSource(ctx, watcher.ScopeQueue),
		assignment:   previous,
		needsPublish: true,
	}
	c.source.fallbackList = previous.List
	var timeout <-chan time.Time
	for {
		err := c.source.waitForChange(ctx, timeout)
		if err != nil {
			return err
		}
		timeout = nil
		if time.Now().Before(c.nextPublishTime) {
			timeout = time.After(time.Until(c.nextPublishTime))
			continue
		}
		if c.source.list == nil || !c.source.hasQueue || c.source.queue.IsStale {
			continue
		}
		c.updateAssignment()
		if c.needsPublish {
			err = c.publish(ctx)
			if err != nil {
				return err
			}
		}
		if deadline := c.getNextDeadline(); !deadline.IsZero() {
			timeout = time.After(time.Until(deadline))
		}
	}
}

// updateAssignment applies the latest values of c.source. It omits a member whose node data is
// invalid, which then joins again.
func (c *coordinator) updateAssignment() {
	now := time.Now()
	present := []assign.Member{c.record}
	for _, contender := range c.source.queue.Value {
		if contender.Node == c.term.Node {
			c.checkOwnData(contender.Identity, now)
		} else if member, isValid := assign.DecodeMember(contender.Identity); isValid {
			present = append(present, member)
		}
	}
	if !now.Before(c.repairTime) {
		c.repairTime = time.Time{}
	}
	next := c.assignment.Update(now, c.source.list, present, 2*c.term.SessionTimeout)
	c.needsPublish = c.needsPublish || !next.Equal(c.assignment)
	c.assignment = next
}

func (c *coordinator) checkOwnData(data string, now time.Time) {
	switch {
	case data == c.published:
		c.repairTime = time.Time{}
	case !now.Before(c.repairTime):
		c.needsPublish = true
	}
}

// getNextDeadline returns when updateAssignment must be called again, or the zero time.
func (c *coordinator) getNextDeadline() time.Time {
	deadline := c.assignment.NextDeadline()
	if deadline.IsZero() || !c.repairTime.IsZero() && c.repairTime.Before(deadline) {
		return c.repairTime
	}
	return deadline
}

func (c *coordinator) publish(ctx context.Context) error {
	c.published = c.assignment.Encode(c.record.Identity, time.Now())
	c.needsPublish = false
	c.nextPublishTime = time.Now().Add(publishIntervalPerMember * time.Duration(len(c.assignment.Entries)))
	err := c.term.SetNodeData(ctx, c.published)
	c.repairTime = time.Now().Add(c.term.SessionTimeout / 2)
	return err
}

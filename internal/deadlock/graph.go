package deadlock

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/rxlock/rxlock/internal/contender"
)

// This file combines reports into a wait-for graph, and finds the calls that wait for ever.

// An acquisitionKey identifies a wait or a hold among all clients. A call has that of its first wait.
type acquisitionKey struct {
	clientID string
	id       uint64
}

func (k acquisitionKey) String() string { return k.clientID + strconv.FormatUint(k.id, 10) }

func (k acquisitionKey) compare(other acquisitionKey) int {
	return cmp.Or(cmp.Compare(k.clientID, other.clientID), cmp.Compare(k.id, other.id))
}

// A queueKey identifies the queue of a lock, or of the acquisitions that reenter one hold on it.
type queueKey struct {
	dir      string
	clientID string // empty unless outerID is set
	outerID  uint64
}

// A graph is a wait-for graph.
type graph struct {
	calls  map[acquisitionKey]*call
	queues map[queueKey]*queue
}

type call struct {
	key      acquisitionKey
	identity string
	since    int64
	vote     string // see callRecord.Vote
	waits    []*wait
	holds    []*hold
}

type queue struct {
	dir   string
	waits []*wait
	holds map[acquisitionKey]*hold
}

type wait struct {
	call   *call
	queue  *queue
	caller string
	modes  []contender.Mode // its own, and those that wait ahead of it in its client and on the server
}

type hold struct {
	acquisitionRecord
	queue *queue
	calls []*call // it is not released until all of them have returned
}

// newGraph combines reports, given the listings by the path of their queue.
func newGraph(reports map[reportKey]*report, listings map[string]listing) *graph {
	g := &graph{calls: map[acquisitionKey]*call{}, queues: map[queueKey]*queue{}}
	for key, r := range reports {
		for _, record := range r.Calls {
			c := g.getOrCreateCall(key.clientID, r.Identity, record, listings)
			for _, h := range record.Holds {
				g.addHold(c, key.dir, h)
			}
		}
	}
	return g
}

func (g *graph) getOrCreateCall(clientID, identity string, record callRecord, listings map[string]listing) *call {
	key := acquisitionKey{clientID, record.Waits[0].ID}
	if c := g.calls[key]; c != nil {
		return c
	}
	c := &call{key: key, identity: identity, since: record.Since, vote: record.Vote}
	g.calls[key] = c
	for _, r := range record.Waits {
		w := &wait{call: c, queue: g.getOrCreateQueue(r.Dir, clientID, r.OuterID), caller: r.Caller}
		w.modes = append([]contender.Mode{r.Mode}, r.ModesAhead...)
		if r.OuterID == 0 {
			w.modes = append(w.modes, listings[r.QueuePath].listModesAhead(r.Node)...)
		}
		c.waits = append(c.waits, w)
		w.queue.waits = append(w.queue.waits, w)
	}
	return c
}

func (g *graph) addHold(c *call, dir string, record acquisitionRecord) {
	q := g.getOrCreateQueue(dir, c.key.clientID, record.OuterID)
	key := acquisitionKey{c.key.clientID, record.ID}
	h := cmp.Or(q.holds[key], &hold{acquisitionRecord: record, queue: q})
	q.holds[key] = h
	h.calls = append(h.calls, c)
	c.holds = append(c.holds, h)
}

func (g *graph) getOrCreateQueue(dir, clientID string, outerID uint64) *queue {
	key := queueKey{dir: dir}
	if outerID != 0 {
		key = queueKey{dir, clientID, outerID}
	}
	if g.queues[key] == nil {
		g.queues[key] = &queue{dir: dir, holds: map[acquisitionKey]*hold{}}
	}
	return g.queues[key]
}

// findStuckCalls returns the largest subset of calls that wait for ever, if every other caller
// finishes. Each wait of such a call is blocked by the holds of the subset, or is behind a waiter
// that is, since queues are FIFO.
func findStuckCalls(calls []*call) map[*call]bool {
	isStuck := map[*call]bool{}
	dirtyQueues := map[*queue]bool{}
	for _, c := range calls {
		isStuck[c] = true
		for _, w := range c.waits {
			dirtyQueues[w.queue] = true
		}
	}
	for len(dirtyQueues) > 0 {
		queues := dirtyQueues
		dirtyQueues = map[*queue]bool{}
		for q := range queues {
			load := q.computeLoad(isStuck)
			for _, w := range q.waits {
				if isStuck[w.call] && !slices.ContainsFunc(w.modes, load.Blocks) {
					delete(isStuck, w.call)
					for _, h := range w.call.holds {
						dirtyQueues[h.queue] = true
					}
				}
			}
		}
	}
	return isStuck
}

// computeLoad returns the load of the holds that a stuck call keeps from being released.
func (q *queue) computeLoad(isStuck map[*call]bool) *contender.Load {
	load := new(contender.Load)
	for _, h := range q.holds {
		if slices.ContainsFunc(h.calls, func(c *call) bool { return isStuck[c] }) {
			load.Add(h.Mode)
		}
	}
	return load
}

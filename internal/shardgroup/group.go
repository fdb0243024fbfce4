// Package shardgroup runs the members of a shard group, and follows its assignment.
//
// The members queue for one mutex, each with its [assign.Member] as node data. The holder is the
// coordinator: it watches that queue and the list of shards, and publishes the assignment as its
// own node data. So the others watch one znode, and the assignment goes with the last member.
//
// No exclusion rests on the assignment. A member takes the lock of each shard that it is assigned,
// and so waits for the previous owner.
package shardgroup

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/rxlock/rxlock/internal/assign"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/internal/watcher"
	"github.com/rxlock/rxlock/stream"
)

// A Group locates a shard group. Its paths are the server's.
type Group struct {
	Watcher   *watcher.Client
	QueuePath string
	ListPath  string       // of the stored list, unless FixedList is set
	FixedList *assign.List // may be nil
	Log       func(level slog.Level, message string, attrs ...slog.Attr)
}

// A View is the assignment of a group at one instant.
type View struct {
	assign.Assignment // the zero value while the group has no member
	IsStale           bool
}

// A source is the watches on the list and on the queue of a group, and their latest values.
type source struct {
	group  *Group
	lists  <-chan watcher.Update[watcher.Znode] // nil for a FixedList
	queues <-chan watcher.Update[[]watcher.Contender]

	fallbackList *assign.List // replaces a stored list that is invalid at the first read; may be nil

	list     *assign.List // nil until a valid one has been read
	queue    watcher.Update[[]watcher.Contender]
	hasQueue bool

	// The last assignment that was decoded, and its node data. Decoding that again would extend
	// its deadlines, which are stored as durations.
	assignment     assign.Assignment
	assignmentData string
}

// startSource watches the list, and the members in scope, until ctx ends.
func (g *Group) startSource(ctx context.Context, scope watcher.Scope) *source {
	s := &source{group: g, list: g.FixedList}
	if g.FixedList == nil {
		observer, lists := watcher.NewChannelObserver[watcher.Znode](false)
		s.lists = lists
		g.Watcher.WatchData(ctx, g.ListPath, observer)
	}
	observer, queues := watcher.NewChannelObserver[[]watcher.Contender](true)
	s.queues = queues
	g.Watcher.Watch(ctx, watcher.Lock{Dir: g.QueuePath}, scope, observer)
	return s
}

// waitForChange returns when a value of s has changed or timeout has an item. It fails if ctx, the
// context of s, or a watch has ended.
func (s *source) waitForChange(ctx context.Context, timeout <-chan time.Time) error {
	select {
	case update := <-s.lists:
		if update.Err != nil {
			return fmt.Errorf("cannot watch the list of shards: %w", update.Err)
		}
		s.applyList(update.Value)
	case s.queue = <-s.queues:
		if s.queue.Err != nil {
			return fmt.Errorf("cannot watch the members: %w", s.queue.Err)
		}
		s.hasQueue = true
	case <-timeout:
	}
	return lockerr.CheckContext(ctx) // the channels are closed only after an error, or then
}

// applyList keeps the last list if another program has overwritten it.
func (s *source) applyList(znode watcher.Znode) {
	if !znode.Exists {
		s.list = assign.NewList(nil)
		return
	}
	list, err := assign.DecodeList(znode.Data)
	if err != nil {
		s.group.Log(slog.LevelError, "rxlock: the list of shards is invalid", slog.Any("error", err))
		s.list = cmp.Or(s.list, s.fallbackList)
		return
	}
	s.list = list
}

// Follow calls onView with the assignment, now and after each change, until ctx or a watch ends. It
// returns why. While a coordinator has yet to publish an assignment of the current list, the last
// view stays in force.
func (g *Group) Follow(ctx context.Context, onView func(View)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := g.startSource(ctx, watcher.ScopeLeader)
	var last *View
	for {
		err := s.waitForChange(ctx, nil)
		if err != nil {
			return err
		}
		view, isKnown, err := s.decodeView()
		switch {
		case err != nil:
			return err
		case isKnown:
			last = &view
		case last != nil && s.queue.IsStale:
			last.IsStale = true
		default:
			continue
		}
		onView(*last)
	}
}

func (s *source) decodeView() (view View, isKnown bool, _ error) {
	view.IsStale = s.queue.IsStale
	switch {
	case !s.hasQueue || s.list == nil:
		return view, false, nil
	case len(s.queue.Value) == 0:
		return view, true, nil
	}
	coordinator := s.queue.Value[0]
	if coordinator.Since.IsZero() {
		return view, false, fmt.Errorf("%w: the members cannot read each other's znodes, such as %q", stream.ErrPermission, coordinator.Node)
	}
	if s.assignment.List != s.list || s.assignmentData != coordinator.Identity {
		s.assignment, _ = assign.DecodeAssignment(coordinator.Identity, s.list, time.Now())
		s.assignmentData = coordinator.Identity
	}
	view.Assignment = s.assignment
	return view, view.List != nil, nil
}

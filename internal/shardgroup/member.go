package shardgroup

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxlock/rxlock/internal/assign"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/internal/watcher"
)

// A member that is not present in the assignment joins again after a timeout, which doubles each
// time. Another program may have overwritten or deleted its znode.
const (
	minRejoinTimeout = 2 * time.Second
	maxRejoinTimeout = time.Minute
)

// A Member is one participant of a group.
type Member struct {
	Group  *Group
	Record assign.Member
	// Campaign queues for the group's mutex with that node data, and calls coordinate in each term,
	// until ctx ends or there is an error.
	Campaign func(ctx context.Context, nodeData string, coordinate func(context.Context, Term) error) error
	// RunShard runs in a goroutine for each shard that is assigned. Its context ends with
	// [ErrRebalanced] when the shard no longer is.
	RunShard func(ctx context.Context, shard string)

	latest atomic.Pointer[assign.Assignment] // from which its first term starts
}

// Run keeps m in its group until ctx ends or there is an error, and returns why. It leaves the
// group at once, so that each shard moves as soon as its own RunShard has returned, and then waits
// for all of those.
func (m *Member) Run(ctx context.Context) error {
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	m.latest.Store(new(assign.Assignment))
	assignments := make(chan assign.Assignment, 1)
	rejoinRequests := make(chan struct{}, 1)
	// m joins after its first view. Without the list it could run none of its shards, and without
	// the assignment it would move them all if it became the coordinator.
	join := sync.OnceFunc(func() {
		goroutines.Go(func() { stop(m.keepMembership(ctx, rejoinRequests)) })
	})
	goroutines.Go(func() {
		stop(m.Group.Follow(ctx, func(view View) {
			if view.List != nil && !view.IsStale { // with no coordinator, the shards stay where they are
				m.latest.Store(&view.Assignment)
				watcher.ReplaceBuffered(assignments, view.Assignment)
			}
			join()
		}))
	})

	shards := newWorkers(&goroutines, m.RunShard)
	var rejoin <-chan time.Time // set while m is not present in the assignment
	rejoinTimeout := minRejoinTimeout
	for {
		select {
		case assignment := <-assignments:
			shards.applyAssignment(ctx, assignment.ListShards(m.Record.ID))
			if assignment.IsPresent(m.Record.ID) {
				rejoin = nil
				rejoinTimeout = minRejoinTimeout
			} else if rejoin == nil {
				rejoin = time.After(rejoinTimeout)
			}
		case <-rejoin:
			m.Group.Log(slog.LevelWarn, "rxlock: the coordinator has not assigned this member, which joins again")
			watcher.ReplaceBuffered(rejoinRequests, struct{}{})
			rejoinTimeout = min(2*rejoinTimeout, maxRejoinTimeout)
			rejoin = time.After(rejoinTimeout)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// keepMembership campaigns until ctx ends or there is an error, with a new znode for each of
// rejoinRequests.
func (m *Member) keepMembership(ctx context.Context, rejoinRequests <-chan struct{}) error {
	coordinate := func(ctx context.Context, term Term) error { return m.coordinate(ctx, term, *m.latest.Load()) }
	for ctx.Err() == nil {
		campaignCtx, cancel := context.WithCancel(ctx)
		var err error
		done := make(chan struct{})
		go func() {
			defer close(done)
			err = m.Campaign(campaignCtx, m.Record.Encode(), coordinate)
		}()
		select {
		case <-done:
			cancel()
			return err
		case <-rejoinRequests:
			cancel()
			<-done
		}
	}
	return lockerr.CheckContext(ctx)
}

package rxlock

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/rxlock/rxlock/internal/engine"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/internal/shardgroup"
)

// groupClass is the class of a member's position in its group's queue, whose wait or hold lasts as
// long as the member.
const groupClass = "shard-group"

// A shardWork is the function that a member runs for each of its shards.
type shardWork = func(ctx context.Context, shard string, h *Hold) error

// Run joins the group, and is like [Lead] for each shard that is assigned to this member. The calls
// of work run concurrently. As under [Lock.Do], each has returned before another member's starts,
// unless it outlives its session. A slow shard delays only itself.
//
// Each member's load is within one shard of its share of the capacity, and a change moves no more
// shards than that needs. Shards whose names sort together are spread over the members.
//
// When a shard moves or is removed, its work's context ends with the cause [ErrRebalanced]. The
// hold stays valid until the work returns, also when ctx ends, so make a last checkpoint with
// the hold's own context:
//
//	<-ctx.Done()
//	return h.Commit(h.Context(), rxlock.Put(checkpointPath, offset))
//
// A work that fails, panics or calls [runtime.Goexit] is reported, and restarted after a delay that
// doubles from about 100 ms to 30 s; see [WithErrorHandler]. So is a shard whose lock cannot be
// acquired. An error that only repeats the cancellation of the work's context is not reported,
// unless it is that of a [Hold.Commit], since a checkpoint is then missing. A work that returns nil
// by itself stays finished while this member keeps the shard.
//
// Run returns, after every work has, when ctx ends, the client is closed or the member cannot
// join. A client can have up to 100 members in one group.
func (g *ShardGroup) Run(ctx context.Context, work func(ctx context.Context, shard string, h *Hold) error) error {
	return g.runMember(ctx, engine.GetCallSite().WithFallback(work), work)
}

// runMember is Run for a call at callSite.
func (g *ShardGroup) runMember(ctx context.Context, callSite engine.CallSite, work shardWork) error {
	if err := g.checkUsable(ctx); err != nil {
		return lockerr.MarkNotAcquired(err)
	}
	if work == nil {
		return lockerr.MarkNotAcquired(g.wrapError(lockerr.NewInvalidArgument("the work is nil")))
	}
	member := &shardgroup.Member{
		Group:  g.locateGroup(),
		Record: g.cfg.member,
		Campaign: func(ctx context.Context, nodeData string, coordinate func(context.Context, shardgroup.Term) error) error {
			return g.campaign(ctx, callSite, nodeData, coordinate)
		},
		RunShard: func(ctx context.Context, shard string) { g.runShard(ctx, callSite, shard, work) },
	}
	member.Record.ID = rand.Text()
	err := member.Run(ctx)
	if ctx.Err() != nil {
		return g.wrapError(lockerr.CheckContext(ctx))
	}
	if _, hasPath := errors.AsType[*PathError](err); hasPath {
		return err
	}
	return g.wrapError(err)
}

// campaign is shardgroup.Member.Campaign.
func (g *ShardGroup) campaign(ctx context.Context, callSite engine.CallSite, nodeData string, coordinate func(context.Context, shardgroup.Term) error) error {
	ctx = engine.ContextWithoutHold(ctx) // the member runs whether or not it becomes the coordinator
	return runTerms(ctx, g.newInternalLock(g.getQueueName(), WithNodeData(nodeData), WithClass(groupClass)), callSite, func(ctx context.Context, h *Hold) error {
		err := coordinate(ctx, shardgroup.Term{
			Node:           h.Node(),
			SessionTimeout: g.client.engine.GetSession().Timeout,
			// An assignment can exceed the limit of Hold.SetNodeData.
			SetNodeData: func(ctx context.Context, data string) error { return h.state.SetNodeData(ctx, data, h.Done()) },
		})
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
}

// errWorkFailed ends the Lead of a shard whose failure has been reported.
var errWorkFailed = errors.New("the work failed")

// runShard is shardgroup.Member.RunShard.
func (g *ShardGroup) runShard(ctx context.Context, callSite engine.CallSite, shard string, work shardWork) {
	runTerm := func(ctx context.Context, h *Hold) error {
		err := shardgroup.CallIsolated(func() error { return maskWorkError(work(ctx, shard, h)) })
		_, hasPanicked := errors.AsType[*shardgroup.PanicError](err)
		if err == nil || !hasPanicked && isCancellation(ctx, h, err) {
			return nil
		}
		g.cfg.handleError(shard, err)
		if errors.Is(h.Check(), ErrLost) {
			return nil // Lead queues again at once
		}
		return errWorkFailed
	}
	l := g.newShardLock(shard)
	shardgroup.Repeat(ctx, func() (shouldRestart bool) {
		err := runTerms(ctx, l, callSite, runTerm)
		if err == nil || ctx.Err() != nil || errors.Is(err, ErrClosed) {
			return false
		}
		if !errors.Is(err, errWorkFailed) {
			g.cfg.handleError(shard, err)
		}
		return true
	})
}

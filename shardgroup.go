package rxlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/rxlock/rxlock/internal/assign"
	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/internal/shardgroup"
	"github.com/rxlock/rxlock/internal/watcher"
)

// A ShardGroup describes a list of shards that are distributed among members, such as the
// partitions of a topic among its consumers. Any client may set the list, run a member or watch
// the assignment. Like a [Lock], it owns nothing and is safe to share, and an invalid path or
// option is reported as the error of each use.
type ShardGroup struct {
	client *Client
	path   string
	err    error // why the options are invalid
	cfg    shardGroupConfig
}

type shardGroupConfig struct {
	member      assign.Member // without its ID
	handleError func(shard string, err error)
	lockOptions []LockOption
	fixedList   *assign.List // replaces the stored list, for Spread
}

// ShardGroup describes the group at path. The lock of a shard is the mutex at
// path + "/" + PathEscape(shard). The options apply to the members that [ShardGroup.Run] starts.
func (c *Client) ShardGroup(path string, opts ...ShardGroupOption) *ShardGroup {
	g := &ShardGroup{client: c, path: path}
	g.cfg.member = assign.Member{Identity: c.identity, Capacity: 1}
	g.cfg.handleError = g.logError
	for _, opt := range opts {
		if opt == nil {
			g.err = lockerr.NewInvalidArgument("an option is nil")
		} else if err := opt(&g.cfg); err != nil {
			g.err = err
		}
	}
	return g
}

func (g *ShardGroup) wrapError(err error) error { return wrapPathError(g.path, err) }

// checkUsable returns why g cannot be used with ctx, or nil.
func (g *ShardGroup) checkUsable(ctx context.Context) error {
	if g == nil || g.client == nil {
		return fmt.Errorf("rxlock: %w", lockerr.NewInvalidArgument("the shard group is nil, or no client created it"))
	}
	return cmp.Or(
		g.client.Mutex(g.path, g.cfg.lockOptions...).checkUsable(ctx),
		g.newInternalLock(assign.ListLockName).checkUsable(ctx),
		g.newInternalLock(g.getQueueName()).checkUsable(ctx),
		g.wrapError(g.err),
	)
}

// newInternalLock returns the mutex at a child of the group's path. Its errors and events name the
// group.
func (g *ShardGroup) newInternalLock(name string, opts ...LockOption) *Lock {
	l := g.client.Mutex(g.path+"/"+name, opts...)
	l.cfg.Path = g.path
	return l
}

func (g *ShardGroup) newShardLock(shard string) *Lock {
	return g.client.Mutex(g.path+"/"+PathEscape(shard), g.cfg.lockOptions...)
}

func (g *ShardGroup) getQueueName() string {
	if g.cfg.fixedList != nil {
		return assign.QueueName + "-" + g.cfg.fixedList.Hash
	}
	return assign.QueueName
}

func (g *ShardGroup) locateGroup() *shardgroup.Group {
	dir := g.client.Mutex(g.path).cfg.Dir
	return &shardgroup.Group{
		Watcher:   g.client.watcher,
		QueuePath: dir + "/" + g.getQueueName(),
		ListPath:  dir + "/" + assign.ListName,
		FixedList: g.cfg.fixedList,
		Log:       g.log,
	}
}

func (g *ShardGroup) log(level slog.Level, message string, attrs ...slog.Attr) {
	g.client.engine.Log(level, message, append([]slog.Attr{slog.String("path", g.path)}, attrs...)...)
}

func (g *ShardGroup) logError(shard string, err error) {
	g.log(slog.LevelError, "rxlock: shard failed", slog.String("shard", shard), slog.Any("error", err))
}

// SetShards stores the group's list, in which order and duplicates do not matter. Running members
// follow it: no other shard moves unless the balance demands it. Setting the current list writes
// nothing, so every member may call SetShards at its start. A group with no list, or an empty one,
// is idle. If another program overwrites the list with invalid data, running members keep the last
// one, and new members and watchers log an error and wait for SetShards.
//
// A list has at most 50,000 shards, and about 500 KiB after compression; more is [ErrLimit].
func (g *ShardGroup) SetShards(ctx context.Context, shards []string) error {
	if err := g.checkUsable(ctx); err != nil {
		return err
	}
	list := assign.NewList(shards)
	if err := g.checkList(ctx, list); err != nil {
		return err
	}
	encoded, err := list.Encode()
	if err != nil {
		return g.wrapError(fmt.Errorf("%w: %w", ErrLimit, err))
	}
	isStored, err := g.isListStored(ctx, list)
	if err != nil || isStored {
		return err
	}
	return g.newInternalLock(assign.ListLockName).Do(ctx, func(ctx context.Context, h *Hold) error {
		isStored, err := g.isListStored(ctx, list)
		if err != nil || isStored {
			return err
		}
		return h.Commit(ctx, Put(g.path+"/"+assign.ListName, encoded))
	})
}

// checkList returns an error if list is too long, or a shard can have no lock.
func (g *ShardGroup) checkList(ctx context.Context, list *assign.List) error {
	if len(list.Shards) > assign.MaxShardCount {
		return g.wrapError(fmt.Errorf("%w: a group has at most %d shards, not %d", ErrLimit, assign.MaxShardCount, len(list.Shards)))
	}
	for _, shard := range list.Shards {
		if err := g.newShardLock(shard).checkUsable(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (g *ShardGroup) isListStored(ctx context.Context, list *assign.List) (bool, error) {
	data, err := g.client.Get(ctx, g.path+"/"+assign.ListName)
	if errors.Is(err, ErrNotFound) {
		return len(list.Shards) == 0, nil
	}
	if err != nil {
		return false, err
	}
	stored, decodeErr := assign.DecodeList(string(data))
	return decodeErr == nil && stored.Hash == list.Hash, nil
}

// An Assignment is the owners of a group's shards at one instant.
type Assignment struct {
	// Owners has, by shard, the member to which it is assigned. That member's work starts once the
	// previous owner's has returned. A shard is missing while the group has no member, or while it
	// is kept for one under [WithRebalanceDelay].
	Owners map[string]Member
	Stale  bool  // the client is disconnected, and this is the last assignment that it saw
	Err    error // set on the last value, if the watch cannot continue
}

// A Member is one call of [ShardGroup.Run].
type Member struct {
	Identity string // that of its client; see [WithIdentity]
	Data     string // from [WithMemberData]
}

// WatchAssignment yields the assignment now and after each change, without joining the group. It
// reports a disconnect and an error as [Lock.WatchLeader] does. A slow reader gets the latest
// assignment, not every one, and may keep or modify it.
func (g *ShardGroup) WatchAssignment(ctx context.Context) <-chan Assignment {
	if err := g.checkUsable(ctx); err != nil {
		return newClosedChannel(ctx, Assignment{Err: err})
	}
	output := make(chan Assignment, 1)
	g.client.engine.Spawn(func() {
		defer close(output)
		var last Assignment
		err := g.locateGroup().Follow(ctx, func(view shardgroup.View) {
			owners := convertOwners(view.Assignment)
			if last.Owners == nil || last.Stale != view.IsStale || !maps.Equal(last.Owners, owners) {
				last = Assignment{Owners: owners, Stale: view.IsStale}
				watcher.ReplaceBuffered(output, Assignment{Owners: maps.Clone(owners), Stale: view.IsStale})
			}
		})
		if ctx.Err() == nil {
			watcher.ReplaceBuffered(output, Assignment{Err: g.wrapError(err)})
		}
	})
	return output
}

func convertOwners(a assign.Assignment) map[string]Member {
	owners := make(map[string]Member, len(a.Owners))
	for shard, index := range a.Owners {
		if index != assign.NoOwner && a.Entries[index].State == assign.Active {
			owners[a.List.Shards[shard]] = Member{Identity: a.Entries[index].Identity, Data: a.Entries[index].Data}
		}
	}
	return owners
}

// A ShardGroupOption configures a [ShardGroup] when that is created.
type ShardGroupOption func(*shardGroupConfig) error

// WithCapacity sets the member's share of the shards, relative to the capacities of the others,
// from 1 to 1,000,000. The default is 1.
func WithCapacity(weight int) ShardGroupOption {
	return func(c *shardGroupConfig) error {
		c.member.Capacity = weight
		if weight < 1 || weight > assign.MaxCapacity {
			return lockerr.NewInvalidArgument("the capacity is %d; it must be from 1 to %d", weight, assign.MaxCapacity)
		}
		return nil
	}
}

const maxMemberDataBytes = 1 << 10

// WithMemberData sets [Member.Data], such as the member's address, in up to 1 KiB of UTF-8.
func WithMemberData(data string) ShardGroupOption {
	return func(c *shardGroupConfig) error {
		c.member.Data = data
		if data == "" {
			return nil
		}
		return checkNodeData("the member data", data, maxMemberDataBytes)
	}
}

const maxRebalanceDelay = 24 * time.Hour

// WithRebalanceDelay keeps the member's shards for it, with no owner, for up to delay after it has
// left or its session has expired. A member with the same identity then gets them back, so give
// each process a distinct and stable one with [WithIdentity]. The default is 0, and the maximum 24 h.
//
// A member that joins while one with its identity and a delay is still present, as after a crash,
// gets no shards until that one has left, or for two session timeouts.
func WithRebalanceDelay(delay time.Duration) ShardGroupOption {
	return func(c *shardGroupConfig) error {
		c.member.Delay = delay
		if delay < 0 || delay > maxRebalanceDelay {
			return lockerr.NewInvalidArgument("the rebalance delay is %v; it must be from 0 to %v", delay, maxRebalanceDelay)
		}
		return nil
	}
}

// WithErrorHandler has handler called with each failure of a shard, instead of the client's
// logger. Calls for different shards run concurrently, and each delays only its own shard.
func WithErrorHandler(handler func(shard string, err error)) ShardGroupOption {
	return func(c *shardGroupConfig) error {
		if handler == nil {
			return lockerr.NewInvalidArgument("the error handler is nil")
		}
		c.handleError = handler
		return nil
	}
}

// WithShardLockOptions adds options for the lock of each shard, such as [WithClass].
func WithShardLockOptions(opts ...LockOption) ShardGroupOption {
	opts = slices.Clone(opts)
	return func(c *shardGroupConfig) error {
		c.lockOptions = append(c.lockOptions, opts...)
		return nil
	}
}

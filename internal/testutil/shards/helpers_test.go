package shards_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.RunMain(m) }

const (
	groupPath = "/x"
	queuePath = groupPath + "/%group"
	listPath  = groupPath + "/%shards"
)

type workFunc = func(context.Context, string, *rxlock.Hold) error

var errWork = errors.New("the disk is full")

func waitForCancel(ctx context.Context, _ string, _ *rxlock.Hold) error {
	<-ctx.Done()
	return nil
}

func failOnCancel(ctx context.Context, _ string, _ *rxlock.Hold) error {
	<-ctx.Done()
	return errWork
}

func makeShardNames(from, to int) (names []string) {
	for i := from; i < to; i++ {
		names = append(names, fmt.Sprint("shard/", i))
	}
	return names
}

func getLockPath(shard string) string { return groupPath + "/" + rxlock.PathEscape(shard) }

// requireGroupPath asserts that err names the path of the group, and no internal one.
func requireGroupPath(env *testenv.Env, err error) {
	env.Helper()
	pathErr, hasPath := errors.AsType[*rxlock.PathError](err)
	require.True(env, hasPath, "%v", err)
	require.Equal(env, groupPath, pathErr.Path)
	require.NotContains(env, err.Error(), "%")
}

// A fixture tracks the members at groupPath. It fails the test if two of them work on one shard.
type fixture struct {
	*testenv.Env
	group *rxlock.ShardGroup // on a client that is no member

	// How long a work takes to return after its context ends.
	stopDelay        time.Duration
	stopDelayByShard map[string]time.Duration // is added to stopDelay

	mu         sync.Mutex
	owners     map[string]string // by shard
	startCount int
}

func newFixture(env *testenv.Env) *fixture {
	return &fixture{Env: env, group: env.MustConnect("admin").ShardGroup(groupPath), owners: map[string]string{}}
}

// newGroupFixture returns a fixture whose group has shardCount shards.
func newGroupFixture(env *testenv.Env, shardCount int) *fixture {
	f := newFixture(env)
	f.setShards(makeShardNames(0, shardCount))
	return f
}

func (f *fixture) setShards(shards []string) {
	f.Helper()
	require.NoError(f, f.group.SetShards(f.Ctx, shards))
}

// newTrackedWork returns a work that is in f.owners until its context has ended.
func (f *fixture) newTrackedWork(name string) workFunc {
	return func(ctx context.Context, shard string, h *rxlock.Hold) error {
		assert.Equal(f, getLockPath(shard), h.Path())
		f.mu.Lock()
		assert.Empty(f, f.owners[shard], "%s starts on %s", name, shard)
		f.owners[shard] = name
		f.startCount++
		f.mu.Unlock()
		<-ctx.Done()
		time.Sleep(f.stopDelay + f.stopDelayByShard[shard])
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.owners, shard)
		return ctx.Err()
	}
}

// startCall runs call in a goroutine. stop cancels it, and asserts that nothing else has ended it.
func (f *fixture) startCall(call func(context.Context) error) (stop func()) {
	ctx, cancel := f.NewCancelContext()
	result := testenv.RunAsync(func() error {
		err := call(ctx)
		assert.Error(f, ctx.Err(), "the member has ended with %v", err)
		return err
	})
	stop = sync.OnceFunc(func() {
		cancel()
		assert.ErrorIs(f, <-result, context.Canceled)
	})
	f.Cleanup(stop)
	return stop
}

func (f *fixture) startSpread(name string, c *rxlock.Client, shards []string) (stop func()) {
	return f.startCall(func(ctx context.Context) error {
		return rxlock.Spread(ctx, c, groupPath, shards, f.newTrackedWork(name))
	})
}

func (f *fixture) startWork(c *rxlock.Client, work workFunc, opts ...rxlock.ShardGroupOption) (stop func()) {
	return f.startCall(func(ctx context.Context) error { return c.ShardGroup(groupPath, opts...).Run(ctx, work) })
}

// startMember starts a tracked member on a new client.
func (f *fixture) startMember(identity string, opts ...rxlock.ShardGroupOption) (stop func()) {
	return f.startWork(f.MustConnect(identity), f.newTrackedWork(identity), opts...)
}

// startThreeMembers starts a, b and c in that order, so a is the coordinator. It returns the stop
// function of each once 12 shards are balanced.
func (f *fixture) startThreeMembers(opts ...rxlock.ShardGroupOption) map[string]func() {
	f.setShards(makeShardNames(0, 12))
	stopFuncs := map[string]func(){}
	for i, identity := range []string{"a", "b", "c"} {
		stopFuncs[identity] = f.startMember(identity, opts...)
		f.waitUntilBalanced(12, i+1)
	}
	return stopFuncs
}

func (f *fixture) getOwners() map[string]string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.owners)
}

// collectShardCounts returns the shard count of each member that has a shard, and the number of
// works that have started since the previous call.
func (f *fixture) collectShardCounts() (shardCounts map[string]int, moveCount int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	shardCounts = map[string]int{}
	for _, name := range f.owners {
		shardCounts[name]++
	}
	moveCount = f.startCount
	f.startCount = 0
	return shardCounts, moveCount
}

func isBalanced(shardCounts map[string]int, shardCount, memberCount int) bool {
	total := 0
	for _, count := range shardCounts {
		total += count
		if count < shardCount/memberCount || count > (shardCount+memberCount-1)/memberCount {
			return false
		}
	}
	return total == shardCount && len(shardCounts) == min(shardCount, memberCount)
}

// requireBalanced sleeps for a second, and asserts that the shards are then balanced.
func (f *fixture) requireBalanced(shardCount, memberCount int) (shardCounts map[string]int, moveCount int) {
	f.Helper()
	f.Sleep(time.Second)
	shardCounts, moveCount = f.collectShardCounts()
	require.True(f, isBalanced(shardCounts, shardCount, memberCount), "%d shards on %d members: %v", shardCount, memberCount, shardCounts)
	return shardCounts, moveCount
}

// waitUntilBalanced returns the number of works that have started since the previous count.
func (f *fixture) waitUntilBalanced(shardCount, memberCount int) (totalMoveCount int) {
	f.Helper()
	f.WaitUntil(fmt.Sprintf("a balance of %d shards on %d members", shardCount, memberCount), func() bool {
		shardCounts, moveCount := f.collectShardCounts()
		totalMoveCount += moveCount
		return isBalanced(shardCounts, shardCount, memberCount)
	})
	return totalMoveCount
}

func mapIdentities(a rxlock.Assignment) map[string]string {
	identities := map[string]string{}
	for shard, member := range a.Owners {
		identities[shard] = member.Identity
	}
	return identities
}

// requireAssignmentMatches asserts that a new watcher sees the members that run the works.
func (f *fixture) requireAssignmentMatches() {
	f.Helper()
	ctx, cancel := f.NewCancelContext()
	defer cancel()
	require.Equal(f, f.getOwners(), mapIdentities(testenv.MustReceive(f.Env, f.group.WatchAssignment(ctx))))
}

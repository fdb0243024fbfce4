package shards_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// newZooKeeperEnv returns an Env on a real server that no other test uses.
func newZooKeeperEnv(t *testing.T) (*testenv.Env, *zkserver.Server) {
	server := zkserver.Start(t)
	return &testenv.Env{T: t, Ctx: t.Context(), Addr: server.Addr(), Dial: new(net.Dialer).DialContext}, server
}

func TestWatchesAreLinearInTheMembers(t *testing.T) {
	t.Parallel()
	env, server := newZooKeeperEnv(t)
	shardCount := testenv.ChooseSize(40, 10_000)
	f := newGroupFixture(env, shardCount)
	var stopFuncs []func()
	for _, memberCount := range []int{10, testenv.ChooseSize(20, 200)} {
		start := time.Now()
		for len(stopFuncs) < memberCount-1 {
			stopFuncs = append(stopFuncs, f.startMember(fmt.Sprint(len(stopFuncs))))
		}
		f.waitUntilBalanced(shardCount, memberCount-1)
		lastStart := time.Now()
		stopFuncs = append(stopFuncs, f.startMember(fmt.Sprint(len(stopFuncs))))
		f.waitUntilBalanced(shardCount, memberCount)
		t.Logf("%d members settle in %v, and the last in %v", memberCount, time.Since(start), time.Since(lastStart))
		env.Sleep(testenv.SettleTime)
		metrics, err := server.FetchMetrics()
		require.NoError(t, err)
		t.Logf("%d members with %d shards keep %d watches", memberCount, shardCount, metrics.WatchCount)
		require.LessOrEqual(t, metrics.WatchCount, int64(3*shardCount+6*memberCount))
	}
}

func TestSpreadSharesNoShardWithTheSecondRelease(t *testing.T) {
	t.Parallel()
	release := peers.BuildReleaseAt(t, peers.Format2Release)
	env, _ := newZooKeeperEnv(t)
	f := newFixture(env)
	shards := makeShardNames(0, 12)
	markerDirectory := t.TempDir()
	startCurrent := func(name string) (stop func()) {
		c := env.MustConnect(name)
		return f.startCall(func(ctx context.Context) error {
			return rxlock.Spread(ctx, c, groupPath, shards, func(ctx context.Context, shard string, h *rxlock.Hold) error {
				marker := filepath.Join(markerDirectory, rxlock.PathEscape(shard))
				assert.NoError(t, os.Mkdir(marker, 0o700), "the shard has another owner")
				_ = f.newTrackedWork(name)(ctx, shard, h)
				return os.Remove(marker)
			})
		})
	}
	startReleased := func() (stop func()) {
		peer := release.Start(t, env.Addr)
		require.NoError(t, peer.StartSpread(groupPath, markerDirectory, shards))
		return func() { require.NoError(t, peer.StopSpread(groupPath)) }
	}
	// Each version that has a member queues once for each shard.
	waitUntilAllOwned := func(versionCount int) {
		for _, shard := range shards {
			env.WaitForChildCount(getLockPath(shard), versionCount)
		}
		env.WaitUntil("an owner of each shard", func() bool {
			markers, err := os.ReadDir(markerDirectory)
			require.NoError(t, err)
			return len(markers) == len(shards)
		})
	}

	// A rolling upgrade, and then a rollback.
	stopFuncs := []func(){startReleased(), startReleased()}
	waitUntilAllOwned(1)
	for i, stop := range stopFuncs {
		stopFuncs[i] = startCurrent(fmt.Sprint(i))
		waitUntilAllOwned(2)
		stop()
		waitUntilAllOwned(2 - i)
	}
	f.waitUntilBalanced(len(shards), 2)
	for i, stop := range stopFuncs {
		stopFuncs[i] = startReleased()
		waitUntilAllOwned(2)
		stop()
		waitUntilAllOwned(2 - i)
	}
	for _, stop := range stopFuncs {
		stop()
	}
}

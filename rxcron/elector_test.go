package rxcron_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/rxcron"
	"github.com/rxlock/rxlock/zktest"
)

func newElector(t *testing.T, client *rxlock.Client) *rxcron.Elector {
	t.Helper()
	elector, err := rxcron.NewElector(client, "/leader")
	require.NoError(t, err)
	t.Cleanup(func() { elector.Close() })
	return elector
}

func TestOnlyTheLeaderRunsJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		var runs runLog
		electors := map[string]*rxcron.Elector{}
		for _, host := range hosts {
			electors[host] = newElector(t, connectClient(t, server, host))
			runs.startScheduler(t, host, gocron.WithDistributedElector(electors[host]))
			time.Sleep(100 * time.Millisecond)
		}
		require.Equal(t, []string{"a", "a", "a"}, runs.collectAfter(3*period))
		hold, err := electors["a"].Hold()
		require.NoError(t, err)

		heal := server.Partition("a")
		require.Equal(t, []string{"b"}, runs.collectAfter(period))
		require.ErrorIs(t, hold.Check(), rxlock.ErrLost)
		heal()
		require.NoError(t, electors["b"].Close())
		require.Equal(t, []string{"c"}, runs.collectAfter(period))
		require.NoError(t, electors["c"].Close())
		require.Equal(t, []string{"a"}, runs.collectAfter(period), "elector a campaigns again after its loss")
	})
}

func TestFirstTickWaitsForTheElection(t *testing.T) {
	server := zktest.Start(t)
	require.NoError(t, newElector(t, connectClient(t, server, "a")).IsLeader(t.Context()))
	require.ErrorIs(t, newElector(t, connectClient(t, server, "b")).IsLeader(t.Context()), rxcron.ErrNotLeader)
}

func TestElectorReportsCampaignError(t *testing.T) {
	server := zktest.Start(t)
	require.NoError(t, newElector(t, connectClient(t, server, "a", rxlock.WithDigestAuth("a", "secret"))).IsLeader(t.Context()))
	unauthorizedElector := newElector(t, connectClient(t, server, "b"))
	require.ErrorIs(t, unauthorizedElector.IsLeader(t.Context()), rxlock.ErrPermission)
	require.ErrorIs(t, unauthorizedElector.Close(), rxlock.ErrPermission)
}

func TestElectorCampaignsAgainAfterError(t *testing.T) {
	for _, errorDuration := range []time.Duration{2 * time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			server := zktest.Start(t)
			foreignHold, err := connectClient(t, server, "curator").Mutex("/leader", rxlock.WithDialect(rxlock.CuratorLatch)).Lock(t.Context())
			require.NoError(t, err)
			var runs runLog
			elector := newElector(t, connectClient(t, server, "a"))
			runs.startScheduler(t, "a", gocron.WithDistributedElector(elector))
			require.Empty(t, runs.collectAfter(errorDuration))
			err = elector.IsLeader(t.Context())
			require.ErrorIs(t, err, rxcron.ErrNotLeader)
			require.ErrorIs(t, err, rxlock.ErrIncompatible)

			foreignHold.Unlock()
			require.Equal(t, []string{"a"}, runs.collectAfter(period))
			require.NoError(t, elector.Close())
		})
	}
}

func TestClientCloseStopsRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		require.NoError(t, newElector(t, connectClient(t, server, "a", rxlock.WithDigestAuth("a", "secret"))).IsLeader(t.Context()))
		client := connectClient(t, server, "b")
		elector := newElector(t, client)
		time.Sleep(period)
		require.NoError(t, client.Close())
		synctest.Wait()
		_, err := elector.Hold()
		require.ErrorIs(t, err, rxlock.ErrClosed)
		require.ErrorIs(t, err, rxlock.ErrPermission)
	})
}

// An electionFixture has a leader with a scheduler, and a follower.
type electionFixture struct {
	server           *zktest.Server
	leaderClient     *rxlock.Client
	leader, follower *rxcron.Elector
	scheduler        gocron.Scheduler
}

func newElectionFixture(t *testing.T, opts ...gocron.SchedulerOption) *electionFixture {
	t.Helper()
	f := &electionFixture{server: zktest.Start(t)}
	f.leaderClient = connectClient(t, f.server, "a")
	f.leader = newElector(t, f.leaderClient)
	require.NoError(t, f.leader.IsLeader(t.Context()))
	f.follower = newElector(t, connectClient(t, f.server, "b"))
	f.scheduler, _ = new(runLog).startScheduler(t, "a", append(opts, gocron.WithDistributedElector(f.leader))...)
	return f
}

// startBlockedJob starts a job on scheduler that runs until finishJob is called.
func startBlockedJob(t *testing.T, scheduler gocron.Scheduler) (finishJob func()) {
	t.Helper()
	ctx, finishJob := context.WithCancel(t.Context())
	started := make(chan struct{})
	addOneTimeJob(t, scheduler, "blocked", time.Second, func() {
		close(started)
		<-ctx.Done()
	})
	<-started
	return finishJob
}

func TestElectorCloseKeepsLeadershipUntilJobReturns(t *testing.T) {
	runForEachDispatchMode(t, func(t *testing.T, option gocron.SchedulerOption) {
		f := newElectionFixture(t, option)
		finishJob := startBlockedJob(t, f.scheduler)
		hold, err := f.leader.Hold()
		require.NoError(t, err)
		require.ErrorIs(t, f.scheduler.Shutdown(), gocron.ErrStopJobsTimedOut)
		require.NoError(t, f.leader.Close())
		require.ErrorIs(t, context.Cause(hold.Context()), rxlock.ErrReleased)
		require.ErrorIs(t, f.leader.IsLeader(t.Context()), rxcron.ErrNotLeader)
		time.Sleep(2 * period)
		require.ErrorIs(t, f.follower.IsLeader(t.Context()), rxcron.ErrNotLeader)

		finishJob()
		time.Sleep(2 * time.Second)
		require.NoError(t, f.follower.IsLeader(t.Context()))
	})
}

func TestClientCloseKeepsLeadershipUntilJobReturns(t *testing.T) {
	runForEachDispatchMode(t, func(t *testing.T, option gocron.SchedulerOption) {
		f := newElectionFixture(t, option)
		finishJob := startBlockedJob(t, f.scheduler)
		require.ErrorIs(t, f.scheduler.Shutdown(), gocron.ErrStopJobsTimedOut)
		go f.leaderClient.Close()
		time.Sleep(10 * time.Second)
		require.ErrorIs(t, f.follower.IsLeader(t.Context()), rxcron.ErrNotLeader)

		finishJob()
		time.Sleep(2 * time.Second)
		require.NoError(t, f.follower.IsLeader(t.Context()))
	})
}

func TestElectorStopsWithClientWhileJobRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newElectionFixture(t)
		defer startBlockedJob(t, f.scheduler)()
		require.NoError(t, f.leaderClient.Close())
		synctest.Wait()
		_, err := f.leader.Hold()
		require.ErrorIs(t, err, rxlock.ErrClosed)
	})
}

func TestElectorCloseIgnoresIdleRunnersAndOtherSchedulers(t *testing.T) {
	runForEachDispatchMode(t, func(t *testing.T, option gocron.SchedulerOption) {
		f := newElectionFixture(t, option)
		time.Sleep(period + time.Second)
		otherScheduler, _ := new(runLog).startScheduler(t, "other")
		defer startBlockedJob(t, otherScheduler)()
		require.NoError(t, f.leader.Close())
		synctest.Wait()
		require.NoError(t, f.follower.IsLeader(t.Context()))
	})
}

func TestJobClosesItsElector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newElectionFixture(t)
		closeResult := make(chan error)
		addOneTimeJob(t, f.scheduler, "resign", time.Second, func() { closeResult <- f.leader.Close() })
		time.Sleep(period)
		followerErr := f.follower.IsLeader(t.Context())
		require.NoError(t, <-closeResult)
		require.ErrorIs(t, followerErr, rxcron.ErrNotLeader)
		time.Sleep(2 * time.Second)
		require.NoError(t, f.follower.IsLeader(t.Context()))
	})
}

func TestRunningJobDoesNotPreventCampaignAfterLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newElectionFixture(t)
		require.NoError(t, f.follower.Close())
		defer startBlockedJob(t, f.scheduler)()
		f.server.Expire("a")
		time.Sleep(period / 2)
		require.NoError(t, f.leader.IsLeader(t.Context()))
	})
}

func TestElectorHoldSupportsWritesAndRevocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newElectionFixture(t)
		hold, err := f.leader.Hold()
		require.NoError(t, err)
		require.NoError(t, hold.Commit(t.Context(), rxlock.Put("/checkpoint", []byte("1"))))
		require.NoError(t, hold.SetNodeData(t.Context(), "a:8080"))
		require.NoError(t, connectClient(t, f.server, "c").Mutex("/leader").RequestRevoke(t.Context()))
		<-hold.RevokeRequested()
		hold.Unlock()
		synctest.Wait()
		require.NoError(t, f.follower.IsLeader(t.Context()))
	})
}

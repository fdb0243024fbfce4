package integration

import (
	"fmt"
	"math"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
)

// firstRejectedSequence is the lowest sequence number that rxlock does not use.
const firstRejectedSequence = 1<<31 - 1<<24

// createFormat2Parent creates path as this version of rxlock would.
func createFormat2Parent(env *testEnv, path string) {
	_, err := env.admin.CreateContainer(path, []byte(parentMarker), zk.FlagContainer, noWriteACL)
	require.NoError(env, err)
}

// createFormat1Parent creates path as the first release would.
func createFormat1Parent(env *testEnv, path string) {
	_, err := env.admin.CreateContainer(path, []byte(parentMarker), zk.FlagContainer, openACL)
	require.NoError(env, err)
	_, err = env.admin.Set(path, []byte(parentMarker), 0)
	require.NoError(env, err)
}

func TestSequenceCounterOverflow(t *testing.T) {
	env, server := newTestEnvWithServer(t, withoutDigestCheck, withoutContainerSweep)
	type parent struct {
		create func(env *testEnv, path string)
		check  func(*testEnv)
	}
	parents := map[string]parent{}
	counters := map[string]int32{}
	for owner, p := range map[string]parent{
		"marked":     {createFormat2Parent, requireParentRecreated},
		"old-marked": {createFormat1Parent, requireParentRecreated},
		"foreign":    {func(env *testEnv, path string) { env.createZnode(path, "not ours") }, requireErrLimit},
	} {
		states := map[string]int32{
			"at-the-limit": firstRejectedSequence - 1,
			"saturated":    math.MaxInt32 - 1,
			// ZooKeeper 3.5 reaches this state, since its counter wraps instead of saturating.
			"wrapped":      math.MinInt32 + 5,
			"long-wrapped": -5_000_000,
		}
		if owner != "foreign" {
			states["crossing"] = firstRejectedSequence - 10
		}
		for state, counter := range states {
			path := fmt.Sprint("/", owner, "-", state)
			p.create(env, path)
			parents[path] = p
			counters[path] = counter
		}
	}
	setSequenceCounters(t, server, counters)

	for path, p := range parents {
		t.Run(path[1:], func(t *testing.T) {
			t.Parallel()
			env := newTestEnvAt(t, server.Addr())
			env.path = path
			probe, err := env.admin.Create(path+"/", nil, zk.FlagSequence, openACL)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprintf("%s/%010d", path, counters[path]), probe, "the counter was not set")
			env.deleteZnode(probe)
			p.check(env)
		})
	}
}

func requireParentRecreated(env *testEnv) {
	locks := []*rxlock.Lock{env.newMutex("A"), env.newMutex("B"), env.newMutex("C"), env.newMutex("D")}
	checker := &invariantChecker{t: env}
	runConcurrently(env, len(locks), func(i int) error {
		return repeatUntilError(10, func(int) error { return checker.runLockCycle(env.ctx, locks[i], observationPeriod/100) })
	})
	env.mustLock(locks[0])
	require.Regexp(env, `lock-00000\d{5}$`, env.listQueue()[0], "the counter should have restarted")
}

func requireErrLimit(env *testEnv) {
	a := env.newClient("A")
	b := env.newClient("B")
	for _, c := range []*rxlock.Client{a, b, a} {
		_, err := c.Mutex(env.path).Lock(env.ctx)
		require.ErrorIs(env, err, rxlock.ErrLimit)
		require.ErrorContains(env, err, env.path)
	}
	env.waitForQueue()
	env.requireUnmodified(env.path, "not ours")
	env.mustLockAndRelease(a.Mutex(env.path + "-neighbour"))
}

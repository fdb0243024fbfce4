package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// A fakeSession calls onCycle before each critical section, and excludes no worker.
type fakeSession struct {
	onCycle func(path string, isReader bool) error
}

func (fakeSession) Close() error { return nil }

func (s fakeSession) newCycleFactory(context.Context, int) (cycleFactory, error) {
	return func(path string, isReader bool, criticalSection func()) (cycleFunc, error) {
		return func() error {
			if err := s.onCycle(path, isReader); err != nil {
				return err
			}
			criticalSection()
			return nil
		}, nil
	}, nil
}

func (s fakeSession) dial(context.Context, string, job) (session, error) { return s, nil }

// runUntilFailure runs j, and returns the error that ends it.
func (s fakeSession) runUntilFailure(t *testing.T, j job) error {
	running, err := dialer(s.dial).start(t.Context(), j)
	if err == nil {
		<-running.(*workerGroup).ctx.Done()
		_, err = running.stop()
	}
	return err
}

func TestWriteScheduleIsSeeded(t *testing.T) {
	for _, percent := range []int{0, 10, 25, 100} {
		schedule := newWriteSchedule(percent, 1)
		assert.Equal(t, len(schedule)*percent, 100*strings.Count(string(schedule), "w"))
		assert.Equal(t, schedule, newWriteSchedule(percent, 1))
	}
	assert.NotEqual(t, newWriteSchedule(10, 1)[:1000], newWriteSchedule(10, 2)[:1000])
}

func TestWorkerFollowsTheWriteSchedule(t *testing.T) {
	const cycleCount = 200
	j := mustParseJob(t, "op=read,writepercent=25", "unused", "/r")
	var letters writeSchedule
	s := fakeSession{func(_ string, isReader bool) error {
		if len(letters) == cycleCount {
			return io.EOF
		}
		letters += map[bool]writeSchedule{true: "r", false: "w"}[isReader]
		return nil
	}}
	require.ErrorIs(t, s.runUntilFailure(t, j), io.EOF)
	assert.Equal(t, j.writeSchedule[:cycleCount], letters)
}

func TestAlternatingPatternUsesEachPathOnce(t *testing.T) {
	j := mustParseJob(t, "walk=alternate,locks=3", "unused", "/r")
	var paths []string
	s := fakeSession{func(path string, _ bool) error {
		paths = append(paths, path)
		return nil
	}}
	require.ErrorIs(t, s.runUntilFailure(t, j), errPathsExhausted)
	assert.Equal(t, []string{"/r/0", "/r/3", "/r/1", "/r/4", "/r/2", "/r/5"}, paths)
	assert.Equal(t, []string{"/r/0", "/r/1", "/r/2"}, j.listExistingPaths("/r"))
}

func TestSlowLibraryIsMeasuredOverWholeCycles(t *testing.T) {
	const implSlow = implEtcd // whose backend needs no server
	defer func(original dialer) { goLibraries[implSlow] = original }(goLibraries[implSlow])
	for cycleDuration, expectedRoundCount := range map[time.Duration]int{730 * time.Millisecond: 3, 2300 * time.Millisecond: 3, 9 * time.Second: 1} {
		synctest.Test(t, func(t *testing.T) {
			goLibraries[implSlow] = fakeSession{func(string, bool) error {
				time.Sleep(cycleDuration)
				return nil
			}}.dial
			b := &bench{
				config:     config{impls: []implName{implSlow}, roundCount: 3, runDuration: time.Second},
				serverPool: &serverPool{keyValueAddrs: map[string]string{keyValueServers[implSlow].program: "unused"}},
			}
			r, err := b.compareImpls(t.Context(), loopback, workload{referenceSetups: loopbackOnly})
			require.NoError(t, err)
			require.Len(t, r.samples[implSlow], expectedRoundCount)
			for _, measured := range r.samples[implSlow] {
				assert.InEpsilon(t, 1/cycleDuration.Seconds(), measured.rate, 1e-9)
				assert.Equal(t, cycleDuration, measured.p99)
			}
			assert.Equal(t, expectedRoundCount == 1, strings.HasSuffix(r.formatRate(implSlow), "in 1 of 3 rounds"))
		})
	}
}

// TestLibrariesApplyTheSettings compares the znodes of each library's run with its settings.
func TestLibrariesApplyTheSettings(t *testing.T) {
	pool, err := newServerPool()
	require.NoError(t, err)
	defer pool.close()
	c, err := pool.connectCluster(zkserver.Start(t))
	require.NoError(t, err)
	listChildren := func(path string) []string {
		children, _, _ := c.admins[0].Children(path) // A missing path has none.
		return children
	}

	for _, impl := range []implName{implRxlock, implCurator} {
		library, err := pool.getImplementation(impl)
		zkserver.SkipOrFailOnError(t, err)
		for i, test := range []struct {
			specText  string
			isApplied func(j job) bool
		}{
			{"op=all,parts=7,hold=50ms", func(j job) bool {
				paths := j.listExistingPaths(j.root)
				return len(paths) == 7 && !slices.ContainsFunc(paths, func(path string) bool { return len(listChildren(path)) == 0 })
			}},
			{"op=semaphore,permits=5,clients=5,dialect=true,hold=300ms", func(j job) bool {
				// Without a holder of the internal mutex, every lease is a granted permit.
				return len(listChildren(j.root+"/0/leases")) == 5 && len(listChildren(j.root+"/0/locks")) == 0
			}},
			{"op=read,writepercent=50,clients=2,dialect=true,hold=20ms", func(j job) bool {
				names := strings.Join(listChildren(j.root+"/0"), " ")
				return strings.Contains(names, "__READ__") && strings.Contains(names, "__WRIT__")
			}},
			{"op=commitnew", func(j job) bool { return slices.Contains(listChildren(j.root), "0-state3") }},
			{"walk=alternate,locks=500,hold=50ms", func(j job) bool {
				return slices.ContainsFunc(listChildren(j.root), func(name string) bool { return len(name) == 3 && name > "500" })
			}},
		} {
			t.Run(string(impl)+"/"+test.specText, func(t *testing.T) {
				j := mustParseJob(t, test.specText, c.getAddrs()[0], fmt.Sprintf("/%s%d", impl, i))
				_, err := c.preparePaths(j)
				require.NoError(t, err)
				running, err := library.start(t.Context(), j)
				require.NoError(t, err)
				assert.Eventually(t, func() bool { return test.isApplied(j) }, time.Minute, time.Millisecond)
				assert.NoError(t, running.startMeasuring())
				assert.NoError(t, running.stopMeasuring())
				counters, err := running.stop()
				require.NoError(t, err)
				assert.Positive(t, counters.elapsed)
			})
		}
	}
}

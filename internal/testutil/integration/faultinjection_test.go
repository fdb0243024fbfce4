package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/proxy"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// holdDuration is long enough for an uncontended holder to set a watch on its znode.
const holdDuration = 150 * time.Millisecond

// A faultTrial is one run of a scenario, in which a fault may be injected into the connection of target.
type faultTrial struct {
	*testEnv
	checker    *invariantChecker
	proxy      *proxy.Proxy
	target     *rxlock.Client
	waitCtx    context.Context // the context of target's acquisitions
	cancel     context.CancelFunc
	allowedErr error // the only error that target may get
}

// A scenario does its setup, and returns the acquisitions and releases into which faults are injected.
type scenario func(*faultTrial) (runWorkload func())

var scenarios = map[string]scenario{
	"new path": func(trial *faultTrial) func() {
		trial.path += "/a/b"
		return func() { trial.runTargetCycles(1) }
	},
	"known path": func(trial *faultTrial) func() {
		trial.mustLockAndRelease(trial.target.Mutex(trial.path))
		return func() { trial.runTargetCycles(1) }
	},
	"local batch": func(trial *faultTrial) func() {
		trial.createZnode(trial.path, "")
		return func() { trial.runTargetCycles(3) }
	},
	"middle of a queue": func(trial *faultTrial) func() {
		competitor := trial.newClient("competitor")
		first := trial.mustLock(competitor.Mutex(trial.path))
		trial.checker.recordHold(first)
		second := trial.enqueueWaiter(trial.ctx, trial.newMutex("second"))
		successor := competitor.Mutex(trial.path)
		return func() {
			var others sync.WaitGroup
			defer others.Wait()
			others.Go(func() { trial.runTargetCycles(1) })
			time.Sleep(holdDuration)
			others.Go(func() { assert.NoError(trial, trial.checker.runLockCycle(trial.ctx, successor, holdDuration)) })
			trial.mustRelease(first)
			h := trial.requireGranted(second)
			trial.checker.recordHold(h)
			time.Sleep(holdDuration)
			trial.mustRelease(h)
		}
	},
}

func (trial *faultTrial) runTargetCycles(n int) {
	runConcurrently(trial, n, func(int) error {
		if err := trial.checker.runLockCycle(trial.waitCtx, trial.target.Mutex(trial.path), holdDuration); !errors.Is(err, trial.allowedErr) {
			return err
		}
		return nil
	})
}

// A fault begins by stalling one frame, and then calls inject.
type fault struct {
	sessionTimeout time.Duration
	allowedErr     error
	inject         func(*faultTrial)
}

var faults = map[string]fault{
	"reset": {longSessionTimeout, nil, func(trial *faultTrial) { trial.proxy.ResetConnections() }},
	"outage": {longSessionTimeout, nil, func(trial *faultTrial) {
		trial.proxy.RefuseAndReset()
		trial.waitForRetries(trial.proxy)
		trial.proxy.ClearFaults()
	}},
	// The frame stays stalled, and the client must detect that by a timeout.
	"stall": {longSessionTimeout / 3, nil, func(trial *faultTrial) { trial.waitForReconnect(trial.target) }},
	"expiry": {shortSessionTimeout, rxlock.ErrLost, func(trial *faultTrial) {
		trial.proxy.RefuseAndReset()
		time.Sleep(shortSessionTimeout + time.Second)
		trial.proxy.ClearFaults()
	}},
	"cancel": {longSessionTimeout, context.Canceled, func(trial *faultTrial) {
		trial.cancel()
		trial.waitUntilIdle(trial.target)
		trial.proxy.ClearFaults()
	}},
	"cancel and reset": {longSessionTimeout, context.Canceled, func(trial *faultTrial) {
		trial.cancel()
		trial.proxy.ResetConnections()
	}},
	"reset and a lost handshake":   newDoubleResetFault(1),
	"reset and an immediate reset": newDoubleResetFault(2),
	"reset and a later reset":      newDoubleResetFault(4),
}

// newDoubleResetFault returns a fault that resets the connection, and again at the nth reply of the
// recovery.
func newDoubleResetFault(n int) fault {
	return fault{longSessionTimeout, nil, func(trial *faultTrial) {
		trial.proxy.InterceptNth(n, proxy.MatchFrames(proxy.Replies), proxy.ConstantHook(proxy.Reset))
		trial.proxy.ResetConnections()
	}}
}

func newFaultTrial(env *testEnv, f fault) *faultTrial {
	trial := &faultTrial{testEnv: env, checker: &invariantChecker{t: env}, allowedErr: f.allowedErr}
	trial.target, trial.proxy = env.newProxiedClient("target", rxlock.WithSessionTimeout(f.sessionTimeout))
	trial.waitCtx, trial.cancel = context.WithCancel(env.ctx)
	env.Cleanup(trial.cancel)
	return trial
}

// trialSemaphore limits the concurrent trials. Hundreds at once would delay replies until leases expire.
var trialSemaphore = make(chan struct{}, 24)

// frameStride is the distance between the frames at which one fault is injected.
var frameStride = testenv.ChooseSize(3, 1)

// Each request and reply of each scenario gets a third of the faults, or all at full size. There are
// never two holders, tokens increase, no znode remains, and the target client keeps working.
func TestFaultAtEveryFrame(t *testing.T) {
	t.Parallel()
	for name, setUp := range scenarios {
		t.Run(name, func(t *testing.T) {
			frameCounts := countFrames(newTestEnv(t), setUp)
			for index, name := range slices.Sorted(maps.Keys(faults)) {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					injectAtFrames(t, setUp, faults[name], frameCounts, index%frameStride)
				})
			}
		})
	}
}

// injectAtFrames runs one trial for every frameStride-th frame, after the first offset frames. The
// trials mostly wait for timeouts, so they run concurrently, outside the limit of -parallel.
func injectAtFrames(t *testing.T, setUp scenario, f fault, frameCounts map[proxy.Direction]int, offset int) {
	var trials sync.WaitGroup
	defer trials.Wait()
	for direction, frameCount := range frameCounts {
		require.Positive(t, frameCount)
		for n := 1 + offset; n <= frameCount; n += frameStride {
			trials.Go(func() {
				trialSemaphore <- struct{}{}
				defer func() { <-trialSemaphore }()
				t.Run(fmt.Sprint(direction, " ", n), func(t *testing.T) {
					newFaultTrial(newTestEnvAt(t, sharedServer.Get(t).Addr()), f).runScenario(setUp, f, direction, n)
				})
			})
		}
	}
}

// countFrames runs setUp without a fault, and returns the number of frames in each direction.
func countFrames(env *testEnv, setUp scenario) map[proxy.Direction]int {
	trial := newFaultTrial(env, fault{sessionTimeout: longSessionTimeout})
	defer trial.target.Close()
	runWorkload := setUp(trial)
	frameCount := map[proxy.Direction]int{proxy.Requests: 0, proxy.Replies: 0}
	trial.proxy.Intercept(func(f proxy.Frame) proxy.Action {
		frameCount[f.Direction]++
		return proxy.Forward
	})
	runWorkload()
	trial.proxy.Intercept(nil)
	return frameCount
}

func (trial *faultTrial) runScenario(setUp scenario, f fault, direction proxy.Direction, n int) {
	runWorkload := setUp(trial)
	triggered := trial.proxy.InterceptNth(n, proxy.MatchFrames(direction), func(frame proxy.Frame) proxy.Action {
		trial.Logf("injecting the fault at the %v with opcode %d", direction, frame.Op)
		return proxy.Stall
	})
	var workload sync.WaitGroup
	defer workload.Wait()
	workload.Go(runWorkload)
	// If this run has fewer frames than countFrames measured, a heartbeat triggers the hook.
	mustReceive(trial, triggered, "the frame")
	f.inject(trial)
	workload.Wait()

	trial.waitForQueue()
	trial.waitUntilIdle(trial.target)
	require.NoError(trial, trial.checker.runLockCycle(trial.ctx, trial.target.Mutex(trial.path), 0))
	trial.waitForQueue()
	if f.sessionTimeout != shortSessionTimeout {
		require.Zero(trial, trial.target.Stats().Expiries, "the cleanup must not need an expiry")
	}
}

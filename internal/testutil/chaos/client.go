//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/rpc"
	"os"
	"sync"
	"time"

	"github.com/rxlock/rxlock"
)

const (
	sessionTimeout = 2 * time.Second
	attemptTimeout = 4 * sessionTimeout
	checkInterval  = 10 * time.Millisecond
	// Some pauses between bursts end while the znode is cached, and some after cacheIdleTimeout.
	maxBurstPause    = 4 * time.Second
	cacheIdleTimeout = maxBurstPause * 3 / 4
	maxBurstDuration = 500 * time.Millisecond
)

// runAsClientIfRequested runs a client and exits, if clientEnv is set.
func runAsClientIfRequested() {
	text, isClient := os.LookupEnv(clientEnv)
	if !isClient {
		return
	}
	var spec clientSpec
	exitOnError(json.Unmarshal([]byte(text), &spec))
	exitOnError(verifyClockRate(spec.ClockRate))
	load, err := findWorkload(spec.Workload)
	exitOnError(err)
	rpcClient := rpc.NewClient(duplexPipe{os.Stdin, os.Stdout})
	client := connectClient(spec)
	trackers := make(map[string]*idleNodeTracker)
	for _, path := range listLockPaths(load.specs) {
		trackers[path] = new(idleNodeTracker)
	}
	var workers sync.WaitGroup
	for i, p := range load.specs {
		if p.library != libraryRxlock {
			continue
		}
		w := &worker{workerSpec: p, index: i, client: client, rpcClient: rpcClient, tracker: trackers[p.path]}
		w.rng = rand.New(rand.NewPCG(spec.Seed, uint64(spec.ID*len(load.specs)+i)))
		w.lock = newLock(client, p, spec.IsCaching)
		workers.Go(w.run)
	}
	leaveGroup := startMember(client, spec.Capacity, rpcClient)
	workers.Wait()
	leaveGroup()
	exitOnError(rpcClient.Call("ClientService.WaitForShutdown", true, new(bool)))
	exitOnError(client.Close())
	os.Exit(0)
}

func newLock(client *rxlock.Client, spec workerSpec, isCaching bool) *rxlock.Lock {
	var options []rxlock.LockOption
	if spec.dialect != 0 {
		options = append(options, rxlock.WithDialect(spec.dialect))
	}
	if spec.weight > 1 {
		options = append(options, rxlock.WithWeight(spec.weight))
	}
	if spec.mode != modePermit && (isCaching || spec.pattern == patternTightLoop) {
		options = append(options, rxlock.WithCaching(cacheIdleTimeout))
	}
	switch spec.mode {
	case modeShared:
		return client.ReadLock(spec.path, options...)
	case modePermit:
		return client.Semaphore(spec.path, spec.permitCount, options...)
	default:
		return client.Mutex(spec.path, options...)
	}
}

// exitOnError exits a client process if err is not nil, which fails the run.
func exitOnError(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos client:", err)
		os.Exit(1)
	}
}

func connectClient(spec clientSpec) *rxlock.Client {
	for {
		client, err := rxlock.Connect(context.Background(), spec.Servers, append(listAuthOptions(spec.UsesSASL), rxlock.WithLogger(nil),
			rxlock.WithSessionTimeout(sessionTimeout), rxlock.WithIdentity(fmt.Sprint("client ", spec.ID)))...)
		if !errors.Is(err, rxlock.ErrUnreachable) {
			exitOnError(err)
			return client
		}
	}
}

// A worker acquires one lock repeatedly, and reports each event.
type worker struct {
	workerSpec
	index      int
	client     *rxlock.Client
	lock       *rxlock.Lock
	tracker    *idleNodeTracker
	rpcClient  *rpc.Client
	rng        *rand.Rand
	shouldStop bool // the checker has requested a stop

	requestTime timestamp // when the attempt began
	burstEnd    time.Time // when the next long pause is due
	idleNode    string    // the znode that the client may have had cached when the attempt began
	node        string    // the znode of the attempt's hold; empty before the grant
}

func (w *worker) run() {
	for !w.shouldStop {
		w.sleepBeforeAttempt()
		w.requestTime = readClock()
		if w.pattern == patternTightLoop {
			w.reportLockEvents(w.runTightLoop()...)
			continue
		}
		w.idleNode = w.tracker.beginAttempt()
		w.node = ""
		err := w.attemptLock()
		w.tracker.endAttempt(w.node)
		w.reportLockEvents(w.newEndEvent(err))
	}
}

// newEndEvent returns the event for an attempt that has ended with err.
func (w *worker) newEndEvent(err error) LockEvent {
	event := LockEvent{WorkerIndex: w.index, Time: readClock()}
	switch {
	case err == nil:
		event.Outcome = outcomeReleased
	case errors.Is(err, rxlock.ErrLost):
		event.Outcome = outcomeLost
	case errors.Is(err, rxlock.ErrBusy):
		event.Outcome = outcomeBusy
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, rxlock.ErrUnclaimed):
		event.Outcome = outcomeCanceled
	default:
		exitOnError(err)
	}
	return event
}

// checkHold calls hold.Check, and returns the event to report if that passes.
func (w *worker) checkHold(hold *rxlock.Hold, outcome lockOutcome) (LockEvent, error) {
	event := LockEvent{WorkerIndex: w.index, Outcome: outcome, Token: hold.Token(), Node: hold.Node(), RequestTime: w.requestTime, Time: readClock()}
	event.IsCached = event.Node == w.idleNode
	return event, hold.Check()
}

// sleepBeforeAttempt sleeps for a random duration that depends on w.pattern.
func (w *worker) sleepBeforeAttempt() {
	switch {
	case w.pattern == patternTightLoop:
		time.Sleep(randomDuration(w.rng, maxBurstPause))
	case w.pattern != patternBursty:
		time.Sleep(randomDuration(w.rng, 30*time.Millisecond))
	case time.Now().After(w.burstEnd):
		time.Sleep(randomDuration(w.rng, maxBurstPause))
		w.burstEnd = time.Now().Add(randomDuration(w.rng, maxBurstDuration))
	}
}

func (w *worker) reportLockEvents(events ...LockEvent) {
	exitOnError(w.rpcClient.Call("ClientService.RecordLockEvents", events, &w.shouldStop))
}

// attemptLock requests the lock by a randomly chosen method, and runs the critical section if it is
// granted.
func (w *worker) attemptLock() error {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	var hold *rxlock.Hold
	var err error
	choiceCount := 8
	if w.pattern == patternBursty {
		choiceCount = 32 // The methods that wait or time out would otherwise make bursts overlap.
	}
	switch w.rng.IntN(choiceCount) {
	case 0:
		hold, err = w.lock.TryLock(ctx)
	case 1: // a cancel races the grant
		defer time.AfterFunc(randomDuration(w.rng, 20*time.Millisecond), cancel).Stop()
		hold, err = w.lock.Lock(ctx)
	case 2: // the channel may never be read
		select {
		case acquired := <-w.lock.Acquire(ctx):
			hold = acquired.Hold
			err = acquired.Err
		case <-time.After(randomDuration(w.rng, 20*time.Millisecond)):
			err = context.Canceled
		}
	case 3:
		return w.lock.Do(ctx, w.runCriticalSection)
	default:
		hold, err = w.lock.Lock(ctx)
	}
	if err != nil {
		return err
	}
	err = w.runCriticalSection(ctx, hold)
	if w.rng.IntN(2) == 0 {
		hold.Unlock()
		return err
	}
	return errors.Join(err, hold.Release(ctx))
}

// runCriticalSection holds the lock. A writer increments the lock's fenced counter, even after a
// loss, like a process that was paused just after its last Check. One time in three it also
// increments the counter znode. It returns the error of a failed Check, or nil.
func (w *worker) runCriticalSection(ctx context.Context, hold *rxlock.Hold) error {
	w.node = hold.Node()
	check := func(o lockOutcome) error {
		event, err := w.checkHold(hold, o)
		if err == nil {
			w.reportLockEvents(event)
		}
		return err
	}
	if err := check(outcomeGranted); err != nil {
		return err
	}
	read := w.callStore("ClientService.ReadStore", hold, 0)
	var counter CounterData
	shouldCommit := w.mode == modeExclusive && w.rng.IntN(3) == 0
	if shouldCommit {
		counter, shouldCommit = w.readCounter(ctx)
	}
	holdWhile := func(shouldHold func() bool) {
		for shouldHold() && !w.shouldStop && check(outcomeValid) == nil {
			time.Sleep(checkInterval)
		}
	}
	duration := w.pattern.chooseHoldDuration(w.rng)
	if w.pattern == patternSlow || w.pattern == patternLong {
		end := time.Now().Add(duration)
		holdWhile(func() bool { return time.Now().Before(end) })
	} else {
		time.Sleep(duration)
	}
	if w.pattern == patternSlow {
		// Wait for a lease renewal, so that a partitioned holder keeps running until it is notified.
		lease := hold.ValidUntil()
		holdWhile(func() bool { return hold.ValidUntil().Equal(lease) })
	}
	if !read.IsRejected {
		w.callStore("ClientService.WriteStore", hold, read.Value+1)
	}
	if shouldCommit {
		w.incrementCounter(ctx, hold, counter)
	}
	return check(outcomeValid)
}

// callStore calls method on the store, if w is a writer. The store may reject only a hold that has ended.
func (w *worker) callStore(method string, hold *rxlock.Hold, value int64) (response StoreResponse) {
	if w.mode != modeExclusive {
		return response
	}
	exitOnError(w.rpcClient.Call(method, StoreRequest{Path: w.path, Token: hold.Token(), Value: value}, &response))
	if response.IsRejected && hold.Check() == nil {
		exitOnError(fmt.Errorf("%s: the store has seen a token above %d, whose hold is still valid", w.path, hold.Token()))
	}
	return response
}

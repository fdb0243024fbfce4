package engine

import (
	"slices"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// maxInputsPerChunk bounds how long applyInputs holds the client's mutex.
const maxInputsPerChunk = 1024

// runLoop connects, and applies the stream's events until the machine has closed and the
// session has ended.
func (e *Engine) runLoop() {
	e.cfg.Stream.Start()
	go func() {
		<-e.machineClosed
		e.cfg.Stream.Close()
	}()
	items := e.cfg.Stream.Ordered().Observe()
	for item := range items {
		e.applyBufferedEvents(item, items)
	}
}

// applyBufferedEvents applies first, and the items that are already buffered in rest.
func (e *Engine) applyBufferedEvents(first rxgo.Item, rest <-chan rxgo.Item) {
	s := e.state.LockWithPriority()
	defer e.state.UnlockWithPriority()
	bufferedCount := len(rest)
	s.applyEvent(first.V.(stream.Event))
	for range bufferedCount {
		item := <-rest
		s.applyEvent(item.V.(stream.Event))
	}
}

// applyInput steps the machine, and returns when its commands have been executed.
func (e *Engine) applyInput(in lockflow.Input) {
	s := e.state.Lock()
	defer e.state.Unlock()
	s.step(in)
}

// applyInputs is applyInput for each of inputs, whose writes can then share transactions. It
// returns the Rejection of each step.
func (e *Engine) applyInputs(inputs []lockflow.Input) (rejections []error) {
	for chunk := range slices.Chunk(inputs, maxInputsPerChunk) {
		s := e.state.Lock()
		rejections = append(rejections, s.stepAll(chunk)...)
		e.state.Unlock()
	}
	return rejections
}

func (e *Engine) onTimer() {
	s := e.state.LockWithPriority()
	defer e.state.UnlockWithPriority()
	s.timerDeadline = time.Time{}
	s.advanceTime()
}

// getLease returns when all holds end unless the lease is extended. It takes no mutex while the
// lease is valid. When it returns, every hold whose lease has expired has been notified.
func (e *Engine) getLease() time.Time {
	if lease := *e.lease.Load(); lockflow.IsLeaseValid(time.Now(), lease) {
		return lease
	}
	e.applyInput(lockflow.Tick{})
	return *e.lease.Load()
}

// SetStepObserver has observer called with the duration of each step, for tests and benchmarks.
// It must not block or call the engine.
func (e *Engine) SetStepObserver(observer func(time.Duration)) {
	s := e.state.Lock()
	defer e.state.Unlock()
	s.stepObserver = observer
}

func (s *lockedState) applyEvent(event stream.Event) {
	if connected, ok := event.(stream.Connected); ok {
		s.connection = connected.Connection
	}
	s.step(lockflow.Observed{Event: event})
}

// advanceTime applies the timeouts that have elapsed, so that a read of s is current.
func (s *lockedState) advanceTime() { s.step(lockflow.Tick{}) }

// step applies in, executes the machine's commands, and returns them.
func (s *lockedState) step(in lockflow.Input) lockflow.Commands {
	now := time.Now()
	commands := s.stepMachine(now, in)
	s.finishSteps(now, commands.Requests)
	return commands
}

// stepAll is step for each of inputs, but sends their requests together. It returns the
// Rejection of each step.
func (s *lockedState) stepAll(inputs []lockflow.Input) (rejections []error) {
	start := time.Now()
	var requests []stream.Request
	for _, in := range inputs {
		commands := s.stepMachine(time.Now(), in)
		requests = append(requests, commands.Requests...)
		rejections = append(rejections, commands.Rejection)
	}
	s.finishSteps(start, requests)
	return rejections
}

// stepMachine applies in and dispatches its notifications. finishSteps must follow.
func (s *lockedState) stepMachine(now time.Time, in lockflow.Input) lockflow.Commands {
	commands := s.machine.Step(now, in)
	for i := range commands.Notifications {
		s.dispatchNotification(&commands.Notifications[i])
	}
	return commands
}

// finishSteps sends the requests of the steps since start, and updates the lease and the timer.
func (s *lockedState) finishSteps(start time.Time, requests []stream.Request) {
	if len(requests) > 0 {
		s.connection.Send(requests...)
	}
	s.publishLease()
	s.scheduleNextStep(start)
	if s.stepObserver != nil {
		s.stepObserver(time.Since(start))
	}
}

func (s *lockedState) dispatchNotification(n *lockflow.Notification) {
	switch n.Kind {
	case lockflow.SessionChanged:
		s.updateSession(n.Session)
	case lockflow.Written:
		n.Listener.(writeListener) <- n.Err
	default:
		if a := n.Listener.(*acquisition); a.isSpeculative() {
			a.member.deferred = append(a.member.deferred, *n)
		} else {
			s.updateAcquisition(a, n)
		}
	}
}

// publishLease copies the machine's lease to Engine.lease, and its need for one to the stream.
func (s *lockedState) publishLease() {
	e := s.engine
	if s.machine.Lease() != *e.lease.Load() {
		e.lease.Store(new(s.machine.Lease()))
	}
	if isNeeded := s.machine.NeedsLease(); isNeeded != s.isLeaseNeeded {
		s.isLeaseNeeded = isNeeded
		e.cfg.Stream.SetLeaseNeeded(isNeeded)
	}
}

// scheduleNextStep sets s.timer to the machine's deadline if that is earlier. If the machine has
// closed, it stops the loop instead.
func (s *lockedState) scheduleNextStep(now time.Time) {
	switch deadline := s.machine.Deadline(); {
	case s.isClosed:
	case s.machine.IsClosed():
		s.isClosed = true
		close(s.engine.machineClosed)
		s.stopTimer()
	case !deadline.IsZero() && (s.timerDeadline.IsZero() || deadline.Before(s.timerDeadline)):
		s.stopTimer()
		s.timer = time.AfterFunc(deadline.Sub(now), s.engine.onTimer)
		s.timerDeadline = deadline
	}
}

func (s *lockedState) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

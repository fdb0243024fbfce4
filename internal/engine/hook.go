package engine

import (
	"context"
	"sync"
	"time"
)

const (
	// hookTimeout is how long the result of an acquisition waits for its hook.
	hookTimeout = 50 * time.Millisecond
	// hookShutdownTimeout is how long a call of a hook can delay [Engine.Shutdown].
	hookShutdownTimeout = time.Second
)

// A WaitHook is called when a wait begins. It returns the function to call with the result
// of the wait. Both run in the background, so they may block and call the engine.
type WaitHook func(context.Context) (onWaitEnded func(Result))

// A hookCall is the call of a WaitHook for one acquisition.
type hookCall struct {
	running     sync.WaitGroup
	onWaitEnded func(Result) // valid once running is done
}

func startHook(ctx context.Context, hook WaitHook) *hookCall {
	c := new(hookCall)
	c.running.Go(func() { c.onWaitEnded = hook(ctx) })
	return c
}

// finish passes result to c.onWaitEnded in the background. It calls deliver once: when that has
// returned, or after hookTimeout if that is earlier.
func (c *hookCall) finish(e *Engine, result Result, deliver func()) {
	resumeShutdown, _ := e.delayShutdown()
	go func() {
		defer callByTimeout(hookShutdownTimeout, resumeShutdown)()
		defer callByTimeout(hookTimeout, deliver)()
		c.running.Wait()
		c.onWaitEnded(result)
	}()
}

// AddEndHook has hook called with the cause when h ends. It runs on a new goroutine, or on the
// caller's if the engine has stopped, so it may block and call the engine.
func (h *Hold) AddEndHook(hook func(cause error)) {
	resumeShutdown, isDelayed := h.getEngine().delayShutdown()
	if !isDelayed {
		hook(h.Cause()) // every hold ends before its engine stops
		return
	}
	h.ended.AddListener(func(cause error) {
		go func() {
			defer callByTimeout(hookShutdownTimeout, resumeShutdown)()
			hook(cause)
		}()
	})
}

// delayShutdown keeps [Engine.Shutdown] from returning until resume is called, unless the engine
// has stopped.
func (e *Engine) delayShutdown() (resume func(), isDelayed bool) {
	e.spawnMu.Lock()
	defer e.spawnMu.Unlock()
	if isClosed(e.stopped) {
		return func() {}, false
	}
	e.goroutines.Add(1)
	return e.goroutines.Done, true
}

// callByTimeout calls f once: in callNow, or after timeout if that is earlier.
func callByTimeout(timeout time.Duration, f func()) (callNow func()) {
	timer := time.AfterFunc(timeout, f)
	return func() {
		isWithinTimeout := timer.Stop()
		if isWithinTimeout {
			f()
		}
	}
}

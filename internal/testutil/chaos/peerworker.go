//go:build unix

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/rxlock/rxlock/internal/testutil/peers"
)

const (
	peerCheckInterval = 50 * time.Millisecond
	// maxShortWait bounds the timeouts that are meant to race a grant.
	maxShortWait = 200 * time.Millisecond
)

// A lockPeer is the methods of [peers.Peer] that a peerWorker uses.
type lockPeer interface {
	Connect(peers.SessionConfig) error
	Lock(kind peers.Kind, path string, timeout time.Duration) error
	Unlock(path string) error
	IsHoldValid(path string) (bool, error)
	GetNodePath(path string) (string, error)
	Token(path string) (int64, error)
}

// A znodeObserver is the method of [zk.Conn] that checks whether a znode exists.
type znodeObserver interface {
	Multi(operations ...any) ([]zk.MultiResponse, error)
}

// A peerWorker makes a peer acquire one lock repeatedly, and reports each event. It runs in the
// checker's process, and the peer has a session of its own.
//
// With no observer, a hold is valid while the peer's library says so. That is the contract of a
// release of rxlock, and what a comparison measures.
//
// Curator and kazoo may say so after their session has expired. On a path that they share with
// rxlock, their hold is instead valid from its grant for as long as the observer finds its znode,
// even if the peer is paused, partitioned or has called unlock. So the checker demands that rxlock
// is not granted while that znode exists, and that no peer whose znode exists is granted while a
// hold of rxlock is valid.
type peerWorker struct {
	workerSpec
	id         workerID
	peer       lockPeer
	session    peers.SessionConfig
	observer   znodeObserver // may be nil
	checker    *invariantChecker
	rng        *rand.Rand
	shouldStop bool // the checker has requested a stop
}

// run returns an error if the peer's process exits.
func (w *peerWorker) run(ctx context.Context) error {
	err := w.connect()
	for err == nil && !w.shouldStop && sleepFor(ctx, w.choosePause()) {
		var outcome lockOutcome
		outcome, err = w.attemptLock(ctx)
		w.reportEvent(LockEvent{Outcome: outcome, Time: readClock()})
	}
	return err
}

// connect replaces the peer's session, and retries until it has one.
func (w *peerWorker) connect() error {
	for {
		if err := w.peer.Connect(w.session); err == nil || errors.Is(err, peers.ErrExited) {
			return err
		}
		time.Sleep(peerCheckInterval)
	}
}

func (w *peerWorker) choosePause() time.Duration {
	if w.pattern == patternBursty {
		return randomDuration(w.rng, maxBurstPause)
	}
	return randomDuration(w.rng, 30*time.Millisecond)
}

func (w *peerWorker) chooseTimeout() time.Duration {
	// kazoo's ReadLock also waits for the writers behind it, which is a deadlock until its timeout.
	if w.rng.IntN(4) == 0 || (w.library == libraryKazoo && w.mode == modeShared) {
		return time.Millisecond + randomDuration(w.rng, maxShortWait)
	}
	return attemptTimeout
}

func (w *peerWorker) reportEvent(event LockEvent) {
	event.WorkerIndex = w.id.index
	w.shouldStop = w.checker.recordLockEvent(w.id.client, event)
}

func (w *peerWorker) attemptLock(ctx context.Context) (lockOutcome, error) {
	requestTime := readClock()
	timeout := w.chooseTimeout()
	switch err := w.peer.Lock(w.recipe, w.path, timeout); {
	case err == nil:
		return w.runCriticalSection(ctx, requestTime)
	case errors.Is(err, peers.ErrBusy) && timeout < attemptTimeout:
		return outcomeBusy, nil
	default:
		// The peer may have left a znode, which would block the path for as long as its session lives.
		return outcomeCanceled, w.connect()
	}
}

// runCriticalSection holds the lock that the peer was granted, and releases it.
func (w *peerWorker) runCriticalSection(ctx context.Context, requestTime timestamp) (lockOutcome, error) {
	hold := &peerHold{peerWorker: w, event: LockEvent{Outcome: outcomeGranted, RequestTime: requestTime}}
	switch {
	case w.observer != nil:
		hold.event.Node, hold.err = w.peer.GetNodePath(w.path)
	case w.library.hasContract():
		hold.event.Token, hold.err = w.peer.Token(w.path)
	}
	outcome := outcomeReleased
	end := time.Now().Add(w.pattern.chooseHoldDuration(w.rng))
	for hold.reportIfValid(ctx) && !w.shouldStop && time.Now().Before(end) {
		sleepFor(ctx, min(peerCheckInterval, time.Until(end)))
	}
	if !hold.reportIfValid(ctx) {
		outcome = outcomeLost
	}
	if hold.err != nil {
		return outcome, hold.err
	}
	releaseResult := make(chan error, 1)
	go func() { releaseResult <- w.releaseLock() }()
	for w.observer != nil && hold.reportIfValid(ctx) {
		sleepFor(ctx, peerCheckInterval)
	}
	return outcome, errors.Join(hold.err, <-releaseResult)
}

// releaseLock closes the peer's session if its unlock fails.
func (w *peerWorker) releaseLock() error {
	if err := w.peer.Unlock(w.path); err != nil {
		return w.connect()
	}
	return nil
}

// A peerHold is one grant to a peerWorker.
type peerHold struct {
	*peerWorker
	event    LockEvent // the next to report
	hasEnded bool
	err      error // of a check, which fails the run
}

// reportIfValid reports an event and returns true if the hold is valid.
func (h *peerHold) reportIfValid(ctx context.Context) (isValid bool) {
	if h.hasEnded || h.err != nil {
		return false
	}
	h.event.Time = readClock()
	isValid, h.err = h.checkValidity(ctx)
	if !isValid {
		h.hasEnded = true
		return false
	}
	h.reportEvent(h.event)
	h.event.Outcome = outcomeValid
	return true
}

func (h *peerHold) checkValidity(ctx context.Context) (isValid bool, err error) {
	if h.observer == nil {
		return h.peer.IsHoldValid(h.path)
	}
	for {
		// Unlike a read, a transaction is decided by the leader, so its result is never stale.
		_, err := h.observer.Multi(&zk.CheckVersionRequest{Path: h.event.Node, Version: -1})
		if err == nil || errors.Is(err, zk.ErrNoNode) {
			return err == nil, nil
		}
		hasElapsed := sleepFor(ctx, peerCheckInterval)
		if !hasElapsed {
			return false, err
		}
	}
}

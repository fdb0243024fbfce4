package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/stream"
)

// A Session is an immutable snapshot of the client's session, as of the last event that the
// machine has applied.
type Session struct {
	IsConnected    bool
	Timeout        time.Duration // as the server last granted it; 0 before the first connection
	ReconnectCount int64
	ExpiryCount    int64

	connectErr error // why there is no connection, if that is known
	isDenied   bool  // connectErr is permanent, so callers must not wait for a connection
	outdated   chan struct{}
}

func newSession() *Session { return &Session{outdated: make(chan struct{})} }

// Outdated returns a channel that is closed when there is a later snapshot.
func (s *Session) Outdated() <-chan struct{} { return s.outdated }

// applyEvent returns the snapshot that follows s after event.
func (s *Session) applyEvent(event stream.SessionEvent) *Session {
	next := newSession()
	next.Timeout = s.Timeout
	next.ReconnectCount = s.ReconnectCount
	next.ExpiryCount = s.ExpiryCount
	switch event := event.(type) {
	case stream.Connected:
		next.IsConnected = true
		next.Timeout = event.Timeout
		if s.Timeout != 0 {
			next.ReconnectCount++
		}
	case stream.Disconnected:
		if errors.Is(event.Err, stream.ErrClosed) {
			next.connectErr = event.Err
			next.isDenied = true
		}
	case stream.Expired:
		next.ExpiryCount++
	case stream.Unreachable:
		next.connectErr = event.Err
		next.isDenied = event.Denied
	}
	return next
}

// GetSession returns the current snapshot. It takes no mutex.
func (e *Engine) GetSession() *Session { return e.session.Load() }

// WaitUntilConnected returns nil once the client is connected or interrupt, which may be nil, is
// closed. It fails when ctx ends, and at once if the engine has stopped or every server denies it.
func (e *Engine) WaitUntilConnected(ctx context.Context, interrupt <-chan struct{}) error {
	if ctx == nil {
		return lockerr.ErrNilContext
	}
	for {
		session := e.GetSession()
		switch {
		case session.IsConnected:
			return nil
		case session.isDenied:
			return session.connectErr
		case ctx.Err() != nil && session.connectErr == nil:
			return fmt.Errorf("%w: %s: no response (%w)", stream.ErrUnreachable, e.cfg.Ensemble, lockerr.CheckContext(ctx))
		case ctx.Err() != nil:
			return fmt.Errorf("%w (%w)", session.connectErr, lockerr.CheckContext(ctx))
		}
		select {
		case <-session.outdated:
		case <-ctx.Done():
		case <-interrupt:
			return nil
		}
	}
}

// endSession records the final disconnect, for which the stream has no event.
func (e *Engine) endSession() {
	s := e.state.Lock()
	defer e.state.Unlock()
	s.advanceTime()
	s.updateSession(stream.Disconnected{Err: stream.ErrClosed})
}

// updateSession applies the event of a SessionChanged notification. That precedes the notifications
// of the holds that it affects, so subscribers see the events in that order.
func (s *lockedState) updateSession(event stream.SessionEvent) {
	previous := s.engine.GetSession()
	s.engine.session.Store(previous.applyEvent(event))
	close(previous.outdated)
	s.publishSessionEvent(event)
}

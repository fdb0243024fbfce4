package engine

import (
	"context"
	"log/slog"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/stream"
)

// unreachableLogInterval is the minimum time between two warnings that no server is reachable.
const unreachableLogInterval = 10 * time.Second

// startSessionLog logs the stream's session events in the background. It must be called before the
// stream starts. The channel that it returns is closed after the last event.
func (e *Engine) startSessionLog() <-chan struct{} {
	items := e.cfg.Stream.Sessions().Observe(rxgo.WithContext(context.Background()))
	<-items // the initial state, which shows that the observer has subscribed
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		e.logSessionEvents(items)
	}()
	return ended
}

func (e *Engine) logSessionEvents(items <-chan rxgo.Item) {
	var hasConnected bool
	outages := outageLog{engine: e, message: "rxlock: no server is reachable"}
	for item := range items {
		switch event := item.V.(type) {
		case stream.Connected:
			if hasConnected {
				e.Log(slog.LevelInfo, "rxlock: reconnected", slog.String("server", event.Server), slog.Duration("session_timeout", event.Timeout))
			}
			hasConnected = true
		case stream.Disconnected:
			total := e.GetStats().Total
			e.Log(slog.LevelWarn, "rxlock: disconnected", slog.Any("error", event.Err), slog.Int("held", total.HolderCount), slog.Int("waiting", total.WaiterCount))
		case stream.Expired:
			e.Log(slog.LevelWarn, "rxlock: session expired")
		case stream.Unreachable:
			outages.logEvent(event)
		}
	}
}

// LogOutages logs when the second session, which watches subtrees, cannot connect. It stops when
// secondary is closed.
func (e *Engine) LogOutages(secondary *stream.Client) {
	outages := outageLog{engine: e, message: "rxlock: no server is reachable to watch subtrees"}
	go func() {
		for item := range secondary.Sessions().Observe(rxgo.WithContext(context.Background())) {
			if event, isUnreachable := item.V.(stream.Unreachable); isUnreachable {
				outages.logEvent(event)
			}
		}
	}()
}

// An outageLog warns, at a limited rate, that one session has no server.
type outageLog struct {
	engine      *Engine
	message     string
	lastWarning time.Time
}

func (l *outageLog) logEvent(event stream.Unreachable) {
	if event.AllServersTried && time.Since(l.lastWarning) >= unreachableLogInterval {
		l.lastWarning = time.Now()
		l.engine.Log(slog.LevelWarn, l.message, slog.Any("error", event.Err))
	}
}

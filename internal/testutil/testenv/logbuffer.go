package testenv

import (
	"log/slog"
	"strings"
	"sync"

	"github.com/rxlock/rxlock"
)

// A LogBuffer stores a client's log as text. It is safe for concurrent use.
type LogBuffer struct {
	Unblock chan struct{} // if not nil, Write blocks until it is closed

	mu   sync.Mutex
	text strings.Builder
}

// WithLogger returns the option that makes a client log to b.
func (b *LogBuffer) WithLogger() rxlock.Option {
	return rxlock.WithLogger(slog.New(slog.NewTextHandler(b, nil)))
}

func (b *LogBuffer) Write(p []byte) (int, error) {
	if b.Unblock != nil {
		<-b.Unblock
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *LogBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

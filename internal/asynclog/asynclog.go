// Package asynclog writes log records from a separate goroutine, so that a slow handler cannot
// delay the notification of a lost lock.
package asynclog

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

const (
	queueCapacity = 256
	flushTimeout  = 250 * time.Millisecond
)

// A Logger queues records for a [slog.Logger]. A nil Logger discards them.
type Logger struct {
	logger       *slog.Logger
	queue        chan func()
	droppedCount atomic.Int64
}

// Start writes records to logger, which may be nil, until done is closed. Only [Logger.Flush]
// waits for the goroutine, and with a timeout, since a handler may block indefinitely.
func Start(logger *slog.Logger, done <-chan struct{}) *Logger {
	if logger == nil {
		return nil
	}
	l := &Logger{logger: logger, queue: make(chan func(), queueCapacity)}
	go l.run(done)
	return l
}

// Log queues a record, or counts it as dropped if the queue is full.
func (l *Logger) Log(level slog.Level, message string, attrs ...slog.Attr) {
	if l == nil {
		return
	}
	record := slog.NewRecord(time.Now(), level, message, 0)
	record.AddAttrs(attrs...)
	select {
	case l.queue <- func() { l.writeRecord(record) }:
	default:
		l.droppedCount.Add(1)
	}
}

// Flush waits until the queued records are written, for at most flushTimeout.
func (l *Logger) Flush() {
	if l == nil {
		return
	}
	written := make(chan struct{})
	timeout := time.After(flushTimeout)
	select {
	case l.queue <- func() { close(written) }:
		select {
		case <-written:
		case <-timeout:
		}
	case <-timeout:
	}
}

func (l *Logger) run(done <-chan struct{}) {
	for {
		select {
		case task := <-l.queue:
			task()
		case <-done:
			return
		}
	}
}

func (l *Logger) writeRecord(record slog.Record) {
	ctx := context.Background()
	if l.logger.Enabled(ctx, record.Level) {
		droppedCount := l.droppedCount.Swap(0)
		if droppedCount > 0 {
			record.AddAttrs(slog.Int64("records_dropped", droppedCount))
		}
		_ = l.logger.Handler().Handle(ctx, record)
	}
}

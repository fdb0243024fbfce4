package asynclog_test

import (
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/asynclog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A channelWriter sends each write to the channel, and blocks when that is full.
type channelWriter chan string

func (w channelWriter) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func startLogger(t *testing.T, out channelWriter) *asynclog.Logger {
	return asynclog.Start(slog.New(slog.NewTextHandler(out, nil)), t.Context().Done())
}

func TestFlushWritesTheEnabledRecordsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := make(channelWriter, 100)
		logger := startLogger(t, out)
		for i := range cap(out) {
			logger.Log(slog.LevelDebug, "hidden")
			logger.Log(slog.LevelWarn, "shown", slog.Int("number", i))
		}
		logger.Flush()
		require.Len(t, out, cap(out))
		for i := range cap(out) {
			require.Contains(t, <-out, fmt.Sprintf("level=WARN msg=shown number=%d\n", i))
		}
	})
}

func TestBlockedHandlerDropsRecordsWithoutBlockingLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := make(channelWriter)
		startedAt := time.Now()
		logger := startLogger(t, out)
		logger.Log(slog.LevelWarn, "blocked")
		synctest.Wait()
		for range 256 + 10 {
			logger.Log(slog.LevelWarn, "queued")
		}
		require.Zero(t, time.Since(startedAt))
		logger.Flush()
		require.Equal(t, 250*time.Millisecond, time.Since(startedAt))
		require.Contains(t, <-out, "blocked")
		require.Contains(t, <-out, "records_dropped=10")
		for range 255 {
			require.NotContains(t, <-out, "dropped")
		}
	})
}

func TestDroppedCountSurvivesDisabledRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := make(channelWriter)
		logger := startLogger(t, out)
		logger.Log(slog.LevelWarn, "blocked")
		synctest.Wait()
		for range 255 {
			logger.Log(slog.LevelDebug, "hidden")
		}
		logger.Log(slog.LevelWarn, "queued")
		logger.Log(slog.LevelError, "lost")
		<-out
		require.Contains(t, <-out, "records_dropped=1")
	})
}

func TestNilLoggerDiscardsRecords(t *testing.T) {
	logger := asynclog.Start(nil, nil)
	require.NotPanics(t, func() {
		logger.Log(slog.LevelError, "lost")
		logger.Flush()
	})
}

package unittest

import (
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/zktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rows take a minute to export, on synctest's fake clock.
var rows = slices.Repeat([]string{"row"}, 60)

func mustConnect(t *testing.T, srv *zktest.Server, identity string) *rxlock.Client {
	logger := slog.New(slog.NewTextHandler(t.Output(), nil)) // shown on failure, or with -v
	client, err := rxlock.Connect(t.Context(), srv.Addr(), rxlock.WithDialer(srv.Dial), rxlock.WithIdentity(identity), rxlock.WithLogger(logger))
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func TestExportStopsWhenItLosesTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := zktest.Start(t)
		first := mustConnect(t, srv, "first")
		second := mustConnect(t, srv, "second")

		time.AfterFunc(10*time.Second, func() { srv.Partition("first") })
		sent, err := Export(t.Context(), first, rows, func(string) {})
		require.ErrorIs(t, err, rxlock.ErrLost)
		require.Less(t, sent, len(rows))

		// The second client is granted once the first client's session expires.
		rest, err := Export(t.Context(), second, rows[sent:], func(string) {})
		require.NoError(t, err)
		require.Equal(t, len(rows), sent+rest)
	})
}

func TestExportSurvivesAShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := zktest.Start(t)
		client := mustConnect(t, srv, "exporter")

		time.AfterFunc(10*time.Second, func() { time.AfterFunc(4*time.Second, srv.Partition("exporter")) })
		sent, err := Export(t.Context(), client, rows, func(string) {})
		require.NoError(t, err)
		require.Equal(t, len(rows), sent)
	})
}

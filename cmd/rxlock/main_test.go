package main

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/printable"
)

func TestServersComeFromTheFlagThenTheEnvironment(t *testing.T) {
	servers := func(args ...string) string {
		root := newRootCommand()
		require.NoError(t, root.ParseFlags(args))
		return root.Flag("servers").Value.String()
	}
	t.Setenv("RXLOCK_SERVERS", "")
	assert.Equal(t, "127.0.0.1:2181", servers())
	t.Setenv("RXLOCK_SERVERS", "zk1/app")
	assert.Equal(t, "zk1/app", servers())
	assert.Equal(t, "zk2", servers("--servers", "zk2"))
}

func TestDurationFlag(t *testing.T) {
	var d durationFlag
	for text, expected := range map[string]time.Duration{
		"0": 0, "0.3": 300 * time.Millisecond, ".5": 500 * time.Millisecond, "5.": 5 * time.Second,
		"1e-1": 100 * time.Millisecond, "90": 90 * time.Second, "1m30s": 90 * time.Second, "250µs": 250 * time.Microsecond,
		"+1s": time.Second, "-0": 0, ".5s": 500 * time.Millisecond, "5.s": 5 * time.Second, "1.5ns": 1, "2\u03bcs": 2 * time.Microsecond,
		"6d": 6 * day, "1d12h": 36 * time.Hour, "1.5d": 36 * time.Hour, "0.1d": 144 * time.Minute, "1w": 7 * day, "1w1d": 8 * day,
		"6D": 6 * day, "6 d": 6 * day, "6\u00a0Days": 6 * day, " 1 day 2 hours\r": 26 * time.Hour, "20MIN": 20 * time.Minute,
		"010d": 10 * day, "106751d23h47m16.854775807s": math.MaxInt64,
	} {
		require.NoError(t, d.Set(text))
		assert.Equal(t, expected, time.Duration(d), text)
	}
	for _, text := range []string{"", "-1", "NaN", "inf", "1m30", "1,5", "99999999999", "d", "-1d", "1d-1h", "1,5d", "1.2.3d", "1x"} {
		assert.Error(t, d.Set(text), text)
	}
	for text, cause := range map[string]string{
		"1d12": "12 has no unit", "1 000s": "1 has no unit", "1M": "minutes or months", "1mo": "vary in length", "1 Year": "vary in length",
		"106752d": "maximum of 106751d", "106751d1d": "maximum", "99999999999999999999w": "maximum",
	} {
		assert.ErrorContains(t, d.Set(text), cause, text)
	}
}

func TestDialectFlag(t *testing.T) {
	for text, expected := range map[string]rxlock.Dialect{
		"CuratorReadWrite": rxlock.CuratorReadWrite, "curator-read-write": rxlock.CuratorReadWrite,
		"CURATOR_READ_WRITE": rxlock.CuratorReadWrite, "curator-readwrite": rxlock.CuratorReadWrite,
		"Curator Latch": rxlock.CuratorLatch, "curatorsemaphore": rxlock.CuratorSemaphore, "kazoo\r": rxlock.Kazoo,
	} {
		var d dialectFlag
		require.NoError(t, d.Set(text))
		assert.Equal(t, dialectFlag{expected, true}, d, text)
	}
	for _, text := range []string{"", "-", "curator", "NoDialect", "4"} {
		assert.Error(t, new(dialectFlag).Set(text), text)
	}
}

func TestEscapeUnprintableKeepsOrdinaryText(t *testing.T) {
	const text = `José "ops" C:\jobs 東京　1`
	assert.Equal(t, text, printable.Escape(text))
}

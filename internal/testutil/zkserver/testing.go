package zkserver

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
)

// requireEnv, when 1, turns a missing server or peer from a skip into a failure.
const requireEnv = "RXLOCK_REQUIRE_SERVERS"

var skipNotices sync.Map

// SkipOrFailOnError ends the test if err is not nil. It skips the test if err matches ErrNotInstalled and
// RXLOCK_REQUIRE_SERVERS is not 1, and fails it otherwise.
func SkipOrFailOnError(t testing.TB, err error) {
	t.Helper()
	if err == nil {
		return
	}
	if !errors.Is(err, ErrNotInstalled) || os.Getenv(requireEnv) == "1" {
		t.Fatal(err)
	}
	if _, isReported := skipNotices.LoadOrStore(err.Error(), true); !isReported {
		fmt.Fprintln(os.Stderr, "skipping some tests:", err)
	}
	t.Skip(err)
}

// Start is New for tests. Errors go to SkipOrFailOnError. The server closes when t ends.
func Start(t testing.TB, opts ...Option) *Server {
	t.Helper()
	s, err := New(opts...)
	SkipOrFailOnError(t, err)
	t.Cleanup(s.Close)
	return s
}

// StartEnsemble is NewEnsemble for tests. Errors go to SkipOrFailOnError. The servers close when t ends.
func StartEnsemble(t testing.TB, opts ...Option) *Ensemble {
	t.Helper()
	e, err := NewEnsemble(opts...)
	SkipOrFailOnError(t, err)
	t.Cleanup(e.Close)
	return e
}

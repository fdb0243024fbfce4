package zkserver

import (
	"sync"
	"testing"
)

// Shared is one server or ensemble for all tests of a package, started on first use. Each test uses
// its own paths, and injects faults only through a proxy.
//
//	var shared = zkserver.Share(zkserver.WithTick(200 * time.Millisecond))
//
//	func TestMain(m *testing.M) { goleak.VerifyTestMain(shared.Main(m)) }
//
//	func TestX(t *testing.T) { addr := shared.Get(t).Addr() ... }
type Shared[T interface{ Close() }] struct {
	start     func() (T, error)
	isStarted bool
}

// Share returns a shared server, which starts on first use.
func Share(opts ...Option) *Shared[*Server] { return newShared(New, opts) }

// ShareEnsemble returns a shared ensemble, which starts on first use.
func ShareEnsemble(opts ...Option) *Shared[*Ensemble] { return newShared(NewEnsemble, opts) }

func newShared[T interface{ Close() }](start func(...Option) (T, error), opts []Option) *Shared[T] {
	s := &Shared[T]{}
	s.start = sync.OnceValues(func() (T, error) {
		s.isStarted = true
		return start(opts...)
	})
	return s
}

// Get returns the shared server or ensemble, and starts it on the first call. Errors go to
// SkipOrFailOnError.
func (s *Shared[T]) Get(t testing.TB) T {
	t.Helper()
	servers, err := s.start()
	SkipOrFailOnError(t, err)
	return servers
}

// A Runner runs a package's tests, as *testing.M does.
type Runner interface{ Run() int }

type runnerFunc func() int

func (f runnerFunc) Run() int { return f() }

// Main returns a Runner that runs m and then closes the shared server or ensemble.
func (s *Shared[T]) Main(m Runner) Runner {
	return runnerFunc(func() int {
		code := m.Run()
		if s.isStarted {
			if servers, err := s.start(); err == nil {
				servers.Close()
			}
		}
		return code
	})
}

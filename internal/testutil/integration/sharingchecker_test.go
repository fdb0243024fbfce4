package integration

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/peers"
)

// A lockRequest is a mode of a lock, in any library.
type lockRequest struct {
	isWriter            bool
	weight, permitCount int // 0 for a reader or a writer
}

var (
	writeRequest = lockRequest{isWriter: true}
	readRequest  = lockRequest{}
)

func newPermitRequest(weight, permitCount int) lockRequest {
	return lockRequest{weight: weight, permitCount: permitCount}
}

func (r lockRequest) newLock(c *rxlock.Client, path string, opts ...rxlock.LockOption) *rxlock.Lock {
	switch r {
	case writeRequest:
		return c.Mutex(path, opts...)
	case readRequest:
		return c.ReadLock(path, opts...)
	}
	return c.Semaphore(path, r.permitCount, append(opts, rxlock.WithWeight(r.weight))...)
}

// getReleaseKind returns the kind for a release of rxlock, which has no weights.
func (r lockRequest) getReleaseKind() peers.Kind {
	switch r {
	case writeRequest:
		return peers.Mutex
	case readRequest:
		return peers.Read
	}
	return peers.Permit(r.permitCount)
}

// A sharingChecker is shared by the holders of one path. It fails the test if a writer overlaps
// another hold, if more permits are taken than any holder's count, or if tokens are out of order.
type sharingChecker struct {
	t testing.TB

	mu                            sync.Mutex
	holders                       []lockRequest
	highestToken, lastWriterToken int64
}

// noToken is the token of a library that has none.
const noToken = -1

// runHold runs work as a hold of r.
func (c *sharingChecker) runHold(r lockRequest, token int64, work func()) {
	c.beginHold(r, token)
	work()
	c.mu.Lock()
	defer c.mu.Unlock()
	index := slices.Index(c.holders, r)
	c.holders = slices.Delete(c.holders, index, index+1)
}

func (c *sharingChecker) beginHold(r lockRequest, token int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders = append(c.holders, r)
	takenPermits := 0
	for _, h := range c.holders {
		takenPermits += h.weight
	}
	for _, h := range c.holders {
		if h.isWriter && len(c.holders) > 1 || takenPermits > h.permitCount {
			c.t.Errorf("the hold %+v is incompatible with the holders %+v", h, c.holders)
		}
	}
	switch {
	case token == noToken:
	case r.isWriter:
		assert.Greater(c.t, token, c.highestToken, "a writer's token")
		c.lastWriterToken = token
	default:
		assert.Greater(c.t, token, c.lastWriterToken, "a shared hold's token")
	}
	c.highestToken = max(c.highestToken, token)
}

// newCurrentLocker returns a locker that acquires l, a lock of r, and reports to c.
func (c *sharingChecker) newCurrentLocker(env *testEnv, l *rxlock.Lock, r lockRequest) locker {
	return func(work func()) error {
		return l.Do(env.ctx, func(_ context.Context, h *rxlock.Hold) error {
			c.runHold(r, h.Token(), work)
			return nil
		})
	}
}

// newReleaseLocker returns a locker that acquires r through p, and reports to c.
func (c *sharingChecker) newReleaseLocker(env *testEnv, p peers.ReleaseClient, r lockRequest) locker {
	return func(work func()) error {
		token, release, err := env.newReleaseAcquirer(p)(r.getReleaseKind())
		if err != nil {
			return err
		}
		c.runHold(r, token, work)
		return release()
	}
}

// wrapLocker returns a locker that reports the holds of withLock, which have no token, to c.
func (c *sharingChecker) wrapLocker(withLock locker, r lockRequest) locker {
	return func(work func()) error {
		return withLock(func() { c.runHold(r, noToken, work) })
	}
}

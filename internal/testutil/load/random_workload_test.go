package load_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

// A randomWorkload runs random operations on one path, and checks mutual exclusion and token order.
type randomWorkload struct {
	*testenv.Env
	mu              sync.Mutex
	holders         map[*rxlock.Hold]bool // true for a writer
	highestToken    int64                 // of any hold
	lastWriterToken int64
	grantCount      int
}

// assertNewHolder records h as a holder until removeHolder is called, and asserts that it conflicts
// with no other holder and that its token is in order.
func (w *randomWorkload) assertNewHolder(h *rxlock.Hold, isWriter bool) (removeHolder func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for other, isOtherWriter := range w.holders {
		assert.False(w, (isWriter || isOtherWriter) && other.Check() == nil, "two holders")
	}
	if isWriter {
		assert.Greater(w, h.Token(), w.highestToken)
		w.lastWriterToken = h.Token()
	} else {
		assert.Greater(w, h.Token(), w.lastWriterToken)
	}
	w.holders[h] = isWriter
	w.highestToken = max(w.highestToken, h.Token())
	w.grantCount++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.holders, h)
	}
}

// runRandomOperation acquires the lock once, with a random mode, options and timeout. The only fault that it
// tolerates is a brief disconnect.
func (w *randomWorkload) runRandomOperation(c *rxlock.Client, random *rand.Rand) {
	opts := [][]rxlock.LockOption{nil, {withCaching}, {withCaching}, {rxlock.WithCaching(5 * time.Millisecond)}, {rxlock.WithNodeData("data")}}[random.IntN(5)]
	l := c.ReadLock("/x", opts...)
	isWriter := random.IntN(2) == 0
	if isWriter {
		l = c.Mutex("/x", opts...)
	}
	// A wait of ten seconds indicates a deadlock.
	do := l.Do
	timeout := 10 * time.Second
	allowedErr := error(nil)
	switch random.IntN(5) {
	case 0:
		do = l.TryDo
		allowedErr = rxlock.ErrBusy
	case 1:
		timeout = time.Duration(random.IntN(30)) * time.Millisecond
		allowedErr = context.DeadlineExceeded
	}
	ctx, cancel := context.WithTimeout(w.Ctx, timeout)
	defer cancel()
	err := do(ctx, func(_ context.Context, h *rxlock.Hold) error {
		defer w.assertNewHolder(h, isWriter)()
		time.Sleep(time.Duration(random.IntN(4)) * time.Millisecond)
		var err error
		switch random.IntN(8) {
		case 0:
			err = h.Commit(w.NewTimeoutContext(testenv.TestTimeout), rxlock.Put("/state", []byte("state")))
		case 1:
			err = h.SetNodeData(w.NewTimeoutContext(10*time.Second), "set")
		case 2:
			err = l.RequestRevoke(w.Ctx)
		}
		if errors.Is(err, rxlock.ErrInvalidArgument) || errors.Is(err, rxlock.ErrOutcomeUnknown) {
			return nil
		}
		return err
	})
	if err != nil {
		assert.ErrorIs(w, err, allowedErr)
	}
}

func TestRandomConcurrentOperationsOnOnePath(t *testing.T) {
	t.Parallel()
	for seed := range uint64(testenv.ChooseSize(3, 400)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			testenv.RunInBubble(t, func(env *testenv.Env) {
				workload := &randomWorkload{Env: env, holders: map[*rxlock.Hold]bool{}}
				var workers sync.WaitGroup
				for i := range uint64(3) {
					c, _ := env.MustConnectFaulty(fmt.Sprint(i), time.Duration(seed%4*i)*2*time.Millisecond)
					for j := range 1 + seed%3 {
						random := rand.New(rand.NewPCG(seed, 10*i+j))
						workers.Go(func() {
							for range 25 {
								workload.runRandomOperation(c, random)
								time.Sleep(time.Duration(random.IntN(1<<(seed%8))) * time.Millisecond)
								if random.IntN(30) == 0 {
									env.Server.Disconnect(fmt.Sprint(random.Uint64N(i + 1)))
								}
							}
						})
					}
				}
				workers.Wait()
				require.Greater(env, workload.grantCount, 25)
				env.RequireGranted(env.MustConnect("last").Mutex("/x").Acquire(env.NewTimeoutContext(10 * time.Second)))
			})
		})
	}
}

package contract_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.RunMain(m) }

var (
	withCaching          = rxlock.WithCaching(time.Hour)
	withReentry          = rxlock.WithReentry()
	withHourlyInterval   = rxlock.WithMinInterval(time.Hour)
	withCuratorSemaphore = rxlock.WithDialect(rxlock.CuratorSemaphore)
	withKazoo            = rxlock.WithDialect(rxlock.Kazoo)
)

// startAcquireLoops starts workerCount goroutines that hold l for a millisecond in a loop, until the test ends.
// holderCount is the number of them that hold l.
func startAcquireLoops(env *testenv.Env, l *rxlock.Lock, workerCount int, holderCount *atomic.Int64) {
	ctx := env.Ctx
	var running sync.WaitGroup
	for i := range workerCount {
		running.Go(func() {
			time.Sleep(time.Duration(i) * time.Millisecond / time.Duration(workerCount))
			for ctx.Err() == nil {
				err := l.Do(ctx, func(context.Context, *rxlock.Hold) error {
					holderCount.Add(1)
					defer holderCount.Add(-1)
					time.Sleep(time.Millisecond)
					return nil
				})
				if ctx.Err() == nil && !assert.NoError(env, err) {
					return
				}
			}
		})
	}
	env.Cleanup(running.Wait)
}

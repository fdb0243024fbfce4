package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/rxlock/rxlock"
)

// A waiterCost is the cost of many waiters of one client behind a holder.
type waiterCost struct {
	bytes, goroutines              float64 // for each waiter
	enqueueDuration, drainDuration time.Duration
}

// reportWaiters measures the cost at two waiter counts, and writes their table.
func reportWaiters(ctx context.Context, env probeEnv, w io.Writer) error {
	fmt.Fprint(w, "Calls to `Acquire` on one client, behind another's hold. The project aims for at most 1 KiB and no goroutine for each.\n\n")
	writeHeader(w, "Waiters", "Bytes each", "Goroutines each", "Time to queue all", "Time to grant and release all")
	for _, size := range []int{1_000, 10_000} {
		costs, err := measureRounds(env, fmt.Sprint("waiters", size), func(path string) (waiterCost, error) {
			return measureWaiters(ctx, env.addr, path, size)
		})
		if err != nil {
			return err
		}
		writeRow(w, formatNumber(float64(size)),
			computeEstimate(costs, func(c waiterCost) float64 { return c.bytes }).format(formatNumber),
			formatNumber(computeEstimate(costs, func(c waiterCost) float64 { return c.goroutines }).median),
			computeEstimate(costs, func(c waiterCost) float64 { return c.enqueueDuration.Seconds() }).format(formatSeconds),
			computeEstimate(costs, func(c waiterCost) float64 { return c.drainDuration.Seconds() }).format(formatSeconds))
	}
	return nil
}

func measureWaiters(ctx context.Context, addr, path string, size int) (c waiterCost, err error) {
	clients, err := connectClients(ctx, addr, 2)
	if err != nil {
		return c, err
	}
	defer clients.close()
	hold, err := clients[0].Mutex(path).Lock(ctx)
	if err != nil {
		return c, err
	}

	waiters := make([]<-chan rxlock.Acquired, size)
	bytes := measureLiveBytes()
	goroutines := runtime.NumGoroutine()
	startTime := time.Now()
	for i := range waiters {
		waiters[i] = clients[1].Mutex(path).Acquire(ctx)
	}
	for clients[1].Stats().Waiting < size && ctx.Err() == nil {
		runtime.Gosched()
	}
	c.enqueueDuration = time.Since(startTime)
	c.bytes = (measureLiveBytes() - bytes) / float64(size)
	c.goroutines = float64(max(runtime.NumGoroutine()-goroutines, 0)) / float64(size)

	startTime = time.Now()
	err = hold.Release(ctx)
	for i := 0; i < size && err == nil; i++ {
		err = rxTask{ctx: ctx, criticalSection: func() {}}.receiveAndRelease(waiters[i])
	}
	c.drainDuration = time.Since(startTime)
	return c, err
}

func measureLiveBytes() float64 {
	runtime.GC()
	runtime.GC() // The first collection keeps what sync.Pool and finalizers refer to.
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

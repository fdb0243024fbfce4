// Orders runs ten workers on three clients, which create orders under one mutex. It prints
// each wait, and each hold with its fencing token, and fails if two workers are ever in the
// critical section at once.
//
//	go run ./examples/orders
//	go run ./examples/orders -servers zk1:2181,zk2:2181
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/examples/internal/demo"
)

const (
	clientCount = 3
	workerCount = 10
	maxWait     = 3 * time.Second
)

func main() { demo.Main(run) }

func run(ctx context.Context, servers string, out *log.Logger) error {
	// Each client has its own session, as separate processes would.
	var locks [clientCount]*rxlock.Lock
	for i := range locks {
		client, err := rxlock.Connect(ctx, servers, rxlock.WithIdentity(fmt.Sprint("client-", i+1)))
		if err != nil {
			return err
		}
		defer client.Close()
		locks[i] = client.Mutex("/rxlock-examples/orders", rxlock.WithMaxWait(maxWait), rxlock.WithReentry())
	}

	var orders orderStore
	var group errgroup.Group
	for i := range workerCount {
		w := worker{
			name:   fmt.Sprintf("worker %2d on client %d", i+1, i%clientCount+1),
			lock:   locks[i%clientCount],
			orders: &orders,
			out:    out,
		}
		group.Go(func() error { return w.work(ctx) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	out.Printf("%d orders from %d workers, and never two holders at once", orders.orderCount, workerCount)
	return nil
}

type worker struct {
	name   string
	lock   *rxlock.Lock
	orders *orderStore
	out    *log.Logger
}

func (w worker) work(ctx context.Context) error {
	w.logf("waits")
	hold, err := w.lock.Lock(ctx)
	if errors.Is(err, rxlock.ErrBusy) {
		w.logf("times out after %v", maxWait)
		return nil
	}
	if err != nil {
		return err
	}
	w.logf("HOLDS with token %d", hold.Token())

	err = w.createOrder(hold.Context())
	w.logf("releases the lock")
	return errors.Join(err, hold.Release(ctx))
}

// createOrder acquires the lock itself, so that it is safe to call from anywhere. Here ctx
// derives from a hold on the same lock, so the acquisition is reentrant.
func (w worker) createOrder(ctx context.Context) error {
	hold, err := w.lock.Lock(ctx)
	if err != nil {
		return err
	}
	w.logf("  re-enters with token %d", hold.Token())

	number, err := w.orders.createOrder(hold.Token())
	if err == nil {
		w.logf("  creates order %d", number)
	}
	w.logf("  releases the inner hold")
	return errors.Join(err, hold.Release(ctx))
}

func (w worker) logf(format string, args ...any) {
	w.out.Printf("%s  %s", w.name, fmt.Sprintf(format, args...))
}

// Package unittest shows how to test your own code against the loss of a lock or of
// a reply, with no ZooKeeper installed and no real waiting. export.go and counter.go
// are the code under test; the examples are their tests.
//
//	go test -v ./examples/unittest
package unittest

import (
	"context"
	"time"

	"github.com/rxlock/rxlock"
)

// Export sends the rows, one a second, while no other process is exporting. It
// returns how many it sent, so that an export that was interrupted can resume.
func Export(ctx context.Context, client *rxlock.Client, rows []string, send func(row string)) (sent int, err error) {
	err = client.Mutex("/rxlock-examples/export").Do(ctx, func(ctx context.Context, _ *rxlock.Hold) error {
		for _, row := range rows {
			select {
			case <-time.After(time.Second):
				send(row)
				sent++
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		return nil
	})
	return sent, err
}

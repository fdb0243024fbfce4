// Package rpc makes blocking ZooKeeper calls that bypass the lock state machine.
package rpc

import (
	"context"

	"github.com/reactivex/rxgo/v2"

	"github.com/rxlock/rxlock/internal/lockerr"
	"github.com/rxlock/rxlock/stream"
)

// Send sends requests and returns their results, in order. It waits for a connection and
// retries after a disconnect, so the requests must be idempotent. It fails if ctx ends, if
// client is closed, or if every server denies it. No request is sent after it has returned.
// [stream.Client.Results] gives the order in which the requests are executed.
func Send(ctx context.Context, client *stream.Client, requests ...stream.Request) ([]stream.Result, error) {
	results := make([]stream.Result, 0, len(requests))
	for item := range client.Results(requests...).Observe(rxgo.WithContext(ctx), rxgo.WithBufferedChannel(len(requests))) {
		results = append(results, item.V.(stream.Result))
	}
	switch {
	case len(results) > 0 && results[0].Request == nil:
		return nil, results[0].Err
	case len(results) < len(requests):
		return nil, lockerr.CheckContext(ctx)
	}
	return results, nil
}

// NewExistenceCheck returns a write that changes nothing and fails if path does not
// exist. Unlike a read, it needs a quorum, so its result cannot be stale.
func NewExistenceCheck(path string) *stream.Multi {
	return &stream.Multi{Ops: []stream.Op{{Kind: stream.OpCheck, Path: path, Version: stream.AnyVersion}}}
}

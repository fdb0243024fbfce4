//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/rxlock/rxlock"
)

// readCounter reads the counter znode that w's lock guards. ok is false if ctx ends first.
func (w *worker) readCounter(ctx context.Context) (counter CounterData, ok bool) {
	var minValue int64
	exitOnError(w.rpcClient.Call("ClientService.GetMinValue", w.path, &minValue))
	switch data, err := w.client.Get(ctx, formatCounterPath(w.path)); {
	case err == nil:
		exitOnError(json.Unmarshal(data, &counter))
	case errors.Is(err, rxlock.ErrNotFound):
	case ctx.Err() != nil:
		return counter, false
	default:
		exitOnError(err)
	}
	w.reportCounterEvent(CounterEvent{Kind: counterRead, CounterData: counter, MinValue: minValue})
	return counter, true
}

// incrementCounter commits read.Value+1, whether or not hold is still valid.
func (w *worker) incrementCounter(ctx context.Context, hold *rxlock.Hold, read CounterData) {
	next := CounterData{Value: read.Value + 1, Token: hold.Token()}
	data, err := json.Marshal(next)
	exitOnError(err)
	w.reportCounterEvent(CounterEvent{Kind: commitProposed, CounterData: next})
	switch err := hold.Commit(ctx, rxlock.Put(formatCounterPath(w.path), data)); {
	case err == nil:
		w.reportCounterEvent(CounterEvent{Kind: commitApplied, CounterData: next})
	case errors.Is(err, rxlock.ErrOutcomeUnknown):
		w.reportCounterEvent(CounterEvent{Kind: commitUnknown, CounterData: next})
	case errors.Is(err, rxlock.ErrLost), ctx.Err() != nil:
		w.reportCounterEvent(CounterEvent{Kind: commitRejected, CounterData: next})
	default:
		exitOnError(err)
	}
}

func (w *worker) reportCounterEvent(event CounterEvent) {
	event.Path = w.path
	exitOnError(w.rpcClient.Call("ClientService.RecordCounterEvent", event, new(bool)))
}

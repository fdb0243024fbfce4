//go:build unix

package main

import "fmt"

// A commitLog tracks a counter znode, which the writers of one lock read with Get and increment
// with Commit. A commit whose outcome is unknown, or whose client was killed, may or may not be
// applied: it counts as applied once a read returns it.
type commitLog struct {
	proposed     map[CounterData]bool // every commit that may have been applied
	applied      map[int64]int64      // maps each value to the token that is known to have written it
	highestValue int64                // the highest key of applied
}

func newCommitLog() *commitLog {
	return &commitLog{proposed: make(map[CounterData]bool), applied: make(map[int64]int64)}
}

// recordEvent returns an error if event contradicts the earlier events.
func (l *commitLog) recordEvent(event CounterEvent) error {
	switch event.Kind {
	case commitProposed:
		l.proposed[event.CounterData] = true
	case commitApplied:
		return l.markApplied(event.CounterData)
	case commitRejected:
		delete(l.proposed, event.CounterData)
		if l.applied[event.Value] == event.Token {
			return fmt.Errorf("the commit of %v was rejected, but has been read", event.CounterData)
		}
	case counterRead:
		if event.Value < event.MinValue {
			return fmt.Errorf("a read returned %v after %d was applied", event.CounterData, event.MinValue)
		}
		if event.CounterData != (CounterData{}) {
			return l.markApplied(event.CounterData)
		}
	case commitUnknown:
	}
	return nil
}

func (l *commitLog) markApplied(e CounterData) error {
	if !l.proposed[e] {
		return fmt.Errorf("%v was applied, but was rejected or never sent", e)
	}
	if token, isApplied := l.applied[e.Value]; isApplied && token != e.Token {
		return fmt.Errorf("lost update: tokens %d and %d both wrote %d", token, e.Token, e.Value)
	}
	// A writer reports the value that it read before it proposes the next.
	if before := l.applied[e.Value-1]; before >= e.Token {
		return fmt.Errorf("%v was applied after a write by the later token %d", e, before)
	}
	l.applied[e.Value] = e.Token
	l.highestValue = max(l.highestValue, e.Value)
	return nil
}

// verifyFinalState compares last with writeCount, the server's count of writes to the counter. That
// detects even a lost update that no worker read.
func (l *commitLog) verifyFinalState(last CounterData, writeCount int64) error {
	if last.Value != writeCount {
		return fmt.Errorf("lost update: %d writes have incremented the counter to %d", writeCount, last.Value)
	}
	return l.recordEvent(CounterEvent{Kind: counterRead, CounterData: last, MinValue: l.highestValue})
}

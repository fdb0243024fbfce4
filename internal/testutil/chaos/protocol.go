//go:build unix

package main

import (
	"fmt"
	"io"
)

// A lockOutcome is what a LockEvent reports.
type lockOutcome string

const (
	outcomeGranted  lockOutcome = "granted" // Check passed for the first time
	outcomeValid    lockOutcome = "valid"   // Check passed again
	outcomeReleased lockOutcome = "released"
	outcomeLost     lockOutcome = "lost"
	outcomeBusy     lockOutcome = "busy"
	outcomeCanceled lockOutcome = "canceled"
)

// A LockEvent reports one lock operation of a worker to the checker.
type LockEvent struct {
	WorkerIndex int
	Outcome     lockOutcome
	Token       int64
	Node        string    // the znode of the hold
	IsCached    bool      // the hold is on a znode that had been idle
	IsOnReserve bool      // the hold is on a znode that was created before its request
	RequestTime timestamp // when the attempt began
	// Time is read before the Check that passed, so the hold was valid at that time, however long
	// the process was paused before or after.
	Time timestamp
}

// A StoreRequest reads or writes the fenced counter that a lock guards.
type StoreRequest struct {
	Path  string
	Token int64
	Value int64 // to write
}

// A StoreResponse is the store's response to a StoreRequest.
type StoreResponse struct {
	Value      int64
	IsRejected bool // the store has seen a higher token
}

// CounterData is the data of a counter znode. It is zero if the znode does not exist.
type CounterData struct {
	Value int64
	Token int64 // of the hold that wrote it
}

func (e CounterData) String() string { return fmt.Sprintf("%d by token %d", e.Value, e.Token) }

// A counterEventKind is what a CounterEvent reports.
type counterEventKind string

const (
	counterRead    counterEventKind = "counter read"
	commitProposed counterEventKind = "commit proposed" // Commit is about to be called
	commitApplied  counterEventKind = "commit applied"
	commitRejected counterEventKind = "commit rejected"
	commitUnknown  counterEventKind = "commit of unknown outcome"
)

// A CounterEvent reports one operation of a worker on a counter znode to the checker.
type CounterEvent struct {
	CounterData
	Path     string // of the lock
	Kind     counterEventKind
	MinValue int64 // for a read, the highest value known to have been applied before it began
}

// A ShardEvent reports the state of one call of a member's work to the checker.
type ShardEvent struct {
	Shard string
	Token int64
	// Outcome is outcomeValid while the work runs. Its last event has outcomeReleased if Check
	// passed again, and otherwise outcomeLost.
	Outcome lockOutcome
	Time    timestamp // as in a LockEvent
}

// clientEnv holds the JSON of a clientSpec in a client process.
const clientEnv = "RXLOCK_CHAOS_CLIENT"

type clientSpec struct {
	ID        int
	Workload  string // its name
	Servers   string
	Seed      uint64
	IsCaching bool // its mutexes and read locks use WithCaching, as a tight loop always does
	Capacity  int  // of its member of the shard group
	UsesSASL  bool
	ClockRate clockRate
	Program   string // the executable, if not this one
}

// A duplexPipe combines two pipes into the connection between a client and its ClientService.
type duplexPipe struct {
	io.Reader
	io.WriteCloser
}

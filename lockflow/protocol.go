package lockflow

import (
	"time"

	"github.com/rxlock/rxlock/stream"
)

// An Input is a call of the client's, an event of the stream, or the passage of time.
type Input interface{ isInput() }

type (
	// Acquire enqueues a new request, or sets [Commands.Rejection].
	Acquire struct{ Request *LockRequest }

	// Withdraw fails Request with Err, if it is still waiting. If BusyErr is set and a holder
	// or waiter is known to be ahead, that is the error instead.
	Withdraw struct {
		Request      *LockRequest
		Err, BusyErr error
	}

	// Probe tests the connection ahead of a Withdraw with BusyErr. What was learned through
	// a connection that does not answer the probe does not count as known.
	Probe struct{}

	// Release ends a hold. It is idempotent.
	Release struct {
		Request *LockRequest
		// IsUnused says that no work has run under the grant, which therefore does not count
		// towards a MinInterval.
		IsUnused bool
		// RestoreListener may be set with IsUnused. It gets one Written notification when the
		// restore of the interval record ends, or immediately if none is needed.
		RestoreListener Listener
	}

	// LimitHold is like a MaxHold of Timeout that counts from now. It has no effect unless Request
	// holds, and it extends no earlier limit.
	LimitHold struct {
		Request *LockRequest
		Timeout time.Duration
	}

	// Commit applies Ops in one transaction, if each of Requests holds. Listener gets one
	// Written notification.
	Commit struct {
		Requests []*LockRequest
		Ops      []stream.Op
		Ticket   *stream.Ticket // that of the transaction
		Listener Listener
	}

	// SetData changes the node data of a hold. Listener gets one Written notification,
	// unless the hold ends first.
	SetData struct {
		Request  *LockRequest
		Data     string
		Listener Listener
	}

	// Observed is an event of the stream.
	Observed struct{ Event stream.Event }

	// Tick only advances the time.
	Tick struct{}

	// Close fails every wait and ends every hold.
	Close struct{}
)

func (Acquire) isInput()   {}
func (Withdraw) isInput()  {}
func (Probe) isInput()     {}
func (Release) isInput()   {}
func (LimitHold) isInput() {}
func (Commit) isInput()    {}
func (SetData) isInput()   {}
func (Observed) isInput()  {}
func (Tick) isInput()      {}
func (Close) isInput()     {}

// Commands are the output of one step.
type Commands struct {
	Notifications []Notification
	Requests      []stream.Request
	// Rejection is why the request of an Acquire was not enqueued, or nil. A rejected request
	// gets no notification.
	Rejection error
}

// A Listener identifies the recipient of the notifications of a lock request or a write. The
// machine only copies it into each [Notification], which the caller of [Machine.Step] delivers.
type Listener any

// A Notification reports one change.
type Notification struct {
	Listener Listener
	Kind     NotificationKind
	Err      error
	Time     time.Time
	Holder   *LockRequest        // the oldest request that then holds the same path, if any
	Session  stream.SessionEvent // for SessionChanged
}

// A NotificationKind says what has changed. Suspended, Resumed and Released are only for
// outermost requests.
type NotificationKind uint8

// The kinds of notification.
const (
	Queued      NotificationKind = iota // the request waits
	Blocked                             // for ReportsBlocked: a holder or waiter is ahead of it
	Failed                              // its wait has ended without a grant
	Granted                             // it holds
	Suspended                           // it holds, and the client is disconnected
	Resumed                             // the new connection has shown its znode
	Revoked                             // another client has requested revocation
	Preempted                           // for IsPreemptible: a candidate of higher priority waits; it may directly precede Granted
	Lost                                // the lock was lost while it, or a request that reenters it, held
	Unlocked                            // its caller has released it; requests that reenter it may still hold
	Released                            // so has every request that reenters it
	DeleteSent                          // its release has freed the znode
	DeleteEnded                         // after DeleteSent: the znode is gone, or Err says why not

	Written        // a Commit, a SetData or a restore of the interval record has been applied, or Err says why not
	SessionChanged // it has no Listener, and precedes the notifications that the change causes
)

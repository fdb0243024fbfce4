package wire

import (
	"errors"
	"fmt"
)

// A Code is the error code of a reply. Every Code except OK is an error.
type Code int32

// The codes that callers act on.
const (
	OK               Code = 0
	MarshallingError Code = -5 // also the code of an exception on the server
	Unimplemented    Code = -6
	NoNode           Code = -101
	NoAuth           Code = -102
	BadVersion       Code = -103
	NodeExists       Code = -110
	NotEmpty         Code = -111
	SessionExpired   Code = -112
	InvalidACL       Code = -114
	AuthFailed       Code = -115
	AuthRequired     Code = -124
	QuotaExceeded    Code = -125
	Throttled        Code = -127 // the request was not executed, and may be retried
)

// An Outcome is what a Code implies about its request.
type Outcome int

const (
	// OutcomeUnknown means that a write may still commit, or that the connection is unusable.
	// It is also the outcome of an unrecognized code.
	OutcomeUnknown Outcome = iota
	// OutcomeRejected means that the request had no effect.
	OutcomeRejected
	// OutcomeProcessed means that the server found the session alive, and then executed the
	// request or failed it on the state of the znodes.
	OutcomeProcessed
)

var codeTable = map[Code]struct {
	outcome Outcome
	message string
}{
	OK:               {OutcomeProcessed, "no error"},
	NoNode:           {OutcomeProcessed, "no such znode"},
	NoAuth:           {OutcomeProcessed, "permission denied"},
	BadVersion:       {OutcomeProcessed, "the znode version does not match"},
	NodeExists:       {OutcomeProcessed, "the znode exists"},
	NotEmpty:         {OutcomeProcessed, "the znode has children"},
	-1:               {OutcomeUnknown, "system error"},
	-2:               {OutcomeUnknown, "runtime inconsistency"},
	-3:               {OutcomeUnknown, "data inconsistency"},
	-4:               {OutcomeUnknown, "connection loss"},
	MarshallingError: {OutcomeRejected, "marshalling error"},
	Unimplemented:    {OutcomeRejected, "unimplemented operation"},
	-7:               {OutcomeUnknown, "operation timeout"},
	-8:               {OutcomeRejected, "bad arguments"},
	-12:              {OutcomeUnknown, "unknown session"},
	-13:              {OutcomeRejected, "the new configuration has no quorum"},
	-14:              {OutcomeRejected, "reconfiguration in progress"},
	-100:             {OutcomeRejected, "API error"},
	-108:             {OutcomeRejected, "no children for ephemeral znodes"},
	SessionExpired:   {OutcomeUnknown, "session expired"},
	-113:             {OutcomeRejected, "invalid callback"},
	InvalidACL:       {OutcomeRejected, "invalid ACL"},
	AuthFailed:       {OutcomeUnknown, "authentication failed: the server rejected the credentials"},
	-118:             {OutcomeUnknown, "session moved"},
	-119:             {OutcomeRejected, "the server is read-only"},
	-120:             {OutcomeRejected, "ephemeral znode on a local session: the servers need localSessionsUpgradingEnabled"},
	-121:             {OutcomeRejected, "no watcher"},
	-122:             {OutcomeUnknown, "request timeout"},
	-123:             {OutcomeRejected, "reconfiguration is disabled"},
	AuthRequired:     {OutcomeUnknown, "authentication required: the server demands SASL or another scheme, and the client has no such credentials"},
	QuotaExceeded:    {OutcomeRejected, "a hard quota on this path or an ancestor is exceeded"},
	Throttled:        {OutcomeRejected, "throttled operation"},
}

// Outcome returns what c implies about its request.
func (c Code) Outcome() Outcome { return codeTable[c].outcome }

// Err returns c as an error, or nil for OK.
func (c Code) Err() error {
	if c == OK {
		return nil
	}
	return c
}

func (c Code) Error() string {
	info, ok := codeTable[c]
	switch {
	case !ok:
		return fmt.Sprintf("ZooKeeper's error %d", int32(c))
	case info.outcome == OutcomeProcessed:
		return info.message
	default:
		return fmt.Sprintf("%s (ZooKeeper's error %d)", info.message, int32(c))
	}
}

// ErrLimit is the error of every limit, of which a server's quota is one.
var ErrLimit = errors.New("limit reached")

// Is makes every failure of authentication match NoAuth, and QuotaExceeded match ErrLimit.
func (c Code) Is(target error) bool {
	switch c {
	case AuthFailed, AuthRequired:
		return target == NoAuth
	case QuotaExceeded:
		return target == ErrLimit
	default:
		return false
	}
}

package lockflow_test

import (
	"errors"
	"time"

	"github.com/rxlock/rxlock/lockflow"
)

// This file checks the limits of holds.

// limitHold applies a LimitHold to req.
func (env *testEnv) limitHold(req *request, timeout time.Duration) {
	if req.state == lockflow.Granted {
		req.recordDeadline(env.now.Add(timeout))
	}
	env.stepMachine(req.client, lockflow.LimitHold{Request: &req.LockRequest, Timeout: timeout})
}

// recordDeadline sets req.holdDeadline, unless that is earlier.
func (req *request) recordDeadline(deadline time.Time) {
	if req.holdDeadline.IsZero() || deadline.Before(req.holdDeadline) {
		req.holdDeadline = deadline
	}
}

// isOverdue reports whether the limit of req, or of a hold that it reenters, has elapsed. It is
// false for nil.
func (env *testEnv) isOverdue(req *request) bool {
	return req != nil && (!req.holdDeadline.IsZero() && !env.now.Before(req.holdDeadline) || env.isOverdue(req.outer))
}

// checkNoHoldIsOverdue checks c, which has just been stepped or has no timer that is due.
func (env *testEnv) checkNoHoldIsOverdue(c *client) {
	for _, req := range env.requests {
		if req.client == c && req.state == lockflow.Granted && env.isOverdue(req) {
			env.failf("%s still holds after its maximum time", req.name)
		}
	}
}

// checkHoldLimit checks n against the limit of req, and records the limit that a grant starts.
func (env *testEnv) checkHoldLimit(req *request, n lockflow.Notification) {
	switch isOverdue := env.isOverdue(req); {
	case n.Kind == lockflow.Granted && isOverdue:
		env.failf("%s reentered a hold after the maximum time of that", req.name)
	case n.Kind == lockflow.Unlocked && isOverdue:
		env.failf("%s was unlocked after its maximum time, with no Lost notification", req.name)
	case errors.Is(n.Err, lockflow.ErrMaxHoldExceeded) && !isOverdue:
		env.failf("%s got ErrMaxHoldExceeded before its maximum time", req.name)
	case n.Kind == lockflow.Granted && req.MaxHold > 0:
		req.recordDeadline(env.now.Add(req.MaxHold))
	}
}

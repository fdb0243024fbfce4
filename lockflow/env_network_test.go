package lockflow_test

import (
	"slices"
	"time"

	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

// This file drives the network and the clock of a testEnv.

// connect gives c a connection if it has none, and a new session if its own has ended.
func (env *testEnv) connect(c *client) {
	if c.connection != nil {
		return
	}
	if c.session != nil && c.session.isClosing && !c.session.hasEnded {
		env.endSession(c.session, false)
	}
	c.connection = newConnection()
	if c.session == nil || c.session.hasEnded {
		if c.session != nil {
			c.connection.pushEvent(stream.Expired{})
		}
		c.session = &session{client: c}
	}
	c.staleDeadline = env.now.Add(2 * sessionTimeout)
	if !c.usesObserver {
		c.staleConnection = nil // after the new connection's first write, the server rejects its requests
	}
	c.connection.session = c.session
	c.connection.startZxid = env.zxid
	env.connections = append(slices.DeleteFunc(env.connections, func(conn *connection) bool { return conn.isClosed }), c.connection)
	env.sendHeartbeat(c)
	c.connection.pushEvent(stream.Connected{Timeout: sessionTimeout})
}

// sendHeartbeat renews the session of c, and sends it LeaseExtended.
func (env *testEnv) sendHeartbeat(c *client) {
	if c.connection != nil && !c.connection.isClosed {
		c.session.lastHeartbeatTime = env.now
		c.connection.pushEvent(stream.LeaseExtended{Until: env.now.Add(sessionTimeout - sessionTimeout/8)})
	}
}

// resetConnection closes the connection of c. It drops the undelivered events after the first
// keepCount, but never Connected or an event before it.
func (env *testEnv) resetConnection(c *client, keepCount int) {
	if conn := c.connection; conn != nil && !conn.isClosed {
		connectedIndex := slices.IndexFunc(conn.events, isConnectedEvent)
		conn.events = conn.events[:max(connectedIndex+1, min(keepCount, len(conn.events)))]
		conn.close()
	}
}

func isConnectedEvent(e stream.Event) bool {
	_, ok := e.(stream.Connected)
	return ok
}

func isCloseSession(r stream.Request) bool {
	_, ok := r.(*stream.CloseSession)
	return ok
}

// deliverEvent steps c with its next event, and reports whether there was one.
func (env *testEnv) deliverEvent(c *client) bool {
	if c.connection == nil || len(c.connection.events) == 0 {
		return false
	}
	e := c.connection.events[0]
	c.connection.events = c.connection.events[1:]
	if _, ok := e.(stream.Disconnected); ok {
		c.staleConnection = c.connection
		c.staleDeadline = env.now.Add(2 * sessionTimeout)
		c.connection = nil
		// After a CloseSession, package stream never resumes the session.
		c.session.isClosing = c.session.isClosing || slices.ContainsFunc(c.staleConnection.requests, isCloseSession)
	}
	if extended, ok := e.(stream.LeaseExtended); ok {
		c.nextLease = extended.Until
	}
	watchEvent, _ := e.(stream.WatchEvent)
	env.isHandlingDeletion = watchEvent.Type == stream.NodeDeleted
	env.stepMachine(c, lockflow.Observed{Event: e})
	env.isHandlingDeletion = false
	return true
}

// deliverAllEvents reports whether c had any event.
func (env *testEnv) deliverAllEvents(c *client) (madeProgress bool) {
	for env.deliverEvent(c) {
		madeProgress = true
	}
	return madeProgress
}

// serveAllRequests reports whether c had any request in flight.
func (env *testEnv) serveAllRequests(c *client) (madeProgress bool) {
	for c.connection != nil && len(c.connection.requests) > 0 {
		env.serveRequest(c.connection, 1)
		madeProgress = true
	}
	return madeProgress
}

func (env *testEnv) serveRequest(conn *connection, batchSize int) {
	if env.beforeRequest != nil {
		env.beforeRequest(conn.requests[0])
	}
	env.markContendedTries()
	env.serveNext(conn, batchSize)
	env.checkQuota(conn.session)
}

// runUntilIdle serves requests and delivers events until none of clients has any left.
func (env *testEnv) runUntilIdle(clients ...*client) {
	const maxRounds = 1000
	madeProgress := true
	for round := 0; madeProgress; round++ {
		if round > maxRounds {
			env.failf("the network is not idle after %d rounds", maxRounds)
		}
		madeProgress = false
		for _, c := range clients {
			madeProgress = env.serveAllRequests(c) || madeProgress
			madeProgress = env.deliverAllEvents(c) || madeProgress
		}
	}
}

// advanceTime advances the clock by d. Timers fire at their deadlines, and a session expires
// as soon as sessionTimeout has passed since its last heartbeat.
func (env *testEnv) advanceTime(d time.Duration) {
	env.recordPeerVisibility()
	for end := env.now.Add(d); ; {
		next := end
		for _, c := range env.clients {
			deadline := c.machine.Deadline()
			for !c.isPaused && !deadline.IsZero() && !deadline.After(env.now) {
				env.stepMachine(c, lockflow.Tick{})
				deadline = c.machine.Deadline()
			}
			if !c.isPaused {
				env.checkNoHoldIsOverdue(c)
			}
			if !c.isPaused && deadline.After(env.now) && deadline.Before(next) {
				next = deadline
			}
			if env.now.After(c.staleDeadline) {
				c.staleConnection = nil
			}
			c.session.isClosing = c.session.isClosing || c.machine.IsClosed() // the event loop closes the session of a closed machine
			if !c.session.hasEnded && (c.session.isClosing || env.now.Sub(c.session.lastHeartbeatTime) >= sessionTimeout) {
				env.endSession(c.session, false)
			}
		}
		if !env.now.Before(end) {
			return
		}
		env.now = next
	}
}

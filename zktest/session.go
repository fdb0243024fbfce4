package zktest

import (
	"bytes"
	"crypto/rand"
	"time"
)

const (
	minSessionTimeout = 100 * time.Millisecond
	maxSessionTimeout = 40 * time.Second
	passwordBytes     = 16

	// These limits bound the memory that fault injection uses.
	maxClosedSessions    = 1000
	maxSessionIdentities = 100
)

// A session outlives its connections. The last maxClosedSessions that have ended stay in
// Server.sessions, so that their identities are still known, and a partition still applies to
// attempts to resume them.
type session struct {
	id              int64
	password        []byte
	timeout         time.Duration
	lastRequestAt   time.Time
	expiryTimer     *time.Timer
	conn            *conn // the latest connection, which may be closed; nil once isClosed is set
	isClosed        bool
	identities      map[string]bool
	hasSentIdentity bool // the client sent its identity, so node data is not used as one
}

func (c *conn) serveHandshake(d *decoder) {
	s := c.server
	request := d.readConnectRequest()
	// A client that has seen a later zxid than this server's must connect to another server.
	if d.hasFailed || request.lastZxidSeen > s.tree.zxid {
		c.closeAfterFlush()
		return
	}
	sendResponse := func(timeout time.Duration, id int64, password []byte) {
		values := []any{int32(0), int32(timeout.Milliseconds()), id, password}
		if request.hasReadOnlyFlag {
			values = append(values, false)
		}
		c.sendFrame(values...)
	}

	sess := s.sessions[request.sessionID]
	switch {
	case request.sessionID == 0:
		sess = s.newSession()
	case sess == nil || sess.isClosed || !bytes.Equal(sess.password, request.password):
		sendResponse(0, 0, make([]byte, passwordBytes))
		c.closeAfterFlush()
		return
	default:
		sess.conn.closeAfterFlush()
		sess.expiryTimer.Stop()
	}
	c.session = sess
	c.isEstablished = true
	sess.conn = c
	sess.timeout = min(max(request.timeout, minSessionTimeout), maxSessionTimeout)
	sess.lastRequestAt = time.Now()
	sess.expiryTimer = s.afterFunc(sess.timeout, func() { s.checkExpiry(sess) })
	sendResponse(sess.timeout, sess.id, sess.password)
}

// getInitialSessionID derives the id from the time, as ZooKeeper does, so that the ids of a
// server differ from those of an earlier one on its address.
func getInitialSessionID() int64 {
	const serverID, timeMask = 1, 1<<40 - 1
	return serverID<<56 | (time.Now().UnixMilli()&timeMask)<<16
}

func (s *Server) newSession() *session {
	s.tree.zxid++ // opening a session is a write
	s.lastSessionID++
	sess := &session{
		id:         s.lastSessionID,
		password:   []byte(rand.Text()[:passwordBytes]),
		identities: map[string]bool{},
	}
	s.sessions[sess.id] = sess
	return sess
}

func (sess *session) addIdentity(identity string) {
	if len(sess.identities) < maxSessionIdentities {
		sess.identities[identity] = true
	}
}

// checkExpiry expires sess if it has sent no request for its timeout, and otherwise resets its
// timer.
func (s *Server) checkExpiry(sess *session) {
	if sess.isClosed {
		return
	}
	if remaining := sess.timeout - time.Since(sess.lastRequestAt); remaining > 0 {
		sess.expiryTimer.Reset(remaining)
		return
	}
	s.expireSession(sess)
}

// expireSession closes the connection first, so that a client gets no watch events for the
// deletion of its own ephemeral znodes.
func (s *Server) expireSession(sess *session) {
	sess.conn.closeAfterFlush()
	s.closeSession(sess)
}

// closeSession deletes the session's ephemeral znodes in one transaction.
func (s *Server) closeSession(sess *session) {
	sess.isClosed = true
	sess.conn = nil
	sess.expiryTimer.Stop()
	s.closedSessionIDs = append(s.closedSessionIDs, sess.id)
	if len(s.closedSessionIDs) > maxClosedSessions {
		delete(s.sessions, s.closedSessionIDs[0])
		s.closedSessionIDs = s.closedSessionIDs[1:]
	}

	tx := s.tree.beginTxn()
	for _, path := range s.tree.findPaths(func(n *znode) bool { return n.ephemeralOwner == sess.id }) {
		tx.removeNode(path)
	}
	s.commit(tx)
}

package zktest

import (
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// identityPrefix begins the path of the sync request with which an rxlock client sends its
// identity on each connection. The identity follows, in hexadecimal.
const identityPrefix = "/rxlock-client/"

// Expire ends the sessions of identity immediately, and deletes their ephemeral znodes. Unlike
// with a real timeout, the client's lease has not ended first: another client may be granted a
// lock just before its holder is notified. [Server.Partition] reproduces the real order.
//
// An rxlock client's identity is the one given to rxlock.WithIdentity. Any other client is
// identified by the data of the ephemeral znodes that it has created, up to 100 values for each
// session. The server knows the identities of the live sessions, and of the last 1,000 that have
// ended. An unknown identity fails the test under [Start], and otherwise panics.
func (s *Server) Expire(identity string) {
	s.injectFault("Expire", identity, func() {
		for _, sess := range s.findSessions(identity) {
			s.expireSession(sess)
		}
	})
}

// Disconnect closes the connections of identity, which is defined as for [Server.Expire].
// Their sessions stay alive, and the client may reconnect immediately.
func (s *Server) Disconnect(identity string) {
	s.injectFault("Disconnect", identity, func() {
		for _, sess := range s.findSessions(identity) {
			sess.conn.closeAfterFlush()
		}
	})
}

// Partition silently stops all traffic between the server and identity, which is defined as
// for [Server.Expire], so that its sessions time out. Reconnects get no response either, and a
// new session is partitioned as soon as its identity is known.
//
// After heal, the connections that the client has kept open resume without losing data.
// Calling heal is optional and idempotent.
func (s *Server) Partition(identity string) (heal func()) {
	s.injectFault("Partition", identity, func() { s.partitionCounts[identity]++ })
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.isClosed || s.partitionCounts[identity] == 0 {
			return
		}
		s.partitionCounts[identity]--
		for _, c := range s.conns {
			c.processFrames()
			c.stateChanged.Broadcast()
		}
	})
}

// A replyDrop is a call of DropReply that has not yet matched a write.
type replyDrop struct{ identity, path string }

// DropReply makes the server apply the next write of identity that creates, changes or deletes
// a znode at or below path, and then close the connection instead of replying. So an
// rxlock Commit of that path fails with rxlock.ErrOutcomeUnknown. The session stays alive, and
// the client may reconnect immediately.
//
// identity is defined as for [Server.Expire], and path includes the client's chroot. Heartbeats
// and rejected writes change no znode, so they never match. Each call drops one reply.
func (s *Server) DropReply(identity, path string) {
	if !isValidPath(path) {
		s.reportMisuse(fmt.Sprintf("zktest: DropReply(%q, %q): the path is invalid", identity, path))
		return
	}
	s.injectFault("DropReply", identity, func() { s.replyDrops = append(s.replyDrops, replyDrop{identity, path}) })
}

// applyReplyDrop closes c and removes the oldest replyDrop that matches tx, if there is one.
func (c *conn) applyReplyDrop(tx *txn) {
	s := c.server
	index := slices.IndexFunc(s.replyDrops, func(drop replyDrop) bool {
		return c.session.identities[drop.identity] && tx.changesSubtree(drop.path)
	})
	if index >= 0 {
		s.replyDrops = slices.Delete(s.replyDrops, index, index+1)
		c.closeAfterFlush()
	}
}

// injectFault runs inject with s.mu held, if identity is known. methodName is for the error
// message.
func (s *Server) injectFault(methodName, identity string, inject func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	knownIdentities := map[string]bool{}
	for _, sess := range s.sessions {
		maps.Copy(knownIdentities, sess.identities)
	}
	if !knownIdentities[identity] {
		s.reportMisuse(fmt.Sprintf("zktest: %s(%q): no client has connected with that identity; known: %q",
			methodName, identity, slices.Sorted(maps.Keys(knownIdentities))))
		return
	}
	inject()
}

// findSessions returns the live sessions of identity, oldest first.
func (s *Server) findSessions(identity string) []*session {
	var found []*session
	for _, id := range slices.Sorted(maps.Keys(s.sessions)) {
		if sess := s.sessions[id]; !sess.isClosed && sess.identities[identity] {
			found = append(found, sess)
		}
	}
	return found
}

// identifyClient determines the session or the identity of c from frame, before frame is
// served.
func (c *conn) identifyClient(frame []byte) {
	d := &decoder{remaining: frame}
	if !c.isEstablished {
		c.session = c.server.sessions[d.readConnectRequest().sessionID]
		return
	}
	d.readInt32() // xid
	op := opcode(d.readInt32())
	if op != opSync {
		return
	}
	encoded, ok := strings.CutPrefix(d.readString(), identityPrefix)
	if identity, err := hex.DecodeString(encoded); ok && err == nil {
		c.session.hasSentIdentity = true
		c.session.addIdentity(string(identity))
	}
}

func (c *conn) isPartitioned() bool {
	if c.session == nil {
		return false
	}
	for identity, count := range c.server.partitionCounts {
		if count > 0 && c.session.identities[identity] {
			return true
		}
	}
	return false
}

package zktest

import (
	"maps"
	"slices"
	"time"
)

// Restart restarts the server with its data. Every connection closes, and loses its watches.
// The znodes and the sessions remain, and the timeout of each session starts again.
//
// It takes no time, and the server keeps its address, so clients may reconnect immediately. The
// faults of [Server.Partition] and [Server.DropReply] stay in effect.
func (s *Server) Restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeConns()
	for _, sess := range s.sessions {
		sess.lastRequestAt = time.Now()
	}
}

// RestartEmpty is [Server.Restart] after the loss of the data directory. No znode or session
// remains, and zxids start again, so fencing tokens do too. As after [Server.Expire], another
// client may be granted a lock just before its holder is notified.
//
// An rxlock client opens a new session. As on a real server, a client that reports a later zxid
// than the server's is rejected, as those of Curator, kazoo and go-zookeeper are.
func (s *Server) RestartEmpty() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed {
		return
	}
	s.closeConns()
	for _, sess := range slices.Collect(maps.Values(s.sessions)) {
		if !sess.isClosed {
			s.closeSession(sess)
		}
	}
	s.tree = newDataTree()
}

func (s *Server) closeConns() {
	for _, c := range s.conns {
		c.closeAfterFlush()
	}
}

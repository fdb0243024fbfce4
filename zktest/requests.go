package zktest

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// serveRequest serves one request. The watch events that it causes precede the reply, as on a
// real server.
func (c *conn) serveRequest(d *decoder) {
	c.session.lastRequestAt = time.Now()
	xid := d.readInt32()
	op := opcode(d.readInt32())
	body, code := c.dispatchRequest(op, d)
	if d.hasFailed {
		c.closeAfterFlush()
	}
	if c.isClosing {
		return
	}
	if code != codeOK {
		body = nil
	}
	c.sendFrame(xid, c.server.tree.zxid, code, body)
	if op == opCloseSession || code == codeAuthFailed || code == codeUnimplemented {
		c.closeAfterFlush()
	}
}

// dispatchRequest returns the values of the reply's body.
func (c *conn) dispatchRequest(op opcode, d *decoder) ([]any, errorCode) {
	switch op {
	case opPing:
		return nil, codeOK
	case opSync:
		return []any{d.readString()}, codeOK
	case opCloseSession:
		c.server.closeSession(c.session)
		return nil, codeOK
	case opAuth:
		d.readInt32() // AuthPacket.type
		scheme := d.readString()
		secret := d.readString()
		return nil, c.credentials.addAuth(scheme, secret)
	case opSASL: // a server without SASL replies with no token, and the client stays anonymous
		d.readString()
		return []any{int32(-1)}, codeOK
	case opSetWatches:
		c.setWatches(d)
		return nil, codeOK
	case opSetWatches2:
		c.setWatches(d)
		c.setPersistentWatches(d)
		return nil, codeOK
	case opCheckWatches:
		return nil, c.checkWatches(d.readString(), d.readInt32())
	case opAddWatch:
		return c.addWatch(d.readString(), d.readInt32())
	case opRemoveWatches:
		return nil, c.removeWatches(d.readString(), d.readInt32())
	case opExists:
		return c.serveExists(d.readString(), d.readBool())
	case opGetData, opGetChildren, opGetChildren2:
		return c.serveRead(op, d.readString(), d.readBool())
	case opGetACL:
		return c.serveGetACL(d.readString())
	case opCreate, opCreate2, opCreateContainer, opDelete, opSetData, opSetACL:
		return c.serveWrite(d.readWriteOp(op), d)
	case opMulti:
		return c.serveMulti(d)
	}
	return nil, codeUnimplemented
}

// serveExists differs from the other reads in that it can watch a znode that does not exist.
func (c *conn) serveExists(path string, watch bool) ([]any, errorCode) {
	if strings.Contains(path, "\x00") {
		return nil, codeBadArguments
	}
	n, code := c.server.tree.getNode(path, c.credentials, permRead)
	if watch && code != codeNoAuth {
		c.server.watches.add(watchKey{dataWatch, path}, c)
	}
	if code != codeOK {
		return nil, code
	}
	return n.getStat(), codeOK
}

func (c *conn) serveRead(op opcode, path string, watch bool) ([]any, errorCode) {
	n, code := c.server.tree.getNode(path, c.credentials, permRead)
	if code != codeOK {
		return nil, code
	}

	kind := dataWatch
	body := []any{n.data}
	if op != opGetData {
		kind = childWatch
		body = []any{slices.Collect(maps.Keys(n.children))}
	}
	if op != opGetChildren {
		body = append(body, n.getStat())
	}
	if watch {
		c.server.watches.add(watchKey{kind, path}, c)
	}
	return body, codeOK
}

func (c *conn) serveGetACL(path string) ([]any, errorCode) {
	n, code := c.server.tree.getNode(path, c.credentials, permRead|permAdmin)
	if code != codeOK {
		return nil, code
	}
	return []any{c.credentials.redactACL(n.acl), n.getStat()}, codeOK
}

func (c *conn) serveWrite(w writeOp, d *decoder) ([]any, errorCode) {
	if d.hasFailed {
		return nil, codeBadArguments
	}
	tx := c.server.tree.beginTxn()
	body, code := tx.applyOp(w, c.session.id, c.credentials)
	if code == codeOK {
		c.commit(tx, w)
	}
	return body, code
}

// serveMulti applies all of its operations or none. In both cases the reply header has codeOK,
// and each operation has a result in the body.
func (c *conn) serveMulti(d *decoder) ([]any, errorCode) {
	ops := d.readMultiRequest()
	if d.hasFailed {
		return nil, codeBadArguments
	}
	endHeader := []any{opError, true, errorCode(-1)}
	tx := c.server.tree.beginTxn()
	var results []any
	for i, w := range ops {
		body, code := tx.applyOp(w, c.session.id, c.credentials)
		if code != codeOK {
			tx.rollback()
			return []any{buildErrorResults(len(ops), i, code), endHeader}, codeOK
		}
		if w.op == opCreateContainer {
			w.op = opCreate2
		}
		results = append(results, w.op, false, codeOK, body)
	}
	c.commit(tx, ops...)
	return []any{results, endHeader}, codeOK
}

// buildErrorResults returns the results of opCount operations, of which the one at failedIndex
// failed with code.
func buildErrorResults(opCount, failedIndex int, code errorCode) []any {
	var results []any
	for i := range opCount {
		result := codeOK
		if i == failedIndex {
			result = code
		} else if i > failedIndex {
			result = codeNotAttempted
		}
		results = append(results, opError, false, result, result)
	}
	return results
}

// commit commits tx. If the client has sent no identity, the data of each ephemeral znode in
// ops becomes one.
func (c *conn) commit(tx *txn, ops ...writeOp) {
	for _, w := range ops {
		if w.isEphemeral() && !c.session.hasSentIdentity {
			c.session.addIdentity(string(w.data))
		}
	}
	c.applyReplyDrop(tx)
	c.server.commit(tx)
}

// commit triggers the watches for the changes of tx, and schedules a sweep for any container
// that it emptied. Sweeps run at whole minutes after startedAt. An idle server has no timer,
// so synctest can still detect deadlocks.
func (s *Server) commit(tx *txn) {
	for _, e := range tx.events {
		s.watches.trigger(e, tx.zxid)
	}
	if s.sweepTimer == nil && len(tx.events) > 0 {
		s.sweepTimer = s.afterFunc(time.Minute-time.Since(s.startedAt)%time.Minute, s.sweepContainers)
	}
}

func (s *Server) sweepContainers() {
	s.sweepTimer = nil
	for _, path := range s.tree.findPaths((*znode).isEmptyContainer) {
		tx := s.tree.beginTxn()
		tx.removeNode(path)
		s.commit(tx)
	}
}

package stream

import (
	"path"
	"slices"

	"github.com/rxlock/rxlock/stream/internal/wire"
)

// buildTransactionsLocked groups writes into transactions. One failure aborts a transaction, so
// writes that create or delete parents, which often fail, have transactions of their own.
func (conn *Connection) buildTransactionsLocked(writes []Request) (calls []*call) {
	var withoutParents, withParents []Request
	for _, r := range writes {
		if modifiesParents(r) {
			withParents = append(withParents, r)
		} else {
			withoutParents = append(withoutParents, r)
		}
	}
	for _, group := range [...][]Request{withoutParents, withParents} {
		for len(group) > 0 {
			c := conn.newTransactionCall(group, conn.window.sizeBytes/2)
			calls = append(calls, c)
			group = group[c.writeCount:]
		}
	}
	return calls
}

func modifiesParents(r Request) bool {
	if r, ok := r.(*Create); ok {
		return r.ParentCount > 0
	}
	return r.(*Delete).ParentCount > 0
}

// newTransactionCall returns a multi with writes[0] and the following writes, until its size reaches
// targetBytes. Even a single write is sent as a multi, since a follower that checks ACLs
// eagerly would reply to it out of order.
func (conn *Connection) newTransactionCall(writes []Request, targetBytes int) *call {
	c := &call{Call: wire.Call{OpCode: wire.OpMulti}, proof: provesSession}
	var opOffsets []int // the index of each write's first operation, and then the length of c.Ops
	for c.writeCount == 0 || c.writeCount < len(writes) && c.byteCount < targetBytes {
		start := len(c.Ops)
		c.Ops = appendOps(c.Ops, writes[c.writeCount], conn.client.config.Chroot)
		c.writeCount++
		c.byteCount += conn.client.EstimateSize(c.Ops[start:])
		opOffsets = append(opOffsets, start)
	}
	writes = writes[:c.writeCount]
	opOffsets = append(opOffsets, len(c.Ops))
	c.onResult = func(reply wire.Reply) {
		if reply.Code != wire.OK {
			conn.onTransactionAborted(writes, opOffsets, reply)
			return
		}
		for i, r := range writes {
			result := Result{Request: r, Zxid: reply.Zxid, ForeignZxid: conn.foreignZxid}
			if r, ok := r.(*Create); ok {
				created := reply.CreatedPaths[opOffsets[i+1]-1]
				result.Name = path.Base(created)
				conn.ensureAnchors(r, created)
			}
			conn.client.emit(result)
		}
	}
	return c
}

// onTransactionAborted emits the result of the write that failed, and resends the others. The writes
// before it passed validation, and stay in one transaction. Each write after it is sent alone,
// so that no other write can abort it again.
func (conn *Connection) onTransactionAborted(writes []Request, opOffsets []int, reply wire.Reply) {
	var retryCalls []*call
	if reply.FailedOpIndex >= 0 || len(writes) == 1 {
		nextIndex, _ := slices.BinarySearch(opOffsets, max(reply.FailedOpIndex, 0)+1)
		failedIndex := nextIndex - 1
		conn.client.emit(Result{Request: writes[failedIndex], Err: reply.Code, FailedOpIndex: max(reply.FailedOpIndex-opOffsets[failedIndex], 0)})
		if failedIndex > 0 {
			retryCalls = append(retryCalls, conn.newTransactionCall(writes[:failedIndex], wire.MaxRequestBytes))
		}
		writes = writes[nextIndex:]
	}
	for i := range writes {
		retryCalls = append(retryCalls, conn.newTransactionCall(writes[i:], 0))
	}
	conn.enqueueCalls(&conn.locks.urgentCalls, retryCalls...)
}

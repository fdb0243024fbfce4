package lockflow

import (
	"errors"
	"fmt"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow/internal/nodedata"
	"github.com/rxlock/rxlock/stream"
)

// This file sends the writes that a node's nodedata.State calls for, and delivers revocations.

func (m *Machine) setData(in SetData) {
	switch n := in.Request.node; {
	case in.Request.state != stateHolding:
		m.notifyWritten(in.Listener, ErrNotHeld)
	case n.Mode == contender.Shared && n.requests.countOccupants()+n.countWaiters() > 1:
		m.notifyWritten(in.Listener, ErrSharedNode)
	default:
		if n.data.IsReadOnly() {
			n.path.cache.forgetWatch(n.Name)
		}
		n.data.Set(in.Data)
		n.dataListeners = append(n.dataListeners, in.Listener)
		n.seal()
		n.markDirty()
	}
}

// resetData follows the end of the last hold on n.
func (n *node) resetData() {
	wasSet := n.data.EndHold(n.machine.cfg.Identity)
	if wasSet {
		n.dataListeners = nil
	}
	if n.Mode == contender.Shared && n.partner != nil { // which may have passed on a revocation
		n.partner.resetData()
	}
}

func (n *node) onDataRead(r stream.Result) {
	switch {
	case r.Err != nil:
		n.onDataDenied(r.Err)
	case n.data.IsWritingSince(n.machine.connection.startStep): // its reply comes next, and a further read if needed
	default:
		isNewRevocation := n.data.ApplyRead(r.Data, r.Stat.Version, n.isBetweenHolds())
		if isNewRevocation {
			n.seal()
		}
		n.deliverRevocation()
	}
}

// deliverRevocation notifies the holders of n, if they have yet to learn of a pending revocation.
func (n *node) deliverRevocation() {
	q := &n.getHeldNode().requests
	if q.holders.Len() == 0 {
		return
	}
	isDue := n.data.TakeRevocation(n.countGrants())
	if isDue {
		n.machine.notifyRevoked(q)
	}
}

func (m *Machine) notifyRevoked(q *localQueue) {
	for r := range q.holders.All() {
		m.notify(Revoked, r, nil)
		if r.inner != nil {
			m.notifyRevoked(r.inner)
		}
	}
}

// writeData settles the data of n, once a watch is set that reports any later change.
func (n *node) writeData() {
	if !n.data.NeedsWrite() || n.path.cache.watches[n.Name] != watchSet {
		return
	}
	write := n.data.StartWrite(n.machine.step)
	ops := make([]stream.Op, write.SetCount)
	for i := range write.SetCount {
		ops[i] = stream.Op{Kind: stream.OpSetData, Path: n.getPath(), Version: write.Version + i}
	}
	ops[len(ops)-1].Data = []byte(write.Data)
	n.path.sendRequest(&stream.Multi{Ops: ops}, func(r stream.Result) { n.onDataWriteResult(write, r.Err) })
}

func (n *node) onDataWriteResult(write nodedata.Write, err error) {
	n.markDirty()
	switch {
	case err == nil:
		hadPendingData := n.data.ApplyWrite(write)
		if hadPendingData {
			n.notifyDataListeners(nil)
		}
	case errors.Is(err, stream.ErrBadVersion), errors.Is(err, stream.ErrNoNode):
		n.data.ApplyConflict()
		n.path.cache.forgetWatch(n.Name)
	default:
		n.onDataDenied(err)
	}
}

func (n *node) onDataDenied(err error) {
	n.data.MarkReadOnly()
	n.notifyDataListeners(fmt.Errorf("cannot write to the znode: %w", err))
}

func (n *node) notifyDataListeners(err error) {
	for _, listener := range n.dataListeners {
		n.machine.notifyWritten(listener, err)
	}
	n.dataListeners = nil
}

package lockflow

import (
	"time"

	"github.com/rxlock/rxlock/lockflow/internal/list"
	"github.com/rxlock/rxlock/stream"
)

// A connectionState is what the machine knows of the current connection, apart from each
// path's connectionCache.
type connectionState struct {
	isUp             bool
	startStep        uint64 // the step in which the previous connection ended
	pending          map[stream.Request]pendingRequest
	commits          list.List[sentCommit] // in flight, oldest first
	probeTime        time.Time             // when the unanswered probe was sent, or zero
	isClosingSession bool                  // closeSession has been sent, so no lease is valid
}

// A pendingRequest is a request to the server that awaits its result.
type pendingRequest struct {
	path     *pathState // marked dirty by the result; may be nil
	onResult func(stream.Result)
}

// includesStep reports whether that step came after the previous connection ended.
func (c *connectionState) includesStep(step uint64) bool { return step > c.startStep }

// sendRequest does nothing while the client is disconnected. Reconciliation finds the need
// for the request again after the reconnect.
func (m *Machine) sendRequest(r stream.Request, pending pendingRequest) {
	if m.connection.isUp {
		m.connection.pending[r] = pending
		m.commands.Requests = append(m.commands.Requests, r)
	}
}

// ignoreResult handles a request that matters only for its position in the order.
func ignoreResult(stream.Result) {}

func (m *Machine) onEvent(e stream.Event) {
	switch e := e.(type) {
	case stream.SessionEvent:
		m.emit(Notification{Kind: SessionChanged, Session: e})
		m.onSessionEvent(e)
	case stream.LeaseExtended:
		m.onLeaseExtended(e.Until)
	case stream.WatchEvent:
		m.onWatchEvent(e)
	case stream.Result:
		pending := m.connection.pending[e.Request]
		delete(m.connection.pending, e.Request)
		pending.path.markDirty()
		pending.onResult(e)
	}
}

func (m *Machine) onSessionEvent(e stream.SessionEvent) {
	switch e := e.(type) {
	case stream.Connected:
		m.connection.isUp = true
		m.connection.pending = map[stream.Request]pendingRequest{}
		m.sessionTimeout = e.Timeout
		m.updateAllPaths((*pathState).onConnected)
	case stream.Disconnected:
		m.updateAllPaths((*pathState).onDisconnected)
		m.abandonCommits()
		m.connection = connectionState{startStep: m.step}
	case stream.Expired:
		m.lease = time.Time{}
		m.updateAllPaths((*pathState).onExpired)
	case stream.Unreachable:
		if e.Denied {
			m.updateAllPaths(func(p *pathState) { p.failWaiters(e.Err) })
		}
	}
}

// onConnected sends the deletes and the restores again that the previous connection may have lost.
func (p *pathState) onConnected() {
	for _, n := range p.listNamedNodes() {
		if n.state == nodeDeleting || n.state == nodeRenewing {
			n.delete(parentDeletion{})
		}
		n.markDirty()
	}
	for _, restore := range p.recordRestores {
		restore.sendRead()
	}
}

// onDisconnected discards what p knew through the connection. No watch outlives its
// connection, and no event reports what happens between two.
func (p *pathState) onDisconnected() {
	p.connectionScope = connectionScope{}
	for n := range p.creating.All() {
		n.setState(nodeCreateInDoubt)
	}
	for n := range p.held.All() {
		if n.isSeenOnConnection() {
			n.notifyHolders(Suspended)
		}
	}
}

// onExpired handles the end of the session, which has deleted every znode.
func (p *pathState) onExpired() {
	for n := range p.creating.Backward() {
		p.returnToPending(n)
		n.setState(nodeGone)
	}
	for n := range p.queued.Backward() {
		p.returnToPending(n)
	}
	for n := range p.admitted.Backward() {
		p.returnToPending(n)
	}
	for _, n := range append(p.listNamedNodes(), p.abandoned...) {
		n.onGone(errSessionExpired)
	}
}

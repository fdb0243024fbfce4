package lockflow_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

const sessionTimeout = 4 * time.Second

// A testEnv connects real machines to a model server. The test drives every message and the
// clock, and every step of a machine is checked against the contract.
type testEnv struct {
	*server
	chroot           string
	clients          []*client
	requests         []*request // that wait, hold, or still run work after a loss
	commits          []*commit
	peers            []*peer // including deleted ones
	grantsByPath     map[string]*grantHistory
	wasParentDeleted bool                             // a parent was deleted externally, possibly with an interval record
	mayDropEvents    bool                             // some znode is or was unreadable, so the server may drop events
	beforeRequest    func(stream.Request)             // called just before a request is served; may be nil
	addLatePeer      func()                           // called once the faults are cleared and the network is idle; may be nil
	logf             func(format string, args ...any) // may be nil

	isHandlingDeletion bool // the input of the current step is a NodeDeleted event
	hasMixedSpecs      bool // the requests on a path may differ in dialect
}

// A grantHistory summarizes the grants on one path.
type grantHistory struct {
	maxExclusiveToken, maxToken int64 // of exclusive grants, and of all grants
	intervalGrants              []intervalGrant
}

// A client is one machine, with its session, its connection and the faults injected into it.
type client struct {
	name            string
	chroot          string
	machine         *lockflow.Machine
	session         *session
	connection      *connection // nil once the client has received Disconnected
	staleConnection *connection // an earlier connection, whose requests may still reach the server
	staleDeadline   time.Time   // when the requests of staleConnection are dropped

	lease, nextLease time.Time // the lease deadline before and after the current step
	lastSeenZxid     int64     // it has received every event up to this zxid

	isPaused       bool // its timers do not fire
	hasPrivateACL  bool // other clients may not read its znodes
	usesObserver   bool // writes of staleConnection may be applied after it reconnects
	isDeleteDenied bool
	isClosed       bool
	deletesParents bool // it must not leave an empty parent to the server's container sweep
}

// A request is a LockRequest, with what the checks have recorded about it.
type request struct {
	lockflow.LockRequest
	name   string
	client *client
	outer  *request
	state  lockflow.NotificationKind // Queued, Granted, Unlocked, Lost or Failed

	seenZxidOnArrival  int64
	wasContended       bool // a try had a holder or waiter ahead at some time during its wait
	node               *znode
	holdDeadline       time.Time // when its own limit ends its hold; zero if it has none
	lossTime           time.Time
	isReleased         bool
	wasReportedBlocked bool
	isPreempted        bool
	isRevoked          bool   // it was notified of a revocation
	requestedData      string // the node data that it last requested
}

// A commit is one Commit input, and the listener for its result.
type commit struct {
	name             string
	request          *request
	isApplied        bool
	isReportedFailed bool // its result was an error other than ErrOutcomeUnknown
}

// A setDataListener is the listener of a SetData input.
type setDataListener struct{ request *request }

func newTestEnv(failf func(string, ...any)) *testEnv {
	env := &testEnv{server: newServer(failf), grantsByPath: map[string]*grantHistory{}}
	env.afterMulti = env.checkMulti
	return env
}

func (env *testEnv) addClient(name string) *client {
	uuid := fmt.Sprintf("%08x-0000-0000-0000-000000000000", name[0])
	c := &client{name: name, chroot: env.chroot, machine: lockflow.New(lockflow.Config{UUID: uuid, Identity: name, Chroot: env.chroot})}
	env.clients = append(env.clients, c)
	env.connect(c)
	env.deliverAllEvents(c)
	return c
}

func (env *testEnv) acquire(req *request) {
	if conn := req.client.connection; conn != nil && !conn.isClosed && len(conn.events) == 0 {
		req.client.lastSeenZxid = env.zxid
	}
	req.Listener = req
	req.state = lockflow.Queued
	req.seenZxidOnArrival = req.client.lastSeenZxid
	req.requestedData = req.Data
	if req.outer != nil {
		req.Outer = &req.outer.LockRequest
	}
	env.requests = append(env.requests, req)
	env.stepMachine(req.client, lockflow.Acquire{Request: &req.LockRequest})
}

func (env *testEnv) release(req *request) {
	req.isReleased = req.state != lockflow.Queued
	env.stepMachine(req.client, lockflow.Release{Request: &req.LockRequest})
}

// releaseUnused releases a grant that no caller has received.
func (env *testEnv) releaseUnused(req *request) {
	if req.outer == nil && req.MinInterval > 0 {
		req.node.wasGrantUnused = true
		if grants := env.grantsByPath[req.Dir]; grants != nil {
			if i := slices.Index(grants.intervalGrants, intervalGrant{req.node.recordTime, req.MinInterval}); i >= 0 {
				grants.intervalGrants = slices.Delete(grants.intervalGrants, i, i+1)
			}
		}
	}
	req.isReleased = true
	env.stepMachine(req.client, lockflow.Release{Request: &req.LockRequest, IsUnused: true})
}

// forbidEmptyParents makes c behave as a client that has reached its limit of empty parents.
func (c *client) forbidEmptyParents() {
	c.deletesParents = true
	c.machine.ForbidEmptyParents()
}

var errCanceled = errors.New("canceled")

func (env *testEnv) cancel(req *request) {
	env.stepMachine(req.client, lockflow.Withdraw{Request: &req.LockRequest, Err: errCanceled})
}

// commit writes to statePath under the hold of req.
func (env *testEnv) commit(req *request) {
	if env.nodes[statePath] == nil {
		env.addZnode(&znode{path: statePath})
	}
	write := &commit{name: fmt.Sprint(req.name, "/", len(env.commits)), request: req}
	env.commits = append(env.commits, write)
	ops := []stream.Op{{Kind: stream.OpSetData, Path: statePath, Data: []byte(write.name), Version: stream.AnyVersion}}
	lockRequests := []*lockflow.LockRequest{&req.LockRequest}
	for _, part := range env.requests { // as a multi-lock's hold does
		if part.client == req.client && part.Dir != req.Dir && part.state == lockflow.Granted {
			lockRequests = append(lockRequests, &part.LockRequest)
		}
	}
	env.stepMachine(req.client, lockflow.Commit{Requests: lockRequests, Ops: ops, Listener: write})
}

const statePath = "/state"

func (env *testEnv) setData(req *request, data string) {
	previousData := req.getOutermost().requestedData
	if req.state == lockflow.Granted && !req.isReleased {
		req.getOutermost().requestedData = data
	}
	for _, n := range env.stepMachine(req.client, lockflow.SetData{Request: &req.LockRequest, Data: data, Listener: setDataListener{req}}) {
		if errors.Is(n.Err, lockflow.ErrSharedNode) {
			req.getOutermost().requestedData = previousData
		}
	}
}

// denyRead makes n unreadable, so that the server drops its watch events.
func (env *testEnv) denyRead(n *znode) {
	n.isUnreadable = true
	n.wasUnreadable = true
	env.mayDropEvents = true
}

func (env *testEnv) closeMachine(c *client) {
	c.isClosed = true
	env.stepMachine(c, lockflow.Close{})
}

// stepMachine applies in to the machine of c, and checks the commands and the resulting state.
// It queues the server requests, and returns the notifications.
func (env *testEnv) stepMachine(c *client, in lockflow.Input) []lockflow.Notification {
	env.markContendedTries()
	commands := c.machine.Step(env.now, in)
	for _, r := range commands.Requests {
		if r, ok := r.(*stream.Delete); ok && env.nodes[r.Path] != nil {
			env.nodes[r.Path].isDeleteIssued = true
			markAdmissible(env.nodes[stream.Parent(r.Path)])
		}
	}
	if commands.Rejection != nil {
		rejected := in.(lockflow.Acquire).Request.Listener.(*request)
		if env.logf != nil {
			env.logf("  %s refused: %s", rejected.name, abbreviateNames(commands.Rejection.Error()))
		}
		env.checkNotification(rejected, lockflow.Notification{Kind: lockflow.Failed, Err: commands.Rejection})
	}
	for _, n := range commands.Notifications {
		switch listener := n.Listener.(type) {
		case *request:
			if n.Kind != lockflow.Unlocked && n.Kind != lockflow.DeleteSent { // they only echo a release
				env.logNotification(listener, n)
			}
			env.checkNotification(listener, n)
		case *commit:
			env.logNotification(listener.request, n)
			env.checkCommitResult(listener, n.Err)
		case setDataListener:
			env.logNotification(listener.request, n)
		}
	}
	for _, r := range commands.Requests {
		if env.logf != nil {
			env.logf("  %s -> %s", c.name, describeRequest(r))
		}
		env.checkServerRequest(c.connection, r)
	}
	if len(commands.Requests) > 0 {
		c.connection.requests = append(c.connection.requests, commands.Requests...)
	}
	env.requests = slices.DeleteFunc(env.requests, func(req *request) bool {
		return req.state == lockflow.Failed || req.isReleased || req.state == lockflow.Lost && !env.mayStillRunWork(req)
	})
	if c.lease != c.nextLease && !env.now.Before(c.lease) {
		env.checkNoHoldSurvives(c, commands)
	}
	c.lease = c.nextLease
	env.checkNoHoldIsOverdue(c)
	env.checkExclusion()
	if invariant := c.machine.FindViolatedInvariant(); invariant != "" {
		env.failf("client %s violates an invariant: %s", c.name, invariant)
	}
	return commands.Notifications
}

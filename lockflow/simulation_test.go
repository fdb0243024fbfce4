package lockflow_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow"
	"github.com/rxlock/rxlock/stream"
)

func TestMain(m *testing.M) {
	// make mutants runs 40,000 schedules. The command line overrides these: -rapid.checks=1000000 -rapid.seed=2
	for name, value := range map[string]string{"rapid.checks": "200", "rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
	goleak.VerifyTestMain(m)
}

const scheduleLength = 200

var twoOfThree = contender.Mode(3).WithWeight(2)

// TestSimulation drives several machines through random schedules. A schedule is a seed and
// one salt for each action. A salt of 0 skips the action, so a failure shrinks to the few
// actions that cause it.
func TestSimulation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seed := rapid.Uint64().Draw(t, "seed")
		salts := rapid.SliceOfN(rapid.Uint8(), scheduleLength, scheduleLength).Draw(t, "salts")
		runSchedule(seed, salts, nil, func(string, ...any) {
			var trace strings.Builder
			runSchedule(seed, salts,
				func(format string, args ...any) { fmt.Fprintf(&trace, format+"\n", args...) },
				func(format string, args ...any) { t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), &trace) })
		})
	})
}

// A simulation is a testEnv, with the mix of requests and faults that its seed selected.
type simulation struct {
	*testEnv
	*rand.Rand
	dirs         []string
	modes        []contender.Mode
	specs        []lockflow.LockSpec // templates for CacheTTL, Data, MinInterval and Priority
	maxHolds     []time.Duration     // empty if no hold has a limit
	requestCount int

	dialects            []contender.Dialect // the first determines which peers are compatible
	arbitraryPeerThirds int                 // the probability, in thirds, that a new peer has an arbitrary recipe

	lastReleased   *request // nil until the first release
	isScheduleDone bool     // the schedule has ended, and checkLiveness runs
}

// actions are the events that a schedule consists of, with their relative weights. Each optional
// one is disabled in half of the schedules, which finds more bugs than always mixing all of them.
var actions = []struct {
	weight     int
	isOptional bool
	apply      func(*simulation, *client)
}{
	{14, false, (*simulation).acquireRandomLock},
	{10, false, (*simulation).releaseRandomHold},
	{22, false, (*simulation).serveRandomRequests},
	{22, false, (*simulation).deliverRandomEvents},
	{8, true, (*simulation).runClient},
	{3, true, (*simulation).runAllClients},
	{6, false, (*simulation).renewSession},
	{6, false, func(s *simulation, _ *client) { s.advanceRandomTime(30 * time.Millisecond) }},
	{2, true, func(s *simulation, _ *client) { s.advanceRandomTime(sessionTimeout / 4) }},
	{2, true, func(s *simulation, _ *client) { s.advanceRandomTime(sessionTimeout) }},
	{3, true, (*simulation).reenterRandomHold},
	{3, true, (*simulation).cancelRandomWaiter},
	{3, true, (*simulation).disconnectClient},
	{1, true, (*simulation).expireSession},
	{1, true, (*simulation).togglePause},
	{1, true, (*simulation).closeClient},
	{3, true, (*simulation).injectZnodeFault},
	{3, true, (*simulation).injectParentFault},
	{3, true, (*simulation).writeUnderHold},
	{2, true, (*simulation).runLockCycles},
	{3, true, (*simulation).acquireBurst},
	{2, true, (*simulation).runMixedBatch},
	{1, true, (*simulation).delayCommitPastRelease},
	{5, true, (*simulation).stepPeer},
	{1, true, (*simulation).setClockBack},
}

func runSchedule(seed uint64, salts []uint8, logf, failf func(string, ...any)) {
	source := rand.NewPCG(seed, 0)
	s := &simulation{testEnv: newTestEnv(failf), Rand: rand.New(source)}
	s.logf = logf
	s.dirs = pickRandom(s, [][]string{{"/x"}, {"/x"}, {"/x/y/z"}, {"/x", "/x/y"}, {"/x/a", "/x/b"}})
	s.modes = pickRandom(s, [][]contender.Mode{
		{0}, {0}, {0, -1}, {0, -1, -1}, {1}, {2}, {3}, {0, -1, 2, 2}, {2, 2, 2, 3}, {3, 3, twoOfThree}, {twoOfThree, twoOfThree, 2, 5},
	})
	s.pickDialects()
	cached := lockflow.LockSpec{CacheTTL: sessionTimeout}
	plain := lockflow.LockSpec{}
	s.specs = pickRandom(s, [][]lockflow.LockSpec{
		{plain}, {plain}, {cached}, {cached}, {cached, cached, {CacheTTL: 40 * time.Millisecond}, plain},
		{plain, cached, {Data: "address"}}, {{MinInterval: time.Second}, {MinInterval: time.Second}, plain},
		{{MinInterval: 20 * time.Millisecond}, {MinInterval: 4 * time.Second}},
		{plain, cached, {Priority: 1}, {Priority: 2}, {Priority: -1}},
	})
	if s.dirs[0] != "/x" && s.IntN(2) == 0 {
		s.chroot = "/x"
	}
	for _, name := range []string{"a", "b", "c", "d", "e"}[:1+s.IntN(5)] {
		c := s.addClient(name)
		c.hasPrivateACL = s.IntN(12) == 0
		c.usesObserver = s.IntN(6) == 0
		c.isDeleteDenied = s.IntN(20) == 0 || c.usesObserver && s.IntN(3) == 0 // a late commit then finds its znode
		s.mayDropEvents = s.mayDropEvents || c.hasPrivateACL
		if s.IntN(2) == 0 {
			c.forbidEmptyParents()
		}
		if s.IntN(6) == 0 {
			c.machine.SetQuotaLimit(150 + s.IntN(300)) // two to seven znodes
		}
		if s.IntN(4) == 0 {
			c.machine.ExpectMixedPaths()
		}
		if s.IntN(2) == 0 {
			c.machine.SetBatchLimits(2+s.IntN(4), 1+s.IntN(5))
		}
	}
	s.beforeRequest = pickRandom(s, []func(stream.Request){s.replaceParentBeforeCreate, s.replaceParentBeforeCreate, s.revokeBetweenGrants, nil, nil, nil})
	var weightedIndexes []int
	for i, action := range actions {
		if !action.isOptional || s.IntN(2) == 0 {
			weightedIndexes = append(weightedIndexes, slices.Repeat([]int{i}, action.weight)...)
		}
	}
	s.maxHolds = pickRandom(s, [][]time.Duration{
		{0, 0, 20 * time.Millisecond, sessionTimeout / 8}, {10 * time.Millisecond, 60 * time.Millisecond, sessionTimeout},
		nil, nil, nil, nil, nil, nil,
	})
	for i, salt := range salts {
		if salt != 0 {
			source.Seed(seed+uint64(salt), uint64(i+1)*0x9e3779b97f4a7c15)
			actions[pickRandom(s, weightedIndexes)].apply(s, pickRandom(s, s.clients))
			s.limitRandomHold()
		}
	}
	s.logAction("clear faults")
	s.isScheduleDone = true
	s.checkLiveness()
}

func (s *simulation) pickDialects() {
	d := contender.Dialect(max(s.IntN(10)-5, 0))
	s.dialects = []contender.Dialect{d}
	s.arbitraryPeerThirds = s.IntN(3)
	switch d {
	case contender.CuratorReadWrite, contender.Kazoo:
		s.modes = pickRandom(s, [][]contender.Mode{{0}, {0, -1}})
	case contender.CuratorLatch:
		s.modes = []contender.Mode{0}
	case contender.CuratorSemaphore:
		s.modes = []contender.Mode{contender.Mode(1 + s.IntN(2))}
	case contender.NoDialect:
	}
	if d != contender.NoDialect && s.IntN(6) == 0 {
		s.dialects = []contender.Dialect{d, d, contender.NoDialect}
	}
	if s.arbitraryPeerThirds > 0 && s.IntN(6) == 0 {
		s.createForeignPath(s.dirs[0]+"/leases", "", 0) // left by an earlier semaphore of Curator's
		s.addLatePeer = func() { s.tryEnqueuePeer("lease", s.dirs[0]) }
	}
	s.hasMixedSpecs = len(s.dialects) > 1
}

// pickRandom returns one of choices, or the zero value if there is none.
func pickRandom[T any](s *simulation, choices []T) (choice T) {
	if len(choices) > 0 {
		choice = choices[s.IntN(len(choices))]
	}
	return choice
}

func (s *simulation) logAction(format string, args ...any) {
	if s.logf != nil {
		s.logf(format, args...)
	}
}

func (s *simulation) advanceRandomTime(maxDuration time.Duration) {
	d := time.Duration(s.Int64N(int64(maxDuration)))
	s.logAction("wait %v", d)
	s.advanceTime(d)
}

func (s *simulation) pickRequest(isWaiting bool) *request {
	return pickRandom(s, slices.DeleteFunc(slices.Clone(s.requests), func(req *request) bool { return (req.state == lockflow.Queued) != isWaiting }))
}

func (s *simulation) startRequest(req *request, dir string) {
	s.startRequestInMode(req, dir, pickRandom(s, s.modes))
}

func (s *simulation) startRequestInMode(req *request, dir string, mode contender.Mode) {
	s.requestCount++
	req.name = fmt.Sprint(req.client.name, s.requestCount)
	spec := pickRandom(s, s.specs)
	spec.Dir = dir
	spec.Mode = mode
	spec.Dialect = pickRandom(s, s.dialects)
	spec.MaxHold = pickRandom(s, s.maxHolds)
	if spec.Mode.Permits() > 0 || spec.Dialect == contender.CuratorLatch {
		spec.CacheTTL = 0
	}
	if spec.Mode != contender.Exclusive {
		spec.Priority = 0
	}
	req.LockSpec = &spec
	req.IsPreemptible = s.requestCount%4 > 0
	req.IsTry = s.IntN(6) == 0
	req.RunsWork = s.IntN(3) == 0
	req.ReportsBlocked = !req.IsTry && req.outer == nil && s.IntN(4) == 0
	s.logAction("%s lock %+v: try %v, runs-work %v, reentrant %v", req.name, spec, req.IsTry, req.RunsWork, req.outer != nil)
	s.acquire(req)
}

func (s *simulation) acquireRandomLock(c *client) {
	s.startRequest(&request{client: c}, pickRandom(s, s.dirs))
}

// acquireBurst has c request one path several times, so that the requests form batches.
func (s *simulation) acquireBurst(c *client) {
	dir := pickRandom(s, s.dirs)
	for range 2 + s.IntN(5) {
		s.startRequest(&request{client: c}, dir)
	}
}

// runMixedBatch has c request a lock as a writer and as a reader in turn. The first writers cancel,
// or the first holds run and some commit. Then the last writer cancels, or the first znode is revoked.
func (s *simulation) runMixedBatch(c *client) {
	if !slices.Contains(s.modes, contender.Shared) {
		return
	}
	dir := pickRandom(s, s.dirs)
	var requests []*request
	for _, mode := range []contender.Mode{0, 0, contender.Shared, 0, contender.Shared} {
		requests = append(requests, &request{client: c})
		s.startRequestInMode(requests[len(requests)-1], dir, mode)
	}
	if s.IntN(4) == 0 {
		s.advanceRandomTime(sessionTimeout / 32)
		for _, req := range requests[:2] {
			s.runClient(c)
			s.logAction("%s cancel", req.name)
			s.cancel(req)
		}
		return
	}
	for _, req := range requests[:1+s.IntN(len(requests)-1)] {
		s.runClient(c)
		if req.state != lockflow.Granted {
			return
		}
		if req.Mode == contender.Exclusive && s.IntN(2) == 0 {
			s.logAction("%s commit", req.name)
			s.commit(req)
		}
		s.logAction("%s release", req.name)
		s.release(req)
	}
	s.runClient(c)
	switch parent := s.nodes[dir]; {
	case s.IntN(2) == 0:
		s.logAction("%s cancel", requests[3].name)
		s.cancel(requests[3])
	case parent != nil && len(parent.children) > 0 && parent.children[0].owner != nil:
		s.injectRevocation(parent.children[0])
		s.runClient(c)
	}
	s.checkReadersOfBatches(c)
}

func (s *simulation) injectRevocation(n *znode) {
	s.logAction("revoke %s", abbreviateNames(n.path))
	s.revoke(n)
}

// runLockCycles has c acquire and release one lock repeatedly on a healthy connection. Its znodes
// then have consecutive sequence numbers, or it caches one.
func (s *simulation) runLockCycles(c *client) {
	dir := pickRandom(s, s.dirs)
	for range 1 + s.IntN(6) {
		req := &request{client: c}
		s.startRequest(req, dir)
		s.logAction("run %s", c.name)
		s.runUntilIdle(c)
		if req.state != lockflow.Granted {
			return
		}
		s.logAction("%s release", req.name)
		s.release(req)
	}
}

func (s *simulation) reenterRandomHold(*client) {
	if outer := s.pickRequest(false); outer != nil {
		s.startRequest(&request{client: outer.client, outer: outer}, outer.Dir)
	}
}

func (s *simulation) releaseRandomHold(*client) {
	if req := s.pickRequest(false); req != nil {
		if req.MinInterval > 0 && s.IntN(4) == 0 {
			s.logAction("%s release-unused", req.name)
			s.releaseUnused(req)
		} else {
			s.logAction("%s release", req.name)
			s.release(req)
		}
		s.lastReleased = req
	}
}

// limitRandomHold sometimes limits a hold after its grant, as a multi-lock does.
func (s *simulation) limitRandomHold() {
	timeout := pickRandom(s, s.maxHolds)
	if timeout == 0 || s.IntN(16) > 0 {
		return
	}
	if req := s.pickRequest(false); req != nil {
		s.logAction("%s limit-hold %v", req.name, timeout)
		s.limitHold(req, timeout)
	}
}

func (s *simulation) cancelRandomWaiter(*client) {
	if req := s.pickRequest(true); req != nil {
		s.logAction("%s cancel", req.name)
		s.cancel(req)
	}
}

func (s *simulation) writeUnderHold(*client) {
	req := s.pickRequest(false)
	if s.IntN(6) == 0 {
		req = s.lastReleased
	}
	switch {
	case req == nil:
	case req.CacheTTL == 0 && s.IntN(3) == 0:
		s.logAction("%s set-data", req.name)
		s.setData(req, fmt.Sprint("data", s.IntN(3)))
	case req.Mode != contender.Shared:
		s.logAction("%s commit", req.name)
		s.commit(req)
		if req.client.usesObserver {
			s.logAction("%s disconnect", req.client.name)
			s.resetConnection(req.client, 0)
		}
	}
}

// delayCommitPastRelease has an observer delay a commit until its holder has released, and its
// client has reconnected.
func (s *simulation) delayCommitPastRelease(*client) {
	req := s.pickRequest(false)
	if req == nil || !req.client.usesObserver || req.Mode == contender.Shared {
		return
	}
	c := req.client
	s.logAction("%s commit, disconnect and release", req.name)
	s.commit(req)
	s.resetConnection(c, 0)
	s.deliverAllEvents(c)
	s.release(req)
	s.renewSession(c)
	s.runClient(c)
	for c.staleConnection != nil && len(c.staleConnection.requests) > 0 {
		s.logAction("%s serve-stale", c.name)
		s.serveRequest(c.staleConnection, 1)
	}
}

func (s *simulation) runClient(c *client) {
	s.logAction("run %s", c.name)
	s.runUntilIdle(c)
}

func (s *simulation) runAllClients(*client) {
	s.logAction("run")
	s.runHealthy(0)
}

func (s *simulation) renewSession(c *client) {
	s.logAction("%s heartbeat", c.name)
	s.connect(c)
	s.sendHeartbeat(c)
}

func (s *simulation) disconnectClient(c *client) {
	s.logAction("%s disconnect", c.name)
	s.resetConnection(c, s.IntN(3))
}

func (s *simulation) expireSession(c *client) {
	s.logAction("%s expire", c.name)
	s.endSession(c.session, true)
}

func (s *simulation) togglePause(c *client) {
	c.isPaused = !c.isPaused
	s.logAction("%s paused: %v", c.name, c.isPaused)
}

func (s *simulation) setClockBack(*client) {
	s.logAction("set-clock-back 1h")
	s.clockLag += time.Hour
}

func (s *simulation) closeClient(c *client) {
	if s.IntN(3) == 0 {
		s.logAction("close %s", c.name)
		s.closeMachine(c)
	}
}

// serveRandomRequests also serves requests that were in flight on the stale connection.
func (s *simulation) serveRandomRequests(c *client) {
	for _, conn := range []*connection{c.staleConnection, c.connection} {
		if conn == c.staleConnection && c.usesObserver && s.IntN(4) > 0 {
			continue // the observer delays these requests
		}
		for n := s.IntN(4); n > 0 && conn != nil && len(conn.requests) > 0; n-- {
			s.logAction("serve %s", c.name)
			if s.IntN(2) == 0 {
				conn.moveBatchedWritesFirst()
			}
			if s.IntN(10) == 0 {
				s.logAction("%s retry-write", c.name)
				conn.retryFirstWrite()
			}
			s.serveRequest(conn, 1+s.IntN(3))
			conn.reorderCommit(s.IntN)
		}
	}
}

func (s *simulation) deliverRandomEvents(c *client) {
	for n := 1 + s.IntN(3); n > 0 && c.connection != nil && len(c.connection.events) > 0; n-- {
		s.logAction("deliver %s: %T", c.name, c.connection.events[0])
		s.deliverEvent(c)
	}
}

func (s *simulation) injectZnodeFault(*client) {
	n := pickRandom(s, slices.DeleteFunc(s.listZnodes(), func(n *znode) bool { return n.owner == nil }))
	switch {
	case n == nil:
	case s.IntN(4) == 0:
		s.injectRevocation(n)
	case s.IntN(8) == 0:
		s.logAction("deny-read %s", abbreviateNames(n.path))
		s.denyRead(n)
	default:
		s.logAction("delete %s", abbreviateNames(n.path))
		s.deleteExternally(n)
	}
}

// replaceParentBeforeCreate replaces an empty parent with a foreign znode of the same data, just
// before a create under it. It may make the old parent unreadable first, and advance the new
// one to the same sequence number.
func (s *simulation) replaceParentBeforeCreate(serverRequest stream.Request) {
	r, ok := serverRequest.(*stream.Create)
	if !ok || s.IntN(3) > 0 {
		return
	}
	old := s.nodes[r.Dir]
	if old == nil || !old.isContainer || len(old.children) > 0 || old.isUnreadable {
		return
	}
	s.logAction("replace %s", r.Dir)
	restoresSequence := !s.isScheduleDone && slices.Contains(s.dirs, r.Dir) && uint32(old.sequence) < lockflow.MaxSequence/2 && s.IntN(2) == 0
	if restoresSequence && s.IntN(2) == 0 {
		s.denyRead(old)
	}
	s.deleteExternally(old)
	s.createForeignPath(r.Dir, stream.ParentMarker, 0)
	if restoresSequence {
		s.nodes[r.Dir].sequence = old.sequence - 1
		s.tryEnqueuePeer(compatibleRecipes[s.dialects[0]][0], r.Dir)
	}
}

// revokeBetweenGrants fails every write that resets a znode for its next grant, by revoking that
// znode first.
func (s *simulation) revokeBetweenGrants(serverRequest stream.Request) {
	r, ok := serverRequest.(*stream.Multi)
	if !ok || r.Ops[0].Kind != stream.OpSetData {
		return
	}
	n := s.nodes[r.Ops[0].Path]
	isHolder := func(req *request) bool { return req.node != nil && (req.node == n || req.node.partner == n) }
	if n != nil && n.wasGranted && !slices.ContainsFunc(s.requests, isHolder) {
		s.injectRevocation(n)
	}
}

// injectParentFault models other programs, which may replace any level of a path at any time
// with a znode of any version and data, and the server's sweep of empty containers.
func (s *simulation) injectParentFault(*client) {
	dir := pickRandom(s, s.dirs)
	if above := stream.Ancestor(dir, 1); above != "/" && s.IntN(4) == 0 {
		dir = above
	} else if s.dialects[0] == contender.CuratorSemaphore {
		dir += pickRandom(s, []string{"", "/leases", "/locks"})
	}
	createParent := func() {
		s.logAction("create-foreign-parent %s", dir)
		s.createForeignPath(dir, pickRandom(s, []string{"theirs", stream.ParentMarker}), s.Int32N(3))
	}
	switch n := s.nodes[dir]; {
	case n == nil:
		createParent()
	case (!n.isForeign || n.data != stream.ParentMarker) && s.IntN(8) == 0: // an exhausted parent with ParentMarker is trusted to be rxlock's
		s.logAction("exhaust-sequence %s", dir)
		n.sequence = int32(max(uint32(n.sequence), pickRandom(s, []uint32{lockflow.MaxSequence - 2, math.MaxInt32 - 1})))
	case s.IntN(12) == 0:
		s.logAction("deny-read %s: %v", dir, !n.isUnreadable)
		n.isUnreadable = !n.isUnreadable
		if n.isUnreadable {
			s.denyRead(n)
		}
	case n.isForeign && s.IntN(4) == 0:
		s.logAction("external write to %s", dir)
		s.zxid++
		s.setZnodeData(n, n.data)
	case len(n.children) == 0 || s.IntN(3) == 0:
		s.logAction("delete %s recursively", dir)
		s.wasParentDeleted = true
		s.deleteExternally(n)
		if s.IntN(3) > 0 {
			createParent()
			// The new parent's sequence counter may have reached that of the old one.
			if s.IntN(2) == 0 && uint32(n.sequence) < lockflow.MaxSequence/2 {
				s.nodes[dir].sequence = max(n.sequence-s.Int32N(2), 0)
			}
		}
	}
}

package lockflow_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/lockflow"
)

var update = flag.Bool("update", false, "rewrite the indented lines of the scenarios")

// TestScenarios runs each file in testdata. An unindented line is a comment or a command, and
// the indented lines are the expected output of the machines. Request a1 belongs to client a,
// and a#1 is the first znode of that client. In the output, "index" is the low part of a
// token, and "refused" is a rejected Acquire.
//
// Commands for a request. The path is /x unless dir is given:
//
//	a1 lock [read] [permits=N [weight=N]] [try] [reports-blocked] [runs-work] [outer=REQUEST] [dir=PATH]
//	        [cached] [data=TEXT] [interval=DURATION] [dialect=NAME] [priority=N] [preemptible]
//	        [max-hold=DURATION]
//	a1 release | release-unused | cancel | time-out | commit | set-data TEXT | limit-hold DURATION
//
// Commands for a client:
//
//	a serve [N]                 the server executes its requests
//	a serve-multi N             it executes up to N creates and deletes as one transaction
//	a deliver [N]               it receives its events
//	a disconnect                its undelivered events are dropped
//	a reconnect | close | probe
//	a stop-heartbeats           until it reconnects
//	a use-private-acl           other clients may not read its znodes
//	a toggle-delete-permission  the first use denies its deletes
//	a use-observer              writes of its previous connection may be applied late
//	a serve-stale               the server executes those writes
//	a retry-write               its first request is executed after the others
//	a set-limits TOKENS NODES   for the batches whose creates are sent together
//	a set-quota BYTES | forbid-empty-parents
//	a pause DURATION            its process does not run
//
// Commands for the network and the server:
//
//	run [CLIENT...]                       serves and delivers until the network is idle
//	wait DURATION                         advances the clock, with heartbeats
//	delete ZNODE | revoke ZNODE | deny-read ZNODE
//	create-foreign-parent [DATA VERSION]  another program creates /x
//	create-child NAME                     a persistent child of /x
//	exhaust-sequence | set-sequence N     sets the sequence counter of /x
//	add-peer RECIPE [PERMITS]             a znode of another library, whose client is j
//	downgrade ZNODE                       a writer of Curator's becomes a reader
//	chroot PATH | set-zxid N | set-clock-back DURATION | print-tree
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			expected, err := os.ReadFile(file)
			require.NoError(t, err)
			var actual strings.Builder
			s := &scenario{t: t, requestsByName: map[string]*request{}, isHeartbeatStopped: map[*client]bool{}}
			s.testEnv = newTestEnv(func(format string, args ...any) { t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), &actual) })
			s.hasMixedSpecs = true // the expected output pins the error of each request
			s.logf = func(format string, args ...any) { fmt.Fprintf(&actual, format+"\n", args...) }
			for line := range strings.Lines(string(expected)) {
				if strings.HasPrefix(line, " ") {
					continue
				}
				actual.WriteString(line)
				if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
					s.runCommand(words[0], words[1:])
				}
			}
			if *update {
				require.NoError(t, os.WriteFile(file, []byte(actual.String()), 0o644))
			} else {
				require.Equal(t, string(expected), actual.String())
			}
			s.logf = nil
			s.checkLiveness()
		})
	}
}

type scenario struct {
	*testEnv
	t                  *testing.T
	requestsByName     map[string]*request
	isHeartbeatStopped map[*client]bool
}

func (s *scenario) runCommand(command string, args []string) {
	switch command {
	case "run":
		clients := s.clients
		if len(args) > 0 {
			clients = nil
			for _, name := range args {
				clients = append(clients, s.getOrAddClient(name))
			}
		}
		s.runUntilIdle(clients...)
	case "wait":
		s.waitWithHeartbeats(s.mustParseDuration(args[0]))
	case "delete":
		s.deleteExternally(s.requireZnode(args[0]))
	case "revoke":
		s.revoke(s.requireZnode(args[0]))
	case "create-foreign-parent":
		args = append(args, "theirs", "0")
		s.createForeignPath("/x", args[0], int32(s.mustParseInt(args[1])))
	case "deny-read":
		s.denyRead(s.requireZnode(args[0]))
	case "chroot":
		s.chroot = args[0]
	case "print-tree":
		for _, n := range s.listZnodes() {
			s.logf("  %s %q, version %d", abbreviateNames(n.path), n.data, n.version)
		}
	case "set-clock-back":
		s.clockLag += s.mustParseDuration(args[0])
	case "set-sequence":
		s.nodes["/x"].sequence = int32(s.mustParseInt(args[0]))
	case "create-child":
		s.zxid++
		s.addZnode(&znode{path: "/x/" + args[0]})
	case "add-peer":
		s.enqueuePeer(args[0], "/x", contender.Mode(s.mustParseInt(append(args, "0")[1])))
	case "downgrade":
		s.downgradePeer(s.requireZnode(args[0]))
	case "exhaust-sequence":
		s.nodes["/x"].sequence = lockflow.MaxSequence
	case "set-zxid":
		s.zxid = int64(s.mustParseInt(args[0]))
	default:
		if len(command) == 1 {
			s.runClientCommand(s.getOrAddClient(command), args[0], args[1:])
		} else {
			s.runRequestCommand(command, args[0], args[1:])
		}
	}
}

func (s *scenario) waitWithHeartbeats(d time.Duration) {
	for ; d > 0; d -= sessionTimeout / 8 {
		for _, c := range s.clients {
			if !s.isHeartbeatStopped[c] {
				s.sendHeartbeat(c)
				s.deliverAllEvents(c)
			}
		}
		s.advanceTime(min(d, sessionTimeout/8))
	}
}

func (s *scenario) runClientCommand(c *client, verb string, args []string) {
	if verb == "pause" {
		c.isPaused = true
		s.advanceTime(s.mustParseDuration(args[0]))
		c.isPaused = false
		s.stepMachine(c, lockflow.Tick{})
		return
	}
	count := 100
	if len(args) > 0 {
		count = s.mustParseInt(args[0])
	}
	switch verb {
	case "serve":
		for ; count > 0 && len(c.connection.requests) > 0; count-- {
			s.serveRequest(c.connection, 1)
		}
	case "serve-multi":
		s.serveRequest(c.connection, count)
	case "retry-write":
		c.connection.retryFirstWrite()
	case "set-limits":
		c.machine.SetBatchLimits(count, s.mustParseInt(args[1]))
	case "deliver":
		for count > 0 && s.deliverEvent(c) {
			count--
		}
	case "disconnect":
		s.resetConnection(c, 0)
		s.deliverAllEvents(c)
	case "reconnect":
		s.isHeartbeatStopped[c] = false
		s.connect(c)
		s.deliverAllEvents(c)
	case "close":
		s.closeMachine(c)
	case "probe":
		s.stepMachine(c, lockflow.Probe{})
	case "set-quota":
		c.machine.SetQuotaLimit(count)
	case "forbid-empty-parents":
		c.forbidEmptyParents()
	case "use-observer":
		c.usesObserver = true
	case "serve-stale":
		for len(c.staleConnection.requests) > 0 {
			s.serveRequest(c.staleConnection, 1)
		}
	case "stop-heartbeats":
		s.isHeartbeatStopped[c] = true
	case "use-private-acl":
		c.hasPrivateACL = true
	case "toggle-delete-permission":
		c.isDeleteDenied = !c.isDeleteDenied
	default:
		s.t.Fatalf("unknown command %q", verb)
	}
}

func (s *scenario) runRequestCommand(name, verb string, options []string) {
	switch verb {
	case "release":
		s.release(s.requestsByName[name])
	case "release-unused":
		s.releaseUnused(s.requestsByName[name])
	case "cancel":
		s.cancel(s.requestsByName[name])
	case "time-out":
		req := s.requestsByName[name]
		req.wasContended = true // the expected output pins its error
		s.stepMachine(req.client, lockflow.Withdraw{Request: &req.LockRequest, Err: errors.New("no answer"), BusyErr: lockflow.ErrBusy})
	case "commit":
		s.commit(s.requestsByName[name])
	case "limit-hold":
		s.limitHold(s.requestsByName[name], s.mustParseDuration(options[0]))
	case "set-data":
		s.setData(s.requestsByName[name], options[0])
	case "lock":
		req := &request{name: name, client: s.getOrAddClient(name[:1]), LockRequest: lockflow.LockRequest{LockSpec: &lockflow.LockSpec{Dir: "/x"}}}
		for _, option := range options {
			key, value, _ := strings.Cut(option, "=")
			switch key {
			case "read":
				req.Mode = contender.Shared
			case "permits":
				req.Mode = contender.Mode(s.mustParseInt(value))
			case "weight":
				req.Mode = req.Mode.WithWeight(s.mustParseInt(value))
			case "try":
				req.IsTry = true
			case "reports-blocked":
				req.ReportsBlocked = true
			case "runs-work":
				req.RunsWork = true
			case "priority":
				req.Priority = contender.Priority(s.mustParseInt(value))
			case "preemptible":
				req.IsPreemptible = true
			case "cached":
				req.CacheTTL = sessionTimeout
			case "data":
				req.Data = value
			case "interval":
				req.MinInterval = s.mustParseDuration(value)
			case "max-hold":
				req.MaxHold = s.mustParseDuration(value)
			case "dialect":
				for req.Dialect.String() != value {
					req.Dialect++
					require.NotZero(s.t, req.Dialect, "unknown dialect %q", value)
				}
			case "outer":
				req.outer = s.requestsByName[value]
			case "dir":
				req.Dir = value
			default:
				s.t.Fatalf("unknown option %q", option)
			}
		}
		s.requestsByName[name] = req
		s.acquire(req)
	default:
		s.t.Fatalf("unknown command %q", verb)
	}
}

func (s *scenario) getOrAddClient(name string) *client {
	if i := slices.IndexFunc(s.clients, func(c *client) bool { return c.name == name }); i >= 0 {
		return s.clients[i]
	}
	return s.addClient(name)
}

func (s *scenario) requireZnode(name string) *znode {
	nodes := s.listZnodes()
	i := slices.IndexFunc(nodes, func(n *znode) bool { return strings.HasSuffix(abbreviateNames(n.path), name) })
	require.GreaterOrEqual(s.t, i, 0, "no znode matches %q", name)
	return nodes[i]
}

func (s *scenario) mustParseInt(text string) int {
	n, err := strconv.ParseInt(text, 0, 64)
	require.NoError(s.t, err)
	return int(n)
}

func (s *scenario) mustParseDuration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	require.NoError(s.t, err)
	return d
}

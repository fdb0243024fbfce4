package zktest_test

import (
	"encoding/binary"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
	"github.com/rxlock/rxlock/zktest"
)

// A protocolEnv is the server under test, and a client that has created the empty znode root.
type protocolEnv struct {
	*testClient
	addr, root string
	isCurrent  bool // the server is zktest, or at least ZooKeeper 3.9
}

func (env protocolEnv) skipUnlessCurrent() {
	if !env.isCurrent {
		env.t.Skip("ZooKeeper 3.8.0 behaves differently; set ZOOKEEPER_HOME to a 3.9 release")
	}
}

func (env protocolEnv) connectClient() *testClient {
	return mustConnect(env.t, env.addr, net.DialTimeout)
}

func (env protocolEnv) dialRaw() rawConn {
	conn, err := net.Dial("tcp", env.addr)
	return newRawConn(env.t, conn, err)
}

func (env protocolEnv) openRawSession() rawConn {
	c := env.dialRaw()
	c.mustHandshake(connectResponse{TimeoutMillis: 30000})
	return c
}

// TestProtocol runs the same assertions against zktest and real ZooKeeper. The cases run
// sequentially, since some compare the server's zxids.
func TestProtocol(t *testing.T) {
	servers := map[string]func(*testing.T) (addr string, isCurrent bool){
		"zktest": func(t *testing.T) (string, bool) { return zktest.Start(t).Addr(), true },
		"zookeeper": func(t *testing.T) (string, bool) {
			server := zkserver.Start(t, zkserver.WithTick(200*time.Millisecond), zkserver.WithSASLDigest(nil),
				zkserver.WithConfig("minSessionTimeout=100", "maxSessionTimeout=40000"))
			status, err := server.SendCommand("srvr")
			require.NoError(t, err)
			return server.Addr(), !regexp.MustCompile(`version: 3\.[5-8]\.`).MatchString(status)
		},
	}
	cases := map[string]func(*testing.T, protocolEnv){
		"stats": testStats, "errors": testErrors, "paths": testPaths, "sequence": testSequence,
		"multi": testMulti, "rollback": testRollback, "container": testContainer, "acl": testACL,
		"watches": testWatches, "set-watches": testSetWatches, "handshake": testHandshake,
		"session-end": testSessionEnd, "zxid": testReplyZxid, "fatal-requests": testFatalRequests, "remove-watches": testRemoveWatches,
		"add-watch": testAddWatch, "check-watches": testCheckWatches, "set-watches2": testSetWatches2,
		"acl-ids": testACLIDs, "auth-scheme": testAuthScheme, "config-znode": testConfigZnode,
		"event-zxid": testEventZxid, "exists-acl": testExistsACL, "multi-create2": testMultiCreate2, "watch-modes": testWatchModes,
	}
	for name, start := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr, isCurrent := start(t)
			for name, test := range cases {
				t.Run(name, func(t *testing.T) {
					c := mustConnect(t, addr, net.DialTimeout)
					test(t, protocolEnv{c, addr, c.mustCreate("/"+name, "", 0), isCurrent})
				})
			}
		})
	}
}

func testStats(t *testing.T, env protocolEnv) {
	initial := env.mustStat(env.root)
	require.Equal(t, &zk.Stat{Czxid: initial.Czxid, Mzxid: initial.Czxid, Pzxid: initial.Czxid, Ctime: initial.Ctime, Mtime: initial.Ctime}, initial)
	require.WithinDuration(t, time.Now(), time.UnixMilli(initial.Ctime), testTimeout)

	child := env.mustStat(env.mustCreate(env.root+"/a", "abc", zk.FlagEphemeral))
	require.Equal(t, env.SessionID(), child.EphemeralOwner)
	require.EqualValues(t, 3, child.DataLength)
	require.Equal(t, child.Czxid, env.mustStat(env.root).Pzxid)

	require.NoError(t, env.Delete(env.mustCreate(env.root+"/b", "", 0), 0))
	set, err := env.Set(env.root, []byte("data"), 0)
	require.NoError(t, err)
	require.Equal(t, &zk.Stat{
		Czxid: initial.Czxid, Mzxid: child.Czxid + 3, Pzxid: child.Czxid + 2, Ctime: initial.Ctime, Mtime: set.Mtime,
		Version: 1, Cversion: 3, DataLength: 4, NumChildren: 1,
	}, set)

	data, stat, err := env.Get(env.root)
	require.NoError(t, err)
	require.Equal(t, []any{"data", set}, []any{string(data), stat})
	children, stat, err := env.Children(env.root)
	require.NoError(t, err)
	require.Equal(t, []any{[]string{"a"}, set}, []any{children, stat})
	_, body := env.openRawSession().mustCall(opGetChildren, env.root, false)
	require.Equal(t, encodeRecord(int32(1), "a"), body)
}

func testErrors(t *testing.T, env protocolEnv) {
	leaf := env.mustCreate(env.root+"/leaf", "", zk.FlagEphemeral)
	missing := env.root + "/missing"
	require.Equal(t, zk.ErrNodeExists, getError(env.Create(leaf, nil, 0, openACL)))
	require.Equal(t, zk.ErrNodeExists, getError(env.Create("/", nil, 0, openACL)))
	require.Equal(t, zk.ErrNoNode, getError(env.Create(missing+"/x", nil, 0, openACL)))
	require.Equal(t, zk.ErrNoChildrenForEphemerals, getError(env.Create(leaf+"/x", nil, 0, openACL)))
	require.Equal(t, zk.ErrNoNode, getError(env.Set(missing, nil, -1)))
	require.Equal(t, zk.ErrBadVersion, getError(env.Set(leaf, nil, 1)))
	require.Equal(t, zk.ErrBadVersion, getError(env.SetACL(leaf, openACL, 1)))
	require.Equal(t, zk.ErrNoNode, env.Delete(missing, -1))
	require.Equal(t, zk.ErrBadVersion, env.Delete(env.root, 1))
	require.Equal(t, zk.ErrNotEmpty, env.Delete(env.root, 0))
	require.Equal(t, zk.ErrBadArguments, env.Delete("/zookeeper", -1))
	require.Equal(t, zk.ErrBadArguments, env.Delete("/", -1))
	require.NotNil(t, env.mustStat("/zookeeper/quota"))
	require.NoError(t, getError(env.Sync(missing)))
}

// testPaths uses Multi, in which the client does not validate paths.
func testPaths(t *testing.T, env protocolEnv) {
	for name, expected := range map[string]error{
		"é 中": nil, "...": nil, "\uf900": nil,
		"": zk.ErrBadArguments, ".": zk.ErrBadArguments, "..": zk.ErrBadArguments,
		"\x00": zk.ErrBadArguments, "\x1f": zk.ErrBadArguments, "\u009f": zk.ErrBadArguments,
		"\ue000": zk.ErrBadArguments, "\ufff0": zk.ErrBadArguments, "🔒": zk.ErrBadArguments,
		"\xff": zk.ErrBadArguments, "/x": zk.ErrNoNode,
	} {
		require.Equal(t, expected, getError(env.Multi(&zk.CreateRequest{Path: env.root + "/" + name, Acl: openACL})), "%q", name)
	}
	require.Equal(t, zk.ErrBadArguments, getError(env.Multi(&zk.CreateRequest{Path: "relative", Acl: openACL})))
}

func testSequence(t *testing.T, env protocolEnv) {
	first := env.mustCreate(env.root+"/n-", "", zk.FlagSequence|zk.FlagEphemeral)
	require.Equal(t, env.root+"/n-0000000000", first)
	require.NoError(t, env.Delete(first, -1))
	env.mustCreate(env.root+"/plain", "", 0)
	require.Equal(t, env.root+"/0000000002", env.mustCreate(env.root+"/", "", zk.FlagSequence))
}

func testMulti(t *testing.T, env protocolEnv) {
	old := env.mustCreate(env.root+"/old", "", 0)
	results, err := env.Multi(
		&zk.CheckVersionRequest{Path: env.root, Version: 0},
		&zk.DeleteRequest{Path: old, Version: -1},
		&zk.CreateRequest{Path: env.root + "/n", Acl: openACL, Flags: zk.FlagSequence | zk.FlagEphemeral},
		&zk.SetDataRequest{Path: env.root, Version: 0},
	)
	require.NoError(t, err)
	require.Equal(t, []zk.MultiResponse{{}, {}, {String: env.root + "/n0000000001"}, {Stat: env.mustStat(env.root)}}, results)
	require.Equal(t, env.mustStat(results[2].String).Czxid, results[3].Stat.Mzxid)
	require.EqualValues(t, 1, results[3].Stat.NumChildren)
}

func testRollback(t *testing.T, env protocolEnv) {
	old := env.mustCreate(env.root+"/old", "", 0)
	_, before, _, err := env.ChildrenW(env.root)
	require.NoError(t, err)
	results, err := env.Multi(
		&zk.DeleteRequest{Path: old, Version: -1},
		&zk.CreateRequest{Path: old, Acl: openACL},
		&zk.CreateRequest{Path: old + "/x", Acl: openACL},
		&zk.SetDataRequest{Path: env.root, Data: []byte("x"), Version: 0},
		&zk.CheckVersionRequest{Path: env.root, Version: 0},
		&zk.CheckVersionRequest{Path: env.root, Version: -1},
	)
	require.Equal(t, zk.ErrBadVersion, err)
	require.Equal(t, []zk.MultiResponse{{}, {}, {}, {}, {Error: zk.ErrBadVersion}}, results[:5])
	require.ErrorContains(t, results[5].Error, "-2")
	require.Equal(t, before, env.mustStat(env.root))
	require.Equal(t, before.Pzxid, env.mustStat(old).Czxid)
	require.Nil(t, env.mustStat(old+"/x"))
	require.Empty(t, env.drainEvents())
}

func testContainer(t *testing.T, env protocolEnv) {
	require.NoError(t, getError(env.CreateContainer(env.root+"/a", nil, zk.FlagContainer, openACL)))
	require.Zero(t, env.mustStat(env.root+"/a").EphemeralOwner)

	// The result is a create2, with a stat, which go-zookeeper cannot decode.
	path := env.root + "/b"
	_, body := env.openRawSession().mustCall(opMulti, opCreate, false, int32(-1), encodeCreateRequest(path, zk.FlagContainer), multiEnd)
	require.Equal(t, encodeRecord(opCreate2, false, int32(0), path, env.mustStat(path), multiEnd), body)
}

func testACL(t *testing.T, env protocolEnv) {
	owner := env.connectClient()
	otherClient := env.testClient
	require.Equal(t, zk.ErrInvalidACL, getError(otherClient.Create(env.root+"/x", nil, 0, zk.AuthACL(zk.PermAll))))
	require.Equal(t, zk.ErrInvalidACL, getError(otherClient.Create(env.root+"/x", nil, 0, nil)))
	require.NoError(t, owner.AddAuth("digest", []byte("user:right")))
	require.NoError(t, otherClient.AddAuth("digest", []byte("user:wrong")))
	private, err := owner.Create(env.root+"/private", nil, 0, zk.AuthACL(zk.PermAll))
	require.NoError(t, err)
	child := owner.mustCreate(private+"/open", "", 0)
	digest := zk.DigestACL(zk.PermAll, "user", "right")
	acl, _, err := owner.GetACL(private)
	require.NoError(t, err)
	require.Equal(t, digest, acl)

	_, _, err = otherClient.Get(private)
	require.Equal(t, zk.ErrNoAuth, err)
	_, _, err = otherClient.Children(private)
	require.Equal(t, zk.ErrNoAuth, err)
	require.Equal(t, zk.ErrNoAuth, getError(otherClient.Create(child, nil, 0, openACL)))
	require.Equal(t, zk.ErrNoAuth, getError(otherClient.Set(private, nil, -1)))
	require.Equal(t, zk.ErrNoAuth, getError(otherClient.SetACL(private, openACL, -1)))
	require.Equal(t, zk.ErrNoAuth, getError(otherClient.Multi(&zk.CheckVersionRequest{Path: private, Version: -1})))
	require.Equal(t, zk.ErrNoAuth, otherClient.Delete(child, -1))

	local := zk.ACL{Perms: zk.PermRead, Scheme: "ip", ID: "127.0.0.0/8"}
	stat, err := owner.SetACL(private, append(digest, local), 0)
	require.NoError(t, err)
	require.EqualValues(t, 1, stat.Aversion)
	acl, _, err = otherClient.GetACL(private)
	require.NoError(t, err)
	require.Equal(t, []zk.ACL{{Perms: zk.PermAll, Scheme: "digest", ID: "user:x"}, local}, acl)
}

// testWatches needs no waiting: an event arrives before the write's own reply.
func testWatches(t *testing.T, env protocolEnv) {
	path := env.root + "/n"
	watch := func() {
		// The events below show which of these were set.
		_, _, _, _ = env.ExistsW(path)
		_, _, _, _ = env.ChildrenW(path)
		_, _, _, _ = env.ChildrenW(env.root)
	}
	watch()
	env.mustCreate(path, "", 0)
	require.Equal(t, []string{"EventNodeCreated " + path, "EventNodeChildrenChanged " + env.root}, env.drainEvents())
	watch()
	for range 2 {
		require.NoError(t, getError(env.Set(path, nil, -1)))
	}
	require.Equal(t, []string{"EventNodeDataChanged " + path}, env.drainEvents())
	watch()
	require.NoError(t, env.Delete(path, -1))
	require.Equal(t, []string{"EventNodeDeleted " + path, "EventNodeChildrenChanged " + env.root}, env.drainEvents())

	_, _, _, err := env.GetW(path)
	require.Equal(t, zk.ErrNoNode, err)
	env.mustCreate(path, "", 0)
	require.Empty(t, env.drainEvents())
}

func testSetWatches(t *testing.T, env protocolEnv) {
	unchanged := env.mustCreate(env.root+"/same", "", 0)
	changed := env.mustCreate(env.root+"/changed", "", 0)
	missing := env.root + "/gone"
	relativeZxid := env.mustStat(changed).Czxid
	require.NoError(t, getError(env.Set(changed, nil, -1)))
	added := env.mustCreate(env.root+"/added", "", 0)

	c := env.openRawSession()
	requireEvent := func(kind zk.EventType, path string) {
		var h replyHeader
		require.Equal(t, encodeRecord(int32(kind), int32(3), path), c.mustReceive(&h))
		if h.Zxid != -1 {
			// Since 3.9, an event that a transaction triggers carries that transaction's zxid.
			require.Equal(t, env.mustStat(env.root).Pzxid, h.Zxid)
		}
		require.Equal(t, replyHeader{Xid: -1, Zxid: h.Zxid}, h)
	}
	c.mustSend(encodeFrame(int32(-8), opSetWatches, relativeZxid, int32(3), unchanged, changed, missing, int32(2), added, missing, int32(1), env.root))
	requireEvent(zk.EventNodeDataChanged, changed)
	requireEvent(zk.EventNodeDeleted, missing)
	requireEvent(zk.EventNodeCreated, added)
	requireEvent(zk.EventNodeChildrenChanged, env.root)
	require.Empty(t, c.mustReceive(new(replyHeader)))
	require.NoError(t, env.Delete(unchanged, -1))
	requireEvent(zk.EventNodeDeleted, unchanged)
	env.mustCreate(missing, "", 0)
	requireEvent(zk.EventNodeCreated, missing)
}

func testHandshake(t *testing.T, env protocolEnv) {
	first := env.dialRaw()
	session := first.mustHandshake(connectResponse{TimeoutMillis: 90000})
	require.EqualValues(t, 40000, session.TimeoutMillis)
	require.Equal(t, session, env.dialRaw().mustHandshake(session))
	first.requireClosed()

	session.Password[0]++
	require.Equal(t, connectResponse{PasswordSize: 16}, env.dialRaw().mustHandshake(session))

	ahead := env.dialRaw()
	ahead.mustSend(encodeConnectRequest(1<<60, connectResponse{TimeoutMillis: 5000}))
	ahead.requireClosed()
}

func testSessionEnd(t *testing.T, env protocolEnv) {
	closing := env.openRawSession()
	closing.mustCall(opCreate, encodeCreateRequest(env.root+"/closing", zk.FlagEphemeral))
	require.NotNil(t, env.mustStat(env.root+"/closing"))
	closing.mustCall(opCloseSession)
	closing.requireClosed()
	require.Nil(t, env.mustStat(env.root+"/closing"))

	_, _, _, err := env.ExistsW(env.root + "/idle")
	require.NoError(t, err)
	idleConn := env.dialRaw()
	session := idleConn.mustHandshake(connectResponse{TimeoutMillis: 2000})
	idleConn.mustCall(opCreate, encodeCreateRequest(env.root+"/idle", zk.FlagEphemeral))
	idleConn.requireClosed()
	require.Eventually(t, func() bool { return env.mustStat(env.root+"/idle") == nil }, testTimeout, 10*time.Millisecond)
	require.Equal(t, []string{"EventNodeCreated " + env.root + "/idle"}, env.drainEvents())
	require.Equal(t, connectResponse{PasswordSize: 16}, env.dialRaw().mustHandshake(session))
}

func testReplyZxid(t *testing.T, env protocolEnv) {
	c := env.openRawSession()
	a := env.root + "/a"
	b := env.root + "/b"
	// Sent together, so that the second write may be applied before the first reply.
	c.mustSend(append(encodeFrame(int32(1), opCreate, encodeCreateRequest(a, 0)),
		encodeFrame(int32(2), opMulti, opCreate, false, int32(-1), encodeCreateRequest(b, 0), multiEnd)...))
	for _, path := range []string{a, b} {
		var h replyHeader
		c.mustReceive(&h)
		require.Equal(t, env.mustStat(path).Czxid, h.Zxid)
	}
	failed, _ := c.mustCall(opCreate, encodeCreateRequest(a, 0))
	require.Equal(t, env.mustStat(b).Czxid+1, failed.Zxid)
	ping, _ := c.mustCall(opPing)
	require.Equal(t, failed.Zxid, ping.Zxid)
}

func testFatalRequests(t *testing.T, env protocolEnv) {
	const limit = 1<<20 - 1
	c := env.openRawSession()
	overhead := len(encodeRecord(int32(1), opSetData, env.root, "", int32(-1)))
	h, _ := c.mustCall(opSetData, env.root, strings.Repeat("x", limit-overhead), int32(-1))
	require.Zero(t, h.Code)
	c.mustSend(binary.BigEndian.AppendUint32(nil, limit+1))
	c.requireClosed()

	c = env.openRawSession()
	h, _ = c.mustCall(opAuth, int32(0), "unknown", "secret")
	require.EqualValues(t, -115, h.Code)
	c.requireClosed()

	c = env.openRawSession()
	h, _ = c.mustCall(999)
	require.EqualValues(t, -6, h.Code)
	c.requireClosed()
}

func testRemoveWatches(t *testing.T, env protocolEnv) {
	const (
		children  = int32(1)
		data      = int32(2)
		both      = int32(3)
		noWatcher = int32(-121)
	)
	c := env.openRawSession()
	absent := env.root + "/absent"
	remove := func(path string, watcherType int32) int32 {
		h, _ := c.mustCall(opRemoveWatches, path, watcherType)
		return h.Code
	}
	require.Equal(t, noWatcher, remove(env.root, both))
	for _, order := range [][2]int32{{children, data}, {data, children}, {data, both}} {
		c.mustCall(opExists, env.root, true)
		c.mustCall(opGetChildren, env.root, true)
		require.Zero(t, remove(env.root, order[0]))
		require.Equal(t, noWatcher, remove(env.root, order[0]))
		require.Zero(t, remove(env.root, order[1]), "the other watch stays")
		require.Equal(t, noWatcher, remove(env.root, both))
	}

	c.mustCall(opExists, absent, true)
	_, _, otherEvents, err := env.ExistsW(absent)
	require.NoError(t, err)
	require.Zero(t, remove(absent, data))
	env.mustCreate(absent, "", 0)
	require.Len(t, otherEvents, 1, "another client's watch stays")
	h, _ := c.mustCall(opSync, absent)
	require.EqualValues(t, 1, h.Xid, "no event comes before the reply")
}

func testAddWatch(t *testing.T, env protocolEnv) {
	const (
		persistent = int32(0)
		recursive  = int32(1)
		anyWatcher = int32(3)
	)
	c := env.openRawSession()
	root := env.root + "/tree"
	mustCall := func(op int32, path string, argument int32) []byte {
		h, body := c.mustCall(op, path, argument)
		require.Zero(t, h.Code)
		return body
	}

	require.Equal(t, encodeRecord(int32(0)), mustCall(opAddWatch, root, recursive))
	mustCall(opAddWatch, root+"/a", recursive)
	for _, path := range []string{root, root + "/a", root + "/a/b", root + "-sibling"} {
		env.mustCreate(path, "", 0)
	}
	require.NoError(t, getError(env.Set(root+"/a/b", nil, -1)))
	require.NoError(t, env.Delete(root+"/a/b", -1))
	require.NoError(t, getError(env.Create(root+"/unreadable", nil, 0, zk.WorldACL(zk.PermWrite))))
	require.Equal(t, [][]byte{
		encodeEvent(zk.EventNodeCreated, root), encodeEvent(zk.EventNodeCreated, root+"/a"), encodeEvent(zk.EventNodeCreated, root+"/a/b"),
		encodeEvent(zk.EventNodeDataChanged, root+"/a/b"), encodeEvent(zk.EventNodeDeleted, root+"/a/b"),
	}, c.drainEvents())

	mustCall(opRemoveWatches, root, anyWatcher)
	env.mustCreate(root+"/c", "", 0)
	env.mustCreate(root+"/a/c", "", 0)
	require.Equal(t, [][]byte{encodeEvent(zk.EventNodeCreated, root+"/a/c")}, c.drainEvents(), "the nested watch stays")

	mustCall(opAddWatch, root+"/c", persistent)
	env.mustCreate(root+"/c/d", "", 0)
	require.NoError(t, getError(env.Set(root+"/c/d", nil, -1)))
	require.NoError(t, getError(env.Set(root+"/c", nil, -1)))
	require.Equal(t, [][]byte{encodeEvent(zk.EventNodeChildrenChanged, root+"/c"), encodeEvent(zk.EventNodeDataChanged, root+"/c")}, c.drainEvents())

	h, _ := c.mustCall(opAddWatch, root, int32(2))
	require.EqualValues(t, -5, h.Code, "an unknown mode")
}

func testCheckWatches(t *testing.T, env protocolEnv) {
	c := env.openRawSession()
	c.mustCall(opExists, env.root, true)
	for watcherType, expected := range map[int32]int32{1: -121, 2: 0, 3: 0} {
		h, _ := c.mustCall(opCheckWatches, env.root, watcherType)
		require.Equal(t, expected, h.Code, "watcherType %d", watcherType)
	}
	require.NoError(t, getError(env.Set(env.root, nil, -1)))
	require.Len(t, c.drainEvents(), 1, "the watch stays")
}

func testSetWatches2(t *testing.T, env protocolEnv) {
	const emptyList = int32(0)
	persistent := env.mustCreate(env.root+"/persistent", "", 0)
	recursive := env.mustCreate(env.root+"/recursive", "", 0)
	c := env.openRawSession()
	h, _ := c.mustCall(opSetWatches2, int64(0), emptyList, emptyList, emptyList, int32(1), persistent, int32(1), recursive)
	require.Equal(t, replyHeader{Xid: 1, Zxid: h.Zxid}, h)
	env.mustCreate(persistent+"/a", "", 0)
	env.mustCreate(recursive+"/a", "", 0)
	require.Equal(t, [][]byte{encodeEvent(zk.EventNodeChildrenChanged, persistent), encodeEvent(zk.EventNodeCreated, recursive+"/a")}, c.drainEvents())
}

func testACLIDs(t *testing.T, env protocolEnv) {
	for entry, isValid := range map[string]bool{
		"sasl:app": true, "sasl:app@LAB.TEST": true, "sasl:app/db1@LAB.TEST": true, "sasl:a/b/c": true, "sasl:": true,
		"sasl:a@b@LAB.TEST": false, "sasl:a/b/c@LAB.TEST": false,
		"digest:a:b": true, "digest::b": true, "digest:a:b:": true, "digest:a:": false, "digest:a": false, "digest:a:b:c": false,
		"world:app": false, "unknown:app": false,
	} {
		scheme, id, _ := strings.Cut(entry, ":")
		acl := []zk.ACL{{Perms: zk.PermAll, Scheme: scheme, ID: id}, {Perms: zk.PermAdmin, Scheme: "world", ID: "anyone"}}
		path, err := env.Create(env.root+"/n", nil, zk.FlagSequence, acl)
		if !isValid {
			require.Equal(t, zk.ErrInvalidACL, err, entry)
			continue
		}
		require.NoError(t, err, entry)
		stored, _, err := env.GetACL(path)
		require.NoError(t, err)
		require.Equal(t, acl, stored)
		require.Equal(t, zk.ErrNoAuth, getError(env.Set(path, nil, -1)), entry)
	}
}

func testAuthScheme(t *testing.T, env protocolEnv) {
	const perms = zk.PermAll &^ zk.PermWrite
	requested := []zk.ACL{{Perms: perms, Scheme: "auth", ID: "ignored"}, {Perms: zk.PermRead, Scheme: "world", ID: "anyone"}}
	require.NoError(t, env.AddAuth("ip", nil))
	require.Equal(t, zk.ErrInvalidACL, getError(env.Create(env.root+"/a", nil, 0, requested)), "an address is no authentication")
	for _, credentials := range []string{"a:pass:word", "b:", "a:pass:word"} {
		require.NoError(t, env.AddAuth("digest", []byte(credentials)))
	}

	require.NoError(t, getError(env.CreateContainer(env.root+"/container", nil, zk.FlagContainer, requested)))
	require.NoError(t, getError(env.Multi(&zk.CreateRequest{Path: env.root + "/multi", Acl: requested})))
	require.NoError(t, getError(env.SetACL(env.root, requested, -1)))
	expected := []zk.ACL{zk.DigestACL(perms, "a", "pass:word")[0], zk.DigestACL(perms, "b", "")[0], requested[1]}
	for _, path := range []string{env.root + "/container", env.root + "/multi", env.root} {
		stored, _, err := env.GetACL(path)
		require.NoError(t, err)
		require.ElementsMatch(t, expected, stored, path)
	}
}

func testConfigZnode(t *testing.T, env protocolEnv) {
	_, _, err := env.Get("/zookeeper/config")
	require.NoError(t, err)
	require.Equal(t, zk.ErrNoAuth, getError(env.Set("/zookeeper/config", nil, -1)))
}

func testEventZxid(t *testing.T, env protocolEnv) {
	env.skipUnlessCurrent()
	c := env.openRawSession()
	c.mustCall(opExists, env.root, true)
	stat, err := env.Set(env.root, nil, -1)
	require.NoError(t, err)
	var h replyHeader
	c.mustReceive(&h)
	require.Equal(t, replyHeader{Xid: -1, Zxid: stat.Mzxid}, h)

	c.mustSend(encodeFrame(int32(-8), opSetWatches, int64(0), int32(1), env.root, int32(0), int32(0)))
	c.mustReceive(&h)
	require.Equal(t, replyHeader{Xid: -1, Zxid: -1}, h, "the event of a restored watch has no zxid")
}

func testExistsACL(t *testing.T, env protocolEnv) {
	env.skipUnlessCurrent()
	require.NoError(t, getError(env.SetACL(env.root, zk.WorldACL(zk.PermAll&^zk.PermRead), -1)))
	c := env.openRawSession()
	for path, expected := range map[string]int32{env.root: -102, env.root + "/missing": -101, env.root + "\x00": -8} {
		h, _ := c.mustCall(opExists, path, true)
		require.Equal(t, expected, h.Code, "%q", path)
	}
	require.NoError(t, getError(env.SetACL(env.root, openACL, -1)))
	require.NoError(t, getError(env.Set(env.root, nil, -1)))
	require.Empty(t, c.drainEvents(), "a denied exists sets no watch")
}

func testMultiCreate2(t *testing.T, env protocolEnv) {
	env.skipUnlessCurrent()
	path := env.root + "/a"
	_, body := env.openRawSession().mustCall(opMulti, opCreate2, false, int32(-1), encodeCreateRequest(path, 0), multiEnd)
	require.Equal(t, encodeRecord(opCreate2, false, int32(0), path, env.mustStat(path), multiEnd), body)
}

// testWatchModes sets a one-shot, a persistent and a recursive watch on one path.
func testWatchModes(t *testing.T, env protocolEnv) {
	env.skipUnlessCurrent()
	c := env.openRawSession()
	mustCall := func(op int32, argument any) {
		h, _ := c.mustCall(op, env.root, argument)
		require.Zero(t, h.Code)
	}
	requireEventCount := func(expected int) {
		t.Helper()
		for range 2 {
			require.NoError(t, getError(env.Set(env.root, nil, -1)))
		}
		require.Len(t, c.drainEvents(), expected)
	}
	const dataType, persistentType, recursiveType = int32(2), int32(4), int32(5)
	mustCall(opAddWatch, int32(0))
	mustCall(opAddWatch, int32(1))
	mustCall(opExists, true)
	requireEventCount(2)
	h, _ := c.mustCall(opRemoveWatches, env.root, dataType)
	require.EqualValues(t, -121, h.Code, "the one-shot watch has fired")

	mustCall(opRemoveWatches, persistentType)
	requireEventCount(2)
	env.mustCreate(env.root+"/a", "", 0)
	require.Equal(t, [][]byte{encodeEvent(zk.EventNodeCreated, env.root+"/a")}, c.drainEvents())
	mustCall(opExists, true)
	mustCall(opRemoveWatches, recursiveType)
	requireEventCount(1)
}

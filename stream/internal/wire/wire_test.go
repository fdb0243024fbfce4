package wire

import (
	"bytes"
	"errors"
	"go/build"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/zktest"
)

// Every test ends with Close, so goleak checks assumption 6 of the package comment.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A testEnv is a Conn to the embedded server, and implements its Handler.
type testEnv struct {
	*testing.T
	*Conn
	calls    chan *Call
	events   chan string
	recorder *recordingConn
}

// A recordingConn records each write to the server.
type recordingConn struct {
	net.Conn
	frames chan []byte
}

func (c *recordingConn) Write(p []byte) (int, error) {
	c.frames <- bytes.Clone(p)
	return c.Conn.Write(p)
}

func (env *testEnv) NextCall() *Call {
	select {
	case c := <-env.calls:
		return c
	default:
		return nil
	}
}

func (env *testEnv) OnWatchEvent(path string, _ WatchEventType) { env.events <- path }

func openConn(t *testing.T, server *zktest.Server, session *Session) *testEnv {
	socket, err := server.Dial(t.Context(), "", "")
	require.NoError(t, err)
	require.NoError(t, session.Handshake(socket, 6*time.Second))
	env := &testEnv{T: t, calls: make(chan *Call, 1), events: make(chan string, 8), recorder: &recordingConn{socket, make(chan []byte, 64)}}
	env.Conn, err = Open(env.recorder, func() { _ = socket.Close() }, session, NewACLPolicy(nil), env)
	require.NoError(t, err)
	t.Cleanup(func() { _ = env.Close(net.ErrClosed) })
	return env
}

func runInBubble(t *testing.T, test func(*testEnv)) {
	synctest.Test(t, func(t *testing.T) { test(openConn(t, zktest.Start(t), new(Session))) })
}

// mustRoundTrip sends c, and returns its reply and its frame. It requires exactly one of each.
func (env *testEnv) mustRoundTrip(c *Call) (Reply, []byte) {
	replies := make(chan Reply, 1)
	c.OnReply = func(reply Reply) { replies <- reply }
	env.calls <- c
	env.Resume()
	synctest.Wait()
	require.Len(env, env.recorder.frames, 1)
	require.Len(env, replies, 1)
	return <-replies, <-env.recorder.frames
}

func TestEachCallWritesOneFrameWithItsOpCode(t *testing.T) {
	runInBubble(t, func(env *testEnv) {
		for i, c := range []*Call{
			{OpCode: OpExists, Path: "/"}, {OpCode: OpGetData, Path: "/"}, {OpCode: OpGetChildren, Path: "/"}, {OpCode: OpSync, Path: "/"},
			{OpCode: OpAuth, Path: "a:b"}, {OpCode: OpMulti, Ops: []Op{{Kind: OpCheck, Path: "/", Version: -1}}}, {OpCode: OpCloseSession, Path: "/"},
		} {
			reply, frame := env.mustRoundTrip(c)
			require.Equal(env, OK, reply.Code)
			require.Equal(env, []int32{int32(len(frame) - 4), int32(i + 1), int32(c.OpCode)}, []int32{readInt32At(frame, 0), readInt32At(frame, 4), readInt32At(frame, 8)})
		}
	})
}

func TestIdleLibrarySendsOnlyPings(t *testing.T) {
	runInBubble(t, func(env *testEnv) {
		time.Sleep(time.Minute)
		require.NotEmpty(env, env.recorder.frames)
		for len(env.recorder.frames) > 0 {
			require.Equal(env, opPing, OpCode(readInt32At(<-env.recorder.frames, 8)))
		}
		require.NoError(env, env.ctx.Err())
	})
}

func TestWatchesBypassTheLibrary(t *testing.T) {
	runInBubble(t, func(env *testEnv) {
		create := func(path string) Reply {
			reply, _ := env.mustRoundTrip(&Call{OpCode: OpMulti, Ops: []Op{{Kind: OpCreateContainer, Path: path}}})
			return reply
		}
		for _, c := range []*Call{{OpCode: OpExists, Path: "/a", Watch: true}, {OpCode: OpExists, Path: "/b", Watch: true}, {OpCode: OpRemoveWatches, Path: "/b", WatcherType: WatcherTypeData}} {
			env.mustRoundTrip(c)
		}
		created := create("/b")
		require.Empty(env, env.events)
		require.Equal(env, created.Zxid, created.Stat.Czxid, "only a container's create has a Stat")
		create("/a")
		require.Equal(env, "/a", <-env.events)

		env.mustRoundTrip(&Call{OpCode: OpGetChildren, Path: "/a", Watch: true})
		create("/a/x")
		require.Equal(env, "/a", <-env.events)
	})
}

// The library's error for a transaction is always the same one, and for any other
// call it goes unread, so wrapping it changes nothing.
func TestRepliesCarryTheServerErrorCode(t *testing.T) {
	runInBubble(t, func(env *testEnv) {
		reply, _ := env.mustRoundTrip(&Call{OpCode: OpMulti, Ops: []Op{
			{Kind: OpCreate, Path: "/a"}, {Kind: OpCreate, Path: "/a"}, {Kind: OpDelete, Path: "/a", Version: -1},
		}})
		require.Equal(env, []any{NodeExists, 1}, []any{reply.Code, reply.FailedOpIndex})
		reply, _ = env.mustRoundTrip(&Call{OpCode: OpGetData, Path: "/a"})
		require.Equal(env, NoNode, reply.Code)
	})
}

func TestXidsIncreaseAcrossConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := zktest.Start(t)
		session := new(Session)
		for xid := int32(1); xid <= 3; xid++ {
			env := openConn(t, server, session)
			_, frame := env.mustRoundTrip(&Call{OpCode: OpSync, Path: "/"})
			require.Equal(t, xid, readInt32At(frame, 4))
			_ = env.Close(net.ErrClosed)
		}
	})
}

// newVirtualConn returns a virtualConn to which a test can write frames as another version of
// the library might.
func (env *testEnv) newVirtualConn() *virtualConn {
	return &virtualConn{Conn: env.recorder, conn: env.Conn, hasConnectRequest: true}
}

var syncFrame = append(appendInt32(nil, 13, 77, int32(OpSync), 1), '/')

func TestFrameMayBeSplitAcrossWrites(t *testing.T) {
	for size := 1; size < len(syncFrame); size++ {
		runInBubble(t, func(env *testEnv) {
			env.unwrittenCall = &Call{OpCode: OpSync}
			library := env.newVirtualConn()
			for chunk := range slices.Chunk(syncFrame, size) {
				require.Empty(env, env.recorder.frames)
				_, err := library.Write(chunk)
				require.NoError(env, err)
			}
			require.Equal(env, append(appendInt32(nil, 13, 1, int32(OpSync), 1), '/'), <-env.recorder.frames)
		})
	}
}

func TestUnexpectedLibraryRequestAbortsTheConnection(t *testing.T) {
	for _, unwrittenCall := range []*Call{nil, {OpCode: OpGetData}} {
		runInBubble(t, func(env *testEnv) {
			env.unwrittenCall = unwrittenCall
			_, err := env.newVirtualConn().Write(syncFrame)
			require.NoError(env, err)
			require.ErrorContains(env, env.Close(nil), "an unexpected request")
			require.Empty(env, env.recorder.frames)
		})
	}
}

func TestEveryZooKeeperErrorCodeHasAMessage(t *testing.T) {
	for _, code := range []Code{
		-1, -2, -3, -4, -5, -6, -7, -8, -12, -13, -14, -100, -101, -102, -103, -108, -110, -111, -112, -113, -114, -115,
		-118, -119, -120, -121, -122, -123, -124, -125, -127,
	} {
		require.Regexp(t, `^[a-zA]`, code.Error())
	}
	require.Equal(t, OutcomeUnknown, Code(-7).Outcome())
	require.Equal(t, OutcomeUnknown, Code(-999).Outcome())
	require.True(t, errors.Is(AuthRequired, NoAuth))
}

// No reply makes the decoder panic or read past its end.
func FuzzMultiResponse(f *testing.F) {
	f.Add(append(appendInt32(nil, 1), 0, 0, 0, 0, 0, 0, 0, 0, 1, '/'), uint8(1))
	f.Add(append(appendInt32(nil, -1), 0, 255, 255, 255, 155, 255, 255, 255, 155), uint8(2))
	f.Fuzz(func(t *testing.T, body []byte, count uint8) {
		d := decoder{remaining: body}
		reply := Reply{FailedOpIndex: -1}
		d.readMultiResponse(&reply, int(count))
		require.Less(t, reply.FailedOpIndex, int(count))
		require.True(t, d.err != nil || (reply.Code == OK) == (reply.FailedOpIndex < 0))
	})
}

func TestNoOtherProductCodeImportsTheLibrary(t *testing.T) {
	const root = "../../.."
	var importers []string
	require.NoError(t, filepath.WalkDir(root, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if name := entry.Name(); dir != root && (name == "testutil" || name == "bench" || strings.HasPrefix(name, ".")) {
			return fs.SkipDir
		}
		if pkg, err := build.ImportDir(dir, 0); err == nil && slices.Contains(pkg.Imports, "github.com/go-zookeeper/zk") {
			importers = append(importers, pkg.Name)
		}
		return nil
	}))
	require.Equal(t, []string{"wire"}, importers)
}

package zktest_test

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
)

// A rawConn sends manually encoded frames, to test what go-zookeeper hides or rejects.
type rawConn struct {
	net.Conn
	t *testing.T
}

// encodeRecord encodes numbers, booleans and strings in ZooKeeper's format.
func encodeRecord(fields ...any) []byte {
	var b []byte
	for _, field := range fields {
		if s, ok := field.(string); ok {
			b = append(binary.BigEndian.AppendUint32(b, uint32(len(s))), s...)
			continue
		}
		var err error
		b, err = binary.Append(b, binary.BigEndian, field)
		if err != nil {
			panic(err)
		}
	}
	return b
}

func encodeFrame(fields ...any) []byte { return encodeRecord(string(encodeRecord(fields...))) }

// A connectResponse is the reply to a handshake. Tests also use it to describe the session to
// request.
type connectResponse struct {
	ProtocolVersion, TimeoutMillis int32
	SessionID                      int64
	PasswordSize                   int32
	Password                       [16]byte
}

type replyHeader struct {
	Xid  int32
	Zxid int64
	Code int32
}

func encodeConnectRequest(lastZxid int64, session connectResponse) []byte {
	return encodeFrame(int32(0), lastZxid, session.TimeoutMillis, session.SessionID, string(session.Password[:]))
}

func encodeCreateRequest(path string, flags int32) []byte {
	return encodeRecord(path, "", int32(1), int32(31), "world", "anyone", flags)
}

// The opcodes and multi framing that raw tests use.
const (
	opCreate        int32 = 1
	opExists        int32 = 3
	opGetData       int32 = 4
	opSetData       int32 = 5
	opGetChildren   int32 = 8
	opSync          int32 = 9
	opPing          int32 = 11
	opMulti         int32 = 14
	opCreate2       int32 = 15
	opCheckWatches  int32 = 17
	opRemoveWatches int32 = 18
	opAuth          int32 = 100
	opSetWatches    int32 = 101
	opSetWatches2   int32 = 105
	opAddWatch      int32 = 106
	opCloseSession  int32 = -11
)

var multiEnd = encodeRecord(int32(-1), true, int32(-1))

func newRawConn(t *testing.T, conn net.Conn, err error) rawConn {
	t.Helper()
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	t.Cleanup(func() { conn.Close() })
	return rawConn{conn, t}
}

func (c rawConn) mustSend(b []byte) {
	c.t.Helper()
	_, err := c.Write(b)
	require.NoError(c.t, err)
}

// mustReceive decodes the start of the next frame into head, and returns the rest.
func (c rawConn) mustReceive(head any) []byte {
	c.t.Helper()
	var size uint32
	require.NoError(c.t, binary.Read(c, binary.BigEndian, &size))
	b := make([]byte, size)
	_, err := io.ReadFull(c, b)
	require.NoError(c.t, err)
	n, err := binary.Decode(b, binary.BigEndian, head)
	require.NoError(c.t, err)
	return b[n:]
}

func (c rawConn) mustHandshake(requested connectResponse) (granted connectResponse) {
	c.t.Helper()
	c.mustSend(encodeConnectRequest(0, requested))
	c.mustReceive(&granted)
	return granted
}

func (c rawConn) mustCall(op int32, fields ...any) (h replyHeader, body []byte) {
	c.t.Helper()
	c.mustSend(encodeFrame(int32(1), op, encodeRecord(fields...)))
	body = c.mustReceive(&h)
	return h, body
}

// drainEvents returns the bodies of the watch events that precede the reply to a sync.
func (c rawConn) drainEvents() (events [][]byte) {
	c.t.Helper()
	c.mustSend(encodeFrame(int32(1), opSync, "/"))
	for {
		var h replyHeader
		body := c.mustReceive(&h)
		if h.Xid != -1 {
			return events
		}
		events = append(events, body)
	}
}

func encodeEvent(kind zk.EventType, path string) []byte {
	return encodeRecord(int32(kind), int32(3), path)
}

// requireClosed requires that the server closes the connection without sending more data.
func (c rawConn) requireClosed() {
	c.t.Helper()
	_, err := c.Read(make([]byte, 1))
	require.Error(c.t, err)
	require.NotErrorIs(c.t, err, os.ErrDeadlineExceeded)
}

package zktest_test

import (
	"bytes"
	"io"
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzFrames sends arbitrary bytes, as a handshake and then on a session. The server must not
// panic, size an allocation by a length field, or stop serving other clients.
func FuzzFrames(f *testing.F) {
	const (
		maxLength = int32(math.MaxInt32)
		xid       = int32(1)
	)
	create := encodeFrame(xid, opCreate, encodeCreateRequest("/a", 0))
	f.Add(encodeConnectRequest(0, connectResponse{TimeoutMillis: 1000, SessionID: 7}))
	f.Add(encodeRecord(maxLength))
	f.Add(encodeRecord(int32(-1)))
	f.Add(encodeFrame())
	f.Add(encodeFrame(xid, opCreate, maxLength))
	f.Add(encodeFrame(xid, opCreate, "/a", "", maxLength))
	f.Add(encodeFrame(xid, opSetWatches, int64(0), maxLength))
	f.Add(encodeFrame(xid, opMulti, opCreate, false, int32(-1), encodeCreateRequest("/a", 4), opCreate, false, int32(-1), encodeCreateRequest("/a/", 3), multiEnd))
	f.Add(append(encodeFrame(xid, opSync, formatIdentityPath("a")), encodeFrame(xid, opCloseSession)...))
	f.Add(encodeFrame(xid, opSetWatches2, int64(0), int32(0), int32(0), int32(0), maxLength))
	for op := range int32(20) {
		f.Add(append(bytes.Clone(create), encodeFrame(xid, op, "/a", int32(-1), int32(-1), int32(0))...))
	}

	f.Fuzz(func(t *testing.T, input []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		runInBubble(t, func(t *testing.T, env testEnv) {
			env.dialRaw().mustSend(input)
			c := env.dialRaw()
			c.mustHandshake(connectResponse{TimeoutMillis: 100})
			c.mustSend(input)
			require.NoError(t, getError(io.Copy(io.Discard, c)), "the session must end")

			other := env.dialRaw()
			other.mustHandshake(connectResponse{TimeoutMillis: 100})
			h, _ := other.mustCall(opPing)
			require.Zero(t, h.Code)
		})
		runtime.ReadMemStats(&after)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16<<20+1000*len(input)))
	})
}

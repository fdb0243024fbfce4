package wire

import (
	"bufio"
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWatchEventNeedsAnAbsolutePath(t *testing.T) {
	const stateSyncConnected = 3
	for path, expectedErr := range map[string]error{"/": nil, "/a": nil, "": errMalformedResponse, "a": errMalformedResponse} {
		body := append(appendInt32(nil, notificationXid, 0, 0, int32(OK), int32(NodeDeleted), stateSyncConnected, int32(len(path))), path...)
		frame := append(appendInt32(nil, int32(len(body))), body...)
		handler := &testEnv{events: make(chan string, 1)}
		v := &virtualConn{conn: &Conn{ctx: t.Context(), handler: handler}, reader: bufio.NewReader(bytes.NewReader(frame))}

		require.Equal(t, expectedErr, v.receiveFrame(), "the path %q", path)
		require.Equal(t, expectedErr == nil, len(handler.events) == 1, "whether the handler got the event for %q", path)
	}
}

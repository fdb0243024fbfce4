package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"time"
)

// A Session is the state that persists across connections. The zero value is a session that
// has not been opened.
type Session struct {
	ID       int64
	Timeout  time.Duration // as negotiated with the server
	password []byte

	// A server matches a commit to a request by its session and xid alone, and a write of an
	// earlier connection can commit late. So lastXid is not reset on a new connection.
	lastXid int32

	connectResponse []byte // the frame from the last handshake, which is replayed to the library
}

func (s *Session) allocateXid() int32 {
	s.lastXid = s.lastXid%math.MaxInt32 + 1
	return s.lastXid
}

// ErrSessionExpired is the error of a handshake for a session that no longer exists.
var ErrSessionExpired = errors.New("the session has expired")

// Handshake resumes s on conn, or opens it with the given timeout. Some servers respond with a
// session other than the requested one; s is then replaced by that session.
//
// It sends a lastZxidSeen of 0. A connection's first write brings the server up to date
// instead, and a server that has lost its data would reject a higher value indefinitely.
func (s *Session) Handshake(conn io.ReadWriter, timeout time.Duration) error {
	const (
		passwordBytes    = 16
		minResponseBytes = 20
		maxResponseBytes = 1024
	)
	password := s.password
	if s.ID == 0 {
		password = make([]byte, passwordBytes)
	}
	body := appendInt32(make([]byte, 12), int32(timeout.Milliseconds())) // protocolVersion, lastZxidSeen and timeOut
	body = appendInt32(binary.BigEndian.AppendUint64(body, uint64(s.ID)), int32(len(password)))
	body = append(append(body, password...), 0) // readOnly is false
	if _, err := conn.Write(append(appendInt32(nil, int32(len(body))), body...)); err != nil {
		return err
	}

	reply, err := readFrame(conn, nil, minResponseBytes, maxResponseBytes)
	if err != nil {
		return err
	}
	d := decoder{remaining: reply[8:]} // after the length and protocolVersion
	timeoutMillis := d.readInt32()
	id := d.readInt64()
	password = d.readBuffer()
	switch {
	case id == 0 && s.ID != 0:
		return ErrSessionExpired
	case id == 0 || timeoutMillis <= 0 || d.err != nil:
		return fmt.Errorf("invalid ConnectResponse: session id %#x, timeout %d ms", id, timeoutMillis)
	}
	s.ID = id
	s.Timeout = time.Duration(timeoutMillis) * time.Millisecond
	s.password = bytes.Clone(password)
	s.connectResponse = reply
	return nil
}

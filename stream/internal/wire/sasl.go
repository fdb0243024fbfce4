package wire

import "io"

// ExchangeSASLToken sends one token of a SASL exchange, and returns the server's, which may be
// empty. It must be called between Handshake and Open: a server that requires SASL closes the
// connection on any other request, even the library's ping.
func (s *Session) ExchangeSASLToken(conn io.ReadWriter, token []byte) ([]byte, error) {
	const (
		opSASL           = 102
		minResponseBytes = 16 // a ReplyHeader
		maxResponseBytes = 64 << 10
	)
	xid := s.allocateXid()
	size := int32(len(token))
	if _, err := conn.Write(append(appendInt32(nil, 12+size, xid, opSASL, size), token...)); err != nil {
		return nil, err
	}
	reply, err := readFrame(conn, nil, minResponseBytes, maxResponseBytes)
	if err != nil {
		return nil, err
	}
	d := decoder{remaining: reply[4:]}
	replyXid := d.readInt32()
	d.readInt64() // zxid
	code := Code(d.readInt32())
	if code != OK {
		return nil, code
	}
	token = d.readBuffer()
	if replyXid != xid || d.err != nil {
		return nil, errMalformedResponse
	}
	return token, nil
}

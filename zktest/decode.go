package zktest

import (
	"encoding/binary"
	"time"
)

// A decoder reads the fields of one frame. After a failure it returns zero values, so callers
// check hasFailed only at the end. It never sizes an allocation by a length field.
type decoder struct {
	remaining []byte
	hasFailed bool
}

// readRaw returns the next n bytes, or nil if the frame is too short.
func (d *decoder) readRaw(n int) []byte {
	if d.hasFailed || n < 0 || n > len(d.remaining) {
		d.hasFailed = true
		return nil
	}
	raw := d.remaining[:n]
	d.remaining = d.remaining[n:]
	return raw
}

func (d *decoder) readBool() bool {
	b := d.readRaw(1)
	return b != nil && b[0] != 0
}

func (d *decoder) readInt32() int32 {
	if b := d.readRaw(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (d *decoder) readInt64() int64 {
	return int64(d.readInt32())<<32 | int64(uint32(d.readInt32()))
}

func (d *decoder) readBuffer() []byte {
	if n := d.readInt32(); n != -1 {
		return d.readRaw(int(n))
	}
	return nil
}

func (d *decoder) readString() string { return string(d.readBuffer()) }

func (d *decoder) readStrings() []string { return readVector(d, d.readString) }

func (d *decoder) readACL() []aclEntry {
	return readVector(d, func() aclEntry { return aclEntry{permission(d.readInt32()), d.readString(), d.readString()} })
}

func readVector[T any](d *decoder, readItem func() T) []T {
	var items []T
	for n := d.readInt32(); n > 0 && !d.hasFailed; n-- {
		items = append(items, readItem())
	}
	return items
}

// A connectRequest is the first frame on a connection.
type connectRequest struct {
	lastZxidSeen    int64
	timeout         time.Duration
	sessionID       int64 // 0 requests a new session
	password        []byte
	hasReadOnlyFlag bool // it ends with readOnly, so the response must too
}

func (d *decoder) readConnectRequest() connectRequest {
	d.readInt32() // the protocol version
	request := connectRequest{
		lastZxidSeen: d.readInt64(),
		timeout:      time.Duration(d.readInt32()) * time.Millisecond,
		sessionID:    d.readInt64(),
		password:     d.readBuffer(),
	}
	request.hasReadOnlyFlag = len(d.remaining) > 0
	return request
}

func (d *decoder) readWriteOp(op opcode) writeOp {
	w := writeOp{op: op, path: d.readString()}
	switch op {
	case opCreate, opCreate2, opCreateContainer:
		w.data = d.readBuffer()
		w.acl = d.readACL()
		w.flags = d.readInt32()
	case opSetData:
		w.data = d.readBuffer()
		w.version = d.readInt32()
	case opSetACL:
		w.acl = d.readACL()
		w.version = d.readInt32()
	case opDelete, opCheck:
		w.version = d.readInt32()
	default:
		d.hasFailed = true
	}
	return w
}

func (d *decoder) readMultiRequest() []writeOp {
	var ops []writeOp
	for {
		op := opcode(d.readInt32())
		isDone := d.readBool()
		d.readInt32() // MultiHeader.err
		if isDone || d.hasFailed {
			return ops
		}
		w := d.readWriteOp(op)
		if op == opSetACL {
			d.hasFailed = true
		}
		// In a multi the flag also selects a container. In a single create, only the opcode does.
		if w.flags == flagContainer {
			w.op = opCreateContainer
		}
		ops = append(ops, w)
	}
}

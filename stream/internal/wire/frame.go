package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

// readFrame reads a frame, including its length prefix, and reuses the memory of buf. The
// length must be between minBytes and maxBytes.
func readFrame(r io.Reader, buf []byte, minBytes, maxBytes int32) ([]byte, error) {
	buf = slices.Grow(buf[:0], 4)[:4]
	if _, err := io.ReadFull(r, buf); err != nil {
		return nil, err
	}
	size := readInt32At(buf, 0)
	if size < minBytes || size > maxBytes {
		return nil, fmt.Errorf("not a ZooKeeper response: frame length %d, expected %d to %d", size, minBytes, maxBytes)
	}
	buf = slices.Grow(buf, int(size))[:4+size]
	_, err := io.ReadFull(r, buf[4:])
	return buf, err
}

func readInt32At(b []byte, offset int) int32 { return int32(binary.BigEndian.Uint32(b[offset:])) }

func appendInt32(b []byte, values ...int32) []byte {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, uint32(v))
	}
	return b
}

var errMalformedResponse = errors.New("malformed response from the server")

// A decoder reads Jute-encoded values from a frame. Past the end it returns zero values, and
// sets err.
type decoder struct {
	remaining []byte
	err       error
}

func (d *decoder) readRaw(size int) []byte {
	if size > len(d.remaining) {
		d.remaining = nil
		d.err = errMalformedResponse
		return make([]byte, 8)
	}
	raw := d.remaining[:size]
	d.remaining = d.remaining[size:]
	return raw
}

func (d *decoder) readInt32() int32   { return readInt32At(d.readRaw(4), 0) }
func (d *decoder) readInt64() int64   { return int64(binary.BigEndian.Uint64(d.readRaw(8))) }
func (d *decoder) readBuffer() []byte { return d.readRaw(int(max(d.readInt32(), 0))) }

func (d *decoder) readStat() (s Stat) {
	s.Czxid = d.readInt64()
	d.readInt64() // mzxid
	s.Ctime = time.UnixMilli(d.readInt64())
	s.Mtime = time.UnixMilli(d.readInt64())
	s.Version = d.readInt32()
	d.readRaw(20) // cversion, aversion, ephemeralOwner and dataLength
	s.NumChildren = d.readInt32()
	s.Pzxid = d.readInt64()
	return s
}

// readMultiResponse reads the reply to a multi of opCount operations into r. The library
// cannot: it does not decode the result of a container's create, and hides the error codes.
func (d *decoder) readMultiResponse(r *Reply, opCount int) {
	const (
		opError           = -1
		opCreate          = 1
		opDelete          = 2
		opSetData         = 5
		opCheck           = 13
		opCreate2         = 15
		opCreateContainer = 19
	)
	r.CreatedPaths = make([]string, opCount)
	for i := 0; i < opCount && d.err == nil; i++ {
		opcode := d.readInt32()
		d.readRaw(5) // MultiHeader.done and MultiHeader.err
		switch opcode {
		case opCreate:
			r.CreatedPaths[i] = string(d.readBuffer())
		case opCreate2, opCreateContainer:
			r.CreatedPaths[i] = string(d.readBuffer())
			r.Stat = d.readStat()
		case opSetData:
			d.readStat()
		case opDelete, opCheck:
		case opError: // the operations before the failed one have the code OK
			r.Code = Code(d.readInt32())
			r.FailedOpIndex = i
			if r.Code != OK {
				return
			}
		default:
			d.err = errMalformedResponse
		}
	}
	if r.FailedOpIndex >= 0 {
		d.err = errMalformedResponse
	}
}

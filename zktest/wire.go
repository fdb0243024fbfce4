package zktest

import (
	"encoding/binary"
	"fmt"
	"io"
)

// maxRequestBytes is ZooKeeper's default jute.maxbuffer. A longer request closes the
// connection without a reply.
const maxRequestBytes = 1<<20 - 1

type opcode int32

const (
	opCreate          opcode = 1
	opDelete          opcode = 2
	opExists          opcode = 3
	opGetData         opcode = 4
	opSetData         opcode = 5
	opGetACL          opcode = 6
	opSetACL          opcode = 7
	opGetChildren     opcode = 8
	opSync            opcode = 9
	opPing            opcode = 11
	opGetChildren2    opcode = 12
	opCheck           opcode = 13
	opMulti           opcode = 14
	opCreate2         opcode = 15
	opCheckWatches    opcode = 17
	opRemoveWatches   opcode = 18
	opCreateContainer opcode = 19
	opAuth            opcode = 100
	opSetWatches      opcode = 101
	opSASL            opcode = 102
	opSetWatches2     opcode = 105
	opAddWatch        opcode = 106
	opCloseSession    opcode = -11
	opError           opcode = -1
)

type errorCode int32

const (
	codeOK                      errorCode = 0
	codeNotAttempted            errorCode = -2 // ZooKeeper's RUNTIMEINCONSISTENCY
	codeMarshallingError        errorCode = -5
	codeUnimplemented           errorCode = -6
	codeBadArguments            errorCode = -8
	codeNoNode                  errorCode = -101
	codeNoAuth                  errorCode = -102
	codeBadVersion              errorCode = -103
	codeNoChildrenForEphemerals errorCode = -108
	codeNodeExists              errorCode = -110
	codeNotEmpty                errorCode = -111
	codeInvalidACL              errorCode = -114
	codeAuthFailed              errorCode = -115
	codeNoWatcher               errorCode = -121
)

// readFrame reads one length-prefixed message.
func readFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > maxRequestBytes {
		return nil, fmt.Errorf("request length %d exceeds the limit of %d bytes", size, maxRequestBytes)
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(r, frame)
	return frame, err
}

// appendValues appends values in ZooKeeper's Jute encoding. A []any is a record: its fields
// are concatenated, without a length.
func appendValues(b []byte, values ...any) []byte {
	for _, value := range values {
		switch v := value.(type) {
		case []any:
			b = appendValues(b, v...)
		case string:
			b = append(appendValues(b, int32(len(v))), v...)
		case []byte:
			if v == nil {
				b = appendValues(b, int32(-1))
			} else {
				b = append(appendValues(b, int32(len(v))), v...)
			}
		case []string:
			b = appendValues(b, int32(len(v)))
			for _, s := range v {
				b = appendValues(b, s)
			}
		case []aclEntry:
			b = appendValues(b, int32(len(v)))
			for _, e := range v {
				b = appendValues(b, e.perms, e.scheme, e.id)
			}
		default:
			var err error
			b, err = binary.Append(b, binary.BigEndian, v)
			if err != nil {
				panic(err) // an unsupported type is a bug in this package
			}
		}
	}
	return b
}

package deadlock

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"

	"github.com/rxlock/rxlock/internal/contender"
	"github.com/rxlock/rxlock/stream"
)

// maxReportBytes bounds a report, which then has about a thousand calls. The newest are omitted.
const maxReportBytes = 256 << 10

// A report lists the calls of one client that wait while they hold one lock. Its JSON is a stored
// format.
type report struct {
	Identity string       `json:"identity"`
	Calls    []callRecord `json:"calls"` // oldest first
}

// A callRecord is a call that waits, and keeps holds from being released meanwhile.
type callRecord struct {
	Since int64               `json:"since"` // in Unix milliseconds; it only selects the victim
	Waits []waitRecord        `json:"waits"` // the call returns when any is granted
	Holds []acquisitionRecord `json:"holds"` // only those on the report's lock
	// Vote is the victim of the deadlock in which the client's last round found the call, if it did.
	Vote string `json:"vote,omitempty"`
}

// An acquisitionRecord is a hold, or the part of a wait that a hold has too.
type acquisitionRecord struct {
	ID      uint64         `json:"id"`
	OuterID uint64         `json:"outer,omitzero"` // of the hold that it reenters
	Mode    contender.Mode `json:"mode"`
	Caller  string         `json:"caller"`
}

type waitRecord struct {
	acquisitionRecord
	Dir       string `json:"path"`  // the lock's path on the server
	QueuePath string `json:"queue"` // the parent of its znodes
	Node      string `json:"node"`  // see lockflow.Position
	// ModesAhead are the distinct modes of the client's earlier waiters in the same queue.
	ModesAhead []contender.Mode `json:"ahead,omitempty"`
}

// A reportKey identifies a report.
type reportKey struct{ clientID, dir string }

// getPath returns the report's znode. It is beside the lock, so it is in no queue, and every
// client that can reach the lock finds it, whatever its chroot.
func (k reportKey) getPath() string { return k.dir + "%" + k.clientID + "waits" }

func (r *report) encode() []byte {
	const minCallBytes = 128
	for calls := r.Calls[:min(len(r.Calls), maxReportBytes/minCallBytes)]; ; calls = calls[:len(calls)*3/4] {
		data, _ := json.Marshal(report{Identity: r.Identity, Calls: calls}, jsontext.AllowInvalidUTF8(true)) // no field can fail
		if len(data) <= maxReportBytes {
			return data
		}
	}
}

// decodeReport returns the valid calls of data, which another program may have written.
func decodeReport(data []byte) *report {
	r := new(report)
	if err := json.Unmarshal(data, r); err != nil {
		return new(report)
	}
	r.Calls = slices.DeleteFunc(r.Calls, func(c callRecord) bool {
		return len(c.Waits) == 0 || slices.ContainsFunc(c.Waits, hasInvalidPath)
	})
	return r
}

func hasInvalidPath(w waitRecord) bool {
	return stream.CheckPath(w.Dir) != nil || stream.CheckPath(w.QueuePath) != nil
}
